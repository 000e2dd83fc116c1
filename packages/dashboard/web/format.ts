// Numbers, times and values as text.

import type { Json } from '../src/display.js';
import type { Reminder } from '../src/wire.js';

const whole = new Intl.NumberFormat('en');
const rough = new Intl.NumberFormat('en', { notation: 'compact', maximumFractionDigits: 1 });
const UNITS: [name: string, sizeMs: number][] = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1_000],
];

export const count: (value: number) => string = whole.format;
export const rate: (value: number) => string = rough.format;

export function plural(size: number, one: string, many = `${one}s`): string {
  return `${count(size)} ${size === 1 ? one : many}`;
}

/** From a minute up it has two units, and is cut, so that 88 minutes is never "1 h" or "2 h". */
export function duration(lengthMs: number): string {
  const index = UNITS.findIndex(([, sizeMs]) => lengthMs >= sizeMs);
  const [name, sizeMs] = UNITS[index] ?? ['ms', 1];
  const amount = Math.max(0, lengthMs) / sizeMs;
  const finer = index < 0 ? undefined : UNITS[index + 1];
  if (finer === undefined) {
    return `${amount < 10 ? Number(amount.toPrecision(2)) : Math.floor(amount)} ${name}`;
  }
  const rest = Math.floor((lengthMs % sizeMs) / finer[1]);
  return `${count(Math.floor(amount))} ${name}${rest > 0 ? ` ${rest} ${finer[0]}` : ''}`;
}

export function relative(time: string | number): string {
  const aheadMs = new Date(time).getTime() - Date.now();
  if (Math.abs(aheadMs) < 1_000) return 'now';
  // Past ten minutes, seconds would only flicker.
  const stepMs = Math.abs(aheadMs) < 600_000 ? 1_000 : 60_000;
  const length = duration(Math.round(Math.abs(aheadMs) / stepMs) * stepMs);
  return aheadMs > 0 ? `in ${length}` : `${length} ago`;
}

export function clockTime(time: string | number, withMilliseconds = false): string {
  return new Date(time).toLocaleTimeString('en-GB', {
    hour: '2-digit',
    minute: '2-digit',
    second: '2-digit',
    fractionalSecondDigits: withMilliseconds ? 3 : undefined,
  });
}

/** The time between two moments, or since the first if the second has not come. */
export function elapsedMs(from: string, to: string | null): number {
  return (to === null ? Date.now() : Date.parse(to)) - Date.parse(from);
}

export function fieldsOf(value: Json | undefined): Record<string, Json | undefined> {
  return typeof value === 'object' && value !== null && !Array.isArray(value) ? value : {};
}

export function isPresent(value: Json | undefined): value is Json {
  return value !== undefined && fieldsOf(value).$undefined === undefined;
}

export function valueText(value: Json, indent = 2): string {
  const { $clipped, length } = fieldsOf(value);
  if (typeof $clipped === 'string') return `${$clipped}… (cut short, of ${length} characters)`;
  return JSON.stringify(value, null, indent).replace(
    /\{\s*"\$undefined": ?true\s*\}/g,
    'undefined',
  );
}

export function errorText(error: Json): string {
  const { name, message } = fieldsOf(error);
  return typeof message === 'string' ? `${name}: ${message}` : valueText(error, 0);
}

export function isCancel(error: Json): boolean {
  const { code, status } = fieldsOf(error);
  return code === 'CANCELED' || (code === 'JOB_RUN' && status === 'canceled');
}

export function scheduleText({ cron, timeZone, every }: Reminder['schedule']): string {
  if (cron) return `${cron} (${timeZone ?? 'UTC'})`;
  if (every) return `every ${typeof every === 'number' ? duration(every) : every}`;
  return 'once';
}
