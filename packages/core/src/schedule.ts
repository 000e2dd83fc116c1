// When things are due. Pure arithmetic on whole milliseconds since the epoch: the caller brings
// the time.

import { types } from 'node:util';
import { cronTimes, wallClockOf } from './cron.js';
import { ConfigurationError } from './errors.js';
import { messageOf } from './message-of.js';
import { checkOptionNames, type Duration, invalidOption, toMilliseconds } from './options.js';

/** Once (`after` or `at`), on a fixed grid (`every`, alone or with one of those), or by `cron`. */
export interface ReminderSchedule {
  /** How long from now the first tick is due. */
  after?: Duration | undefined;
  /** When the first tick is due. A time in the past is due at once. */
  at?: Date | number | undefined;
  /** The period. Alone, the first tick is due one period from now. */
  every?: Duration | undefined;
  /** Five fields, or six with seconds first, such as `'30 2 * * MON-FRI'`. */
  cron?: string | undefined;
  /** The IANA zone in which `cron` is read, such as `'Europe/Paris'`. Default: `'UTC'`. */
  timeZone?: string | undefined;
  /** Given to each tick as `tick.data`. */
  data?: unknown;
}

/** Plain data, and stored as it is. */
export type Recurrence = { everyMs: number } | { cron: string; timeZone: string };

export interface SchedulePlan {
  firstAt: number;
  recurrence: Recurrence | undefined;
}

const OPTION_NAMES = ['after', 'at', 'every', 'cron', 'timeZone', 'data'];
/** The last time that a Date can hold. */
const TIME_MAX = 8.64e15;

/** Checks a user's schedule. `what` names it in errors, as in `the reminder "import"`. */
export function planSchedule(
  schedule: ReminderSchedule,
  now: number,
  periodMinMs: number,
  what: string,
): SchedulePlan {
  if (types.isDate(schedule)) throw invalidOption(`The schedule of ${what}`, '{ at }', schedule);
  checkOptionNames(schedule, OPTION_NAMES, what);
  checkCombination(schedule, what);
  if (schedule.cron !== undefined) return planCron(schedule, now, periodMinMs, what);

  const { after, at, every } = schedule;
  const everyMs =
    every === undefined
      ? undefined
      : toMilliseconds(every, `"every" of ${what}`, Math.max(1, periodMinMs));
  const firstAt =
    at === undefined
      ? Math.ceil(now) + toMilliseconds(after === undefined ? every : after, `"after" of ${what}`)
      : toTime(at, `"at" of ${what}`);
  return {
    firstAt: Math.max(0, firstAt),
    recurrence: everyMs === undefined ? undefined : { everyMs },
  };
}

/** The next time on the grid after `dueAt`, if there is one. */
export function nextAfter(recurrence: Recurrence, dueAt: number): number | undefined {
  if ('cron' in recurrence) return cronTimes(recurrence.cron, recurrence.timeZone).after(dueAt);
  const next = dueAt + recurrence.everyMs;
  return next <= TIME_MAX ? next : undefined;
}

/** From an unfired `dueAt`: the latest time due by `now`, and how many others were passed over. */
export function latestDue(
  recurrence: Recurrence,
  dueAt: number,
  now: number,
): { dueAt: number; missed: number } {
  if ('cron' in recurrence) {
    const { count, last } = cronTimes(recurrence.cron, recurrence.timeZone).between(dueAt, now);
    return { dueAt: last, missed: count };
  }
  const missed = Math.max(0, Math.floor((now - dueAt) / recurrence.everyMs));
  return { dueAt: dueAt + missed * recurrence.everyMs, missed };
}

function checkCombination(schedule: ReminderSchedule, what: string): void {
  const given = (['cron', 'after', 'at', 'every'] as const).filter(
    (name) => schedule[name] !== undefined,
  );
  const [first, second] = given;
  let problem: string | undefined;
  if (first === undefined) problem = 'needs one of "after", "at", "every" and "cron"';
  else if (second !== undefined && (first === 'cron' || second === 'at')) {
    problem = `has both "${first}" and "${second}". Keep one of them`;
  } else if (first !== 'cron' && schedule.timeZone !== undefined) {
    problem = 'has "timeZone", which applies only to "cron". Remove it, or use "cron"';
  }
  if (problem !== undefined) throw new ConfigurationError(`The schedule of ${what} ${problem}.`);
}

function toTime(at: unknown, what: string): number {
  const time = types.isDate(at) ? at.getTime() : at;
  if (typeof time === 'number' && Math.abs(time) <= TIME_MAX) return Math.ceil(time);
  throw invalidOption(what, 'a valid Date, or milliseconds since the epoch', at);
}

function planCron(
  { cron, timeZone = 'UTC' }: ReminderSchedule,
  now: number,
  periodMinMs: number,
  what: string,
): SchedulePlan {
  if (!isTimeZone(timeZone)) {
    throw invalidOption(`"timeZone" of ${what}`, "an IANA zone, such as 'Europe/Paris'", timeZone);
  }
  const refuse = (expected: string): ConfigurationError =>
    invalidOption(`"cron" of ${what}`, expected, cron);
  const example = "a cron pattern, such as '30 2 * * *'";
  // Croner would take text with a colon for a date.
  if (typeof cron !== 'string' || cron.includes(':')) throw refuse(example);

  const recurrence = { cron, timeZone };
  let firstAt: number | undefined;
  try {
    firstAt = nextAfter(recurrence, Math.floor(now));
  } catch (error) {
    throw refuse(`${example} (${messageOf(error).replace(/^CronPattern: |\.$/g, '')})`);
  }
  if (firstAt === undefined) throw refuse('a pattern that matches some time in the future');
  if (cronTimes(cron, timeZone).gapMinMs < periodMinMs) {
    throw refuse(`a pattern whose times are at least ${periodMinMs} ms apart`);
  }
  return { firstAt, recurrence };
}

function isTimeZone(timeZone: unknown): boolean {
  if (typeof timeZone !== 'string') return false;
  try {
    wallClockOf(timeZone);
    return true;
  } catch {
    return false;
  }
}
