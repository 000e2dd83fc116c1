// Each kind of real store, with all that it holds as text, for tests of what is left in one.

import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { Redis } from 'ioredis';
import { openDatabase } from '../../packages/store-local/src/file.js';
import { startPostgres } from './postgres.js';
import { startRedis } from './redis.js';

export interface RawStore {
  url: string;
  /** A character for each byte. */
  dump(): Promise<string>;
  stop(): Promise<void>;
}

const READS = { string: ['GET'], hash: ['HGETALL'], set: ['SMEMBERS'], zset: ['ZRANGE', 0, -1] };

function textOf(value: unknown): string {
  if (value instanceof Uint8Array) return Buffer.from(value).toString('latin1');
  return typeof value === 'object' && value
    ? Object.values(value).map(textOf).join('\n')
    : inspect(value);
}

export const rawStores: Record<string, () => Promise<RawStore>> = {
  async embedded() {
    const directory = await mkdtemp(join(tmpdir(), 'windrow-raw-'));
    const database = await openDatabase(directory, 'default');
    return {
      url: `file:${directory}`,
      async dump() {
        database.resetReadTxn();
        return textOf([...database.getRange({})]);
      },
      stop: () => database.close().then(() => rm(directory, { recursive: true })),
    };
  },
  async redis() {
    const { url, stop } = await startRedis();
    async function dump() {
      const redis = new Redis(url);
      const found = [];
      for (const key of await redis.keysBuffer('*')) {
        const [read, ...rest] = READS[await redis.type(key)] ?? READS.string;
        found.push(key, await redis.callBuffer(read, key, ...rest));
      }
      redis.disconnect();
      return textOf(found);
    }
    return { url, dump, stop };
  },
  async postgres() {
    const postgres = await startPostgres();
    const fromHex = (_: string, hex: string) => Buffer.from(hex, 'hex').toString('latin1');
    const dump = async () => (await postgres.run('pg_dump')).replace(/\\\\x([0-9a-f]+)/g, fromHex);
    return { url: postgres.url, dump, stop: postgres.stop };
  },
};
