// The PostgreSQL store through races and faults, and at its limits.

import { randomBytes } from 'node:crypto';
import pg from 'pg';
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from 'vitest';
import { AFTER_KEYS, countKey, ignore, queryAfter, type Store } from '#core';
import { MemoryDatabase, openMemoryStore } from '#store-local';
import {
  postgresUrl,
  queryOnce,
  startPostgres,
  type TestPostgres,
  untilBackends,
} from '../support/postgres.js';
import { startProxy } from '../support/proxy.js';
import { waitUntil } from '../support/redis-process.js';
import {
  applyUntilKnown,
  expectNoLossThrough,
  forThisTest,
  openForThisTest,
} from '../support/store-faults.js';
import {
  ALL_PARTITIONS,
  ALL_ROWS,
  at,
  claim,
  commit,
  create,
  defer,
  entry,
  granted,
  purge,
  rows,
  TestWriter,
} from '../support/store-fixtures.js';

const NO_STAMP = { epoch: '', version: -1 };
/** A commit that did not ask for a flush would stay in memory for ten seconds. */
const SETTINGS = ['synchronous_commit = off', 'wal_writer_delay = 10s', 'autovacuum = off'];

let postgres: TestPostgres;
let testCount = 0;

beforeAll(async () => {
  postgres = await startPostgres({ settings: SETTINGS });
});
beforeEach(() => void testCount++);
afterAll(() => postgres.stop());

async function join(nonce: string, url = postgres.url): Promise<TestWriter> {
  const store = await openForThisTest(url, { cluster: `c${testCount}` });
  return TestWriter.join(store, nonce, { leaseMs: 0 });
}

/** Starts a batch that has this record, and holds it up there until the result is called. */
function holdUp(id: string, start: () => Promise<unknown>) {
  return holdUpAt(`select from windrow.records where id = '${id}' for update`, start);
}

async function holdUpAt(locking: string, start: () => Promise<unknown>) {
  const holder = new pg.Client(postgres.url).on('error', ignore);
  await holder.connect();
  onTestFinished(() => holder.end());
  await holder.query('begin');
  await holder.query(locking);
  start().catch(ignore);
  await untilBackends(postgres, "wait_event = 'transactionid'");
  return () => holder.query('commit');
}

async function untilEndedOrWaiting(work: Promise<unknown>): Promise<void> {
  let hasEnded = false;
  work.finally(() => (hasEnded = true)).catch(ignore);
  await waitUntil('it ends, or waits for the batch', async () => {
    const waiting = await postgres.query(
      "select from pg_stat_activity where wait_event = 'advisory'",
    );
    return hasEnded || waiting.length > 0;
  });
}

test('a silo that freezes while its answer is on the way holds no lock', async () => {
  const way = await forThisTest(startProxy(postgres.port));
  const [frozen, heir] = [await join('a', postgresUrl(way)), await join('b')];
  // More than the sockets between can hold.
  await heir.apply(create('large', { body: new Uint8Array(12_000_000), release: true }));
  await heir.apply(create('small', { release: true }));
  const goOn = await holdUp('large', () => frozen.apply(claim('large'), claim('small')));
  way.stall();
  await goOn();
  await untilBackends(postgres, "wait_event = 'ClientWrite'");
  const locks = "select from pg_locks join pg_stat_activity using (pid) where mode like 'Row%'";
  expect(await postgres.query(`${locks} and wait_event = 'ClientWrite'`)).toEqual([]);
  expect(await heir.outlive(2).apply(claim('small', 2))).toEqual([granted(1, 'made', 1)]);
});

test('a batch that is still running does not land after the next round', async () => {
  const [writer, other] = [await join('a'), await join('b')];
  await other.apply(create('a'), create('z', { release: true }));
  let delayed: Promise<unknown> = Promise.resolve();
  const goOn = await holdUp('a', () => (delayed = writer.apply(claim('a'), claim('z', 2))));
  writer.round += 1;
  const repeat = applyUntilKnown(writer, [
    claim('z', 2),
    commit('z', 2, { token: 2, release: true }),
  ]);
  await untilEndedOrWaiting(repeat);
  await goOn();
  await Promise.all([delayed.catch(ignore), repeat]);
  expect(await other.store.readRecords([at('z')])).toMatchObject([{ owner: undefined }]);
});

test('a batch that is still running takes nothing from the next epoch', async () => {
  const [old, other] = [await join('a'), await join('b')];
  await other.apply(create('b'), create('y', { release: true }));
  let delayed: Promise<unknown> = Promise.resolve();
  const goOn = await holdUp('b', () => (delayed = old.apply(claim('b'), claim('y'))));
  other.store.witness.hear([other.writer.epoch, [[1, 'a life that was lost', 1]]]);
  const next = (async () => {
    await applyUntilKnown(other, [claim('q')]);
    const heir = await join('c');
    await heir.apply(claim('y'));
    return heir;
  })();
  await untilEndedOrWaiting(next);
  await goOn();
  const [heir] = await Promise.all([next, delayed.catch(ignore)]);
  expect(heir.writer.epoch).toBe('epochc');
  expect(await heir.apply(commit('y', 2))).toEqual(['done']);
});

