// Finds the children of a run's present generation. Those that have failed are in an index of their
// own, and the others are found through their parent's history.

import { countOfKey, countsBetween, splitGrainId } from '#core';
import { failedChildrenIndex } from '../names.js';
import { endOf, type RunRecord } from '../stored/record.js';
import type { Gateway } from './gateway.js';

/** `place` falls from each child to the next. */
export type Child = [runId: string, run: RunRecord, place: number];

const COUNT_PER_READ = 512;

/** Newest first, and only those before a place. With `wantsFailed`, others may be left out. */
export async function* childrenOf(
  gateway: Gateway,
  [parentId, parent]: [string, RunRecord],
  before: number | undefined,
  wantsFailed: boolean,
): AsyncGenerator<Child> {
  // An earlier version did not index them.
  const find = wantsFailed && !parent.earlier ? inIndex : inHistory;
  for await (const found of find(gateway, parentId, parent, before)) {
    const runs = await gateway.peek(found.map(([runId]) => runId));
    for (const [i, [runId, step, place]] of found.entries()) {
      const run = runs[i];
      const isOwn = run?.parent?.[1] === parent.nonce && run?.parent?.[2] === step;
      if (run && isOwn && !run.deletion) yield [runId, run, place];
    }
  }
}

export async function countFailedChildren(
  gateway: Gateway,
  runId: string,
  run: RunRecord,
): Promise<number> {
  if (!run.nonce || (run.steps ?? 0) <= (run.items ?? 0)) return 0;
  if (!run.earlier)
    return (await gateway.client.countIndex([failedChildrenIndex(run.nonce)]))[0] ?? 0;
  let count = 0;
  for await (const [, child] of childrenOf(gateway, [runId, run], undefined, true))
    if (endOf(child.life) === 'failed') count++;
  return count;
}

type Found = [runId: string, step: number, place: number][];

async function* inIndex(
  { client }: Gateway,
  _parentId: string,
  { nonce, steps = 0 }: RunRecord,
  before = steps,
): AsyncGenerator<Found> {
  const names = [failedChildrenIndex(nonce ?? '')];
  for (let to = before; to > 0; ) {
    const range = { names, ...countsBetween(0, to - 1), descending: true };
    const hits = await client.readIndex({ ...range, limit: COUNT_PER_READ });
    const found: Found = hits.map(({ id, key }) => [
      splitGrainId(id).key,
      countOfKey(key),
      countOfKey(key),
    ]);
    yield found;
    to = found[COUNT_PER_READ - 1]?.[2] ?? 0;
  }
}

async function* inHistory(
  gateway: Gateway,
  parentId: string,
  parent: RunRecord,
  before = Infinity,
): AsyncGenerator<Found> {
  const [first, end] = parent.history ?? [0, 0];
  for (let to = Math.min(before, end); to > first; to -= COUNT_PER_READ) {
    const steps = await gateway.stepsOf(parentId, parent, Math.max(first, to - COUNT_PER_READ), to);
    if (!steps) return;
    const starts = steps.filter(([step]) => step.startsChild).reverse();
    yield starts.map(([step, at]) => [step.target(parent.nonce) as string, step.id, at]);
  }
}
