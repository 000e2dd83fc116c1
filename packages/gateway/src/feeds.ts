// Followers of logs. A feed is one stretch of a log, fetched and encoded once for all who are in it.
// Those who keep up share one feed. One who is behind gets another, and moves over where they meet.

import { ignore, LogGapError, ValidationError } from '#core';
import { type Caller, followLog, type LogBatch } from '#runtime';
import type { WebRequest } from './decode.js';
import { toTaggedJson } from './encode.js';
import { Refusal } from './failures.js';
import type { Outlet, Source } from './outlet.js';
import { HEAP_BYTES, type Visitor } from './users.js';

/** Of the entries that a feed keeps for those who are a little behind, and that all feeds keep. */
const KEPT_LENGTH_MAX = 1024 * 1024;
const ALL_KEPT_LENGTH_MAX = HEAP_BYTES / 32;
/** A feed that is catching up holds a few megabytes, so only so many do that at once. */
const CATCHING_UP_MAX = Math.ceil(HEAP_BYTES / 32e6);
const PUSH_LENGTH = 16 * 1024;
const NOT_A_LOG = new Refusal(ValidationError, 'Only a @persistent StoredLog can be followed.');

type Address = { type: string; key: string; field: string };

export class Feeds {
  feedCount = 0;
  /** By log. */
  readonly #feeds = new Map<string, Set<Feed>>();
  readonly #catchingUp = new Set<Feed>();
  /** Those who need a feed of their own, and wait for their turn. */
  readonly #waiting = new Set<Follower>();
  #isAdmitting = false;

  constructor(readonly caller: Caller) {}

  follow(outlet: Outlet, visitor: Visitor, request: WebRequest): Source {
    const follower = new Follower(this, outlet, request);
    follower.join(visitor, request).catch((error: unknown) => follower.fail(error));
    return follower;
  }

  /** Of the feeds that have its position, the one that has got furthest. */
  find({ name, log, position }: Follower): Feed | undefined {
    let best: Feed | undefined;
    for (const feed of this.#feeds.get(name) ?? []) {
      const covers = feed.log === log && feed.from <= position && position <= feed.next;
      if (covers && feed.next > (best?.next ?? -1)) best = feed;
    }
    return best;
  }

  /** `undefined` if the follower has to wait. It is then resumed in its turn. */
  open(follower: Follower): Feed | undefined {
    if (this.#catchingUp.size >= CATCHING_UP_MAX) {
      this.#waiting.add(follower);
      this.admit();
      return undefined;
    }
    const feed = new Feed(this, follower);
    this.#feeds.set(feed.name, (this.#feeds.get(feed.name) ?? new Set()).add(feed));
    this.#catchingUp.add(feed);
    this.feedCount += 1;
    return feed;
  }

