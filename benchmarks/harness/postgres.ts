// The PostgreSQL that every side is measured on: fresh, and flushed to disk before each reply.

import { readFileSync } from 'node:fs';
import * as support from '../../cluster-tests/support/postgres.js';
import { sum } from './load.js';

export { postgresUrl } from '../../cluster-tests/support/postgres.js';

const TICKS_PER_SECOND = 100;
const SETTINGS = [
  ...['shared_buffers = 512MB', 'max_wal_size = 4GB', 'max_connections = 200', 'jit = off'],
  ...['fsync = on', 'synchronous_commit = on'],
];

export async function startPostgres(): Promise<support.TestPostgres> {
  const postgres = await support.startPostgres({ settings: SETTINGS, walSegmentMb: 16 });
  // Its processes are outside the trial's group, and this signals them at once.
  process.once('exit', () => void postgres.stop());
  return postgres;
}

/** Of all its processes, with those that have ended. Zero where there is no /proc. */
export function cpuSecondsOf(postgres: support.TestPostgres): number {
  const ticksOf = (pid: number): number => {
    try {
      const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1]?.split(' ') ?? [];
      return sum(fields.slice(11, 15).map(Number));
    } catch {
      return 0;
    }
  };
  return sum(postgres.pids().map(ticksOf)) / TICKS_PER_SECOND;
}
