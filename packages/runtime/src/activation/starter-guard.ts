// A grain is no part of a transaction that it starts. What that function did to the grain itself
// would stand after an abort, and be done twice after a conflict, so it is refused.

import { ValidationError } from '#core';
import type { TransactionWork as Work } from '../locking.js';
import { areSame } from '../state/initial-values.js';
import type { Instance } from './instance.js';

/** Nobody works out who wrote what, so `work` is blamed only if it had the grain to itself. */
export function guardStarter(
  instance: Instance,
  work: Work,
  start: (work: Work) => Promise<unknown>,
): Promise<unknown> {
  const turn = instance.currentTurn();
  const isStarter = turn?.isRunning && turn.isWriter && instance.scope === undefined;
  if (!isStarter || instance.phase === 'new' || typeof work !== 'function') return start(work);
  const { state, runner } = instance.grain;
  const notes = turn.note();
  const before = state.mark();
  const guarded: Work = async (tx) => {
    const result = await work(tx);
    const isAlone = notes.startedCount === 1 && runner.isLoneWriter(turn) && !instance.hasOwnTask;
    if (!isAlone || areSame(before, state.mark())) return result;
    throw new ValidationError(
      `${turn.label} changed its own grain while its transaction's function ran. That is no part ` +
        'of the transaction, which is undone. Change state, send and trigger before it or after ' +
        'it, or in a grain that it calls.',
    );
  };
  notes.startedCount = notes.startedCount ? Infinity : 1;
  return start(guarded).finally(() => {
    (notes.startedCount as number) -= 1;
  });
}
