import { afterEach, expect, test, vi } from 'vitest';
import { MemoryDatabase } from '#store-local';
import { CommitGate } from '../../packages/runtime/src/commit/gate.js';
import { Lease } from '../../packages/runtime/src/membership/lease.js';
import { Markers } from '../../packages/runtime/src/state/markers.js';
import { recordKey } from '../../packages/store-local/src/keys.js';
import { LocalStore } from '../../packages/store-local/src/local-store.js';
import type { RecordEntry } from '../../packages/store-local/src/records.js';
import { FAULTS, GRACEFUL_FAULTS } from './faults.js';
import { describeFailure, simulateRange } from './main.js';
import { type Focus, simulate } from './simulate.js';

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

/** While a commit is applied its record names the sender, so the store's check cannot fail. */
function takeOutFence() {
  // Commit numbers stop most stale writes too. Only this fault makes one that they let through.
  const late = FAULTS.killAndLandLate as (typeof FAULTS)[string];
  for (const name of Object.keys(FAULTS)) {
    if (!(name in GRACEFUL_FAULTS)) vi.spyOn(FAULTS, name).mockImplementation(late);
  }
  const { apply } = LocalStore.prototype;
  const { mapOf } = MemoryDatabase.prototype;
  let map: ReturnType<typeof mapOf>;
  vi.spyOn(MemoryDatabase.prototype, 'mapOf').mockImplementation(function (
    this: MemoryDatabase,
    cluster,
  ) {
    map = mapOf.call(this, cluster);
    return map;
  });
  vi.spyOn(LocalStore.prototype, 'apply').mockImplementation(function (this: LocalStore, batch) {
    const holders = batch.operations.flatMap((operation) => {
      const key = recordKey(operation.id);
      const record = map.get<RecordEntry>(key);
      if (operation.kind !== 'commit' || !record) return [];
      map.set(key, { ...record, owner: batch.writer.number, token: operation.token });
      return { key, owner: record.owner, token: record.token };
    });
    const outcomes = apply.call(this, batch);
    for (const { key, ...holder } of holders) {
      const record = map.get<RecordEntry>(key);
      if (record) map.set(key, { ...record, ...holder });
    }
    return outcomes;
  });
}

const SABOTAGE: Record<string, [rule: RegExp, takeOut: () => unknown, focus?: Focus]> = {
  'output gate': [
    /^(linearizable|durable):/,
    () => {
      const { hold } = CommitGate.prototype;
      vi.spyOn(CommitGate.prototype, 'hold').mockImplementation(function (
        this: CommitGate,
        waiter,
        isWithinLease,
      ) {
        if (isWithinLease) waiter.onDurable();
        else hold.call(this, waiter);
      });
    },
    { fault: 'kill', isLong: false, only: 'registers' },
  ],
  marker: [
    /^(once|money|messages|result):/,
    () => vi.spyOn(Markers.prototype, 'lookUp').mockImplementation((_, tell) => tell(undefined)),
  ],
  fence: [/^(linearizable|durable|once|money|messages):/, takeOutFence],
  'lease check': [
    /^linearizable:/,
    () =>
      vi.spyOn(Lease.prototype, 'holds').mockImplementation(function (this: Lease) {
        return !this.isRevoked;
      }),
    { fault: 'cutStore', isLong: true, only: 'registers' },
  ],
};

test.each(Object.entries(SABOTAGE))('a runtime without its %s is caught', async (_, sabotage) => {
  const [rule, takeOut, focus] = sabotage;
  takeOut();
  for (let seed = 1; seed <= 200; seed++) {
    const result = await simulate(seed, undefined, focus);
    vi.clearAllMocks();
    if (!result.violations.some((violation) => rule.test(violation))) continue;
    expect(describeFailure(result)).toContain(`--from ${seed} `);
    expect(await simulate(seed, undefined, focus)).toEqual(result);
    return;
  }
  expect.unreachable('No seed noticed.');
});
