// The stores that a rig can run on.

import { Redis } from 'ioredis';
import type { StoreTarget } from 'windrow';
import { postgresUrl, startPostgres, type TestPostgres } from './postgres.js';
import { startRedis, type TestRedis } from './redis.js';
import { startRedisCluster } from './redis-cluster.js';
import { LOOPBACK } from './redis-process.js';

export type StoredSize = [recordId: string, bytes: number];

export interface RigStore {
  target: StoreTarget;
  /** The one that faults are dealt to. */
  server: TestRedis | TestPostgres;
  /** For a silo whose way to `server` is a proxy. Redis Cluster gives out its own addresses. */
  targetVia(proxy: { port: number }): StoreTarget;
  /** Those that only this kind of store can have. `hold` begins one, and ends it a while later. */
  faults: Record<string, (hold: Hold) => Promise<unknown>>;
  /** What is stored. The id is empty for what is not one record's. */
  sizes(): Promise<StoredSize[]>;
  stop(): Promise<void>;
}

type Hold = (begin: () => unknown, end: () => unknown) => Promise<void>;

export const RIG_STORES = {
  async redis() {
    const server = await startRedis();
    return {
      target: server.url,
      server,
      targetVia: ({ port }) => `redis://${LOOPBACK}:${port}`,
      faults: redisFaults([server]),
      sizes: () => redisSizes([server]),
      stop: server.stop,
    };
  },
  async 'redis-cluster'() {
    const { target, servers, reshard, killPrimary, primaryOf, stop } = await startRedisCluster();
    return {
      target,
      server: await primaryOf(0),
      targetVia: () => target,
      faults: {
        ...redisFaults(servers),
        'Redis Cluster is resharded': () => reshard(),
        "the last partition's primary is killed": () => killPrimary(15),
      },
      sizes: () => redisSizes(servers),
      stop,
    };
  },
  async postgres() {
    const server = await startPostgres();
    const others = "pg_stat_activity where application_name = 'windrow'";
    return {
      target: server.url,
      server,
      targetVia: (proxy) => postgresUrl(proxy),
      faults: {
        'PostgreSQL ends every session': () =>
          server.query(`select pg_terminate_backend(pid) from ${others}`),
        "PostgreSQL's tables are rewritten": () => server.query('vacuum full analyze'),
      },
      sizes: () => postgresSizes(server),
      stop: server.stop,
    };
  },
} satisfies Record<string, () => Promise<RigStore>>;

export type RigStoreKind = keyof typeof RIG_STORES;

function redisFaults(servers: TestRedis[]): RigStore['faults'] {
  const tell = (...command: (string | number)[]): Promise<unknown> =>
    Promise.all(servers.map((server) => server.command(...command)));
  return {
    'Redis loses its scripts': () => tell('script', 'flush'),
    'Redis is full': (hold) =>
      hold(
        () => tell('config', 'set', 'maxmemory', 1),
        () => tell('config', 'set', 'maxmemory', 0),
      ),
  };
}

async function redisSizes(servers: TestRedis[]): Promise<StoredSize[]> {
  const found: StoredSize[] = [];
  for (const { url } of servers) {
    const connection = new Redis(url);
    for await (const keys of connection.scanStream({ count: 1_000 }) as AsyncIterable<string[]>) {
      const sizes = await Promise.all(
        keys.map((key) => connection.memory('USAGE', key, 'SAMPLES', 0)),
      );
      for (const [at, key] of keys.entries()) {
        found.push([/\}[rw]:(.*)/.exec(key)?.[1] ?? '', sizes[at] ?? 0]);
      }
    }
    connection.disconnect();
  }
  return found;
}

/** Of the rows that are alive, since the files' sizes follow the vacuum. */
async function postgresSizes(server: TestPostgres): Promise<StoredSize[]> {
  const rows = await server.query(`
    select id, pg_column_size(r) as size from windrow.records r
    union all select record, sum(pg_column_size(w)) from windrow.record_rows w group by record
    union all select '', sum(pg_column_size(e)) from windrow.entries e
    union all select '', sum(pg_column_size(n)) from windrow.entry_counts n`);
  return rows.map(({ id, size }) => [`${id}`, Number(size)]);
}
