// What comes next for a handler that waits and has been given everything. No I/O.
//
// A cancel, or the handler's end, goes in three parts. *Stop*: new steps and failures are held, and
// what is in flight is asked to stop. *Tell*: once nothing is in flight, all open steps reject
// together, once. *Wind down*: later steps run as usual. An open shield suspends all of that.

import type { EventEntry, StepMode } from '../stored/entries.js';
import type { History } from './history.js';
import type { Step } from './step.js';

/** It ends a loop that was left behind and ignores its cancel. */
const LEFT_BEHIND_STEPS_MAX = 1000;

/** What only the handler, in memory, knows. */
export interface Listener {
  readonly shields: number;
  /** The kept steps that are given with this failed one. None, while nothing awaits it; and
   * `undefined` if an earlier failure of its batch stands for it. */
  awaited(step: Step): Step[] | undefined;
  hasLost(step: Step): boolean;
}

export type Move =
  | { type: 'give'; steps: Step[] }
  /** With an event, or else at its time. */
  | { type: 'endWait'; step: Step; event: EventEntry | undefined }
  | { type: 'release' | 'stop' | 'tell' | 'finish' | 'wait' };

export type Overdue = ReadonlyMap<Step, unknown> | undefined;

const WAIT: Move = { type: 'wait' };

export function isStopping(history: History, shields: number): boolean {
  return (history.canceledAt !== undefined || history.isLeft) && !history.isTold && shields === 0;
}

/** Code that was left behind and has been told gets no more timers or events. */
export function isDeaf(history: History, shields: number): boolean {
  return history.isLeft && history.isTold && shields === 0;
}

function holds(history: History, shields: number): boolean {
  if (!isDeaf(history, shields)) return isStopping(history, shields);
  return history.nextStep - history.leftFrom >= LEFT_BEHIND_STEPS_MAX;
}

/** To await its own child does nothing, and the handler must learn if the child went through. */
export function modeOf(
  history: History,
  shields: number,
  isOwnResult: boolean,
): StepMode | undefined {
  if (holds(history, shields) && !(isOwnResult && !history.isTold)) return 'held';
  return shields > 0 || history.isTold ? 'cleanup' : undefined;
}

/** `overdue`: records that a timeout has failed. They may yet succeed, so they are in flight. */
export function nextMove(
  history: History,
  listener: Listener,
  clock: { sureNow(): number },
  overdue: Overdue,
): Move {
  const { shields } = listener;
  if (history.held.length > 0 && !holds(history, shields)) return { type: 'release' };
  const stops = isStopping(history, shields);
  if (!stops && !history.isLeft && history.kept.size === 0 && !history.waits) return WAIT;
  const now = clock.sureNow();
  if (!stops && !history.isLeft) return earliest(history, listener, false, now, overdue) ?? WAIT;

  const isBusy = !!overdue?.size || hasStepInFlight(history, stops);
  // With nothing else to wait for, a cancel goes before the timers and events that came after it.
  const until = stops && !isBusy ? Math.min(now, history.canceledAt ?? now) : now;
  const move = earliest(history, listener, stops, until, overdue);
  if (move) return move;
  const isEmpty = history.open.size + history.kept.size === 0;
  if (history.isLeft && (isEmpty || (isDeaf(history, shields) && !isBusy)))
    return { type: 'finish' };
  if (!stops) return WAIT;
  if (!isBusy && !isEmpty) return { type: 'tell' };
  return history.hasUnasked ? { type: 'stop' } : WAIT;
}

/** A stop does not wait for a stranger's end, which it cannot hasten. */
function hasStepInFlight(history: History, stops: boolean): boolean {
  for (const { kind, name, details, isHeld, isWait } of history.open.values()) {
    const isWatching =
      details?.isForeign || (kind === 'handle' && (name === 'watch' || name === 'follow'));
    if (!isHeld && !isWait && !(stops && isWatching)) return true;
  }
  return false;
}

/** Of the kept outcomes, events and timers that the handler can be given, the first to have come. */
function earliest(
  history: History,
  listener: Listener,
  stops: boolean,
  until: number,
  overdue: Overdue,
): Move | undefined {
  const [ready] = history.ready;
  let move: Move | undefined = ready && { type: 'give', steps: [ready] };
  let at = ready?.outcome?.at ?? Infinity;
  for (const step of (!stops && history.faulted) || []) {
    if ((step.outcome?.at as number) > at) break;
    if (overdue?.has(step)) continue;
    const steps = listener.awaited(step);
    // So that the failures of a large batch are not gone through again and again.
    if (steps === undefined) history.faulted?.delete(step);
    if (!steps?.length) continue;
    [move, at] = [{ type: 'give', steps }, step.outcome?.at as number];
    break;
  }
  const { waits, events } = history;
  if (!waits || isDeaf(history, listener.shields)) return move;
  // An event is not for code that is about to be canceled: the next generation may wait for it.
  for (const [name, queue] of (!(stops && history.isLeft) && events?.waiting) || []) {
    const event = queue.peekFront() as EventEntry;
    const [, sentAt] = event;
    const isInTime = sentAt < at && (!stops || sentAt <= until);
    const step = isInTime && waits.takerOf(name, (it) => listener.hasLost(it));
    if (step) [move, at] = [{ type: 'endWait', step, event }, sentAt];
  }
  const step = waits.nextTimer;
  const dueAt = step?.dueAt ?? Infinity;
  return step && dueAt <= until && dueAt < at ? { type: 'endWait', step, event: undefined } : move;
}
