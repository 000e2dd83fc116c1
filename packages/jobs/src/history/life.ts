// A run's life as a state machine. Pure: an event gives the next life, and the driver acts on the
// difference. docs/stored-runs.md has the diagram.

import type { Life, Phase } from '../stored/record.js';

/** `hasFailedCleanup`: the tail holds a failed step from a shield, or from after the cancel. */
export type LifeEvent =
  | { type: 'begin' | 'returned' | 'continued' | 'resume' }
  /** Its next attempt waits no longer for its time. */
  | { type: 'hastened' }
  /** Its input was refused, before any attempt. */
  | { type: 'refused' }
  /** Its handler cannot be run on, as after a mismatch. */
  | { type: 'halted' }
  | { type: 'threw'; retryAt: number | undefined; hasFailedCleanup?: boolean }
  | {
      type: 'cancel';
      reason: string;
      force: boolean;
      isDurable: boolean;
      hasFailedCleanup?: boolean;
      /** As a fork has before its first attempt. */
      hasSteps?: boolean;
    }
  /** A fork has taken its place, and has had the outcomes that it was owed. */
  | { type: 'forked' }
  /** Its parent has gone on from its failure, or it was rerun. */
  | { type: 'giveUp'; hasFailedCleanup: boolean }
  /** The code that was left behind has wound down. */
  | { type: 'settled'; hasFailedCleanup?: boolean };

const ACTIVE: Phase = { tag: 'active' };

/** `life` itself, if the event means nothing in this phase. */
export function nextLife(life: Life, event: LifeEvent, at: number): Life {
  const phase = nextPhase(life, event, at);
  if (!phase) return life;
  let { attempt, forgiven, cancelReason } = life;
  if (event.type === 'begin') attempt++;
  else if (event.type === 'resume') forgiven = attempt;
  else if (event.type === 'cancel') cancelReason ??= event.reason;
  else if (event.type === 'settled' && phase.tag === 'active') forgiven = attempt - 1;
  return { phase, attempt, forgiven, cancelReason };
}

function nextPhase(life: Life, event: LifeEvent, at: number): Phase | undefined {
  const { phase } = life;
  const isCanceled = life.cancelReason !== undefined;
  if (event.type === 'cancel') return afterCancel(life, event, at);
  if (phase.tag === 'waiting') {
    if (event.type === 'begin') return ACTIVE;
    if (event.type === 'hastened' && phase.at !== undefined) return { tag: 'waiting' };
    if (event.type === 'refused') return { tag: 'over', at, to: 'failed' };
  } else if (phase.tag === 'active') {
    if (event.type === 'returned') return { tag: 'leaving', at, to: 'succeeded' };
    if (event.type === 'continued') return { tag: 'leaving', at, to: 'continued' };
    if (event.type === 'halted') return { tag: 'paused', at };
    if (event.type !== 'threw') return undefined;
    if (isCanceled && !event.hasFailedCleanup) return { tag: 'leaving', at, to: 'canceled' };
    return event.retryAt === undefined
      ? { tag: 'paused', at }
      : { tag: 'waiting', at: event.retryAt };
  } else if (phase.tag === 'paused') {
    if (event.type === 'resume') return { tag: 'waiting' };
    if (event.type === 'forked') return { tag: 'over', at: phase.at, to: 'failed' };
    if (event.type === 'giveUp')
      return { tag: 'leaving', at: phase.at, to: 'failed', isKept: event.hasFailedCleanup };
  } else if (phase.tag === 'leaving' && (event.type === 'settled' || event.type === 'halted')) {
    const { to } = phase;
    const hasFailed = event.type === 'settled' && event.hasFailedCleanup;
    if (to === 'continued') return ACTIVE;
    if (to === 'canceled') return hasFailed ? { tag: 'paused', at } : { tag: 'over', at, to };
    const isKept = phase.isKept || (to === 'failed' && hasFailed);
    return { tag: 'over', at: phase.at, to, isKept };
  }
  return undefined;
}

function afterCancel(
  { phase, attempt, forgiven, cancelReason }: Life,
  { force, isDurable, hasFailedCleanup, hasSteps }: Extract<LifeEvent, { type: 'cancel' }>,
  at: number,
): Phase | undefined {
  const isEnded = phase.tag === 'over' || (phase.tag === 'leaving' && phase.to !== 'canceled');
  if (isEnded && phase.to !== 'continued') {
    // Its outcome stands. Force still cuts off what it left behind.
    if (force && phase.tag === 'leaving') return { tag: 'over', at: phase.at, to: phase.to };
    return phase.isKept ? { ...phase, isKept: false } : undefined;
  }
  if (force || (attempt === 0 && !hasSteps)) return { tag: 'over', at, to: 'canceled' };
  if (phase.tag === 'paused') return { tag: 'leaving', at, to: 'canceled' };
  if (cancelReason !== undefined) return undefined;
  // The retry of a cleanup must still happen.
  if (phase.tag !== 'waiting' || hasFailedCleanup) return phase;
  // A resume has already taken the failure back, so the handler must be told.
  return isDurable && attempt === forgiven ? ACTIVE : { tag: 'leaving', at, to: 'canceled' };
}
