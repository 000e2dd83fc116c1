// One contract, on every store.

import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe } from 'vitest';
import type { Store } from '#core';
import { MemoryDatabase, openFileStore, openMemoryStore } from '#store-local';
import { openDatabase } from '../../packages/store-local/src/file.js';
import { emptyPostgres, startPooler, startPostgres } from '../support/postgres.js';
import { startRedis } from '../support/redis.js';
import { startRedisCluster } from '../support/redis-cluster.js';
import { startSentinel } from '../support/redis-sentinel.js';
import { openRedis, openRemote } from '../support/store-fixtures.js';
import { membershipContract } from './contract/membership.js';
import { readContract } from './contract/reads.js';
import { writeContract } from './contract/writes.js';

interface Backend {
  open(cluster: string): Promise<Store>;
  empty(cluster: string): Promise<unknown>;
  stop(): Promise<void>;
}

const backends: Record<string, () => Promise<Backend>> = {
  async memory() {
    const database = new MemoryDatabase(Date);
    return {
      open: async (cluster) => openMemoryStore(database, cluster),
      empty: async () => database.clear(),
      stop: async () => {},
    };
  },
  async file() {
    const directory = await mkdtemp(join(tmpdir(), 'windrow-store-'));
    return {
      open: (cluster) => openFileStore(directory, cluster),
      async empty(cluster) {
        const database = await openDatabase(directory, cluster);
        database.clearSync();
        await database.close();
      },
      stop: () => rm(directory, { recursive: true }),
    };
  },
  async redis() {
    const redis = await startRedis();
    return {
      open: (cluster) => openRedis(redis.url, { cluster }),
      empty: () => redis.command('flushall'),
      stop: redis.stop,
    };
  },
  async sentinel() {
    const sentinel = await startSentinel();
    return {
      open: (cluster) => openRedis(sentinel.target, { cluster }),
      empty: async () => (await sentinel.primary()).command('flushall'),
      stop: sentinel.stop,
    };
  },
  async 'redis cluster'() {
    const { target, servers, stop } = await startRedisCluster();
    return {
      open: (cluster) => openRedis(target, { cluster }),
      empty: () => Promise.all(servers.map((server) => server.command('flushall'))),
      stop,
    };
  },
  // Through a pooler, so that no statement may rest on its session.
  async postgres() {
    const postgres = await startPostgres();
    const pooler = await startPooler(postgres);
    return {
      open: (cluster) => openRemote(pooler.url, { cluster }),
      empty: () => emptyPostgres(postgres),
      stop: () => pooler.stop().then(postgres.stop),
    };
  },
};

describe.each(Object.entries(backends))('%s', (_name, start) => {
  let backend: Backend;
  let testNumber = 0;
  const opened: Store[] = [];
  beforeAll(async () => {
    backend = await start();
  });
  afterEach(async () => {
    testNumber++;
    for (const store of opened.splice(0)) await store.close();
  });
  afterAll(() => backend.stop());

  const context = {
    async open(suffix = '') {
      const store = await backend.open(`c${testNumber}${suffix}`);
      opened.push(store);
      return store;
    },
    async empty() {
      await backend.empty(`c${testNumber}`);
    },
  };
  membershipContract(context);
  writeContract(context);
  readContract(context);
});
