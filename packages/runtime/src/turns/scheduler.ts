// Starts the turns of all of a silo's grains, outside their callers' stacks and async contexts,
// and knows whose code is running. It yields to I/O every few milliseconds, or local calls could
// starve the lease.

import { AsyncLocalStorage } from 'node:async_hooks';
import { type Clock, cleanly } from '#core';
import { Deadlines } from '../base/deadlines.js';
import type { Turn } from './turn.js';

const SLICE_MS = 8;
export const RESOLVED: Promise<void> = Promise.resolve();

export interface Runnable {
  isScheduled: boolean;
  /** `now` is on the monotonic clock. */
  pump(now: number): void;
}

export class Scheduler {
  readonly turnDeadlines: Deadlines;
  /** Turns and background work that are being followed across their awaits. */
  trackedCount = 0;
  /** Set for good by a transaction, since its code must be known however long it outlives it. */
  keepsTracking = false;
  readonly #storage = new AsyncLocalStorage<Turn>();
  readonly #clock: Clock;
  #executing: Turn | undefined;
  #ready: Runnable[] = [];
  #isDraining = false;
  #sliceEndsAt: number | undefined;
  #wasUsed = false;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.turnDeadlines = new Deadlines(clock);
  }

  /** The turn whose code is running, as far as can be told. */
  get current(): Turn | undefined {
    return this.#executing ?? this.#storage.getStore();
  }

  schedule(runnable: Runnable): void {
    if (runnable.isScheduled) return;
    runnable.isScheduled = true;
    this.#ready.push(runnable);
    if (this.#isDraining) return;
    this.#isDraining = true;
    void RESOLVED.then(this.#drain);
  }

  execute(turn: Turn, isTracked: boolean, work: (turn: Turn) => unknown): unknown {
    const outer = this.#executing;
    this.#executing = turn;
    this.#wasUsed ||= isTracked;
    try {
      return isTracked ? this.#storage.run(turn, work, turn) : work(turn);
    } finally {
      this.#executing = outer;
    }
  }

  /** Tracking slows every promise in the process, so it is switched off when it lies unused. */
  restIfUnused(): void {
    if (!this.#wasUsed && this.trackedCount === 0 && !this.keepsTracking) this.#storage.disable();
    this.#wasUsed = false;
  }

  close(): void {
    this.turnDeadlines.close();
    this.#storage.disable();
  }

  readonly #drain = (): void => cleanly(this.#pumpAll);

  readonly #pumpAll = (): void => {
    const ready = this.#ready;
    let at = 0;
    for (; at < ready.length; at++) {
      const now = this.#clock.monotonic();
      if (this.#sliceEndsAt === undefined) {
        this.#sliceEndsAt = now + SLICE_MS;
        this.#clock.defer(this.#endSlice);
      } else if (now > this.#sliceEndsAt) break;
      const runnable = ready[at] as Runnable;
      runnable.isScheduled = false;
      runnable.pump(now);
    }
    this.#isDraining = at < ready.length;
    this.#ready = this.#isDraining ? ready.slice(at) : [];
    if (this.#isDraining) this.#clock.defer(this.#drain);
  };

  readonly #endSlice = (): void => {
    this.#sliceEndsAt = undefined;
  };
}
