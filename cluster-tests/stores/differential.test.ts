// Random batches give the same outcomes and contents on Redis and on PostgreSQL as in memory.
// DIFFERENTIAL_RUNS sets how many go to PostgreSQL, for a longer run.

import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import type { Operation, Store } from '#core';
import { MemoryDatabase, openMemoryStore } from '#store-local';
import { emptyPostgres, startPostgres } from '../support/postgres.js';
import { startRedis } from '../support/redis.js';
import {
  bytes,
  claim,
  commit,
  contentsOf,
  defer,
  entry,
  openRedis,
  openRemote,
  purge,
  TestWriter,
} from '../support/store-fixtures.js';

const IDS = ['a', 'a\0', 'é'];
const NAMES = ['x', 'xy'];
/** A record may be in both, and is then given once or twice. */
const contentsByIndex = (store) => Promise.all(NAMES.map((name) => contentsOf(store, IDS, [name])));

const maybe = <T>(value: fc.Arbitrary<T>) => fc.option(value, { nil: undefined, freq: 2 });
const seldom = fc.nat(3).map((n) => n === 3);
const id = fc.constantFrom(...IDS);
const small = fc.nat(1);
const token = seldom.map((isStale) => (isStale ? 1 : 2));
const name = fc.constantFrom(...NAMES);
const rowKey = fc.constantFrom('k', 'k1', 'm');
const parts = fc.record({
  token,
  create: seldom,
  body: maybe(fc.constantFrom('', 'small', 'e'.repeat(1024), 'L'.repeat(1025), 'M'.repeat(2000))),
  wakeAt: maybe(fc.option(small)),
  entries: maybe(
    fc.uniqueArray(
      fc.tuple(name, small).map((args) => entry(...args)),
      { selector: (it) => it.name },
    ),
  ),
  deleteRanges: maybe(fc.array(fc.tuple(rowKey, rowKey), { maxLength: 1 })),
  deleteRows: maybe(fc.array(rowKey, { maxLength: 2 })),
  putRows: maybe(fc.array(fc.tuple(rowKey, fc.constantFrom('', '1', '2').map(bytes)))),
  deaths: maybe(small),
  release: seldom,
});
const operation = fc.oneof(
  { weight: 3, arbitrary: fc.tuple(id, token).map((args) => claim(...args)) },
  {
    weight: 8,
    arbitrary: fc
      .tuple(id, fc.constantFrom(1, 1, 1, 1, 0, 2), parts)
      .map((args) => commit(...args)),
  },
  fc.tuple(id, small, small).map((args) => defer(...args)),
  fc.tuple(id, name, small).map((args) => purge(...args)),
);
const step = fc.record({
  who: small,
  outlives: fc.boolean(),
  claimsFirst: fc.boolean(),
  sweeps: seldom,
  operations: fc.array(operation, { minLength: 1, maxLength: 8 }),
});

interface Subject {
  openEmpty(): Promise<Store>;
  /** Checks that nothing is stored beside what the model has. */
  expectNoLitter(database: MemoryDatabase, model: Store): Promise<void>;
}

test('Redis agrees with memory', async () => {
  const server = await startRedis({ args: ['--appendfsync', 'no'] });
  onTestFinished(server.stop);
  const redis = await openRedis(server.url, { allowVolatileStore: true });
  onTestFinished(() => redis.close());
  await compare(80, {
    openEmpty: () => server.command('flushall').then(() => redis),
    async expectNoLitter(_database, model) {
      const records = await model.readRecords(IDS.map((each) => claim(each)));
      const largeBodies = records.filter((record) => (record?.body?.length ?? 0) > 1024);
      expect(await server.command('keys', '*}b:*')).toHaveLength(largeBodies.length);
    },
  });
});

test('PostgreSQL agrees with memory', async () => {
  const server = await startPostgres({ settings: ['fsync = off'] });
  onTestFinished(server.stop);
  const postgres = await openRemote(server.url, { allowVolatileStore: true });
  onTestFinished(() => postgres.close());
  await compare(Number(process.env.DIFFERENTIAL_RUNS ?? 16), {
    openEmpty: () => emptyPostgres(server).then(() => postgres),
    async expectNoLitter(database) {
      const [stored] = await server.query(`select
        (select count(*)::int from windrow.records) as records,
        (select count(*)::int from windrow.record_rows) as rows,
        (select count(*)::int from windrow.entries) as index`);
      expect(database.counts()).toMatchObject(stored);
    },
  });
});

async function compare(numRuns: number, { openEmpty, expectNoLitter }: Subject): Promise<void> {
  let commitsDone = 0;
  let roundCount = 0;

  const property = fc.asyncProperty(
    fc.array(step, { minLength: 15, maxLength: 25 }),
    async (steps) => {
      const store = await openEmpty();
      const database = new MemoryDatabase(Date);
      const memory = openMemoryStore(database, 'test');
      // An epoch is never used again.
      const first = `a${++roundCount}`;
      const models = [await TestWriter.join(memory, first), await TestWriter.join(memory, 'b')];
      const reals = [await TestWriter.join(store, first), await TestWriter.join(store, 'b')];
      const numbers = new Map<string, number>();
      for (const { who, outlives, claimsFirst, sweeps, operations } of steps) {
        const [model, real] = [models[who], reals[who]] as [TestWriter, TestWriter];
        for (const each of [model, real]) {
          each.writer = { ...each.writer, counter: 2, live: outlives ? [who + 1] : [1, 2] };
        }
        // The model takes one operation at a time, so each commit is numbered from its record.
        const batch: Operation[] = [];
        const expected = [];
        const claims = claimsFirst ? IDS.map((each) => claim(each, 2)) : [];
        for (let next of [...claims, ...operations]) {
          if (next.kind === 'commit') {
            next = { ...next, number: next.create ? 1 : (numbers.get(next.id) ?? 0) + next.number };
          }
          const [outcome] = await model.apply(next);
          if (typeof outcome === 'object' && outcome.claimed) numbers.set(next.id, outcome.number);
          if (next.kind === 'commit' && outcome === 'done') {
            numbers.set(next.id, next.number);
            commitsDone++;
          }
          batch.push(next);
          expected.push(outcome);
        }
        expect(await real.apply(batch)).toEqual(expected);
        if (sweeps) await Promise.all([model.sweepAll(), real.sweepAll()]);
        expect(await contentsByIndex(store)).toEqual(await contentsByIndex(memory));
      }
      await expectNoLitter(database, memory);
    },
  );
  await fc.assert(property, { seed: 20_240_607, numRuns });
  expect(commitsDone).toBeGreaterThan(12.5 * numRuns);
}
