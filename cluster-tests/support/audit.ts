// Runs the audited load on silo processes while something goes wrong, and checks what came of it.

import { setTimeout as delay } from 'node:timers/promises';
import { inspect } from 'node:util';
import type { ProcessCluster } from 'windrow/testing';
import { labelOf } from '../checkers/history.js';
import { check, clear, drive, History } from '../checkers/index.js';
import { waitUntil } from './redis-process.js';
import { openRemote } from './store-fixtures.js';

export const AUDITED_APP = new URL('./audited-app.ts', import.meta.url);

export interface AuditOptions {
  isGraceful?: boolean;
  allowedCodes?: string[];
  gapMs?: number;
}

export interface Audit {
  history: History;
  violations: string[];
}

/** Resolves once this many more operations have been started, and have succeeded. */
export type Progress = (count?: number) => Promise<void>;

export async function audit(
  cluster: ProcessCluster,
  disturb: (progress: Progress, history: History) => Promise<unknown>,
  { gapMs = 20, ...options }: AuditOptions = {},
): Promise<Audit> {
  const { client } = cluster;
  const history = new History();
  let isDone = false;
  const driving = drive({ clients: () => [client], isDone: () => isDone, history, gapMs });
  const progress: Progress = (count = 40) => {
    const from = history.operations.length;
    return waitUntil('the load goes on', async () => {
      return history.operations.slice(from).filter((it) => it.outcome === 'ok').length >= count;
    });
  };
  try {
    await progress();
    await disturb(progress, history);
    await progress();
  } finally {
    isDone = true;
  }
  const hasEnded = await Promise.race([driving, delay(90_000, false, { ref: false })]);
  if (!hasEnded) {
    const pending = history.operations.filter(({ outcome }) => outcome === 'pending');
    const { runs } = await client.jobs.page({ status: ['pending', 'running', 'suspended'] });
    const violations = [
      ...pending.map((operation) => `ends: ${labelOf(operation)} was never answered`),
      ...runs.map((run) => `ends: a run is unfinished: ${inspect(run, { breakLength: Infinity })}`),
    ];
    return { history, violations };
  }
  const store = await openRemote(cluster.store, { cluster: 'default' });
  try {
    const violations = await check(history, client, { store, ...options });
    if (violations.length === 0) await clear(history, client);
    return { history, violations };
  } finally {
    await store.close();
  }
}
