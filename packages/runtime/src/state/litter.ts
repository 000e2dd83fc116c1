// Ranges of rows that no one reads any more. A long one is deleted a page at a time, as deleting
// it in one commit would hold up the store for everyone. What is left is stored with the grain.

import { ignore, type RowRange } from '#core';
import { keyAfter, pagesOf } from '../commit/rows.js';
import type { OpenRecord } from '../record/open-record.js';

const RECOVERY_MS = 2_000;
const ROWS_PER_COMMIT_MAX = 2_000;

export class Litter {
  readonly ranges: RowRange[];
  isSweeping = false;
  readonly #record: OpenRecord;

  constructor(record: OpenRecord, stored: RowRange[]) {
    this.#record = record;
    this.ranges = stored;
  }

  /** When the grain must be woken for it. A sweep is looked in on, in case its silo dies. */
  get dueAt(): number {
    if (this.ranges.length === 0) return Infinity;
    return Math.ceil(this.#record.silo.clock.now()) + (this.isSweeping ? RECOVERY_MS : 0);
  }

  /** `rowCount` is at least how many rows it has. Returns whether it needs a sweep. */
  add(range: RowRange, rowCount: number): boolean {
    if (rowCount <= ROWS_PER_COMMIT_MAX) this.#record.rows.drop(range);
    else this.ranges.push(range);
    return rowCount > ROWS_PER_COMMIT_MAX;
  }

  sweep(onSwept: () => void): void {
    if (this.isSweeping || this.ranges.length === 0) return;
    this.isSweeping = true;
    const sweepAll = async (): Promise<void> => {
      for (let range = this.ranges[0]; range !== undefined; range = this.ranges[0]) {
        await dropByPage(this.#record, range);
        this.ranges.shift();
      }
      this.isSweeping = false;
      this.#record.changed();
      onSwept();
    };
    sweepAll().catch(ignore);
  }
}

/** Rejects, or never settles, if the record closes first. */
export async function dropByPage(record: OpenRecord, [from, to]: RowRange): Promise<void> {
  const { rows } = record;
  for await (const page of pagesOf((query) => rows.list(query), { from, to, limit: Infinity })) {
    rows.drop([page[0]?.[0] ?? from, keyAfter(page)]);
    await new Promise<void>((resolve) => record.whenDurable(resolve));
  }
}
