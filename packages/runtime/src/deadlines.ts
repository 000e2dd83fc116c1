// Timeouts that are nearly always canceled. Entries of equal length expire in the order that they
// were added, so each length is one linked list under one timer, and an entry allocates nothing.

import type { Clock, Timer } from '#core';

export abstract class Expiring {
  /** On the monotonic clock. */
  deadline = Infinity;
  lane: Lane | undefined = undefined;
  earlier: Expiring | undefined = undefined;
  later: Expiring | undefined = undefined;

  abstract expire(): void;

  clearDeadline(): void {
    const { lane, earlier, later } = this;
    if (lane === undefined) return;
    if (earlier === undefined) lane.first = later;
    else earlier.later = later;
    if (later === undefined) lane.last = earlier;
    else later.earlier = earlier;
    this.lane = this.earlier = this.later = undefined;
  }
}

interface Lane {
  readonly lengthMs: number;
  first: Expiring | undefined;
  last: Expiring | undefined;
  timer: Timer | undefined;
}

/** An empty lane is dropped at its next check, so lengths used once do not pile up. */
const CHECK_PERIOD_MAX_MS = 5_000;

export class Deadlines {
  readonly #clock: Clock;
  readonly #lanes = new Map<number, Lane>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(entry: Expiring, lengthMs: number, now: number): void {
    const lane = this.#lanes.get(lengthMs) ?? this.#open(lengthMs);
    entry.deadline = now + lengthMs;
    entry.lane = lane;
    entry.earlier = lane.last;
    if (lane.last === undefined) lane.first = entry;
    else lane.last.later = entry;
    lane.last = entry;
  }

  waiting(): Expiring[] {
    const waiting: Expiring[] = [];
    for (const lane of this.#lanes.values()) {
      for (let entry = lane.first; entry !== undefined; entry = entry.later) waiting.push(entry);
    }
    return waiting;
  }

  close(): void {
    for (const lane of this.#lanes.values()) lane.timer?.cancel();
    this.#lanes.clear();
  }

  #open(lengthMs: number): Lane {
    const lane: Lane = { lengthMs, first: undefined, last: undefined, timer: undefined };
    this.#lanes.set(lengthMs, lane);
    this.#arm(lane, lengthMs);
    return lane;
  }

  #arm(lane: Lane, delayMs: number): void {
    // Deferred, so that a reply which arrived while the event loop was blocked is read first.
    lane.timer = this.#clock.after(Math.min(delayMs, CHECK_PERIOD_MAX_MS), () =>
      this.#clock.defer(() => this.#check(lane)),
    );
  }

  #check(lane: Lane): void {
    if (this.#lanes.get(lane.lengthMs) !== lane) return;
    const now = this.#clock.monotonic();
    while (lane.first !== undefined && lane.first.deadline <= now) {
      const entry = lane.first;
      entry.clearDeadline();
      entry.expire();
    }
    if (lane.first === undefined) this.#lanes.delete(lane.lengthMs);
    else this.#arm(lane, lane.first.deadline - now);
  }
}
