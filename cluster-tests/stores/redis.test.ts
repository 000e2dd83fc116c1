// One Redis server: the start-up checks, and its faults.

import { pino } from 'pino';
import { expect, test } from 'vitest';
import { startSilo } from 'windrow';
import { ConfigurationError, IncompatibleError, queryAfter, StoreUnavailableError } from '#core';
import { startRedis } from '../support/redis.js';
import {
  applyUntilKnown,
  expectNoLossThrough,
  expectRefusal,
  forThisTest,
  openForThisTest as open,
  visitAndExit,
} from '../support/store-faults.js';
import {
  ALL_PARTITIONS,
  at,
  claim,
  commit,
  create,
  defer,
  entry,
  granted,
  joinRequest,
  purge,
  rows,
  TestWriter,
} from '../support/store-fixtures.js';

const redisWith = (...args: string[]) => forThisTest(startRedis({ args }));

test.each([
  ['http://:hunter2@127.0.0.1:1', 'must look like'],
  ['redis://:hunter2%@127.0.0.1:1', 'Percent-encode'],
  ['redis://:hunter2@127.0.0.1:1/first', 'must look like'],
  [{ url: 'redis://127.0.0.1:1', pasword: 'hunter2' }, 'store.pasword is not a setting'],
  [{ sentinels: ['127.0.0.1:1'] }, 'store.name'],
  [{ url: 'redis://127.0.0.1:1', assumeDurable: 'yes' }, 'store.assumeDurable'],
  [{ nodes: [] }, 'store.nodes'],
  [{ nodes: [':hunter2@127.0.0.1:1'] }, 'store.nodes[0]'],
  [{ nodes: [{ host: '127.0.0.1', port: 70_000 }] }, 'store.nodes[0]'],
  [null, '{ sentinels, name }'],
])('the target %j is refused', (target, text) =>
  expectRefusal(open(target as string), ConfigurationError, text),
);

test('an unreachable store is named, and leaves nothing open', async () => {
  const redis = await redisWith();
  const address = `127.0.0.1:${redis.port}`;
  expect(await visitAndExit(redis.url, redis.kill)).toBe('open');
  await expectRefusal(open(`redis://:hunter2@${address}`), StoreUnavailableError, address);
  const targets = [redis.url, { nodes: [address] }, { sentinels: [address], name: 'main' }];
  for (const message of await Promise.all(targets.map((target) => visitAndExit(target)))) {
    expect(message).toMatch(/^Cannot reach .*127\.0\.0\.1/);
  }
});

test('a server that never answers is given up on', async () => {
  const redis = await redisWith();
  await redis.freeze();
  expect(await visitAndExit(redis.url)).toContain('no answer');
});

