// Pushes one log to its followers. Those who keep up get new entries from memory as their commit
// lands. The others read the store at their own pace, and those at one position share a read.

import { digest, ignore, LogGapError, packRecord, type Row } from '#core';
import type { OpenRecord } from '../record/open-record.js';
import { EMPTY_HEADS, type Head, keyOfRow, logRowKey } from '../state/collection-rows.js';
import type { FollowStart, LogPage } from '../transport/log-page.js';
import type { Listener } from './listener.js';

const PAGE_BYTES_TARGET = 256 * 1024;
const PAGE_ENTRIES_MAX = 2_000;
const READS_MAX = 4;

interface Follower {
  readonly listener: Listener;
  /** Unknown until it has seen an entry's log. */
  log: string | undefined;
  /** Of its next entry. `undefined` is whichever is first when it is read. */
  position: number | undefined;
  hasPage: boolean;
  isReading: boolean;
}

/** Entries in a row. */
interface Run {
  readonly head: Head;
  readonly from: number;
  readonly values: Uint8Array[];
}

export class Feed {
  readonly #record: OpenRecord;
  readonly #savedHead: () => Head;
  readonly #followers = new Map<Listener, Follower>();
  /** Those who wait for a read, by its position, longest first. */
  readonly #waiting = new Map<number | undefined, Set<Follower>>();
  #readCount = 0;
  #durable: Head | undefined;
  /** Names the life of the durable log. */
  #log = '';
  /** What has been saved, and has yet to be held at the gate. */
  #fresh: Run;
  #freshBytes = 0;
  #isHolding = false;

  constructor(record: OpenRecord, savedHead: () => Head) {
    this.#record = record;
    this.#savedHead = savedHead;
    this.#fresh = runAfter(savedHead());
  }

