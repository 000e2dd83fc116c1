// A Redis Cluster of three primaries, which can be failed over and resharded. Needs redis-server.

import { SHARD_SLOTS } from '../../packages/store-redis/src/keys.js';
import { DURABLE, startServer, type TestRedis } from './redis.js';
import { freePort, LOOPBACK, QUICK_SYNC, waitUntil } from './redis-process.js';

/** A slot on its way to another primary. */
export interface SlotMove {
  /** Moves up to this many keys. Resolves to how many it moved. */
  moveKeys(count: number): Promise<number>;
  /** Makes both primaries forget the move, and leaves the keys where they are. */
  abandon(): Promise<void>;
  /** Moves the rest, and hands the slot over. */
  finish(): Promise<void>;
}

export interface TestRedisCluster {
  target: { nodes: { host: string; port: number }[] };
  servers: TestRedis[];
  /** A shard is a partition, from 0 to 15, or 16 for membership. */
  primaryOf(shard: number): Promise<TestRedis>;
  /**
   * Sends SIGKILL to a shard's primary. Resolves, with that server, once a replica has taken over,
   * or, where there are no replicas, once it has restarted. The default also holds membership.
   */
  killPrimary(shard?: number): Promise<TestRedis>;
  beginMove(shard: number): Promise<SlotMove>;
  /** Moves each of these shards' slots, by default all that Windrow uses, to another primary. */
  reshard(shards?: number[]): Promise<void>;
  stop(): Promise<void>;
}

type SlotRange = [first: number, last: number, ...nodes: [host: string, port: number][]];

const PRIMARIES = 3;
const SLOTS = 16_384;

export async function startRedisCluster({ replicas = 0 } = {}): Promise<TestRedisCluster> {
  const servers = await Promise.all(Array.from({ length: PRIMARIES * (1 + replicas) }, startNode));
  const stop = async (): Promise<void> => {
    await Promise.all(servers.map((server) => server.stop()));
  };
  await formCluster(servers, replicas).catch(async (error) => {
    await stop();
    throw error;
  });

  const primaryAt = ([, , primary]: SlotRange): TestRedis =>
    servers.find(({ port }) => port === primary?.[1]) as TestRedis;
  const slotMap = (): Promise<SlotRange[]> =>
    Promise.any(servers.map((server) => server.command<SlotRange[]>('cluster', 'slots')));
  const primaryOf = async (shard: number): Promise<TestRedis> => {
    const slot = SHARD_SLOTS[shard] as number;
    const ranges = await slotMap();
    return primaryAt(ranges.find(([first, last]) => first <= slot && slot <= last) as SlotRange);
  };
  const beginMove = async (shard: number): Promise<SlotMove> => {
    const from = await primaryOf(shard);
    const serving = (await slotMap()).map(primaryAt);
    const primaries = servers.filter((server) => serving.includes(server));
    const to = primaries[(primaries.indexOf(from) + 1) % primaries.length] as TestRedis;
    return beginSlotMove(SHARD_SLOTS[shard] as number, from, to, primaries);
  };
  return {
    target: { nodes: servers.map(({ port }) => ({ host: LOOPBACK, port })) },
    servers,
    primaryOf,
    beginMove,
    stop,
    async killPrimary(shard = 0) {
      const killed = await primaryOf(shard);
      await killed.kill();
      if (replicas === 0) await killed.restart();
      else await waitUntil('a replica takes over', async () => (await primaryOf(shard)) !== killed);
      await untilAllSay(
        servers.filter((server) => replicas === 0 || server !== killed),
        'cluster_state:ok',
      );
      return killed;
    },
    async reshard(shards = [...SHARD_SLOTS.keys()]) {
      for (const shard of shards) await (await beginMove(shard)).finish();
    },
  };
}

function startNode(): Promise<TestRedis> {
  return startServer(async () => [
    ...DURABLE,
    ...QUICK_SYNC,
    ...['--cluster-enabled', 'yes', '--cluster-port', `${await freePort()}`],
    ...['--cluster-node-timeout', '1000', '--cluster-allow-replica-migration', 'no'],
    // A replica that has received nothing is neither listed nor promoted.
    ...['--repl-ping-replica-period', '1'],
  ]);
}

function idOf(server: TestRedis): Promise<string> {
  return server.command('cluster', 'myid');
}

function untilAllSay(servers: TestRedis[], line: string): Promise<void> {
  return waitUntil(`every node reports ${line}`, async () => {
    const infos = await Promise.all(servers.map((each) => each.command<string>('cluster', 'info')));
    return infos.every((info) => info.includes(line));
  });
}

async function formCluster(servers: TestRedis[], replicas: number): Promise<void> {
  for (const [place, server] of servers.entries()) {
    await server.command('cluster', 'set-config-epoch', place + 1);
    if (place >= PRIMARIES) continue;
    const edge = (at: number): number => Math.round((at * SLOTS) / PRIMARIES);
    await server.command('cluster', 'addslotsrange', edge(place), edge(place + 1) - 1);
  }
  for (const [place, server] of servers.entries()) {
    const [, busPort = ''] = await server.command<string[]>('config', 'get', 'cluster-port');
    for (const other of servers.slice(0, place)) {
      await other.command('cluster', 'meet', LOOPBACK, server.port, busPort);
    }
  }
  const follow = async (replica: TestRedis, place: number): Promise<void> => {
    const primaryId = await idOf(servers[place % PRIMARIES] as TestRedis);
    await waitUntil('a replica knows its primary', async () => {
      return (await replica.command('cluster', 'replicate', primaryId)) === 'OK';
    });
  };
  await Promise.all(servers.slice(PRIMARIES).map(follow));
  await untilAllSay(servers, 'cluster_state:ok');
  await waitUntil('every node lists every replica', async () => {
    const maps = await Promise.all(
      servers.map((each) => each.command<SlotRange[]>('cluster', 'slots')),
    );
    return maps.flat().every(([, , ...nodes]) => nodes.length === 1 + replicas);
  });
}

async function beginSlotMove(
  slot: number,
  from: TestRedis,
  to: TestRedis,
  primaries: TestRedis[],
): Promise<SlotMove> {
  const toId = await idOf(to);
  await to.command('cluster', 'setslot', slot, 'importing', await idOf(from));
  await from.command('cluster', 'setslot', slot, 'migrating', toId);
  const moveKeys = async (count: number): Promise<number> => {
    const keys = await from.command<string[]>('cluster', 'getkeysinslot', slot, count);
    if (keys.length > 0)
      await from.command('migrate', LOOPBACK, to.port, '', 0, 5000, 'keys', ...keys);
    return keys.length;
  };
  return {
    moveKeys,
    async abandon() {
      for (const server of [to, from]) await server.command('cluster', 'setslot', slot, 'stable');
    },
    async finish() {
      while ((await moveKeys(100)) > 0);
      for (const server of new Set([to, from, ...primaries])) {
        await server.command('cluster', 'setslot', slot, 'node', toId);
      }
    },
  };
}
