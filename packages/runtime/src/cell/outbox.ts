// Durable messages wait in their sender's rows until they have taken effect. Each receiver has its
// own lane, in which they go in order, so a message that fails holds back only those behind it.

import Denque from 'denque';
import {
  backoffMs,
  type Captured,
  grainId,
  type Headers,
  isSystemType,
  messageOf,
  OverloadedError,
  packRecord,
  type Timer,
  unpackRecord,
  WindrowError,
} from '#core';
import { type OutboxMark, STREAM_ID_LENGTH } from '../commit/envelope.js';
import type { EncodedMessage, Placing } from '../extension.js';
import type { StoredCell } from './stored-cell.js';

export const DEAD_LETTER_TYPE = '$deadLetter';
export const ATTEMPTS_MAX = 10;
/** A delivery is void after this long, so that its receiver can in time forget the stream. */
export const DELIVERY_LIFE_MS = 30 * 60_000;

const DELIVERY_MESSAGES_MAX = 256;
const DELIVERY_BYTES_TARGET = 256 * 1024;
const PAGE_ROWS = 1_000;
/** The receiver's method never saw the message, so these cost no attempt. */
const PASSING_CODES: readonly string[] = ['OVERLOADED', 'CLOSED', 'CALL_TIMEOUT'];

export type Message = EncodedMessage;

export type Parcel = [sequence: number, method: string, args: Uint8Array, Headers | undefined];
export type Delivery = [streamId: string, senderId: string, expiresAt: number, Parcel[]];

/** All up to `sequence` have taken effect. If there is an error, the next one threw it. */
export type Receipt = [sequence: number, hasError: boolean, error: Captured];

interface Queued extends Message {
  sequence: number;
  attempts: number;
  retryAt: number;
  isDurable: boolean;
}

type StoredMessage = [
  sequence: number,
  type: string,
  key: string,
  method: string,
  args: Uint8Array,
  headers: Headers | undefined,
  placing: Placing | undefined,
  attempts: number,
  retryAt: number,
];

interface Lane {
  messages: Denque<Queued>;
  isDelivering: boolean;
  passingFailures: number;
  timer: Timer | undefined;
}

export function retryDelayMs(attempts: number): number {
  return backoffMs(attempts, 250, 60_000);
}

export function messageRowKey(sequence: number): string {
  return `m/${sequence.toString(36).padStart(11, '0')}`;
}

export class Outbox {
  readonly #cell: StoredCell;
  readonly #mark: OutboxMark;
  readonly #lanes = new Map<string, Lane>();
  readonly #closed = new AbortController();
  #count = 0;
  #onEmptied: (() => void) | undefined;

