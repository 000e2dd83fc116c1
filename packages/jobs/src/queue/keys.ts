// What each key of one job has used of its limits. A key is in memory only while a run of it waits,
// or holds a permit that counts against it.

import { ignore, packRecord } from '#core';
import type { RowAccess } from '#runtime/extension';
import { FOREVER } from '../names.js';
import { Heap } from './heap.js';
import { countStart, nextStartAt, type Starts } from './rate.js';
import { Key, Rotation } from './rotation.js';
import type { JobState } from './state.js';
import { lastStartOf, Windows } from './windows.js';

/** What the parts of a queue share. */
export interface QueueHost {
  readonly rows: RowAccess;
  now(): number;
  /** Keeps the queue at work until this ends, and then has it give out what it can. */
  await(work: Promise<unknown>): void;
}

export class Keys {
  readonly rotation = new Rotation();
  /** Concurrency keys that have runs waiting for their permits to come back. */
  readonly full = new Set<Key>();
  private readonly byId = new Map<string, Key>();
  private readonly timed = new Heap<Key>((a, b) => a.opensAt < b.opensAt);
  private readonly windows: Windows;

  constructor(
    private readonly queue: QueueHost,
    private readonly jobNumber: string,
    private readonly state: JobState,
  ) {
    this.windows = new Windows(queue.rows, jobNumber, state);
  }

  /** When a key next opens, or a window is to be deleted. */
  get dueAt(): number {
    return Math.min(this.timed.first?.opensAt ?? FOREVER, this.windows.sweepAt);
  }

  get turnRows(): string {
    return `t/${this.jobNumber}/`;
  }

  /**
   * The keys with these ids. The caller counts its use of each, and then calls `update`. One that is
   * new goes with the line's other key, or else takes this turn.
   */
  use(ids: string[], turn: number, storedTurns?: ReadonlyMap<string, number>): Key[] {
    const turnOf = (id = ''): number | undefined => this.byId.get(id)?.turn ?? storedTurns?.get(id);
    return ids.map((id, i) => {
      const known = this.byId.get(id);
      if (known) return known;
      const key = new Key(id, turnOf(id) ?? turnOf(ids[1 - i]) ?? turn);
      key.isTurnStored = storedTurns?.has(id) === true;
      this.byId.set(id, key);
      if (key.isRate) this.readWindow(key);
      return key;
    });
  }

  /** Turns are stored, or a queue that leaves memory between permits would always begin with the same key. */
  serve(key: Key, turn: number): void {
    key.turn = turn;
    if (key.lineCount > 0) {
      this.queue.rows.put(this.turnRows + key.id, packRecord(turn));
      key.isTurnStored = true;
    }
    this.update(key);
  }

  /** Its window must have been read. */
  countStart(key: Key): void {
    const { rateLimit } = this.state.limits.byKey ?? {};
    const starts = key.starts as Starts;
    if (!rateLimit) return;
    countStart(starts, rateLimit, this.queue.now());
    key.storedAt = this.windows.write(key.id, starts, key.storedAt);
  }

  /** Opens, closes or forgets a key whose counts have changed. */
  update(key: Key): void {
    const now = this.queue.now();
    const isWaiting = key.lineCount > 0;
    if (!isWaiting && key.isTurnStored) this.queue.rows.delete(this.turnRows + key.id);
    key.isTurnStored &&= isWaiting;
    if (!isWaiting && key.permits === 0) this.byId.delete(key.id);
    key.opensAt = isWaiting ? this.opensAt(key, now) : FOREVER;
    key.isOpen = key.opensAt <= now;
    if (key.isOpen || key.opensAt === FOREVER) this.timed.delete(key);
    else this.timed.place(key);
    if (isWaiting && !key.isOpen && !key.isRate) this.full.add(key);
    else this.full.delete(key);
    this.rotation.update(key);
  }

  /** The limits have changed. */
  updateAll(): void {
    for (const key of this.byId.values()) this.update(key);
  }

  /** Does what is due. */
  advance(now: number): void {
    while ((this.timed.first?.opensAt ?? FOREVER) <= now) this.update(this.timed.first as Key);
    if (this.windows.sweepAt <= now) this.queue.await(this.windows.sweep(now));
  }

  private opensAt({ isRate, permits, starts }: Key, now: number): number {
    const { concurrency = FOREVER, rateLimit } = this.state.limits.byKey ?? {};
    if (!isRate) return permits < concurrency ? now : FOREVER;
    return starts ? nextStartAt(starts, rateLimit, now, permits) : FOREVER;
  }

  private readWindow(key: Key): void {
    const onRead = (starts: Starts): void => {
      key.starts = starts;
      key.storedAt = lastStartOf(starts);
      if (this.byId.get(key.id) === key) this.update(key);
    };
    if (this.state.windows) this.queue.await(this.windows.read(key.id).then(onRead, ignore));
    else key.starts = [];
  }
}