test('batches that make, change and delete the same records never fail, and counts stay exact', async () => {
  const writers = await Promise.all([...'abc'].map((nonce) => join(nonce)));
  const ids = Array.from({ length: 40 }, (_, n) => `x${n}`);
  const parts = { release: true, wakeAt: 1, entries: [entry('runs', 1)], putRows: rows({ k: '' }) };
  let expected = 0;
  const race = async (writer: TestWriter, seed: number): Promise<void> => {
    for (let turn = 0; turn < 25; turn++) {
      const operations = (turn % 2 ? ids : ids.toReversed()).map((id, n) => {
        const choices = [
          create(id, { ...parts, token: seed * 100 + turn }),
          purge(id, 'runs', 1),
          defer(id, 1, 1),
        ];
        return choices[(n * (seed + 1) + turn) % 3];
      });
      const outcomes = await writer.apply(operations);
      for (const [n, { kind }] of operations.entries()) {
        expect(['done', 'refused']).toContain(outcomes[n]);
        if (outcomes[n] === 'done') expected += { commit: 1, purge: -1, defer: 0 }[kind];
      }
    }
  };
  await Promise.all([...writers, ...writers].map(race));
  const [{ store }] = writers;
  expect((await store.scan(undefined, 99)).records).toHaveLength(expected);
  expect(await store.readIndex({ names: ['runs'], limit: 99 })).toHaveLength(expected);
  expect(await store.countIndex(['runs'])).toEqual([expected]);
});

test('a crash and lost replies lose nothing, though the server does not commit synchronously', async () => {
  const way = await forThisTest(startProxy(postgres.port));
  const writer = await join('a', postgresUrl(way));
  let reconnectCount = 0;
  writer.store.onReconnect(() => reconnectCount++);
  await expectNoLossThrough(writer, async () => {
    await applyUntilKnown(writer, [create('last')]);
    await postgres.restart();
    await waitUntil('it reconnects', async () => reconnectCount > 0);
    way.dropReplies();
    await waitUntil('a reply is lost', async () => way.droppedBytes > 0);
    way.heal();
  });
  expect(await applyUntilKnown(writer, [commit('last', 2)])).toEqual(['done']);
});

test('another server behind the same connection counts as a reconnect', async () => {
  const { store } = await join('a');
  let reconnectCount = 0;
  store.onReconnect(() => reconnectCount++);
  // To the store, a table that is written anew is a new life of the server.
  await postgres.query('vacuum full windrow.write_counts');
  await join('b');
  await store.membership.read();
  await store.membership.read();
  expect(reconnectCount).toBe(1);
});

test('a connection that has gone silent is given up, with the idle ones beside it', async () => {
  const way = await forThisTest(startProxy(postgres.port));
  const { store, incarnation } = await join('a', `${postgresUrl(way)}?application_name=silent`);
  await store.countIndex(['runs']);
  const pids = async () =>
    (await postgres.query("select pid from pg_stat_activity where application_name = 'silent'"))
      .length;
  expect(await pids()).toBe(2);
  way.stall();
  await expect(store.membership.renew(incarnation, 0, 0, NO_STAMP)).rejects.toThrow('no answer');
  way.heal();
  await waitUntil('both are closed', async () => (await pids()) === 0);
  expect((await store.membership.renew(incarnation, 0, 0, NO_STAMP)).leases).toHaveLength(1);
});

test('a long deletion is not silent', async () => {
  const way = await forThisTest(startProxy(postgres.port));
  const writer = await join('a', postgresUrl(way));
  const newRows = Array.from({ length: 10_001 }, (_, n) => [countKey(n), new Uint8Array(1)]);
  await writer.apply(create('long', { newRows }));
  const last = `select from windrow.record_rows where key = '${countKey(10_000)}' for update`;
  way.dropReplies();
  await holdUpAt(last, () => writer.apply(commit('long', 2, { body: '', release: true })));
  await waitUntil('the server speaks', async () => way.droppedBytes > 0);
});

test('a batch that names a new record twice does not keep the server busy', async () => {
  const { store, writer } = await join('a');
  const operations = [claim('twice'), claim('twice')];
  expect(await store.apply({ writer, round: 0, operations })).toEqual(['unknown', 'unknown']);
});