  constructor(cell: StoredCell, mark: OutboxMark | undefined) {
    this.#cell = cell;
    this.#mark = mark ?? {
      streamId: cell.host.environment.random.token(STREAM_ID_LENGTH),
      nextSequence: 1,
    };
  }

  get isEmpty(): boolean {
    return this.#count === 0;
  }

  get isDelivering(): boolean {
    for (const lane of this.#lanes.values()) if (lane.isDelivering) return true;
    return false;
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

  /** Throws if `extra` more messages, and one, would not fit. */
  checkRoom(extra: number): void {
    const limit = this.#cell.host.settings.limits.mailbox;
    if (this.#count + extra < limit) return;
    throw new OverloadedError(
      `${this.#cell.label} has ${limit} undelivered messages, which is the limit (limits.mailbox).`,
    );
  }

  add(message: Message): void {
    const sequence = this.#mark.nextSequence++;
    const queued: Queued = { ...message, sequence, attempts: 0, retryAt: 0, isDurable: false };
    const lane = this.#enqueue(queued);
    this.#cell.addRow(messageRowKey(sequence), packQueued(queued));
    this.#cell.whenDurable(() => {
      queued.isDurable = true;
      // Deferred, so that the messages of one commit go together.
      if (lane.messages.peekFront() === queued) queueMicrotask(() => this.#advance(lane));
    });
  }

  /** Makes a dead letter of a message whose attempts are spent. */
  bury({ type, key, method, args, headers, placing }: Message, error: unknown): void {
    const { host, id } = this.#cell;
    const details = { err: error, from: id, to: grainId(type, key), method };
    host.log.error(details, 'A message has used its attempts, and is now a dead letter.');
    host.counters.deadLetters += 1;
    const name = error instanceof Error ? error.name : 'Error';
    const reason = [name, messageOf(error)].map((text) =>
      `${text}`.slice(0, 10_000).toWellFormed(),
    );
    const letter = [id, type, key, method, args, headers, placing, reason, host.clock.now()];
    this.add({
      type: DEAD_LETTER_TYPE,
      key: `${this.#mark.streamId}-${this.#mark.nextSequence}`,
      method: 'bury',
      args: host.caller.roomyCodec.encode([packRecord(letter)], 'letter'),
      headers: undefined,
      placing: undefined,
    });
  }

  async load(): Promise<void> {
    for (let from = 'm/'; ; ) {
      const rows = await this.#cell.readRows({ from, to: 'm0', limit: PAGE_ROWS });
      for (const [, bytes] of rows) this.#enqueue(unpackQueued(bytes));
      if (rows.length < PAGE_ROWS) return;
      from = `${rows.at(-1)?.[0]} `;
    }
  }

  resume(): void {
    for (const lane of this.#lanes.values()) this.#advance(lane);
  }

  close(): void {
    this.#closed.abort();
    for (const lane of this.#lanes.values()) lane.timer?.cancel();
  }

  #enqueue(queued: Queued): Lane {
    const id = grainId(queued.type, queued.key);
    let lane = this.#lanes.get(id);
    if (lane === undefined) {
      lane = { messages: new Denque(), isDelivering: false, passingFailures: 0, timer: undefined };
      this.#lanes.set(id, lane);
    }
    lane.messages.push(queued);
    this.#count += 1;
    return lane;
  }

  #advance(lane: Lane): void {
    const first = lane.messages.peekFront();
    if (!first?.isDurable || lane.isDelivering || this.#closed.signal.aborted) return;
    const { clock, lease } = this.#cell.host;
    lane.timer?.cancel();
    if (first.retryAt > clock.now()) {
      lane.timer = clock.after(first.retryAt - clock.now(), () => this.#advance(lane));
    } else if (lease.holds()) void this.#deliver(lane, first);
    else lease.afterLapse(() => this.#advance(lane));
  }

  async #deliver(lane: Lane, first: Queued): Promise<void> {
    const { host } = this.#cell;
    lane.isDelivering = true;
    let receipt: Receipt | undefined;
    try {
      receipt = await (isSystemType(first.type) ? this.#call(first) : this.#post(lane, first));
    } catch (err) {
      if (this.#closed.signal.aborted) return;
      const level = lane.passingFailures === 0 ? 'warn' : 'debug';
      host.log[level]({ err, grain: this.#cell.id }, 'A durable message waits for its receiver.');
    }
    lane.isDelivering = false;
    if (this.#closed.signal.aborted) return;
    if (receipt === undefined) {
      const delayMs = backoffMs(++lane.passingFailures, 100, 10_000);
      lane.timer = host.systemClock.after(delayMs, () => this.#advance(lane));
      return;
    }
    lane.passingFailures = 0;
    while ((lane.messages.peekFront()?.sequence ?? Infinity) <= receipt[0]) this.#removeFirst(lane);
    if (receipt[1]) this.#onFailure(lane, receipt[2]);
    // What became of this delivery is durable before the next one leaves.
    if (receipt[1]) this.#cell.whenDurable(() => this.#advance(lane));
    else this.#advance(lane);
  }

  async #post(lane: Lane, first: Queued): Promise<Receipt> {
    const { host, id } = this.#cell;
    const parcels: Parcel[] = [];
    let sizeBytes = 0;
    while (parcels.length < DELIVERY_MESSAGES_MAX) {
      const message = lane.messages.peekAt(parcels.length);
      sizeBytes += message?.args.length ?? 0;
      if (!message?.isDurable || (message !== first && sizeBytes > DELIVERY_BYTES_TARGET)) break;
      parcels.push([message.sequence, message.method, message.args, message.headers]);
    }
    const delivery: Delivery = [
      this.#mark.streamId,
      id,
      host.clock.now() + DELIVERY_LIFE_MS,
      parcels,
    ];
    const packed = packRecord(delivery);
    const answer = await host.caller.deliver(first, packed, this.#closed.signal);
    return unpackRecord(answer as Uint8Array) as Receipt;
  }

  /** An extension's residents are idempotent, so their messages are plain calls. */
  async #call({ type, key, method, args, headers, placing, sequence }: Queued): Promise<Receipt> {
    const { caller, codec } = this.#cell.host;
    try {
      const options = { ...placing, headers, timeoutMs: Infinity, signal: this.#closed.signal };
      await caller.call(type, key, method, codec.decode(args, caller) as unknown[], options);
      return [sequence, false, undefined];
    } catch (error) {
      const isPassing = error instanceof WindrowError && PASSING_CODES.includes(error.code);
      if (isPassing || type === DEAD_LETTER_TYPE || this.#closed.signal.aborted) throw error;
      return [0, true, codec.captureError(error)];
    }
  }

  #removeFirst(lane: Lane): void {
    const message = lane.messages.shift() as Queued;
    if (--this.#count === 0) this.#onEmptied?.();
    this.#cell.deleteRow(messageRowKey(message.sequence));
    if (lane.messages.isEmpty()) this.#lanes.delete(grainId(message.type, message.key));
  }

  #onFailure(lane: Lane, captured: Captured): void {
    const { host, id } = this.#cell;
    const message = lane.messages.peekFront();
    if (message === undefined) return;
    const error = host.codec.restore(captured, host.caller);
    const { type, key, method } = message;
    const details = { err: error, from: id, to: grainId(type, key), method };
    message.attempts += 1;
    if (message.attempts < ATTEMPTS_MAX) {
      host.log.warn(details, 'A durable message failed, and will be tried again.');
      message.retryAt = host.clock.now() + retryDelayMs(message.attempts);
      this.#cell.putRow(messageRowKey(message.sequence), packQueued(message));
      return;
    }
    this.#removeFirst(lane);
    this.bury(message, error);
  }
}

function packQueued(message: Queued): Uint8Array {
  const { sequence, type, key, method, args, headers, placing, attempts, retryAt } = message;
  return packRecord([sequence, type, key, method, args, headers, placing, attempts, retryAt]);
}

function unpackQueued(bytes: Uint8Array): Queued {
  const row = unpackRecord(bytes) as StoredMessage;
  const [sequence, type, key, method, args, headers, placing, attempts, retryAt] = row;
  return {
    sequence,
    type,
    key,
    method,
    args,
    headers,
    placing,
    attempts,
    retryAt,
    isDurable: true,
  };
}
