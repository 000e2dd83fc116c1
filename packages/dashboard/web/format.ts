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

function unitOf(lengthMs: number): [name: string, sizeMs: number] {
  return UNITS.find(([, sizeMs]) => lengthMs >= sizeMs) ?? ['ms', 1];
}

export function duration(lengthMs: number): string {
  const [name, sizeMs] = unitOf(lengthMs);
  const amount = Math.max(0, lengthMs) / sizeMs;
  return `${amount < 10 ? Number(amount.toPrecision(2)) : count(Math.round(amount))} ${name}`;
}

export function relative(time: string | number): string {
  const aheadMs = new Date(time).getTime() - Date.now();
  if (Math.abs(aheadMs) < 1_000) return 'now';
  const [name, sizeMs] = unitOf(Math.abs(aheadMs));
  const length = `${count(Math.round(Math.abs(aheadMs) / sizeMs))} ${name}`;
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

export function valueText(value: Json, indent = 2): string {
  const { $clipped } = fieldsOf(value);
  if (typeof $clipped === 'string') return `${$clipped}…`;
  return JSON.stringify(value, null, indent).replace(
    /\{\s*"\$undefined": ?true\s*\}/g,
    'undefined',
  );
}

export function errorText(error: Json): string {
  const { name, message } = fieldsOf(error);
  return typeof message === 'string' ? `${name}: ${message}` : valueText(error, 0);
}

export function scheduleText({ cron, timeZone, every }: Reminder['schedule']): string {
  if (cron) return `${cron} (${timeZone ?? 'UTC'})`;
  if (every) return `every ${typeof every === 'number' ? duration(every) : every}`;
  return 'once';
}
