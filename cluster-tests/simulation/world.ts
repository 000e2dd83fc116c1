// Simulated time and chance. Everything that happens is an event on one timeline, and every choice
// comes from one seed, so a seed always plays out the same way.

import { uniformFloat32 } from 'pure-rand/distribution/uniformFloat32';
import { mersenne } from 'pure-rand/generator/mersenne';
import type { Clock, Random, Timer } from '#core';
import { Timeline } from '../../packages/testing/src/timeline.js';

const EPOCH_MS = Date.UTC(2030, 0, 1);
const DIGITS = [...'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789'];
const EVENTS_PER_PASS = 128;
const DEFER_MS = 0.01;

export class World implements Random {
  /** Milliseconds since the start. */
  time = 0;
  eventCount = 0;
  /** Added to every machine's wall clock, to skip time in which nothing happens. */
  leapMs = 0;
  readonly #timeline = new Timeline();
  readonly #generator: ReturnType<typeof mersenne>;

  constructor(seed: number) {
    this.#generator = mersenne(seed);
  }

  now(): number {
    return Math.floor(EPOCH_MS + this.time);
  }

  fraction(): number {
    return uniformFloat32(this.#generator);
  }

  token(length: number): string {
    return Array.from({ length }, () => this.pick(DIGITS)).join('');
  }

  between(low: number, high: number): number {
    return low + (high - low) * this.fraction();
  }

  chance(probability: number): boolean {
    return this.fraction() < probability;
  }

  pick<Item>(items: readonly Item[]): Item {
    return items[Math.floor(this.fraction() * items.length)] as Item;
  }

  at(time: number, callback: () => void): Timer {
    return this.#timeline.add(Math.max(time, this.time), callback);
  }

  /** Each event is an immediate of its own, so that Node drains its microtasks before the next. */
  async runUntil(isOver: () => boolean, onError: (error: unknown) => void): Promise<void> {
    const step = (): void => {
      if (isOver()) return;
      this.time = this.#timeline.nextAt;
      this.eventCount += 1;
      try {
        this.#timeline.runNext(this.time);
      } catch (error) {
        onError(error);
      }
    };
    while (!isOver()) {
      for (let count = 0; count < EVENTS_PER_PASS; count++) setImmediate(step);
      await new Promise((resolve) => setImmediate(resolve));
    }
  }
}

/** One process, with its own clock. A dead one's code may run on, but nothing of it gets out. */
export class Machine implements Clock {
  readonly name: string;
  readonly world: World;
  skewMs = 0;
  /** Of the store's machine, 1 means that the store is full. */
  heapPressure = 0;
  isDead = false;
  /** Called once, as the next write of this machine reaches the store, or as it leaves. */
  tripwire: (() => void) | undefined;
  /** What has come due while it is frozen. */
  #backlog: (() => void)[] | undefined;

  constructor(world: World, name: string) {
    this.world = world;
    this.name = name;
  }

  get isFrozen(): boolean {
    return this.#backlog !== undefined;
  }

  now(): number {
    return this.world.now() + this.world.leapMs + this.skewMs;
  }

  monotonic(): number {
    return this.world.time;
  }

  after(delayMs: number, callback: () => void): Timer {
    let isCanceled = false;
    const timer = this.at(this.world.time + Math.max(1, Math.ceil(delayMs)), () => {
      if (!isCanceled) callback();
    });
    return {
      cancel(): void {
        isCanceled = true;
        timer.cancel();
      },
    };
  }

  defer(callback: () => void): void {
    this.at(this.world.time + DEFER_MS, callback);
  }

  at(time: number, callback: () => void): Timer {
    return this.world.at(time, () => {
      if (this.#backlog === undefined) callback();
      else this.#backlog.push(callback);
    });
  }

  freeze(durationMs: number): void {
    if (this.#backlog !== undefined) return;
    const backlog: (() => void)[] = [];
    this.#backlog = backlog;
    // One event at a time, and still frozen meanwhile, so that nothing overtakes the backlog.
    const thaw = (): void => {
      const next = backlog.shift();
      if (next === undefined) this.#backlog = undefined;
      else {
        this.world.at(this.world.time, thaw);
        next();
      }
    };
    this.world.at(this.world.time + durationMs, thaw);
  }
}
