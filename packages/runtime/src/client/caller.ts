// Makes calls and ends them: by an answer, a timeout, an abort, or the client's close.

import type { Logger } from 'pino';
import {
  CallTimeoutError,
  type Captured,
  ClosedError,
  Codec,
  type Headers,
  ignore,
  isSystemType,
  OutcomeUnknownError,
  OverloadedError,
  type ReferenceBinder,
  StoredThrow,
} from '#core';
import { crowdsHeap } from '../base/crowding.js';
import { Deadlines } from '../base/deadlines.js';
import type { Environment } from '../base/environment.js';
import type { ClientSettings } from '../base/settings.js';
import type { Waiter } from '../commit/gate.js';
import { Call, type CallOwner, type Link } from '../directory/call.js';
import { hostsFor } from '../directory/placement.js';
import { type CallEndings, Router } from '../directory/router.js';
import type { CallSource, SystemCallOptions } from '../extension.js';
import type { CallScope } from '../locking.js';
import { ViewTracker } from '../membership/view-tracker.js';
import { Answer, type CallExtras, type Verdict } from '../transport/protocol.js';
import { makeReference } from './reference.js';
import { OpenedStream } from './stream.js';

const UNANSWERED_CALLS_MAX = 1_000_000;
/** With its activation. */
const CALL_BYTES = 3_000;
const CALLS_PER_HEAP_CHECK = 256;
const UNANSWERED_BYTES_MAX = 1024 * 1024 * 1024;
/** Calls with no timeout are listed under this one, so that `close` finds them. */
const FOREVER_MS = 4e15;

/** What the runtime adds around a value of the largest size and depth. */
export const WRAPPING_BYTES = 1024 * 1024;
const WRAPPING_LEVELS = 16;

/** The grain or extension on whose behalf a reference calls. */
export interface Holder extends ReferenceBinder {
  readonly source: CallSource;
  /** False once it has ended, though its gate may still be open. */
  readonly isAlive?: boolean;
  /** Set while the code that calls is part of a transaction. */
  readonly scope?: CallScope | undefined;
  /** Notes the call as its turn's, and returns the headers that flow to it. May throw. */
  adoptCall(call: Call): Headers | undefined;
  gate(waiter: Waiter): void;
  deactivatedError(): Error;
}

export class Caller implements CallOwner, CallEndings, ReferenceBinder {
  readonly environment: Environment;
  readonly settings: ClientSettings;
  readonly log: Logger;
  readonly tracker: ViewTracker;
  readonly router: Router;
  readonly codec: Codec;
  /** For the runtime's own messages, which carry values that were already checked. */
  readonly roomyCodec: Codec;
  /** Headers that each call gets from its surroundings, such as a trace. */
  ambientHeaders: (() => Headers | undefined) | undefined;
  isClosed = false;
  /** How often this silo's store has lost writes. */
  lossCount = 0;
  readonly #deadlines: Deadlines;
  /** One listener for each signal, however many calls share it. */
  readonly #bySignal = new WeakMap<AbortSignal, { calls: Set<Call>; listener: () => void }>();
  #unansweredCount = 0;
  #unansweredBytes = 0;
  #refusal: Promise<never> | undefined;

  constructor(environment: Environment, settings: ClientSettings) {
    const { messageBytes, nesting } = settings.limits;
    this.environment = environment;
    this.settings = settings;
    this.log = settings.log;
    this.codec = new Codec(settings.limits);
    this.roomyCodec = new Codec({
      messageBytes: messageBytes + WRAPPING_BYTES,
      nesting: nesting + WRAPPING_LEVELS,
    });
    this.tracker = new ViewTracker(environment, settings.log);
    this.router = new Router(environment, this.tracker, this);
    this.#deadlines = new Deadlines(environment.systemClock);
  }

  /** Unanswered calls to users' grains that are on their way, and will time out. */
  get timedCallCount(): number {
    const isTimed = (call: Call): boolean => call.timeoutMs > 0 && !isSystemType(call.type);
    const calls = this.#deadlines.waiting() as Call[];
    return calls.filter((call) => isTimed(call) && call.link !== undefined).length;
  }

