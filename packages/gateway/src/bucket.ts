// A token bucket that holds one second's worth, unless told otherwise.

import { performance } from 'node:perf_hooks';

export class Bucket {
  readonly #perSecond: number;
  readonly #size: number;
  #tokens: number;
  #filledAt = performance.now();

  constructor(perSecond: number, size = perSecond) {
    this.#perSecond = perSecond;
    this.#tokens = this.#size = size;
  }

  /** The clock is read only when it seems empty. */
  get hasToken(): boolean {
    return this.#tokens >= 1 || this.#fill() >= 1;
  }

  get isFull(): boolean {
    return this.#fill() === this.#size;
  }

  /** Returns whether there was one. */
  take(): boolean {
    if (!this.hasToken) return false;
    this.#tokens -= 1;
    return true;
  }

  #fill(): number {
    const now = performance.now();
    this.#tokens = Math.min(
      this.#size,
      this.#tokens + ((now - this.#filledAt) * this.#perSecond) / 1000,
    );
    this.#filledAt = now;
    return this.#tokens;
  }
}
