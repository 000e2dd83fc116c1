// Cron times in a time zone. Croner says when the next one is, clock changes included; this file
// adds counting them without visiting each.

import { Cron, CronPattern } from 'croner';

const CACHE_SIZE_MAX = 1000;
const DAY_SECONDS = 86_400;

/** A day, an hour or a minute: every one in which a cron fires has the same times inside it. */
interface Block {
  readonly lengthSeconds: number;
  readonly firstSecond: number;
  readonly lastSecond: number;
  readonly count: number;
  readonly gapMinSeconds: number;
}

export class CronTimes {
  private readonly cron: Cron;
  private readonly wallClock: Intl.DateTimeFormat;
  /** Longest first. */
  private readonly blocks: Block[];

  constructor(pattern: string, timeZone: string) {
    this.wallClock = wallClockOf(timeZone);
    // A fixed offset spares croner its time zone look-ups, which are nine tenths of its work.
    this.cron = new Cron(pattern, timeZone === 'UTC' ? { utcOffset: 0 } : { timezone: timeZone });
    this.blocks = blocksOf(new CronPattern(pattern));
  }

  /** The shortest time between two firings on one ordinary day. */
  get gapMinMs(): number {
    return Math.min(...this.blocks.map((block) => block.gapMinSeconds)) * 1000;
  }

  /** The first time that is later than `time`. */
  after(time: number): number | undefined {
    return this.cron.nextRun(new Date(time))?.getTime();
  }

  /** How many times there are after `from` and up to `until`, and the last of them (or `from`). */
  between(from: number, until: number): { count: number; last: number } {
    let count = 0;
    let last = from;
    for (
      let next = this.after(last);
      next !== undefined && next <= until;
      next = this.after(last)
    ) {
      const block = this.blockStartingAt(next, until);
      count += block?.count ?? 1;
      last = block === undefined ? next : next + spanMs(block);
    }
    return { count, last };
  }

  /** The longest block whose times start at `time`, end by `until`, and meet no clock change. */
  private blockStartingAt(time: number, until: number): Block | undefined {
    const second = this.secondOfDay(time);
    const isSteadyFor = (ms: number): boolean =>
      (second + ms / 1000 - this.secondOfDay(time + ms)) % DAY_SECONDS === 0;
    return this.blocks.find(
      (block) =>
        block.count > 1 &&
        second % block.lengthSeconds === block.firstSecond &&
        time + spanMs(block) <= until &&
        isSteadyFor(spanMs(block)) &&
        // A skipped time fires as the clock jumps, when the pattern may not match at all.
        isSteadyFor(-1000),
    );
  }

  private secondOfDay(time: number): number {
    const parts = this.wallClock.format(time).split(':');
    return parts.reduce((seconds, part) => seconds * 60 + Number(part), 0);
  }
}

function spanMs(block: Block): number {
  return (block.lastSecond - block.firstSecond) * 1000;
}

function blocksOf(pattern: CronPattern): Block[] {
  const blocks: Block[] = [];
  let inner: Block = {
    lengthSeconds: 1,
    firstSecond: 0,
    lastSecond: 0,
    count: 1,
    gapMinSeconds: Infinity,
  };
  for (const field of [pattern.second, pattern.minute, pattern.hour]) {
    const values = Array.from(field).flatMap((isSet, value) => (isSet ? [value] : []));
    const stepMin = Math.min(...values.map((value, at) => value - (values[at - 1] ?? -Infinity)));
    const gapSeconds = stepMin * inner.lengthSeconds - spanMs(inner) / 1000;
    inner = {
      lengthSeconds: inner.lengthSeconds * field.length,
      firstSecond: Math.min(...values) * inner.lengthSeconds + inner.firstSecond,
      lastSecond: Math.max(...values) * inner.lengthSeconds + inner.lastSecond,
      count: values.length * inner.count,
      gapMinSeconds: Math.min(gapSeconds, inner.gapMinSeconds),
    };
    blocks.unshift(inner);
  }
  return blocks;
}

function cached<Value>(cache: Map<string, Value>, key: string, create: () => Value): Value {
  let value = cache.get(key);
  if (value === undefined) {
    value = create();
    if (cache.size >= CACHE_SIZE_MAX) cache.clear();
    cache.set(key, value);
  }
  return value;
}

const wallClocks = new Map<string, Intl.DateTimeFormat>();
const parsed = new Map<string, CronTimes>();

/** Throws for an unknown zone. */
export function wallClockOf(timeZone: string): Intl.DateTimeFormat {
  return cached(
    wallClocks,
    timeZone,
    () => new Intl.DateTimeFormat('en-GB', { timeZone, timeStyle: 'medium', hourCycle: 'h23' }),
  );
}

/** Throws for a pattern that does not parse. */
export function cronTimes(pattern: string, timeZone: string): CronTimes {
  return cached(parsed, `${timeZone} ${pattern}`, () => new CronTimes(pattern, timeZone));
}
