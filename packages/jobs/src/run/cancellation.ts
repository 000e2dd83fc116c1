// Passes a cancel on to the children of a run that goes on running. The record says what is owed,
// so a new activation finishes the job.

import type { Run } from './run.js';

export class Cancellation {
  private isDelivering = false;

  constructor(private readonly run: Run) {}

  /** Takes in the children started so far. Those started later are the handler's compensation. */
  extend(): void {
    const { record } = this.run;
    if ((record.steps ?? 0) <= (record.cancelBelow ?? 0)) return;
    record.cancelBelow = record.steps;
    record.owesCancels = true;
    this.run.touch();
  }

  deliver(): void {
    if (this.isDelivering) return;
    const { run } = this;
    const below = run.record.cancelBelow as number;
    this.isDelivering = true;
    run.children.cancelAll(below, false, () => {
      this.isDelivering = false;
      if (run.record.cancelBelow === below) run.record.owesCancels = undefined;
      run.touch();
      run.advanceSoon();
    });
  }
}
