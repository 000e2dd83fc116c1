// A grain's reminders. They live in its record, so a tick's effect and the reminder's step forward
// are one commit: that is why a tick takes effect once. A few are kept in its body. Many have a row
// each, so that changing one costs one.

import TinyQueue from 'tinyqueue';
import { digest, LimitError, packRecord, type Row, type RowQuery, unpackRecord } from '#core';
import { pagesOf, type Rows } from '../commit/rows.js';
import { firesAt, type StoredGrain, type StoredReminder } from './stored-grain.js';

const OVERHEAD_BYTES = 64;
const IN_BODY_BYTES_MAX = 4_096;
const ALL_ROWS: RowQuery = { from: 'r/', to: 'r0', limit: Infinity };

type Queued = [firesAt: number, order: number, reminder: StoredReminder];

/** Gives a grain's reminders, wherever they are. */
export async function readReminders(
  stored: StoredGrain[2] | undefined,
  read: (query: RowQuery) => Promise<Row[]>,
): Promise<StoredReminder[]> {
  if (typeof stored !== 'number') return stored ?? [];
  const reminders: StoredReminder[] = [];
  for await (const page of pagesOf(read, ALL_ROWS)) {
    for (const [, row] of page) reminders.push(unpackRecord(row) as StoredReminder);
  }
  return reminders;
}

export class ReminderBook {
  /** While ticks are under way the wake time stays due, and is not worked out again. */
  tickingCount = 0;
  readonly #record: { readonly rows: Rows };
  readonly #saved = new Map<string, StoredReminder>();
  /** What turns have set or deleted since the last save. */
  readonly #staged = new Map<string, StoredReminder | undefined>();
  /** The saved ones, soonest first. Those that were replaced are dropped as they come up. */
  #queue = queueOf([]);
  #putCount = 0;
  /** With the staged changes. */
  #sizeBytes = 0;
  #areInRows: boolean;

  constructor(record: { readonly rows: Rows }, stored: StoredReminder[], areInRows: boolean) {
    this.#record = record;
    this.#areInRows = areInRows;
    for (const reminder of stored) this.#note(reminder[0], reminder);
  }

  get isEmpty(): boolean {
    return this.#saved.size === 0;
  }

  get nextAt(): number {
    return this.#peek()?.[0] ?? Infinity;
  }

  /** As turns see it. */
  find(name: string): StoredReminder | undefined {
    return this.#staged.has(name) ? this.#staged.get(name) : this.#saved.get(name);
  }

  names(): string[] {
    return [...new Set([...this.#saved.keys(), ...this.#staged.keys()])];
  }

  isSaved(reminder: StoredReminder): boolean {
    return this.#saved.get(reminder[0]) === reminder;
  }

  isStaged(name: string): boolean {
    return this.#staged.has(name);
  }

  due(now: number): StoredReminder[] {
    const due: Queued[] = [];
    while (this.nextAt <= now) due.push(this.#queue.pop() as Queued);
    for (const each of due) this.#queue.push(each);
    return due.map(([, , reminder]) => reminder);
  }

  stage(name: string, reminder: StoredReminder | undefined, sizeBytesMax: number): void {
    const growth = sizeOf(reminder) - sizeOf(this.find(name));
    if (growth > 0 && this.#sizeBytes + growth > sizeBytesMax) {
      throw new LimitError(
        `The reminders of one grain may take ${sizeBytesMax} bytes (limits.messageBytes). ` +
          'Spread them over more grains.',
      );
    }
    this.#sizeBytes += growth;
    this.#staged.set(name, reminder);
  }

  /** Returns whether there were any. */
  settleStaged(isKept: boolean): boolean {
    const staged = [...this.#staged];
    this.#staged.clear();
    for (const [name, reminder] of staged) {
      this.#sizeBytes += sizeOf(this.#saved.get(name)) - sizeOf(reminder);
      if (isKept) this.put(name, reminder);
    }
    return staged.length > 0;
  }

  put(name: string, reminder: StoredReminder | undefined): void {
    const wasSaved = this.#saved.has(name);
    this.#note(name, reminder);
    const { rows } = this.#areInRows || this.#sizeBytes > IN_BODY_BYTES_MAX ? this.#record : {};
    if (rows === undefined) return;
    if (!this.#areInRows) for (const each of this.#saved.values()) rows.add(...rowOf(each));
    else if (reminder === undefined) rows.delete(keyOf(name));
    else rows[wasSaved ? 'put' : 'add'](...rowOf(reminder));
    this.#areInRows = !this.isEmpty;
  }

  pack(): StoredGrain[2] {
    if (this.isEmpty) return null;
    return this.#areInRows ? this.#saved.size : [...this.#saved.values()];
  }

  #note(name: string, reminder: StoredReminder | undefined): void {
    if (!this.#staged.has(name)) this.#sizeBytes += sizeOf(reminder) - sizeOf(this.find(name));
    if (reminder === undefined) this.#saved.delete(name);
    else {
      this.#saved.set(name, reminder);
      this.#queue.push([firesAt(reminder), this.#putCount++, reminder]);
    }
    if (this.#queue.length <= 2 * this.#saved.size + 1) return;
    this.#queue = queueOf(this.#queue.data.filter(([, , each]) => this.isSaved(each)));
  }

  #peek(): Queued | undefined {
    let first = this.#queue.peek();
    for (; first !== undefined && !this.isSaved(first[2]); first = this.#queue.peek())
      this.#queue.pop();
    return first;
  }
}

function queueOf(queued: Queued[]): TinyQueue<Queued> {
  return new TinyQueue(queued, bySoonest);
}

function bySoonest(a: Queued, b: Queued): number {
  return a[0] - b[0] || a[1] - b[1];
}

function keyOf(name: string): string {
  return `r/${digest(name)}`;
}

function rowOf(reminder: StoredReminder): Row {
  return [keyOf(reminder[0]), packRecord(reminder)];
}

function sizeOf(reminder: StoredReminder | undefined): number {
  return reminder ? reminder[0].length + reminder[1].length + OVERHEAD_BYTES : 0;
}
