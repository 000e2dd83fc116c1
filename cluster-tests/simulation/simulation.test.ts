import { afterEach, expect, test, vi } from 'vitest';
import { Markers } from '../../packages/runtime/src/activation/markers.js';
import { Ledger } from '../../packages/runtime/src/commit/ledger.js';
import { Lease } from '../../packages/runtime/src/membership/lease.js';
import { describeFailure, simulateRange } from './main.js';
import { simulate } from './simulate.js';

afterEach(() => vi.restoreAllMocks());

test.each([1, 26, 51, 76, 101, 126, 151, 176])(
  '25 seeds from %i break no promise',
  async (from) => {
    const failures = await simulateRange({ from, count: 25, print: () => {} });
    expect(failures.map(describeFailure).join('\n')).toBe('');
  },
);

test('a seed repeats exactly, whatever ran before it and whether or not it is traced', async () => {
  const seeds = [1001, 1002, 1003, 1004, 1005];
  const first = [];
  for (const seed of seeds) first.push(await simulate(seed));
  const again = [];
  for (const seed of seeds.toReversed()) again.unshift(await simulate(seed, () => {}));
  expect(again).toEqual(first);
  expect(new Set(first.map(({ fingerprint }) => fingerprint)).size).toBe(seeds.length);
});

const SABOTAGE: Record<string, [rule: RegExp, takeOut: () => unknown]> = {
  'output gate': [
    /^(linearizable|durable):/,
    () =>
      vi.spyOn(Ledger.prototype, 'gateWithinLease').mockImplementation((each) => each.onDurable()),
  ],
  marker: [
    /^(once|money|messages|result):/,
    () => vi.spyOn(Markers.prototype, 'lookUp').mockImplementation((_, tell) => tell(undefined)),
  ],
  'lease check': [
    /^linearizable:/,
    () =>
      vi.spyOn(Lease.prototype, 'holds').mockImplementation(function (this: Lease) {
        return !this.isRevoked;
      }),
  ],
};

test.each(Object.entries(SABOTAGE))('a runtime without its %s is caught', async (_, sabotage) => {
  const [rule, takeOut] = sabotage;
  takeOut();
  for (let seed = 1; seed <= 200; seed++) {
    const result = await simulate(seed);
    vi.clearAllMocks();
    if (!result.violations.some((violation) => rule.test(violation))) continue;
    expect(describeFailure(result)).toContain(`--from ${seed} `);
    expect(await simulate(seed)).toEqual(result);
    return;
  }
  expect.unreachable('No seed noticed.');
});
