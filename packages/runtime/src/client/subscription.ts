// The caller's end of a watch or a follow: a call that stays open, and to which the grain pushes.
// When that call is lost another is made, from where the reader has got to.

import {
  backoffMs,
  ClosedError,
  OutcomeUnknownError,
  OverloadedError,
  StreamClosedError,
  type Timer,
} from '#core';
import { Call, callLabel, type Subscriber } from '../directory/call.js';
import { costOf, type SubscriptionKind, WINDOW_BYTES } from '../transport/credit.js';
import type { CallExtras } from '../transport/protocol.js';
import type { Caller } from './caller.js';

/** A call that lasts this long was no part of a loop. */
const STEADY_MS = 1_000;
const MOVED_DELAY_MAX_MS = 80;
const OVERLOADED_DELAY_MAX_MS = 1_000;

export interface LiveRequest {
  type: string;
  key: string;
  /** Go with each call, as they are. */
  extras?: CallExtras | undefined;
  signal?: AbortSignal | undefined;
}

export abstract class Subscription<Item> implements AsyncIterableIterator<Item>, Subscriber {
  isUnderWay = false;
  protected readonly caller: Caller;
  readonly #request: LiveRequest;
  readonly #name: string;
  #extras: CallExtras & { kind: SubscriptionKind };
  #call: Call | undefined;
  #retry: Timer | undefined;
  #lossCount = 0;
  #owedBytes = 0;
  #hasOpened = false;
  #isDone = false;
  #failure: { error: unknown } | undefined;
  #readers: (() => void)[] = [];

  constructor(caller: Caller, request: LiveRequest, kind: SubscriptionKind, name: string) {
    this.caller = caller;
    this.#request = request;
    this.#name = name;
    this.#extras = { ...request.extras, kind };
  }

  /** Whether what is unread counts against the window, which a new call would have anew. */
  protected abstract readonly hasBacklog: boolean;
  /** For the next call. */
  protected abstract takeArguments(): unknown[];
  protected abstract keep(push: Uint8Array): void;
  /** The next item, if there is one. */
  protected abstract take(): [Item] | undefined;
  protected abstract clear(): void;

  [Symbol.asyncIterator](): this {
    return this;
  }

  async next(): Promise<IteratorResult<Item>> {
    try {
      while (!this.#isDone) {
        this.#request.signal?.throwIfAborted();
        if (this.caller.isClosed) throw this.#closedError();
        const taken = this.take();
        this.#openIfNeeded();
        if (taken !== undefined) return { done: false, value: taken[0] };
        if (this.#failure !== undefined) throw this.#failure.error;
        await new Promise<void>((resolve) => this.#readers.push(resolve));
      }
      return { done: true, value: undefined };
    } catch (error) {
      this.#finish();
      throw error;
    }
  }

  /** A `next()` that is waiting ends too. */
  async return(): Promise<IteratorResult<Item>> {
    this.#finish();
    return { done: true, value: undefined };
  }

  onPush(push: Uint8Array): void {
    this.#hasOpened = true;
    this.isUnderWay = true;
    this.keep(push);
    this.#wakeReaders();
  }

  /** The grain may send as much again. */
  protected release(push: Uint8Array): void {
    this.#owedBytes += costOf(this.#extras.kind, push);
    if (this.#owedBytes < WINDOW_BYTES / 2) return;
    const creditBytes = this.#owedBytes;
    this.#owedBytes = 0;
    this.#call?.link?.grant(this.#call, creditBytes);
  }

  #openIfNeeded(): void {
    if (this.#isDone || (this.#call ?? this.#retry ?? this.#failure) || this.hasBacklog) return;
    const { caller } = this;
    const { type, key, signal } = this.#request;
    const args = caller.roomyCodec.captureArguments(this.takeArguments());
    const call = new Call(
      caller,
      caller,
      type,
      key,
      this.#name,
      args,
      caller.roomyCodec.lastSizeBytes,
    );
    const openedAt = caller.environment.systemClock.monotonic();
    this.#call = call;
    this.isUnderWay = false;
    this.#owedBytes = 0;
    call.extras = this.#extras;
    call.signal = signal;
    call.subscriber = this;
    call.isRetryable = true;
    // At first it fails as a call does if nothing hosts the grain. Later it waits out any outage.
    call.waitsOnceSent = !this.#hasOpened;
    call.resolve = call.reject = (error): void => this.#onEnded(call, openedAt, error);
    try {
      caller.begin(call, this.#hasOpened ? Infinity : caller.settings.callTimeoutMs);
    } catch (error) {
      call.reject(error);
      return;
    }
    caller.router.dispatch(call);
  }

  #onEnded(call: Call, openedAt: number, error: unknown): void {
    const { systemClock } = this.caller.environment;
    this.#call = undefined;
    if (this.#isDone) return;
    const isLost =
      !call.isAnswered &&
      (error instanceof StreamClosedError || error instanceof OutcomeUnknownError);
    const willPass = isLost || (this.#hasOpened && error instanceof OverloadedError);
    if (!willPass || this.#request.signal?.aborted) {
      this.#failure = { error };
      this.#wakeReaders();
      return;
    }
    if (call.extras?.hasMetSilence) this.#extras = { ...this.#extras, hasMetSilence: true };
    this.#lossCount = systemClock.monotonic() - openedAt > STEADY_MS ? 1 : this.#lossCount + 1;
    const delayMaxMs = isLost ? MOVED_DELAY_MAX_MS : OVERLOADED_DELAY_MAX_MS;
    this.#retry = systemClock.after(backoffMs(this.#lossCount, 1, delayMaxMs), () => {
      this.#retry = undefined;
      this.#openIfNeeded();
    });
  }

  #finish(): void {
    this.#isDone = true;
    this.#retry?.cancel();
    if (this.#call !== undefined) this.caller.fail(this.#call, undefined);
    this.clear();
    this.#wakeReaders();
  }

  #wakeReaders(): void {
    const readers = this.#readers;
    this.#readers = [];
    for (const wake of readers) wake();
  }

  #closedError(): Error {
    const label = callLabel(this.#request.type, this.#request.key, this.#name);
    return new ClosedError(`The ${this.#extras.kind} of ${label} was ended by close() or stop().`);
  }
}
