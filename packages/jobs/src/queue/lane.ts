// The runs of one job that wait in a queue with the same keys, or with none. All are rows, in the
// order of their turn; the first few are also in memory.

import { packRecord, type Row, unpackRecord } from '#core';
import type { RowAccess } from '#runtime/extension';
import { sortable } from '../names.js';

export type Waiter = [runId: string, ticket: string];

/** After every rank. */
export const END = '~';
const PRIORITY_WIDTH = 7;
const ARRIVAL_WIDTH = 10;
const NOT_BEGUN = 36 ** (ARRIVAL_WIDTH - 1);

/** Higher priority first, then attempts that have begun, and then first come. */
export function rankOf(priority: number, isResuming: boolean, arrival: number): string {
  const order = isResuming ? arrival : NOT_BEGUN + arrival;
  return sortable(2 ** 31 - priority, PRIORITY_WIDTH) + sortable(order, ARRIVAL_WIDTH);
}

/** Lower for a higher priority. */
export function levelOf(rank: string): number {
  return Number.parseInt(rank.slice(0, PRIORITY_WIDTH), 36);
}

export function arrivalOf(rank: string): number {
  return Number.parseInt(rank.slice(PRIORITY_WIDTH), 36) % NOT_BEGUN;
}

export class Lane {
  /** Sorted by rank. It has every waiter that ranks before `knownTo`. */
  private head: [rank: string, waiter: Waiter][] = [];
  private knownTo: string;
  private isReading = false;

  constructor(
    private readonly rows: RowAccess,
    private readonly prefix: string,
    private readonly pageSize: number,
    isEmpty: boolean,
  ) {
    this.knownTo = isEmpty ? END : '';
  }

  get firstRank(): string | undefined {
    return this.head[0]?.[0];
  }

  /** It must have one. */
  get first(): Waiter {
    return this.head[0]?.[1] as Waiter;
  }

  get needsReading(): boolean {
    return this.isReading || (this.head.length === 0 && this.knownTo !== END);
  }

  get isEmpty(): boolean {
    return this.head.length === 0 && !this.needsReading;
  }

  add(rank: string, waiter: Waiter): void {
    const { head, pageSize } = this;
    this.rows.add(this.prefix + rank, packRecord(waiter));
    if (rank >= this.knownTo && !this.isReading) return;
    head.splice(head.findLastIndex(([other]) => other < rank) + 1, 0, [rank, waiter]);
    if (head.length <= 2 * pageSize || this.isReading) return;
    this.knownTo = head[pageSize]?.[0] as string;
    head.length = pageSize;
  }

  dropFirst(): void {
    this.rows.delete(this.prefix + this.head.shift()?.[0]);
  }

  /** Whether it was there. A lane that is being read keeps it, and its permit goes unused. */
  remove(rank: string): boolean {
    if (this.isReading) return false;
    if (rank < this.knownTo) {
      const index = this.head.findIndex(([other]) => other === rank);
      if (index < 0) return false;
      this.head.splice(index, 1);
    }
    this.rows.delete(this.prefix + rank);
    return true;
  }

  /** Waiters that arrive meanwhile go to the head, since the read may already have ended. */
  async read(): Promise<void> {
    this.isReading = true;
    const { prefix, pageSize: limit } = this;
    const rows = await this.rows.list({ from: prefix + this.knownTo, to: prefix + END, limit });
    this.learn(rows, rows.length < limit);
    this.isReading = false;
  }

  /** Takes in the rows that come next, which may be all that it has. */
  learn(found: Row[], areAll: boolean): void {
    const { prefix, pageSize } = this;
    const rows = found.slice(0, pageSize);
    const byRank = new Map(this.head);
    for (const [key, value] of rows)
      byRank.set(key.slice(prefix.length), unpackRecord(value) as Waiter);
    const hasMore = !areAll || found.length > pageSize;
    this.knownTo = hasMore ? `${rows.at(-1)?.[0].slice(prefix.length)}!` : END;
    this.head = [...byRank]
      .filter(([rank]) => rank < this.knownTo)
      .sort(([a], [b]) => (a < b ? -1 : 1));
  }
}
