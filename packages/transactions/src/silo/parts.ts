// What the parts of one silo's transactions share.

import type { ExtensionHost, Lockable } from '#runtime/extension';
import type { Ticker } from '../ticker.js';
import type { Turnstile } from './turnstile.js';

export interface Counts {
  /** Attempts whose commit was decided on this silo. */
  committed: number;
  /** Attempts that were undone on this silo, for any reason. */
  aborted: number;
  /** Those of them that lost a lock to an older transaction, or to break a cycle. */
  conflicts: number;
  /** Those of them whose caller fell silent. */
  expired: number;
}

export interface Shared {
  readonly host: ExtensionHost;
  readonly ticker: Ticker;
  readonly counts: Counts;
  readonly isDraining: boolean;
  turnstileOf(grain: Lockable): Turnstile;
  /** The attempt has nothing more on this silo. */
  forget(attempt: string): void;
}

/** Gives waiters, and calls back once when all of them are durable or one is lost. */
export class Tally {
  /** The intent that it last began to wait for. */
  intent: object | undefined = undefined;
  #count = 1;
  #callback: ((isDurable: boolean) => void) | undefined;

  constructor(callback: (isDurable: boolean) => void) {
    this.#callback = callback;
  }

  /** Set if that is all that it waits for. */
  get onlyIntent(): object | undefined {
    return this.#count === 2 ? this.intent : undefined;
  }

  /** Call `onDurable` once more than this, when no more are to come. */
  add(): this {
    this.#count += 1;
    return this;
  }

  onDurable(): void {
    if (--this.#count === 0) this.#end(true);
  }

  onLost(): void {
    this.#end(false);
  }

  #end(isDurable: boolean): void {
    const callback = this.#callback;
    this.#callback = undefined;
    callback?.(isDurable);
  }
}
