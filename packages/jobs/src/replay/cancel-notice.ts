// A handler is told of a cancel exactly once, so that the steps with which it compensates run.
//
// A step that the cancel rejects may be the forgotten loser of a race, and then tells nobody. So
// a rejection counts only if its step is among the handler's latest, or the handler reacts to it.

import { CanceledError, JobRunError } from '#core';

export class CancelNotice {
  private isTold = false;
  /** A rejection was just delivered: a step that begins now is the handler's reaction. */
  isTelling = false;

  constructor(readonly reason: string) {}

  noteRejection(error: unknown, isAmongLatest: boolean): void {
    const isCancel =
      error instanceof JobRunError ? error.status === 'canceled' : error instanceof CanceledError;
    if (!isCancel) return;
    this.isTelling = true;
    if (isAmongLatest) this.isTold = true;
  }

  /** Whether the step that begins now must throw in order to tell the handler. */
  refusesStep(): boolean {
    const refuses = !this.isTold && !this.isTelling;
    this.isTold = true;
    return refuses;
  }
}
