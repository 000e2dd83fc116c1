// While quick jobs fill every slot, a trigger is answered when its run starts. A producer then
// keeps pace with the silo, and its runs need not go to the store and come back, at twice the cost.
// A queue holds its answers to applications in the same way.

import type { Clock } from '#core';

/** No answer is held for longer, and jobs are quick if this many end within that time. */
const HOLD_MS = 50;
const ENDS_PER_LAP = 128;

export class Pacer {
  private ends = 0;
  private lapEndedAt = -Infinity;
  private wasLapQuick = false;
  private held: (() => void)[] = [];

  constructor(private readonly clock: Clock) {}

  get isQuick(): boolean {
    return this.wasLapQuick && this.clock.monotonic() - this.lapEndedAt < HOLD_MS;
  }

  onSlotFreed(): void {
    if (++this.ends % ENDS_PER_LAP !== 0) return;
    const now = this.clock.monotonic();
    this.wasLapQuick = now - this.lapEndedAt < HOLD_MS;
    this.lapEndedAt = now;
  }

  /** Calls back in time, in case the line stops moving. */
  limit(answer: () => void): void {
    if (this.held.push(answer) > 1) return;
    this.clock.after(HOLD_MS, () => {
      for (const each of this.held.splice(0)) each();
    });
  }
}