  bindReference(type: string, key: string): object {
    return makeReference(this, undefined, type, key, undefined, undefined);
  }

  /**
   * Set if users' calls must be refused. They share it, as a loop that never yields would otherwise
   * fill the heap with errors.
   */
  refusal(): Promise<never> | undefined {
    if (this.#refusal !== undefined || !(this.#isFull || this.#isHeapTight)) return this.#refusal;
    this.#refusal = Promise.reject(overloadedError('This call'));
    queueMicrotask(() => {
      this.#refusal = undefined;
    });
    return this.#refusal;
  }

  /** Starts the clock on a call, which the router must then be given. Throws if it cannot. */
  begin(call: Call, timeoutMs: number): void {
    if (this.isClosed) throw new ClosedError(`${call.label} was called after close() or stop().`);
    if (this.#isFull) throw overloadedError(call.label);
    if (call.signal !== undefined) this.#listen(call, call.signal);
    this.#unansweredCount += 1;
    this.#unansweredBytes += call.sizeBytes;
    const isEndless = timeoutMs === Infinity;
    if (!isEndless && !call.waitsOnceSent) call.timeoutMs = timeoutMs;
    const now = this.environment.systemClock.monotonic();
    this.#deadlines.add(call, isEndless ? FOREVER_MS : timeoutMs, now);
  }

  /** A grain's call leaves once its finished turns are durable. */
  dispatch(call: Call, holder: Holder | undefined): void {
    if (holder === undefined) this.router.dispatch(call);
    else {
      holder.gate({
        onDurable: () => this.router.dispatch(call),
        onLost: () => this.fail(call, holder.deactivatedError()),
      });
    }
  }

  /** Calls a system grain, or a silo. */
  call(
    type: string,
    key: string,
    method: string,
    args: unknown[],
    options: SystemCallOptions = {},
    kind?: 'wake' | 'deliver' | 'delete' | 'locking',
  ): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const { callTimeoutMs } = this.settings;
      const { timeoutMs = callTimeoutMs, headers, fresh, needs, prefer } = options;
      const captured = kind ? args[0] : this.roomyCodec.captureArguments(args);
      const sizeBytes = kind
        ? ((captured as Uint8Array)?.length ?? 0)
        : this.roomyCodec.lastSizeBytes;
      const call = new Call(this, this, type, key, method, captured, sizeBytes);
      if (kind !== undefined) call.extras = { kind };
      else if (headers !== undefined) call.extras = fresh ? { headers, fresh } : { headers };
      else if (fresh) call.extras = { fresh };
      if (options.liftsQuarantine) call.extras = { ...call.extras, liftsQuarantine: true };
      if (needs !== undefined || prefer !== undefined) call.placing = { needs, prefer };
      call.signal = options.signal;
      call.waitsOnceSent = timeoutMs === Infinity && options.mustReachHost === true;
      // Sent again, it could erase what others have since been told is stored.
      call.isRetryable = kind !== 'delete' && !options.isOnce;
      call.resolve = resolve;
      call.reject = reject;
      this.begin(call, call.waitsOnceSent ? callTimeoutMs : timeoutMs);
      this.router.dispatch(call);
    });
  }

  wake(type: string, key: string, timeoutMs: number, prefer?: string): Promise<unknown> {
    if (prefer !== undefined) this.router.forgetAddress(type, key);
    return this.call(type, key, 'wake', [], { timeoutMs, prefer }, 'wake');
  }

  answer(call: Call, link: Link, verdict: Verdict, payload: Captured): void {
    if (!this.#end(call)) return;
    call.isAnswered = true;
    try {
      if (verdict === Answer.error) call.reject(this.roomyCodec.restoreError(payload, call.binder));
      else if (verdict === Answer.stream) {
        call.resolve(new OpenedStream(call, link, payload as number));
      } else if (verdict === Answer.storedError) {
        call.reject(new StoredThrow(this.roomyCodec.restoreError(payload, call.binder)));
      } else if (call.extras !== undefined && hasPlainAnswer(call.extras)) call.resolve(payload);
      else call.resolve(this.roomyCodec.restore(payload, call.binder));
    } catch (error) {
      call.reject(error);
    }
  }

  reconsider(call: Call): void {
    const traits = this.tracker.view.types.get(call.type)?.methods.get(call.method);
    call.isRetryable ||= traits?.isReadOnly === true;
    if (traits?.timeoutMs !== undefined && call.guess === 'traitsAndTimeout') {
      call.clearDeadline();
      call.timeoutMs = traits.timeoutMs;
      this.#deadlines.add(call, traits.timeoutMs, this.environment.systemClock.monotonic());
    }
    call.guess = undefined;
  }

  fail(call: Call, error: unknown): void {
    if (this.#end(call)) call.reject(error);
  }

  expire(call: Call): void {
    if (call.waitsOnceSent && call.hasReachedHost) {
      this.#deadlines.add(call, FOREVER_MS, this.environment.systemClock.monotonic());
      return;
    }
    const hasHost = hostsFor(this.tracker.view, call.type, call.placing).length > 0;
    // A client with open links reads nothing, so it learns only now of a store that has failed.
    this.tracker.refresh().catch(ignore);
    const failure = this.tracker.failure ?? this.router.links.failure();
    const detail = hasHost
      ? `If it had started, it goes on.${failure === undefined ? '' : ` (${failure})`}`
      : `No running silo hosts ${call.placing?.needs?.replace(':', ' ') ?? call.type}. Start one.`;
    this.fail(call, new CallTimeoutError(`${call.label} got no answer in time. ${detail}`));
  }

  /** The store has gone back in time. A call that is sent again could act on what was lost. */
  forgetCalls(): void {
    this.lossCount += 1;
    for (const call of this.#deadlines.waiting() as Call[]) {
      const message = `${call.label} was under way when the store lost writes. It may have run.`;
      this.fail(call, new OutcomeUnknownError(message));
    }
  }

  close(): void {
    this.isClosed = true;
    const calls = this.#deadlines.waiting() as Call[];
    this.#deadlines.close();
    for (const call of calls) {
      const message = `${call.label} was cut short by close() or stop(). It may still run.`;
      this.fail(call, new ClosedError(message));
    }
    this.router.close();
  }

  get #isFull(): boolean {
    return (
      this.#unansweredCount >= UNANSWERED_CALLS_MAX || this.#unansweredBytes > UNANSWERED_BYTES_MAX
    );
  }

  get #isHeapTight(): boolean {
    const count = this.#unansweredCount;
    return count % CALLS_PER_HEAP_CHECK === 0 && crowdsHeap(count * CALL_BYTES, this.environment);
  }

  #listen(call: Call, signal: AbortSignal): void {
    signal.throwIfAborted();
    let entry = this.#bySignal.get(signal);
    if (entry === undefined) {
      const calls = new Set<Call>();
      const listener = (): void => {
        for (const each of calls) this.fail(each, signal.reason);
      };
      entry = { calls, listener };
      this.#bySignal.set(signal, entry);
      signal.addEventListener('abort', listener);
    }
    entry.calls.add(call);
  }

  #end(call: Call): boolean {
    if (call.isDone) return false;
    call.isDone = true;
    call.clearDeadline();
    call.siblings?.delete(call);
    this.#unansweredCount -= 1;
    this.#unansweredBytes -= call.sizeBytes;
    this.router.remove(call);
    const entry = call.signal && this.#bySignal.get(call.signal);
    if (entry?.calls.delete(call) && entry.calls.size === 0) {
      call.signal?.removeEventListener('abort', entry.listener);
      this.#bySignal.delete(call.signal as AbortSignal);
    }
    return true;
  }
}

function hasPlainAnswer({ kind, within }: CallExtras): boolean {
  return kind === 'deliver' || kind === 'locking' || within !== undefined;
}

function overloadedError(label: string): OverloadedError {
  return new OverloadedError(
    `${label} was refused, as this process has too many unanswered calls. Await some first, or ` +
      'raise --max-old-space-size.',
  );
}
