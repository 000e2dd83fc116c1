// Whether a run that waits for another would wait for itself: that run is, or waits for, this one
// or an ancestor that waits for this one. It reads records, which list their first open steps.

import { DeadlockError } from '#core';
import { endOf, mayAwait, runsAwaitedBy } from '../stored/record.js';
import type { StoredRun } from './stored-run.js';

const RUNS_READ_MAX = 1000;

export async function findDeadlock(stored: StoredRun, target: string): Promise<Error | undefined> {
  const { id, record, gateway } = stored;
  if (endOf(record.life)) return undefined;
  const waiters = new Set([id]);
  for (let run = record; run.parent && !run.isTriggered && waiters.size < RUNS_READ_MAX; ) {
    const [parentId, nonce, step] = run.parent;
    const [parent] = await gateway.peek([parentId]);
    if (parent?.life.phase.tag !== 'active' || !mayAwait(parent, nonce, step)) break;
    waiters.add(parentId);
    run = parent;
  }
  const seen = new Set<string>();
  for (let ids = [target]; !ids.some((it) => waiters.has(it)); ) {
    if (ids.length === 0 || seen.size >= RUNS_READ_MAX) return undefined;
    for (const it of ids) seen.add(it);
    const awaited = (await gateway.peek(ids)).flatMap((run) => (run ? runsAwaitedBy(run) : []));
    ids = [...new Set(awaited)].filter((it) => !seen.has(it));
  }
  const what = target === id ? 'itself' : `run "${target}", which waits for it`;
  const advice = 'Use another "id", "dedupe" or "debounce" key, or only trigger it.';
  return new DeadlockError(`Run "${id}" would wait for ${what}. ${advice}`);
}