test('a user, a password and a database are used, and wrong ones are named', async () => {
  const redis = await redisWith('--requirepass', 'p@ss/');
  const address = `127.0.0.1:${redis.port}`;
  await expectRefusal(open(redis.url), ConfigurationError, 'password');
  await expectRefusal(open(`redis://:hunter2@${address}`), ConfigurationError, 'password');
  await expectRefusal(open(`redis://:p%40ss%2F@${address}/99`), ConfigurationError, 'database');
  await redis.command('acl', 'setuser', 'app', 'on', '>word', '~windrow:*', '+@all', '-config');
  const writer = await TestWriter.join(await open(`redis://app:word@${address}/3`), 'a');
  expect(await writer.apply(create('x'))).toEqual(['done']);
  expect(await redis.command('info', 'keyspace')).toMatch(/^# Keyspace\s+db3:/);
});

test.each(['INFO', 'TIME', 'EVAL'])('a user who may not run %s is told so', async (command) => {
  const redis = await redisWith();
  await redis.command('acl', 'setuser', 'app', 'on', '>hunter2', '~*', '+@all', `-${command}`);
  const address = `127.0.0.1:${redis.port}`;
  let logs = '';
  const logger = pino({}, { write: (line) => (logs += line) });
  await expect(startSilo({ store: `redis://app:hunter2@${address}/3`, logger })).rejects.toThrow(
    new RegExp(`^Redis at ${address} says that its user lacks a permission for ${command} `),
  );
  expect(logs).toContain(`"store":"Redis at ${address}, database 3"`);
  expect(logs).not.toContain('hunter2');
});

test('a newer format is refused, at opening and at joining', async () => {
  const redis = await redisWith();
  const store = await open(redis.url);
  await redis.command('hset', 'windrow:test:{all}cluster', 'format', 3);
  await expectRefusal(open(redis.url), IncompatibleError, 'format 3');
  await expectRefusal(store.membership.join(joinRequest('a')), IncompatibleError, 'format 3');
  expect(await redis.command('dbsize')).toBe(1);
});

test('nothing is lost through SCRIPT FLUSH and kill -9 with a slow load', async () => {
  const redis = await redisWith(
    '--key-load-delay',
    '50',
    '--loading-process-events-interval-bytes',
    '1024',
  );
  const store = await open(redis.url);
  const reconnected = new Promise<void>((resolve) => store.onReconnect(resolve));
  await expectNoLossThrough(await TestWriter.join(store, 'a'), async () => {
    await redis.command('script', 'flush');
    expect((await store.membership.read()).leases).toHaveLength(1);
    await redis.kill();
    await expect(store.membership.read()).rejects.toThrow(StoreUnavailableError);
    await redis.restart();
    await reconnected;
  });
});

test('a primary that is a replica for a while takes no write, and is used again', async () => {
  const [redis, other] = await Promise.all([redisWith(), redisWith()]);
  const writer = await TestWriter.join(await open(redis.url), 'a');
  await other.kill();
  await redis.command('replicaof', '127.0.0.1', other.port);
  await expect(writer.apply(create('x'))).rejects.toThrow('READONLY');
  await expectRefusal(open(redis.url), ConfigurationError, 'is a replica');
  await redis.command('replicaof', 'no', 'one');
  expect(await applyUntilKnown(writer, [claim('x')])).toEqual([granted(0)]);
});

test('a full Redis refuses growth, and goes on with all that ends or shrinks work', async () => {
  const redis = await redisWith();
  const store = await open(redis.url);
  const writer = await TestWriter.join(store, 'a');
  const entries = [entry('runs', 1)];
  await writer.apply(
    create('x', { wakeAt: 1 }),
    create('y'),
    create('z', { entries, release: true }),
  );
  await redis.command('config', 'set', 'maxmemory', '1');
  expect(await store.memoryPressure()).toBeGreaterThan(1);
  expect(
    await writer.apply(
      create('new'),
      create('new', { release: true }),
      claim('new'),
      commit('x', 2, { body: 'longer' }),
      commit('x', 2, { newRows: rows({ k: 'v' }) }),
    ),
  ).toEqual(Array(5).fill('full'));
  expect(
    await writer.apply(
      create('y'),
      defer('x', 1, 2),
      commit('x', 2, { body: 'less' }),
      commit('x', 3, { body: 'finished', wakeAt: null }),
      commit('y', 2, { body: 'the result', entries, release: true }),
      purge('z', 'runs', 1),
    ),
  ).toEqual(Array(6).fill('done'));
  const late = await TestWriter.join(store, 'b');
  expect(await late.apply(claim('y'))).toEqual([{ ...granted(2, 'the result'), entries }]);
  expect(
    (await store.membership.renew(late.incarnation, 1000, 7, { epoch: '', version: 0 })).leases[1]
      ?.load,
  ).toBe(7);
  await redis.command('config', 'set', 'maxmemory', '0');
  expect(await writer.apply(create('new'))).toEqual(['done']);
});

test('silos and records that are gone leave no key or mark', async () => {
  const redis = await redisWith();
  const store = await open(redis.url);
  for (const nonce of 'abc') {
    const writer = await TestWriter.join(store, nonce);
    const entries = [entry('runs', 1)];
    await writer.apply(
      create('x', {
        body: 'l'.repeat(5000),
        wakeAt: 1,
        entries,
        newRows: rows({ k: '' }),
        release: true,
      }),
    );
    await writer.apply(purge('x', 'runs', 1));
    await store.membership.leave(writer.incarnation);
  }
  expect((await redis.command<string[]>('keys', '*')).sort()).toEqual([
    'windrow:test:{all}cluster',
    'windrow:test:{all}gate',
  ]);
  expect(await redis.command('hkeys', 'windrow:test:{all}gate')).toEqual([
    'epoch',
    expect.stringMatching(/^@/),
    '3',
  ]);
});

test('a batch, an idle poll and a tick of reads are one call each, and a page reads little', async () => {
  const redis = await redisWith();
  const store = await open(redis.url);
  const writer = await TestWriter.join(store, 'a');
  const cost = async (work: () => Promise<unknown>) => {
    await redis.command('config', 'resetstat');
    await work();
    const info = await redis.command<string>('info', 'everything');
    const calls = [...info.matchAll(/cmdstat_eval(?:sha)?:calls=(\d+)/g)];
    const bytes = Number(/total_net_output_bytes:(\d+)/.exec(info)?.[1]);
    return { calls: calls.reduce((sum, [, count]) => sum + Number(count), 0), bytes };
  };
  const ids = Array.from({ length: 20_000 }, (_, i) => `${i}`);
  const parts = { wakeAt: 5, entries: [entry('runs', 5)] };
  const due = (until: number) =>
    store.readDue({ partitions: ALL_PARTITIONS, until, after: { at: until, id: '5' }, limit: 50 });
  expect((await cost(() => writer.apply(ids.map((id) => create(id, parts))))).calls).toBe(1);
  expect((await cost(() => due(4))).calls).toBe(1);
  expect(
    (await cost(() => Promise.all(ids.slice(0, 256).map((id) => store.getRows(at(id), ['k'])))))
      .calls,
  ).toBe(1);
  expect((await cost(() => due(5))).bytes).toBeLessThan(10_000);
  const names = ['runs', ...ids.slice(0, 100)];
  expect(
    (
      await cost(() =>
        store.readIndex(queryAfter({ names, limit: 50 }, { ...entry('runs', 5), id: '5' })),
      )
    ).bytes,
  ).toBeLessThan(20_000);
});
