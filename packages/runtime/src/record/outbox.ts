// Durable messages wait in their sender's rows until they have taken effect. Each receiver has its
// own channel, in which they go in order, so a message that fails holds back only those behind it.
// Memory holds each message's number and size, and the rows of only a few.

import Denque from 'denque';
import {
  backoffMs,
  type Captured,
  grainId,
  type Headers,
  isSystemType,
  LimitError,
  messageOf,
  normalizeThrown,
  OverloadedError,
  packRecord,
  type Timer,
  unpackRecord,
  WindrowError,
} from '#core';
import { type OutboxMark, STREAM_ID_LENGTH } from '../commit/envelope.js';
import { keyAfter, type Rows } from '../commit/rows.js';
import type { EncodedMessage, Placing } from '../extension.js';
import type { SiloParts } from './silo-parts.js';

export const DEAD_LETTER_TYPE = '$deadLetter';
export const ATTEMPTS_MAX = 10;
/** A delivery is void after this long, so that its receiver can in time forget the stream. */
export const DELIVERY_LIFE_MS = 30 * 60_000;

const DELIVERY_MESSAGES_MAX = 256;
const DELIVERY_BYTES_TARGET = 256 * 1024;
/** Messages within this many bytes are delivered without being read back. */
const KEPT_BYTES_MAX = 256 * 1024;
/** An outbox may keep more while all of its silo's together keep less than this. */
const SILO_KEPT_BYTES_MAX = 16 * 1024 * 1024;
const MESSAGE_OVERHEAD_BYTES = 256;
const PAGE_ROWS = 1_000;
/** The receiver's method never saw the message, so these cost no attempt. */
const PASSING_CODES: readonly string[] = ['OVERLOADED', 'CLOSED', 'CALL_TIMEOUT'];

export type Parcel = [sequence: number, method: string, args: Uint8Array, Headers | undefined];
export type Delivery = [streamId: string, senderId: string, expiresAt: number, Parcel[]];

/** All up to `sequence` have taken effect. If there is an error, the next one threw it. */
export type Receipt = [sequence: number, hasError: boolean, error: Captured];

export type MessageFields = [
  type: string,
  key: string,
  method: string,
  args: Uint8Array,
  headers: Headers | undefined,
  placing: Placing | undefined,
];

type StoredMessage = [sequence: number, ...MessageFields, attempts: number, retryAt: number];

interface Entry {
  sequence: number;
  sizeBytes: number;
  kept: StoredMessage | undefined;
  isDurable: boolean;
}

interface Channel {
  id: string;
  entries: Denque<Entry>;
  /** Of its first message. */
  retryAt: number;
  isDelivering: boolean;
  passingFailures: number;
  timer: Timer | undefined;
}

interface Sender {
  readonly id: string;
  readonly label: string;
  readonly rows: Rows;
  whenDurable(callback: () => void): void;
}

export function retryDelayMs(attempts: number): number {
  return backoffMs(attempts, 250, 60_000);
}

/** An error, as it is stored for an operator to read. */
export function reasonOf(error: unknown, lengthMax: number): [name: string, message: string] {
  const cut = (text: unknown): string => `${text}`.slice(0, lengthMax).toWellFormed();
  return [cut(error instanceof Error ? error.name : 'Error'), cut(messageOf(error))];
}

export function messageRowKey(sequence: number): string {
  return `m/${sequence.toString(36).padStart(11, '0')}`;
}

export class Outbox {
  readonly #silo: SiloParts;
  readonly #sender: Sender;
  readonly #mark: OutboxMark;
  readonly #channels = new Map<string, Channel>();
  readonly #closed = new AbortController();
  #staged: StoredMessage[] = [];
  #count = 0;
  #keptBytes = 0;
  #onEmptied: (() => void) | undefined;

  constructor(silo: SiloParts, sender: Sender, mark: OutboxMark | undefined) {
    const { random } = silo.environment;
    this.#silo = silo;
    this.#sender = sender;
    this.#mark = mark ?? { streamId: random.token(STREAM_ID_LENGTH), nextSequence: 1 };
  }

  get isEmpty(): boolean {
    return this.#count === 0;
  }

  get mark(): OutboxMark | undefined {
    return this.isEmpty ? undefined : this.#mark;
  }

  /** Resolves when the last message has gone. It has room for one waiter. */
  emptied(): Promise<void> {
    return new Promise((resolve) => {
      this.#onEmptied = resolve;
    });
  }

  /** A message that joins the next commit. */
  add(message: EncodedMessage): void {
    const stored = this.#number(message);
    this.#sender.rows.add(messageRowKey(stored[0]), packRecord(stored));
    this.#sendWhenDurable([stored]);
  }

