// A call as its silo holds it, and the origin that its answer goes back to.

import type { Captured, Codec } from '#core';
import type { Waiter } from '../commit/gate.js';
import { callLabel } from '../directory/call.js';
import {
  Answer,
  type CallExtras,
  type Refusal,
  type Trail,
  type Verdict,
} from '../transport/protocol.js';

export interface Origin {
  readonly codec: Codec;
  readonly isLocal: boolean;
  /** The caller has so many answers to read that no more should be made. */
  readonly isFarBehind: boolean;
  /** What ends each of its streams. Called if the caller is gone, or has stopped answering. */
  readonly closeListeners: Set<() => void>;
  answer(incoming: Incoming): void;
  /** Sends to a subscription, whose call stays open. */
  push?(incoming: Incoming, bytes: Uint8Array): void;
  refuse(incoming: Incoming, refusal: Refusal, hint: string | undefined): void;
}

/** Whatever is serving a call. */
export interface Handler {
  onCancel(): void;
  onProbe?(trail: Trail): void;
  onCredit?(creditBytes: number): void;
}

export class Incoming implements Waiter {
  readonly origin: Origin;
  /** The origin's own name for it. */
  readonly ticket: unknown;
  readonly type: string;
  readonly key: string;
  readonly method: string;
  /** Dropped when its caller leaves, since queues may keep it for as long as the store is away. */
  args: Captured;
  readonly extras: CallExtras | undefined;
  readonly sizeBytes: number;
  /** On the monotonic clock. */
  readonly arrivedAt: number;
  /** 0 for none. */
  readonly timeoutMs: number;
  handler: Handler | undefined = undefined;
  /** It has been answered or refused, or its caller has left. */
  isEnded = false;
  verdict: Verdict = Answer.value;
  payload: Captured = undefined;
  payloadBytes = 0;

  constructor(
    origin: Origin,
    ticket: unknown,
    type: string,
    key: string,
    method: string,
    args: Captured,
    extras: CallExtras | undefined,
    sizeBytes: number,
    arrivedAt: number,
    timeoutMs: number,
  ) {
    this.origin = origin;
    this.ticket = ticket;
    this.type = type;
    this.key = key;
    this.method = method;
    this.args = args;
    this.extras = extras;
    this.sizeBytes = sizeBytes;
    this.arrivedAt = arrivedAt;
    this.timeoutMs = timeoutMs;
  }

  get label(): string {
    return callLabel(this.type, this.key, this.method);
  }

  /** Sets the answer, which leaves when the gate lets it. */
  prepare(verdict: Verdict, payload: Captured, payloadBytes: number): this {
    this.verdict = verdict;
    this.payload = payload;
    this.payloadBytes = payloadBytes;
    return this;
  }

  /** Throws if the value cannot be copied. */
  prepareValue(value: unknown, codec: Codec = this.origin.codec): this {
    return this.prepare(Answer.value, codec.capture(value, 'result'), codec.lastSizeBytes);
  }

  prepareError(error: unknown): this {
    return this.prepare(Answer.error, this.origin.codec.captureError(error), 0);
  }

  /** Answers with an error at once, for a call that has changed nothing. */
  fail(error: unknown): void {
    if (!this.isEnded) this.prepareError(error).onDurable();
  }

  onDurable(): void {
    if (this.isEnded) return;
    this.isEnded = true;
    this.origin.answer(this);
  }

  onLost(): void {
    this.refuse(Answer.unknown, undefined);
  }

  refuse(refusal: Refusal, hint: string | undefined): void {
    if (this.isEnded) return;
    this.isEnded = true;
    this.origin.refuse(this, refusal, hint);
  }

  cancel(): void {
    if (this.isEnded) return;
    this.isEnded = true;
    this.args = undefined;
    this.handler?.onCancel();
  }
}
