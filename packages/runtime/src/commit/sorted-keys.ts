// A growing set of keys that is read by range. It is sorted only when it is read.

import type { RowQuery } from '#core';

/** To insert one moves all that follow it, so more than these are sorted in with the rest. */
const INSERTED_MAX = 100;

export class SortedKeys {
  #sorted: string[] = [];
  #unsorted: string[];

  constructor(keys: string[]) {
    this.#unsorted = keys;
  }

  /** The key must be new. */
  add(key: string): void {
    this.#unsorted.push(key);
  }

  /** In the query's direction, whatever its limit. */
  *within({ from, to, descending }: RowQuery): Generator<string> {
    const added = this.#unsorted.splice(0);
    if (added.length > INSERTED_MAX) this.#sorted = this.#sorted.concat(added).sort();
    else for (const key of added) this.#sorted.splice(this.#countBelow(key), 0, key);
    const [low, high] = [this.#countBelow(from), this.#countBelow(to)];
    for (let step = 0; step < high - low; step++) {
      yield this.#sorted[descending ? high - 1 - step : low + step] as string;
    }
  }

  #countBelow(bound: string): number {
    let [low, high] = [0, this.#sorted.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((this.#sorted[middle] as string) < bound) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
