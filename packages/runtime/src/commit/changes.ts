// What one commit will write, and who waits for it.

import type { IndexEntry, Row } from '#core';

/** Something held at the output gate. Exactly one of these is called. */
export interface Waiter {
  onDurable(): void;
  /** The commit may or may not have landed, and the cell is gone. */
  onLost(): void;
}

export class Changes {
  /** `null` deletes. */
  rows: Map<string, Uint8Array | null> | undefined = undefined;
  newRows: Row[] | undefined = undefined;
  index: IndexEntry | null | undefined = undefined;
  resetDeaths = false;
  release = false;
  waiters: Waiter[] | undefined = undefined;
  passedCount = 0;

  setRow(key: string, value: Uint8Array | null): void {
    this.rows ??= new Map();
    // A store writes new rows last, so they must join the others to keep their order.
    if (this.newRows !== undefined) for (const row of this.newRows) this.rows.set(row[0], row[1]);
    this.newRows = undefined;
    this.rows.set(key, value);
  }

  addRow(key: string, value: Uint8Array): void {
    if (this.rows?.has(key)) this.rows.set(key, value);
    else if (this.newRows === undefined) this.newRows = [[key, value]];
    else this.newRows.push([key, value]);
  }

  hold(waiter: Waiter): void {
    if (this.waiters === undefined) this.waiters = [waiter];
    else this.waiters.push(waiter);
  }

  takeWaiters(): Waiter[] {
    return this.waiters?.splice(this.passedCount) ?? [];
  }

  deletedRows(): string[] | undefined {
    return this.rows && [...this.rows].filter((row) => row[1] === null).map((row) => row[0]);
  }

  putRows(): Row[] | undefined {
    return this.rows && [...this.rows].filter((row): row is Row => row[1] !== null);
  }
}
