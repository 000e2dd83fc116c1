// The store comes back with less than it had acknowledged.

import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startPostgres, type TestPostgres } from '../support/postgres.js';
import { startRedis } from '../support/redis.js';
import { startRedisCluster } from '../support/redis-cluster.js';
import { waitUntil } from '../support/redis-process.js';
import { applyUntilKnown, forThisTest, openForThisTest as open } from '../support/store-faults.js';
import { at, claim, create, granted, TestWriter } from '../support/store-fixtures.js';

type Server = Pick<TestPostgres, 'url' | 'backUp' | 'stop'>;

const NO_STAMP = { epoch: '', version: -1 };

async function joinEach(target: Parameters<typeof open>[0], nonces: string, cluster = 'test') {
  const writers = [];
  for (const nonce of nonces) {
    writers.push(await TestWriter.join(await open(target, { cluster }), nonce, { leaseMs: 0 }));
  }
  return writers;
}

/** Its backup is a dump, which is restored into the server while that runs. */
async function startDumped(): Promise<Server> {
  const postgres = await startPostgres();
  const file = join(postgres.folder, 'dump.sql');
  const backUp = async () => {
    await writeFile(file, await postgres.run('pg_dump', '--clean'));
    return async () => void (await postgres.run('psql', '-1', '-v', 'ON_ERROR_STOP=1', '-f', file));
  };
  return { ...postgres, backUp };
}

async function loseOn(server: Server, writes: () => Promise<unknown>) {
  const restore = await server.backUp();
  await writes();
  await restore();
}

describe.for<[string, () => Promise<Server>]>([
  ['Redis', startRedis],
  ["PostgreSQL's files", startPostgres],
  ['a dump of PostgreSQL', startDumped],
])('%s', ([, start]) => {
  let server: Server;
  let testCount = 0;
  beforeAll(async () => {
    server = await start();
  });
  afterAll(() => server.stop());

  test.for<[string, (writer: TestWriter, other: TestWriter) => Promise<unknown>]>([
    ['wrote', (writer) => writer.apply(create('lost'))],
    [
      'read',
      async (writer, other) => {
        await other.apply(create('lost'));
        await writer.store.readRecords([at('lost')]);
      },
    ],
    [
      'heard of',
      async (writer, other) => {
        await other.apply(create('lost'));
        writer.store.witness.hear(other.store.witness.testifySince(0));
      },
    ],
  ])('the loss of a write that a silo %s ends the epoch, whatever came since', async ([, see]) => {
    const cluster = `c${++testCount}`;
    const [writer, other, bystander] = await joinEach(server.url, 'abc', cluster);
    await loseOn(server, () => see(writer, other));
    for (const id of 'pqrst')
      expect(await applyUntilKnown(bystander, [create(id)])).toEqual(['done']);
    expect(await applyUntilKnown(writer, [create('x')])).toEqual(['epochOver']);
    expect(await bystander.apply(create('y'))).toEqual(['epochOver']);

    const [heir] = await joinEach(server.url, 'd', cluster);
    expect(heir.writer.epoch).toBe('epochd');
    expect(await heir.apply(claim('p'), claim('x'))).toEqual([granted(1, 'made', 1), granted(0)]);
  });

  test('a lost number is not given again, and the next epoch waits for the leases of the last', async () => {
    const cluster = `c${++testCount}`;
    await joinEach(server.url, 'a', cluster);
    const restore = await server.backUp();
    const [lost] = await joinEach(server.url, 'b', cluster);
    await restore();
    const store = await open(server.url, { cluster });
    const fresh = await TestWriter.join(store, 'c', { leaseMs: 0 });
    expect(fresh.writer.number).toBeGreaterThan(lost.writer.number);

    const { leases } = await store.membership.renew(fresh.incarnation, 1_500, 0, NO_STAMP);
    await waitUntil('a renewal ends the epoch', async () => {
      return (await lost.store.membership.renew(lost.incarnation, 0, 0, NO_STAMP)).epoch === '';
    });
    await TestWriter.join(store, 'd');
    expect((await store.membership.read()).now).toBeGreaterThanOrEqual(leases[1].expiresAt);
  });
});

test('one shard of a Redis Cluster that goes back ends the epoch, with no write to it', async () => {
  const cluster = await forThisTest(startRedisCluster());
  const [writer] = await joinEach(cluster.target, 'a');
  const ids = [...'abcdefghijklmnopqrstuvwxyz'];
  await loseOn(await cluster.primaryOf(15), () => writer.apply(ids.map((id) => create(id))));
  await waitUntil('a renewal finds the epoch over', async () => {
    return (await writer.store.membership.renew(writer.incarnation, 0, 0, NO_STAMP)).epoch === '';
  });
});
