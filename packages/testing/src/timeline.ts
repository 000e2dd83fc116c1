// Callbacks in the order of their times. Those of one time keep the order in which they were added.

import TinyQueue from 'tinyqueue';
import type { Timer } from '#core';

interface Entry {
  at: number;
  order: number;
  callback: (() => void) | undefined;
}

export class Timeline {
  readonly #heap = new TinyQueue<Entry>([], (a, b) => a.at - b.at || a.order - b.order);
  #addedCount = 0;

  /** `Infinity` if nothing waits. */
  get nextAt(): number {
    while (this.#heap.length > 0 && this.#heap.peek()?.callback === undefined) this.#heap.pop();
    return this.#heap.peek()?.at ?? Infinity;
  }

  add(at: number, callback: () => void): Timer {
    const entry: Entry = { at, order: this.#addedCount++, callback };
    this.#heap.push(entry);
    return {
      cancel(): void {
        entry.callback = undefined;
      },
    };
  }

  /** Runs the earliest callback, if its time is no later than `until`. Tells whether one ran. */
  runNext(until: number): boolean {
    if (this.nextAt > until) return false;
    this.#heap.pop()?.callback?.();
    return true;
  }
}
