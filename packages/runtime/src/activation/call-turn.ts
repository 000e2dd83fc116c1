// The turn that serves one call.

import {
  CallTimeoutError,
  CanceledError,
  type Headers,
  OutcomeUnknownError,
  OverloadedError,
  shownHeaders,
} from '#core';
import type { CallSource } from '../extension.js';
import type { Handler, Incoming } from '../record/incoming.js';
import { Answer, type Trail } from '../transport/protocol.js';
import { type Failure, Turn } from '../turns/turn.js';
import type { Method } from './grain-type.js';
import type { Receiver } from './parts.js';

export const NO_HEADERS: Headers = Object.freeze({});

/** A call's idempotency key. The call holds its lock until `release`. */
export interface CallKey {
  /** Set if the key has been used: gives that outcome, in place of the method. */
  readonly repeat: (() => unknown) | undefined;
  setArguments(args: unknown[]): void;
  onReturned(incoming: Incoming): void;
  /** The call's answer is prepared, and its changes are in the next commit or are undone. */
  remember(turn: Turn, incoming: Incoming, failure: Failure | undefined): void;
  release(): void;
}

export class CallTurn extends Turn implements Handler {
  readonly #grain: Receiver;
  readonly #incoming: Incoming;
  readonly #method: Method;
  readonly #key: CallKey | undefined;
  #args: unknown[] | undefined = undefined;

  constructor(grain: Receiver, incoming: Incoming, method: Method, key: CallKey | undefined) {
    super(method.mode, method.reads);
    this.#grain = grain;
    this.#incoming = incoming;
    this.#method = method;
    this.#key = key;
    this.isOnce = key !== undefined;
    this.headers = incoming.extras?.headers;
    if (incoming.extras?.user !== undefined) this.note().user = incoming.extras.user;
    if (incoming.extras?.hasMetSilence) this.note().watch = grain.record;
    incoming.handler = this;
  }

  override get label(): string {
    return this.#incoming.label;
  }

  override get caller(): object {
    return this.#incoming.origin;
  }

  override isMoot(now: number): boolean {
    try {
      this.#checkWanted(now);
      this.#takeArguments();
      return false;
    } catch (error) {
      this.#incoming.fail(error);
      this.#key?.release();
      return true;
    }
  }

  override run(): unknown {
    const repeat = this.#key?.repeat;
    if (repeat !== undefined) return repeat();
    return callMethod(this.#grain, this, this.#method.name, this.#args as unknown[]);
  }

  override accept(value: unknown, isFromMethod: boolean): void {
    const incoming = this.#incoming;
    const isStream = typeof value === 'object' && value !== null && Symbol.asyncIterator in value;
    if (!isStream || this.#key !== undefined) incoming.prepareValue(value);
    else if (!isFromMethod) {
      const number = this.#grain.instance.openStream(this, incoming, value as AsyncIterable<never>);
      incoming.prepare(Answer.stream, number, 0);
    }
    if (isFromMethod) this.#key?.onReturned(incoming);
  }

  override complete(failure: Failure | undefined, isWithinLease: boolean): void {
    if (failure !== undefined) {
      const isTold = this.#incoming.extras?.source === 'web' && this.#key?.repeat === undefined;
      this.#incoming.prepareError(failure.error);
      if (isTold) this.#incoming.verdict = Answer.storedError;
    }
    this.#key?.remember(this, this.#incoming, failure);
    this.#key?.release();
    this.#grain.record.gate.hold(this.#incoming, isWithinLease);
  }

  override again(): Turn | undefined {
    const incoming = this.#incoming;
    if (incoming.isEnded) this.#key?.release();
    else if (this.#key !== undefined || this.method === 'unstarted') {
      const turn = new CallTurn(this.#grain, incoming, this.#method, this.#key);
      return Object.assign(turn, { isOnce: this.isOnce, isWriter: this.isWriter });
    } else if (this.reads !== undefined) {
      // It may have changed its arguments, so its caller sends it again.
      incoming.refuse(Answer.unknown, this.#grain.silo.membership.id);
    } else {
      const message =
        `${this.label} overlapped a turn that was undone, and lost its own unsaved changes with ` +
        'it. Some may have been saved before. Give it an idempotencyKey to have it run again.';
      incoming.fail(new OutcomeUnknownError(message));
    }
    return undefined;
  }

  override drop(hint: string | undefined): void {
    this.#grain.turnAway(this.#incoming, this.phase !== 'new', hint);
  }

  onCancel(): void {
    if (this.phase === 'queued') this.#withdraw();
    else this.aborter.abort(new CanceledError(`The caller of ${this.label} has stopped waiting.`));
  }

  onProbe(trail: Trail): void {
    if (this.#incoming.isEnded) return;
    this.#grain.silo.deadlocks.follow(this, trail, (error) => {
      this.#withdraw();
      this.#incoming.fail(error);
    });
  }

  #withdraw(): void {
    this.owner?.withdraw(this);
    this.#key?.release();
  }

  #checkWanted(now: number): void {
    const { origin, timeoutMs, arrivedAt } = this.#incoming;
    if (origin.isFarBehind) {
      throw new OverloadedError(
        `${this.label} did not run, as its caller has too many answers to read. Try it again.`,
      );
    }
    if (timeoutMs === 0 || now < arrivedAt + timeoutMs) return;
    throw new CallTimeoutError(`${this.label} timed out in its queue, and did not run.`);
  }

  #takeArguments(): void {
    const { silo, instance } = this.#grain;
    const { args, extras } = this.#incoming;
    const { roomyCodec } = silo.caller;
    // A turn that may be run again gets a copy, as a method may change its arguments.
    const mayRunAgain = this.#key !== undefined || silo.settings.interceptors.length > 0;
    const own = mayRunAgain && Array.isArray(args) ? roomyCodec.captureArguments(args) : args;
    this.#args = roomyCodec.restore(own, instance) as unknown[];
    this.#key?.setArguments(this.#args);
    showToInterceptors(
      this.#grain,
      this,
      this.#method.name,
      this.#args,
      extras?.source ?? 'client',
    );
  }
}

export function showToInterceptors(
  { silo, type, record }: Receiver,
  turn: Turn,
  method: string,
  args: unknown[],
  source: CallSource,
): void {
  if (silo.settings.interceptors.length === 0) return;
  const headers = shownHeaders(turn.headers ?? NO_HEADERS);
  turn.note().call = { grain: type.name, key: record.key, method, args, headers, source };
}

export function callMethod(grain: Receiver, turn: Turn, name: string, args: unknown[]): unknown {
  const { object } = grain.instance;
  return (object[name] as (...args: unknown[]) => unknown).apply(
    object,
    turn.notes?.call?.args ?? args,
  );
}
