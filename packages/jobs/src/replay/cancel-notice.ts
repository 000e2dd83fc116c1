// A handler is told of a cancel exactly once, so that the steps with which it compensates run.
//
// A step that the cancel rejects may be the forgotten loser of a race, and then tells nobody. So
// a rejection counts only if its step is among the handler's latest, or the handler reacts to it.

import { CanceledError, JobRunError } from '#core';

/** A record that gives way to `ctx.signal` seldom throws the signal's own reason. */
function isCancel(error: unknown): boolean {
  const causes = new Set([error]);
  for (const cause of causes) {
    if (!(cause instanceof Error)) continue;
    if (cause instanceof JobRunError) return cause.status === 'canceled';
    if (cause instanceof CanceledError || cause.name === 'AbortError') return true;
    causes.add(cause.cause);
  }
  return false;
}

export class CancelNotice {
  private isTold = false;
  /** A rejection was just delivered: a step that begins now is the handler's reaction. */
  isTelling = false;
  /** A step was just refused, and the handler has yet to see that rejection. */
  isUnheard = false;

  constructor(readonly reason: string) {}

  noteRejection(error: unknown, isAmongLatest: boolean): void {
    if (!isCancel(error)) return;
    this.isTelling = true;
    if (isAmongLatest) this.isTold = true;
  }

  /** Whether the step that begins now must throw in order to tell the handler. */
  refusesStep(): boolean {
    const refuses = !this.isTold && !this.isTelling;
    this.isTold = true;
    if (refuses) {
      this.isUnheard = true;
      queueMicrotask(() => {
        this.isUnheard = false;
      });
    }
    return refuses;
  }
}