  onCaughtUp(feed: Feed): void {
    if (this.#catchingUp.delete(feed)) this.admit();
  }

  onClosed(feed: Feed): void {
    const siblings = this.#feeds.get(feed.name);
    siblings?.delete(feed);
    if (siblings?.size === 0) this.#feeds.delete(feed.name);
    this.feedCount -= 1;
    this.onCaughtUp(feed);
  }

  forget(follower: Follower): void {
    this.#waiting.delete(follower);
  }

  /** Lets those who wait in, in place of feeds whose followers have stopped reading. */
  admit(): void {
    if (this.#waiting.size === 0 || this.#isAdmitting) return;
    this.#isAdmitting = true;
    queueMicrotask(() => {
      for (const feed of this.#catchingUp) if (feed.isStalled) feed.close();
      for (const follower of this.#waiting) {
        if (this.#catchingUp.size >= CATCHING_UP_MAX) break;
        this.#waiting.delete(follower);
        follower.resume();
      }
      this.#isAdmitting = false;
    });
  }

  /** Call about every second. A feed that nobody has drawn on since the last call is let go. */
  sweep(): void {
    for (const siblings of this.#feeds.values()) {
      for (const feed of siblings) {
        if (feed.isStalled && feed.wasStalled) feed.close();
        else feed.wasStalled = true;
      }
    }
  }
}

class Feed {
  readonly name: string;
  readonly followers = new Set<Follower>();
  /** Names this life of the log. There is none until something has been appended. */
  log: string | undefined;
  /** The position of the first entry that is kept. */
  from: number;
  wasStalled = false;
  readonly #feeds: Feeds;
  readonly #batches: AsyncIterator<LogBatch>;
  #entries: string[] = [];
  #keptLength = 0;
  #isPulling = false;
  #isClosed = false;
  /** The last stretch that was joined, which the next follower most likely needs too. */
  #joined = { from: -1, to: -1, next: -1, text: '' };

  constructor(feeds: Feeds, { name, address, log, position }: Follower) {
    this.#feeds = feeds;
    this.name = name;
    this.log = log;
    this.from = position;
    const extras = { source: 'web' } as const;
    this.#batches = followLog(feeds.caller, { ...address, extras, after: position - 1, log });
  }

  get next(): number {
    return this.from + this.#entries.length;
  }

  /** No follower wants more. */
  get isStalled(): boolean {
    return !this.#isPulling;
  }

  read(from: number): { to: number; text: string } {
    const { next } = this;
    this.wasStalled = false;
    if (this.#joined.from === from && this.#joined.next === next) return this.#joined;
    let [to, length] = [from, 0];
    while (to < next && length < PUSH_LENGTH)
      length += this.#entries[to++ - this.from]?.length ?? 0;
    const text = this.#entries.slice(from - this.from, to - this.from).join();
    this.#joined = { from, to, next, text };
    return this.#joined;
  }

  pull(): void {
    if (this.#isPulling) return;
    this.#isPulling = true;
    this.#batches
      .next()
      .then(({ value }) => this.#isClosed || this.#take(value))
      .catch((error: unknown) => {
        for (const follower of this.followers) follower.fail(error);
      });
  }

  close(): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    for (const follower of this.followers) follower.feed = undefined;
    this.followers.clear();
    this.#batches.return?.().catch(ignore);
    this.#feeds.onClosed(this);
  }

  #take({ log, from, values, length }: LogBatch): void {
    this.#trim();
    this.log = log;
    for (const [at, value] of values.entries()) {
      const entry = `[${from + at},${toTaggedJson(value)}]`;
      this.#entries.push(entry);
      this.#keptLength += entry.length;
    }
    this.#isPulling = false;
    for (const follower of this.followers) follower.log = log;
    if (this.next >= length) this.#feeds.onCaughtUp(this);
    for (const follower of this.followers) follower.resume();
    if (this.isStalled) this.#feeds.admit();
  }

  /** By halves, so that few batches pay for it. */
  #trim(): void {
    const most = Math.min(KEPT_LENGTH_MAX, ALL_KEPT_LENGTH_MAX / this.#feeds.feedCount);
    if (this.#keptLength <= most) return;
    let count = 0;
    while (this.#keptLength > most / 2) this.#keptLength -= this.#entries[count++]?.length ?? 0;
    this.#entries = this.#entries.slice(count);
    this.from += count;
  }
}

class Follower implements Source {
  readonly name: string;
  readonly address: Address;
  /** Of the next entry that it needs. */
  position = 0;
  log: string | undefined;
  feed: Feed | undefined;
  readonly #feeds: Feeds;
  readonly #outlet: Outlet;
  #probe: AsyncIterator<LogBatch> | undefined;
  #phase: 'joining' | 'following' | 'stopped' = 'joining';

  constructor(feeds: Feeds, outlet: Outlet, { type, key, name: field }: WebRequest) {
    this.#feeds = feeds;
    this.#outlet = outlet;
    this.address = { type, key, field };
    this.name = `${type}/${field}/${key}`;
  }

  /** Asks the grain where its log stands, since a feed may still have what was trimmed or erased. */
  async join({ caller }: Visitor, { notes }: WebRequest): Promise<void> {
    if (typeof notes.after === 'string')
      throw new Refusal(ValidationError, '"after" must be a position.');
    const probe = followLog(this.#feeds.caller, {
      ...this.address,
      extras: caller.extras,
      after: 'end',
    });
    this.#probe = probe;
    const { value } = await probe.next().catch((error: unknown) => {
      throw error instanceof ValidationError ? NOT_A_LOG : error;
    });
    this.#endProbe();
    if (this.#phase === 'stopped') return;
    const { log, first, length } = value as LogBatch;
    this.position = notes.after === undefined ? first : notes.after + 1;
    if ((notes.log ?? log) !== log || this.position < first || this.position > length) {
      throw new LogGapError('The position is not in the log.');
    }
    this.log = log;
    this.#phase = 'following';
    this.#outlet.start(this.position - 1, log);
    this.resume();
  }

  resume(): void {
    while (this.#phase === 'following' && this.#outlet.isReady) {
      const { position } = this;
      const isWithin =
        this.feed !== undefined && this.feed.from <= position && position < this.feed.next;
      if (!isWithin) this.#moveTo(this.#feeds.find(this) ?? this.#feeds.open(this));
      const { feed } = this;
      if (feed === undefined || position === feed.next) {
        feed?.pull();
        return;
      }
      const { to, text } = feed.read(position);
      this.position = to;
      this.#outlet.push(text, this.log);
    }
  }

  stop(): void {
    this.#phase = 'stopped';
    this.#endProbe();
    this.#feeds.forget(this);
    this.#moveTo(undefined);
  }

  fail(error: unknown): void {
    if (this.#phase !== 'stopped') this.#outlet.end({ error });
  }

  #endProbe(): void {
    this.#probe?.return?.().catch(ignore);
    this.#probe = undefined;
  }

  #moveTo(feed: Feed | undefined): void {
    const last = this.feed;
    if (feed === last) return;
    this.feed = feed;
    feed?.followers.add(this);
    if (last?.followers.delete(this) && last.followers.size === 0) last.close();
  }
}