  /** A message whose row is staged. It is kept or dropped with the other staged rows. */
  stage(message: EncodedMessage): void {
    const { mailbox: limit, commitBytes, messageBytes } = this.#silo.settings.limits;
    const { staged } = this.#sender.rows;
    if (staged.sizeBytes + message.args.length > Math.max(commitBytes, messageBytes)) {
      throw new LimitError(
        `${this.#sender.label} may send ${commitBytes} bytes between two saves ` +
          '(limits.commitBytes). Send less at a time, or await ctx.save() on the way.',
      );
    }
    if (this.#count + this.#staged.length >= limit) {
      throw new OverloadedError(
        `${this.#sender.label} has ${limit} undelivered messages, which is the limit ` +
          '(limits.mailbox).',
      );
    }
    const stored = this.#number(message);
    staged.add(messageRowKey(stored[0]), packRecord(stored));
    this.#staged.push(stored);
  }

  settleStaged(isKept: boolean): void {
    if (isKept && this.#staged.length > 0) this.#sendWhenDurable(this.#staged);
    this.#staged = [];
  }

  /** Makes a dead letter of a message whose attempts are spent. */
  bury({ type, key, method, args, headers, placing }: EncodedMessage, error: unknown): void {
    const { log, counters, clock, caller } = this.#silo;
    const { id } = this.#sender;
    const details = { err: error, from: id, to: grainId(type, key), method };
    log.error(details, 'A message has used its attempts, and is now a dead letter.');
    counters.deadLetters += 1;
    const reason = reasonOf(error, 10_000);
    const letter = [id, type, key, method, args, headers, placing, reason, clock.now()];
    this.add({
      type: DEAD_LETTER_TYPE,
      key: `${this.#mark.streamId}-${this.#mark.nextSequence}`,
      method: 'bury',
      args: caller.roomyCodec.encode([packRecord(letter)], 'letter'),
    });
  }

  async load(): Promise<void> {
    for (let from = 'm/'; ; ) {
      const page = await this.#sender.rows.list({ from, to: 'm0', limit: PAGE_ROWS });
      for (const [, row] of page) this.#enqueue(unpackRecord(row) as StoredMessage, true);
      if (page.length < PAGE_ROWS) return;
      from = keyAfter(page);
    }
  }

  resume(): void {
    for (const channel of this.#channels.values()) this.#advance(channel);
  }

  close(): void {
    this.#countKept(-this.#keptBytes);
    this.#closed.abort();
    for (const channel of this.#channels.values()) channel.timer?.cancel();
  }

  #number({ type, key, method, args, headers, placing }: EncodedMessage): StoredMessage {
    return [this.#mark.nextSequence++, type, key, method, args, headers, placing, 0, 0];
  }

  #sendWhenDurable(messages: StoredMessage[]): void {
    const added = messages.map((message) => this.#enqueue(message, false));
    this.#sender.whenDurable(() => {
      for (const [channel, entry] of added) {
        entry.isDurable = true;
        // Deferred, so that the messages of one commit go together.
        if (channel.entries.peekFront() === entry) queueMicrotask(() => this.#advance(channel));
      }
    });
  }

  #enqueue(message: StoredMessage, isDurable: boolean): [Channel, Entry] {
    const [sequence, type, key, , args, , , , retryAt] = message;
    const sizeBytes = args.length + MESSAGE_OVERHEAD_BYTES;
    const id = grainId(type, key);
    let channel = this.#channels.get(id);
    if (channel === undefined) {
      const entries = new Denque<Entry>();
      channel = { id, entries, retryAt, isDelivering: false, passingFailures: 0, timer: undefined };
      this.#channels.set(id, channel);
    }
    const isKept =
      this.#keptBytes + sizeBytes <= KEPT_BYTES_MAX ||
      this.#silo.counters.keptMessageBytes + sizeBytes <= SILO_KEPT_BYTES_MAX;
    const entry: Entry = { sequence, sizeBytes, kept: isKept ? message : undefined, isDurable };
    if (isKept) this.#countKept(sizeBytes);
    channel.entries.push(entry);
    this.#count += 1;
    return [channel, entry];
  }

  #countKept(sizeBytes: number): void {
    if (this.#closed.signal.aborted) return;
    this.#keptBytes += sizeBytes;
    this.#silo.counters.keptMessageBytes += sizeBytes;
  }

  #advance(channel: Channel): void {
    const isReady = channel.entries.peekFront()?.isDurable && !channel.isDelivering;
    if (!isReady || this.#closed.signal.aborted) return;
    const { clock, deliveries } = this.#silo;
    channel.timer?.cancel();
    if (channel.retryAt > clock.now()) {
      channel.timer = clock.after(channel.retryAt - clock.now(), () => this.#advance(channel));
    } else {
      channel.isDelivering = true;
      deliveries.run(() => this.#deliver(channel));
    }
  }

  async #deliver(channel: Channel): Promise<void> {
    const { clock, systemClock, log, lease } = this.#silo;
    if (!lease.holds()) await new Promise<void>((resolve) => lease.afterLapse(resolve));
    if (this.#closed.signal.aborted) return;
    // Counted from now, when the lease holds.
    const expiresAt = clock.now() + DELIVERY_LIFE_MS;
    const isCall = isSystemType(channel.id);
    let messages: StoredMessage[] = [];
    let receipt: Receipt | undefined;
    try {
      messages = await this.#readFirst(channel, isCall ? 1 : DELIVERY_MESSAGES_MAX);
      receipt = await (isCall ? this.#call(messages) : this.#post(messages, expiresAt));
    } catch (err) {
      if (this.#closed.signal.aborted) return;
      const details = { err: normalizeThrown(err), grain: this.#sender.id };
      const level = channel.passingFailures === 0 ? 'warn' : 'debug';
      log[level](details, 'A durable message waits for its receiver.');
    }
    channel.isDelivering = false;
    if (this.#closed.signal.aborted) return;
    // One that was void on arrival has had no effect. Sent again at once, it could be so for ever.
    if (receipt === undefined || (receipt[0] < (messages[0]?.[0] ?? 0) && !receipt[1])) {
      const delayMs = backoffMs(++channel.passingFailures, 100, 10_000);
      channel.timer = systemClock.after(delayMs, () => this.#advance(channel));
      return;
    }
    const [doneTo, hasError, error] = receipt;
    channel.passingFailures = 0;
    while ((channel.entries.peekFront()?.sequence ?? Infinity) <= doneTo) this.#remove(channel);
    const failed = hasError ? messages.find(([sequence]) => sequence > doneTo) : undefined;
    if (failed === undefined) return this.#advance(channel);
    this.#onFailure(channel, failed, error);
    // What became of this delivery is durable before the next one leaves.
    this.#sender.whenDurable(() => this.#advance(channel));
  }

  #readFirst({ entries }: Channel, countMax: number): Promise<StoredMessage[]> {
    const read = async (sequence: number): Promise<StoredMessage> =>
      unpackRecord((await this.#sender.rows.get(messageRowKey(sequence))) as Uint8Array) as never;
    const messages: (StoredMessage | Promise<StoredMessage>)[] = [];
    for (let sizeBytes = 0; messages.length < countMax; ) {
      const entry = entries.peekAt(messages.length);
      sizeBytes += entry?.sizeBytes ?? 0;
      if (!entry?.isDurable || (messages.length > 0 && sizeBytes > DELIVERY_BYTES_TARGET)) break;
      messages.push(entry.kept ?? read(entry.sequence));
    }
    return Promise.all(messages);
  }

  async #post(messages: StoredMessage[], expiresAt: number): Promise<Receipt> {
    const [, type, key, method] = messages[0] as StoredMessage;
    const parcels = messages.map((each): Parcel => [each[0], each[3], each[4], each[5]]);
    const delivery: Delivery = [this.#mark.streamId, this.#sender.id, expiresAt, parcels];
    const [args, options] = [
      [packRecord(delivery)],
      { timeoutMs: Infinity, signal: this.#closed.signal },
    ];
    const answer = await this.#silo.caller.call(type, key, method, args, options, 'deliver');
    return unpackRecord(answer as Uint8Array) as Receipt;
  }

  /** System grains are idempotent, so their messages are plain calls. */
  async #call([message]: StoredMessage[]): Promise<Receipt> {
    const [sequence, type, key, method, args, headers, placing] = message as StoredMessage;
    const { caller } = this.#silo;
    try {
      const options = { ...placing, headers, timeoutMs: Infinity, signal: this.#closed.signal };
      await caller.call(type, key, method, caller.codec.decode(args, caller) as unknown[], options);
      return [sequence, false, undefined];
    } catch (error) {
      const isPassing = error instanceof WindrowError && PASSING_CODES.includes(error.code);
      if (isPassing || type === DEAD_LETTER_TYPE || this.#closed.signal.aborted) throw error;
      return [0, true, caller.codec.captureError(error)];
    }
  }

  #remove(channel: Channel): void {
    const { sequence, sizeBytes, kept } = channel.entries.shift() as Entry;
    if (kept !== undefined) this.#countKept(-sizeBytes);
    if (--this.#count === 0) this.#onEmptied?.();
    this.#sender.rows.delete(messageRowKey(sequence));
    channel.retryAt = 0;
    if (channel.entries.isEmpty()) this.#channels.delete(channel.id);
  }

  #onFailure(channel: Channel, message: StoredMessage, captured: Captured): void {
    const { caller, clock, log } = this.#silo;
    const [sequence, type, key, method, args, headers, placing] = message;
    const err = normalizeThrown(caller.codec.restoreError(captured, caller));
    if (++message[7] >= ATTEMPTS_MAX) {
      this.#remove(channel);
      this.bury({ type, key, method, args, headers, placing }, err);
      return;
    }
    const details = { err, from: this.#sender.id, to: channel.id, method };
    log.warn(details, 'A durable message failed, and will be tried again.');
    channel.retryAt = message[8] = clock.now() + retryDelayMs(message[7]);
    this.#sender.rows.put(messageRowKey(sequence), packRecord(message));
  }
}