  add(listener: Listener, { after, log }: FollowStart): void {
    this.onSave();
    // It may have seen all that is saved, through a read.
    this.#hold(() => {
      if (listener.incoming.isEnded) return;
      const last = after === 'end' ? (this.#durable as Head)[3] - 1 : after;
      const position = last === undefined ? undefined : last + 1;
      this.#followers.set(listener, { listener, log, position, hasPage: false, isReading: false });
      this.serve(listener);
    });
  }

  remove(listener: Listener): void {
    const follower = this.#followers.get(listener);
    this.#followers.delete(listener);
    const group = follower && this.#waiting.get(follower.position);
    if (group?.delete(follower as Follower) && group.size === 0) {
      this.#waiting.delete(follower?.position);
    }
  }

  onSave(): void {
    const head = this.#savedHead();
    if (head === this.#fresh.head) return;
    const isSameLog = head[1] === this.#fresh.head[1];
    const { from, values } = isSameLog ? this.#fresh : runAfter(EMPTY_HEADS.log);
    while (from + values.length < head[3] && values.length < PAGE_ENTRIES_MAX) {
      const bytes = this.#record.rows.unconfirmed(logRowKey(head[1], from + values.length));
      if (!bytes || this.#freshBytes >= PAGE_BYTES_TARGET) break;
      values.push(bytes);
      this.#freshBytes += bytes.length;
    }
    this.#fresh = { head, from, values };
    this.#holdIfFree();
  }

  /** Sends a follower what it lacks, or tells it that this is gone. */
  serve(listener: Listener): void {
    const follower = this.#followers.get(listener);
    const head = this.#durable as Head;
    if (follower === undefined || follower.isReading) return;
    const [, , first, end] = head;
    const { log = this.#log, position = first } = follower;
    if (log !== this.#log) {
      fail(follower, 'was cleared or deleted, or the store has lost writes');
    } else if (position > end) {
      fail(follower, `has no position ${position - 1}, so it may have been cleared or deleted`);
    } else if (position < first) fail(follower, `was trimmed to position ${first}`);
    else if (position === end && !follower.hasPage) this.#send([follower], runAfter(head));
    else if (position < end && listener.hasRoom) this.#askForRead(follower);
  }

  #holdIfFree(): void {
    if (this.#isHolding || this.#fresh.head === this.#durable) return;
    this.#isHolding = true;
    this.#hold(() => {
      this.#isHolding = false;
      this.#holdIfFree();
    });
  }

  #hold(then: () => void): void {
    const run = this.#fresh;
    this.#fresh = runAfter(run.head);
    this.#freshBytes = 0;
    this.#record.whenDurable(() => {
      if (run.head !== this.#durable) this.#publish(run);
      then();
    });
  }

  #publish(run: Run): void {
    if (run.head[1] !== this.#durable?.[1]) this.#log = this.#nameOf(run.head);
    this.#durable = run.head;
    const isReady = ({ log = this.#log, position, isReading, listener }: Follower): boolean =>
      log === this.#log && position === run.from && !isReading && listener.hasRoom;
    const followers = [...this.#followers.values()];
    if (run.values.length > 0) this.#send(followers.filter(isReady), run);
    for (const { listener } of followers) this.serve(listener);
  }

  /** A store that has gone back may give a position to another entry, so the epoch is part of it. */
  #nameOf([, id]: Head): string {
    return id && digest(`${this.#record.silo.tracker.view.epoch}/${id}`);
  }

  #askForRead(follower: Follower): void {
    const group = this.#waiting.get(follower.position) ?? new Set();
    this.#waiting.set(follower.position, group.add(follower));
    follower.log = this.#log;
    follower.isReading = true;
    // Once all who are served together have asked.
    if (group.size === 1) queueMicrotask(() => this.#readNext());
  }

  #readNext(): void {
    const [next] = this.#waiting;
    if (next === undefined || this.#readCount === READS_MAX) return;
    const [position, group] = next;
    const head = this.#durable as Head;
    const [, id, first, end] = head;
    const [from, to] = [logRowKey(id, position ?? first), logRowKey(id, end)];
    const query = { from, to, limit: PAGE_ENTRIES_MAX, bytesMax: PAGE_BYTES_TARGET };
    this.#waiting.delete(position);
    this.#readCount += 1;
    const read = async (): Promise<void> => {
      const rows =
        from < to ? await this.#record.read((it) => it.readRows(this.#record, query)) : [];
      this.#readCount -= 1;
      this.#onRead([...group], head, rows);
      this.#readNext();
    };
    // It rejects only when the record has closed, which turns all followers away.
    read().catch(ignore);
  }

  #onRead(followers: Follower[], head: Head, rows: Row[]): void {
    const from = rows[0] === undefined ? head[3] : (keyOfRow('log', rows[0][0]) as number);
    const isSameLog = head[1] === this.#durable?.[1];
    const fits = ({ log, position = from }: Follower): boolean =>
      log === this.#log && position === from;
    const served = isSameLog ? followers.filter(fits) : [];
    this.#send(served, { head, from, values: rows.map(([, bytes]) => bytes) });
    for (const follower of followers) {
      follower.isReading = false;
      // A trim or a clear has landed since the head that it was read by.
      if (served.length === 0) fail(follower, 'was trimmed, cleared or deleted');
      else this.serve(follower.listener);
    }
  }

  #send(followers: Follower[], { from, values }: Run): void {
    if (followers.length === 0) return;
    const [, , first, end] = this.#durable as Head;
    const page: LogPage = [this.#log, from, values, first, end];
    const bytes = packRecord(page);
    for (const follower of followers) {
      follower.log = this.#log || undefined;
      follower.position = from + values.length;
      follower.hasPage = true;
      if (!follower.listener.incoming.isEnded) follower.listener.push(bytes);
    }
  }
}

function runAfter(head: Head): Run {
  return { head, from: head[3], values: [] };
}

function fail({ listener, position = 0 }: Follower, cause: string): void {
  const message =
    `The log ${listener.incoming.label} ${cause}. So it cannot be followed on from position ` +
    `${position}. Follow it again without "after", to start at its first entry.`;
  listener.end((incoming) => incoming.fail(new LogGapError(message)));
}
