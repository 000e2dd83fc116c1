// The Redis that every side is measured on: fresh, and flushed to disk before each reply.

import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { freePort, LOOPBACK, spawnRedis } from '../../cluster-tests/support/redis-process.js';

export { freePort, LOOPBACK };

/** Inside the trial's own temporary folder, which is removed when the trial ends. */
export const newFolder = (): string => mkdtempSync(join(tmpdir(), 'data-'));

export async function startRedis(): Promise<{ host: string; port: number }> {
  const port = await freePort();
  await spawnRedis([
    ...['--bind', LOOPBACK, '--port', String(port), '--dir', newFolder(), '--save', ''],
    ...['--appendonly', 'yes', '--appendfsync', 'always', '--auto-aof-rewrite-percentage', '0'],
  ]);
  return { host: LOOPBACK, port };
}