test('a commit that stops waiting for its standby is not acknowledged', async () => {
  const writer = await join('a');
  const setStandby = async (name: string) => {
    await postgres.query(`alter system set synchronous_standby_names = '${name}'`);
    await postgres.restart();
  };
  onTestFinished(() => setStandby(''));
  await setStandby('absent');
  let outcome: unknown;
  await waitUntil('a commit is told to stop waiting', async () => {
    let hasEnded = false;
    const writing = writer.apply(create('x')).catch((error) => error.message);
    void writing.then(() => (hasEnded = true));
    let canceled = [];
    await waitUntil('it waits', async () => {
      canceled = await postgres.query(
        "select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'",
      );
      return hasEnded || canceled.length > 0;
    });
    outcome = await writing;
    return canceled.length > 0;
  });
  expect(outcome).toMatch(/canceling wait for synchronous replication/);
});

test('claims of more than one reply can hold are all answered', async () => {
  const writer = await join('a');
  const ids = [...'pqrs'];
  const bodies = ids.map((id) => Buffer.alloc(6_000_000, id));
  await writer.apply(ids.map((id, n) => create(id, { body: bodies[n] })));
  const outcomes = await writer.apply(ids.toReversed().map((id) => claim(id, 2)));
  expect(outcomes.reverse().map((it, n) => bodies[n].equals(it.body))).toEqual(ids.map(() => true));
});

test('the longest ids, names and keys are kept apart and in order', async () => {
  // Text that does not compress, as an index would otherwise take more of it.
  const noise = (length: number) => randomBytes(length).toString('base64').slice(0, length);
  const [stem, name, key] = [noise(3000), noise(1024), noise(1100)];
  const ids = [...'qwertyuiop'].map((last) => stem + last).concat(stem, stem.slice(0, 200));
  const contentsIn = async (store: Store) => {
    const writer = await TestWriter.join(store, 'b');
    const parts = { wakeAt: 5, entries: [{ name, key }], release: true };
    await writer.apply(ids.map((id) => create(id, { ...parts, newRows: rows({ [key]: id }) })));
    await writer.apply({ kind: 'purge', ...at(ids[0]), entry: { name, key } });
    const pages = [];
    for (const descending of [false, true]) {
      const query = { names: [name], descending, limit: 4 };
      const first = await store.readIndex(query);
      pages.push(first, await store.readIndex(queryAfter(query, first.at(-1))));
    }
    const due = { partitions: ALL_PARTITIONS, until: 5, limit: 4 };
    pages.push(
      await store.readDue(due),
      await store.readDue({ ...due, after: { at: 5, id: ids[2] } }),
    );
    return [pages, await Promise.all(ids.map((id) => store.readRows(at(id), ALL_ROWS)))];
  };
  const model = openMemoryStore(new MemoryDatabase(Date), 'test');
  expect(await contentsIn((await join('a')).store)).toEqual(await contentsIn(model));
});

test('no statement reads more as the tables grow, though its plan was made when they were empty', async () => {
  await postgres.query('create database grown');
  const url = `${postgres.url.replace(/postgres$/, 'grown')}?application_name=grown`;
  const admin = (text: string) => queryOnce(url.replace('=grown', '=admin'), text);
  const writer = await join('a', url);
  await admin('vacuum analyze');
  const { store } = writer;
  const useAll = async (id: string): Promise<void> => {
    const parts = { wakeAt: 7, entries: [entry('runs', 7)], putRows: rows({ k: '', m: '' }) };
    await writer.apply(create(id, parts), claim(id, 2), defer(id, 7, 8));
    const changes = { entries: [entry('runs', 8)], deleteRows: ['k'], token: 2, release: true };
    await writer.apply(commit(id, 2, changes), purge(id, 'runs', 8));
    await store.readRecords([at('x1')]);
    await store.readDue({ partitions: [3], until: 9, after: { at: 7, id: 'x8' }, limit: 5 });
    await store.countIndex(['runs']);
    await store.scan(undefined, 5);
    for (const descending of [false, true]) {
      await store.readRows(at('x0'), { from: '', to: AFTER_KEYS, descending, limit: 5 });
      await store.readIndex({ names: ['runs'], descending, limit: 5 });
    }
  };
  for (let n = 0; n < 8; n++) await useAll(`early${n}`);
  const numbers = Array.from({ length: 20_000 }, (_, n) => n);
  const newRows = numbers.map((n) => [countKey(n), new Uint8Array(1)]);
  const parts = { wakeAt: 7, entries: [entry('runs', 7)] };
  await writer.apply(numbers.map((n) => create(`x${n}`, n === 0 ? { newRows } : parts)));
  await useAll('late');
  // A process reports its statistics as it ends.
  await store.close();
  await waitUntil('its processes end', async () => {
    const [{ made }] = await admin('select sum(n_tup_ins)::int as made from pg_stat_user_tables');
    const left = await admin("select from pg_stat_activity where application_name = 'grown'");
    return left.length === 0 && made > 60_000;
  });
  const [{ read }] = await admin(`select (select sum(seq_tup_read) from pg_stat_user_tables)::int
    + (select sum(idx_tup_read) from pg_stat_user_indexes)::int as read`);
  expect(read).toBeLessThan(900);
});
