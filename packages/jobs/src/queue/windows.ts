// The stored windows of one job's rate limit by key. A key that has no run waiting is only here,
// and only until its window has passed.

import { countKey, countOfKey, packRecord, unpackRecord } from '#core';
import type { RowAccess } from '#runtime/extension';
import { FOREVER } from '../names.js';
import type { Starts } from './rate.js';
import type { JobState } from './state.js';

const SWEEP_PAGE_SIZE = 1024;
/** While keys keep starting, passed windows are deleted together. */
const SWEEP_PAUSE_MS = 1000;
const NOTHING = Uint8Array.of(0);

export class Windows {
  /** While a sweep reads: the keys that have been written since it began. */
  private written?: Set<string>;

  constructor(
    private readonly rows: RowAccess,
    private readonly jobNumber: string,
    private readonly state: JobState,
  ) {}

  /** When some window is to be deleted. */
  get sweepAt(): number {
    if (!this.state.windows || this.written) return FOREVER;
    const [oldest, newest] = this.state.windows;
    return Math.min(newest, oldest + SWEEP_PAUSE_MS) + this.perMs;
  }

  private get perMs(): number {
    return this.state.limits.byKey?.rateLimit?.per ?? 0;
  }

  async read(id: string): Promise<Starts> {
    const stored = await this.rows.get(this.windowRow(id));
    return stored ? (unpackRecord(stored) as Starts) : [];
  }

  /** Gives the time that it is stored under. `storedAt` is the one that it had. */
  write(id: string, starts: Starts, storedAt: number | undefined): number {
    const at = lastStartOf(starts) as number;
    this.rows.put(this.windowRow(id), packRecord(starts));
    if (storedAt !== undefined) this.rows.delete(this.expiryRow(storedAt) + id);
    this.rows.put(this.expiryRow(at) + id, NOTHING);
    this.written?.add(id);
    const [oldest, newest] = this.state.windows ?? [at, at];
    this.state.windows = [Math.min(oldest, at), Math.max(newest, at)];
    return at;
  }

  /** Deletes a page of those that have passed. Rows go by the last start, so a deploy may change `per`. */
  async sweep(now: number): Promise<void> {
    const { rows, state } = this;
    const written = new Set<string>();
    this.written = written;
    const prefix = `x/${this.jobNumber}/`;
    const page = await rows.list({ from: prefix, to: `${prefix}~`, limit: SWEEP_PAGE_SIZE });
    this.written = undefined;
    let oldest = written.size > 0 ? now : FOREVER;
    for (const [row] of page) {
      const at = countOfKey(row.slice(prefix.length));
      const id = row.slice(this.expiryRow(at).length);
      const isKept = at + this.perMs > now || written.has(id);
      if (isKept || page.length === SWEEP_PAGE_SIZE) oldest = Math.min(oldest, at);
      if (isKept) continue;
      rows.delete(row);
      rows.delete(this.windowRow(id));
    }
    const [, newest = oldest] = state.windows ?? [];
    state.windows = oldest === FOREVER ? undefined : [oldest, newest];
  }

  private windowRow(id: string): string {
    return `s/${this.jobNumber}/${id}`;
  }

  private expiryRow(at: number): string {
    return `x/${this.jobNumber}/${countKey(at)}`;
  }
}

export function lastStartOf(starts: Starts): number | undefined {
  const last = starts.at(-1);
  return last && Math.ceil(last[1]);
}
