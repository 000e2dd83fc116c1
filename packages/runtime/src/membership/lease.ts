// A silo's own belief that no peer may evict it yet. It is counted from when the renewal was sent,
// on two clocks: the monotonic one stops while a machine sleeps, and the wall one can be set back.

import type { Clock } from '#core';

const MARGIN_MS = 100;
const LENGTH_MIN_MS = 1_000;
const LENGTH_MAX_MS = 10_000;
const ROUND_TRIPS_KEPT = 3;

export interface Instant {
  monotonic: number;
  wall: number;
}

export class Lease {
  readonly #clock: Clock;
  #untilMonotonic = -Infinity;
  #untilWall = -Infinity;
  #roundTripsMs: number[] = [0];
  #waiting: (() => void)[] = [];

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** What to ask for next. The least round trip counts, as a blocked event loop inflates some. */
  get lengthMs(): number {
    const wantedMs = Math.ceil(4 * Math.min(...this.#roundTripsMs) + 500);
    return Math.min(LENGTH_MAX_MS, Math.max(LENGTH_MIN_MS, wantedMs));
  }

  get isRevoked(): boolean {
    return this.#untilMonotonic === -Infinity;
  }

  instant(): Instant {
    return { monotonic: this.#clock.monotonic(), wall: this.#clock.now() };
  }

  holds(monotonic: number = this.#clock.monotonic()): boolean {
    return monotonic < this.#untilMonotonic && this.#clock.now() < this.#untilWall;
  }

  /** Calls back, in order, at the next renewal or when the lease is given up. */
  afterLapse(callback: () => void): void {
    this.#waiting.push(callback);
  }

  extend(sent: Instant, lengthMs: number): void {
    this.#roundTripsMs.push(this.#clock.monotonic() - sent.monotonic);
    if (this.#roundTripsMs.length > ROUND_TRIPS_KEPT) this.#roundTripsMs.shift();
    this.#untilMonotonic = sent.monotonic + lengthMs - MARGIN_MS;
    this.#untilWall = sent.wall + lengthMs - MARGIN_MS;
    if (this.holds()) this.#resume();
  }

  revoke(): void {
    this.#untilMonotonic = -Infinity;
    this.#resume();
  }

  #resume(): void {
    const waiting = this.#waiting;
    this.#waiting = [];
    for (const callback of waiting) callback();
  }
}
