// What becomes of a turn that has ended: it commits whole, or not at all. Nobody works out who
// wrote what. Changes are found by comparing, and those of two writers can cancel, so equal state
// proves "no change" only for a method that never awaited, or that had the grain to itself.

import { type GrainState, type Mark, UNSTORABLE } from '../state/grain-state.js';
import { areSame } from '../state/initial-values.js';
import type { Effect, Fate, Turn } from './turn.js';

type Facts = Pick<
  Turn,
  'isWriter' | 'method' | 'hasAwaited' | 'effect' | 'keepsChangesOnThrow' | 'notes'
>;

/** `isShared`: other writers have been running since the last save. */
export function fateOf(
  turn: Facts,
  hasFailed: boolean,
  isShared: boolean,
  state: Pick<GrainState, 'hasFields' | 'isSaved'>,
): Fate {
  // Its transaction saves or undoes for it. After a throw, no interceptor may try it again.
  if (turn.notes?.scope !== undefined) return hasFailed ? 'undone' : 'answer';
  if (!turn.isWriter || turn.method === 'unstarted') return 'answer';
  const effect = turn.hasAwaited ? undefined : turn.effect;
  if (effect === 'untouched') return 'answer';
  if (!hasFailed) return 'save';
  // An interceptor has given up on a method that is still running, and may yet write.
  if (turn.method !== 'ended') return 'undo';
  // Its error may rest on unsaved changes, so it too waits for them to be saved.
  if (effect === 'unchanged' || turn.keepsChangesOnThrow) return 'save';
  if (effect === 'changed' || (isShared && state.hasFields)) return 'undo';
  return state.isSaved() ? 'answer' : 'undo';
}

export function effectSince(before: Mark, state: GrainState): Effect {
  if (before === UNSTORABLE || !areSame(before, state.mark())) return 'changed';
  return state.isSaved(before) ? 'untouched' : 'unchanged';
}

/** Call as a second writer starts: until now, all that differs from the last save was the first's. */
export function measureAlone(first: Turn | undefined, state: GrainState): void {
  if (!first?.isRunning || first.method === 'unstarted' || first.hasAwaited) return;
  first.effect ??= state.isSaved() ? 'untouched' : 'changed';
}
