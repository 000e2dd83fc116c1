// Ranges of a map's rows that reads have found empty. A turn that takes entries off one end would
// otherwise pass, at each read, over all that it has deleted and the store still has.

import { boundAfter, type Row, type RowQuery, type RowRange } from '#core';

/** One for each end that is being worked on. To forget one costs only time. */
const GAPS_MAX = 64;

export class Gaps {
  /** Oldest first. They do not touch. */
  #ranges: RowRange[] = [];

  /** The same rows, without the gaps at its ends. */
  narrow(query: RowQuery): RowQuery {
    const from = this.#ranges.find(([low, high]) => low <= query.from && query.from < high)?.[1];
    const to = this.#ranges.find(([low, high]) => low < query.to && query.to <= high)?.[0];
    return { ...query, from: from ?? query.from, to: to ?? query.to };
  }

  /** The query came to this row first, or to none, and nothing has been written since. */
  noteRead(query: RowQuery, first: Row | undefined): void {
    let from = first && query.descending ? boundAfter(first[0]) : query.from;
    let to = first && !query.descending ? first[0] : query.to;
    if (from >= to) return;
    const apart = this.#ranges.filter(([low, high]) => {
      if (high < from || to < low) return true;
      if (low < from) from = low;
      if (high > to) to = high;
      return false;
    });
    this.#ranges = [...apart.slice(1 - GAPS_MAX), [from, to]];
  }

  noteSet(key: string): void {
    const gap = this.#ranges.find(([low, high]) => low <= key && key < high);
    if (gap === undefined) return;
    const others = this.#ranges.filter((it) => it !== gap).slice(2 - GAPS_MAX);
    this.#ranges = [...others, [gap[0], key], [boundAfter(key), gap[1]]];
  }
}
