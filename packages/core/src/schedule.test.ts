import fc from 'fast-check';
import { describe, expect, test, vi } from 'vitest';
import { CronTimes } from './cron.js';
import { ConfigurationError } from './errors.js';
import { latestDue, nextAfter, planSchedule, type Recurrence } from './schedule.js';

const seed = 20_270_314;
const now = Date.parse('2027-01-04T08:00:00Z');
const HOUR_MS = 3_600_000;
const newYork = 'America/New_York';

const plan = (schedule: unknown, periodMinMs = 100) =>
  planSchedule(schedule as never, now, periodMinMs, 'the reminder "a"');

function timesBetween(recurrence: Recurrence, from: number, until: number) {
  const times: number[] = [];
  for (let time = from; ; ) {
    const next = nextAfter(recurrence, time) ?? Infinity;
    if (next <= time) throw new Error(`The time after ${time} is ${next}.`);
    if (next > until) return times;
    times.push(next);
    time = next;
  }
}

describe('planSchedule', () => {
  test.each([
    [{ after: 0 }, now, undefined],
    [{ after: 0.2, data: 1, cron: undefined }, now + 1, undefined],
    [{ at: new Date(5) }, 5, undefined],
    [{ at: -5 }, 0, undefined],
    [{ every: 100 }, now + 100, { everyMs: 100 }],
    [{ after: 0, every: '1m' }, now, { everyMs: 60_000 }],
    [{ at: now + 7, every: '1s' }, now + 7, { everyMs: 1000 }],
    [{ cron: '0 * * * *' }, now + HOUR_MS, { cron: '0 * * * *', timeZone: 'UTC' }],
  ])('%o', (schedule, firstAt, recurrence) => {
    expect(plan(schedule)).toEqual({ firstAt, recurrence });
  });

  test.each([
    [undefined, 'must be an object'],
    [new Date(), '{ at }'],
    [{ data: 1 }, 'needs one of'],
    [{ evry: 100 }, 'Did you mean "every"'],
    [{ after: 1, at: 1 }, 'both "after" and "at"'],
    [{ cron: '* * * * *', every: 100 }, 'both "cron" and "every"'],
    [{ every: 100, timeZone: 'UTC' }, 'applies only to "cron"'],
    [{ every: 99 }, 'at least 100 ms'],
    [{ after: -1 }, 'a duration'],
    [{ after: null }, 'a duration'],
    [{ at: new Date(Number.NaN) }, 'a valid Date'],
    [{ at: '2027-01-01' }, 'a valid Date'],
    [{ cron: '' }, 'a cron pattern'],
    [{ cron: '61 * * * *' }, 'a cron pattern'],
    [{ cron: '2030-01-01T00:00:00' }, 'a cron pattern'],
    [{ cron: '0 0 30 2 *' }, 'some time in the future'],
    [{ cron: '* * * * *', timeZone: 'Mars/Olympus' }, 'an IANA zone'],
  ])('refuses %o', (schedule, message) => {
    expect(() => plan(schedule)).toThrow(ConfigurationError);
    expect(() => plan(schedule)).toThrow(message);
  });

  test('holds a cron to the shortest period', () => {
    expect(plan({ cron: '0,50 * * * * *' }, 10_000).firstAt).toBe(now + 50_000);
    expect(() => plan({ cron: '0,50 * * * * *' }, 10_001)).toThrow('10001 ms apart');
  });
});

describe('when the clocks change in New York', () => {
  test.each([
    ['30 2 * * *', '2027-03-14T00:00Z', 24, ['07:00']],
    ['*/30 2,3 * * *', '2027-03-14T00:00Z', 24, ['07:00', '07:30']],
    ['30 1 * * *', '2027-11-07T00:00Z', 24, ['05:30']],
    ['30 1 * * *', '2027-11-07T06:10Z', 12, []],
    ['0 * * * *', '2027-11-07T04:30Z', 3, ['05:00', '06:00', '07:00']],
    ['*/15 * * * *', '2027-11-07T05:20Z', 1, ['05:30', '05:45', '06:00', '06:15']],
  ])('%s from %s', (cron, start, hours, expected) => {
    const from = Date.parse(start);
    const times = timesBetween({ cron, timeZone: newYork }, from, from + hours * HOUR_MS);
    expect(times.map((time) => new Date(time).toISOString().slice(11, 16))).toEqual(expected);
  });
});

describe('latestDue', () => {
  test('stays on the grid of a period', () => {
    const property = fc.property(fc.integer({ min: 1 }), fc.maxSafeNat(), (everyMs, random) => {
      const until = now + (random % 1e12);
      const { dueAt, missed } = latestDue({ everyMs }, now, until);
      expect(dueAt).toBe(now + missed * everyMs);
      expect(dueAt).toBeLessThanOrEqual(until);
      expect(nextAfter({ everyMs }, dueAt)).toBeGreaterThan(until);
    });
    fc.assert(property, { seed });
  });

  test('agrees with stepping through a cron, across clock changes', () => {
    const changes = fc.constantFrom(
      ['UTC', '2028-02-29T00:00Z'],
      [newYork, '2027-03-14T07:00Z'],
      [newYork, '2027-11-07T06:00Z'],
      ['Australia/Lord_Howe', '2027-04-03T15:00Z'],
      ['Australia/Lord_Howe', '2027-10-02T15:30Z'],
      ['America/Santiago', '2027-04-04T03:00Z'],
      ['America/Santiago', '2027-09-05T04:00Z'],
      ['America/Nuuk', '2027-03-28T01:00Z'],
    );
    const patterns = fc.tuple(
      fc.constantFrom('0', '0', '5,40'),
      fc.constantFrom('0', '30', '*/20', '10,45'),
      fc.constantFrom('*', '*/2', '1', '2', '1-3', '0,23', '2,14'),
      fc.constantFrom('* * *', '* * SAT', '* * SUN'),
    );
    const offsetMs = fc.integer({ min: 0, max: 50 * 60 }).map((minutes) => minutes * 60_001);
    const property = fc.property(changes, patterns, offsetMs, offsetMs, (zone, fields, a, b) => {
      const [timeZone, change] = zone;
      const recurrence = { cron: fields.join(' '), timeZone };
      const until = Date.parse(change) + b;
      const [first, ...others] = timesBetween(recurrence, Date.parse(change) - a, until);
      fc.pre(first !== undefined);
      const expected = { dueAt: others.at(-1) ?? first, missed: others.length };
      expect(latestDue(recurrence, first, until)).toEqual(expected);
    });
    fc.assert(property, { seed, numRuns: 400 });
  });

  test.each([
    ['* * * * * *', 1000],
    ['* * * * *', 60_000],
  ])("counts a year's outage of %s in few steps", (cron, periodMs) => {
    const yearMs = 365 * 24 * HOUR_MS;
    const steps = vi.spyOn(CronTimes.prototype, 'after');
    const due = latestDue({ cron, timeZone: newYork }, now, now + yearMs + 999);
    expect(due).toEqual({ dueAt: now + yearMs, missed: yearMs / periodMs });
    expect(steps.mock.calls.length).toBeLessThan(1000);
    steps.mockRestore();
  });

  test('ends with a cron that ends', () => {
    const recurrence = { cron: '0 0 0 1 1 * 2028,2029', timeZone: 'UTC' };
    const last = Date.UTC(2029, 0);
    const due = latestDue(recurrence, Date.UTC(2028, 0), Date.UTC(2040, 0));
    expect(due).toEqual({ dueAt: last, missed: 1 });
    expect(nextAfter(recurrence, last)).toBeUndefined();
  });
});
