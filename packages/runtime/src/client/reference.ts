// A grain reference. Its methods live on a prototype that all references share, so making one
// costs an object and calling one costs no look-up. A name not seen before reaches a proxy at the
// end of the chain, which adds it.

import { inspect } from 'node:util';
import {
  type CallOptions,
  checkHeaders,
  checkKey,
  checkOptionNames,
  declarations,
  type GrainIdentity,
  invalidOption,
  isSystemType,
  REFERENCE,
  toMilliseconds,
} from '#core';
import { Call, callLabel, grainLabel } from '../directory/call.js';
import type { GrainCallOptions } from '../extension.js';
import type { ScopedCall, SentCall } from '../locking.js';
import type { MethodTraits } from '../membership/view.js';
import { type CallExtras, TRANSACTION_PROBE } from '../transport/protocol.js';
import type { Caller, Holder } from './caller.js';
import { type OpenedStream, RemoteStream } from './stream.js';

export interface Target extends GrainIdentity {
  readonly caller: Caller;
  readonly holder: Holder | undefined;
  readonly options: CheckedOptions | undefined;
  readonly prototype: object | undefined;
  /** Set on a one-way reference, or one for subscriptions, which hands its calls here. */
  readonly post: ((target: Target, method: string, args: unknown[]) => unknown) | undefined;
}

interface CheckedOptions extends Omit<GrainCallOptions, 'timeout'> {
  timeoutMs: number | undefined;
  adopt?(call: Call, extras: CallExtras): void;
}

const OPTION_NAMES = ['timeout', 'signal', 'headers', 'idempotencyKey', 'keyRetentionMs'];
const SHARED_NAMES_MAX = 10_000;
/** What `await`, serializers and test libraries look for. Answering would start a call. */
const PROBED_NAME = /^(then|toJSON|asymmetricMatch|nodeType|tagName|\$\$typeof|@@.*|__.*__)$/;

let sharedNameCount = 0;

const fallback: object = new Proxy(Object.prototype, {
  get(objectPrototype: object, name: string | symbol, receiver: Reference): unknown {
    if (typeof name === 'symbol' || name in objectPrototype || PROBED_NAME.test(name)) {
      return Reflect.get(objectPrototype, name, receiver);
    }
    if (sharedNameCount++ < SHARED_NAMES_MAX) {
      const get = function (this: Reference): unknown {
        return methodOf(this[REFERENCE], name);
      };
      Object.defineProperty(Reference.prototype, name, { get, configurable: true });
    }
    return methodOf(receiver[REFERENCE], name);
  },
  getPrototypeOf: (): null => null,
});

class Reference {
  readonly [REFERENCE]: Target;

  constructor(target: Target) {
    this[REFERENCE] = target;
  }

  toString(): string {
    return grainLabel(this[REFERENCE].type, this[REFERENCE].key);
  }

  toJSON(): { grain: string; key: string } {
    return { grain: this[REFERENCE].type, key: this[REFERENCE].key };
  }

  [inspect.custom](): string {
    return this.toString();
  }
}
Object.setPrototypeOf(Reference.prototype, fallback);

function methodOf(target: Target, name: string): (...args: unknown[]) => unknown {
  const { post } = target;
  if (post !== undefined) return (...args) => post(target, name, args);
  return (...args) => invoke(target, name, args);
}

export function typeNameOf(type: unknown): string {
  if (typeof type === 'string' && type !== '' && !isSystemType(type)) return type;
  const name = typeof type === 'function' ? declarations.grains.get(type)?.name : undefined;
  if (name !== undefined) return name;
  throw invalidOption('A grain type', "a class marked @grain('Name'), or that name", type);
}

export function makeTarget(
  caller: Caller,
  holder: Holder | undefined,
  type: unknown,
  key: string,
  options: GrainCallOptions | undefined,
  post: Target['post'],
): Target {
  const name = typeNameOf(type);
  checkKey(key, 'A grain key');
  const prototype = typeof type === 'function' ? type.prototype : undefined;
  return { type: name, key, caller, holder, prototype, post, options: options && check(options) };
}

export function makeReference(...parts: Parameters<typeof makeTarget>): object {
  return new Reference(makeTarget(...parts));
}

/** Returns a promise, or a stream if the method is known to be one. */
export function invoke(target: Target, method: string, args: unknown[]): unknown {
  const traits = target.caller.tracker.view.types.get(target.type)?.methods.get(method);
  const answer =
    target.holder?.scope?.call(new Scoped(target, method, args, traits)) ??
    target.caller.refusal() ??
    new Promise<unknown>((resolve, reject) => {
      const call = prepare(target, method, args, traits);
      call.resolve = resolve;
      call.reject = reject;
      const { caller, holder, options } = target;
      caller.begin(call, options?.timeoutMs ?? traits?.timeoutMs ?? caller.settings.callTimeoutMs);
      caller.dispatch(call, holder);
    });
  if (traits === undefined ? isGenerator(target, method) : traits.isStream) {
    return new RemoteStream(answer as Promise<OpenedStream>);
  }
  // Any method may return a stream: one that a decorator has wrapped does not show it.
  (answer as Partial<AsyncIterable<unknown>>)[Symbol.asyncIterator] = iterateAnswer;
  return answer;
}

/** A call of a transaction, before and after it is sent. */
class Scoped implements ScopedCall, SentCall {
  #call: Call | undefined;

  constructor(
    private readonly target: Target,
    private readonly method: string,
    private readonly args: unknown[],
    private readonly traits: MethodTraits | undefined,
  ) {}

  get label(): string {
    return callLabel(this.target.type, this.target.key, this.method);
  }

  get hasKey(): boolean {
    return this.target.options?.idempotencyKey !== undefined;
  }

  get isStream(): boolean {
    return this.traits ? this.traits.isStream === true : isGenerator(this.target, this.method);
  }

  get binder(): Holder {
    return this.target.holder as Holder;
  }

  get siloId(): string | undefined {
    return (this.#call?.link ?? this.#call?.route?.link)?.siloId;
  }

  send(...[within, timeoutMs, onReply, onError]: Parameters<ScopedCall['send']>): SentCall {
    const { target, traits } = this;
    const call = prepare(target, this.method, this.args, traits);
    (call.extras as CallExtras).within = within;
    // Even a read may call writers, so a call that may have run ends its attempt.
    call.isRetryable = false;
    call.guess = undefined;
    call.resolve = onReply;
    call.reject = onError;
    this.#call = call;
    target.caller.begin(call, target.options?.timeoutMs ?? traits?.timeoutMs ?? timeoutMs);
    target.caller.dispatch(call, target.holder);
    return this;
  }

  probe(id: string): void {
    this.#call?.link?.probe(this.#call, [[TRANSACTION_PROBE + id, 'a transaction']]);
  }

  withdraw(error: unknown): void {
    if (this.#call?.link === undefined) this.target.caller.fail(this.#call as Call, error);
  }
}

export function isAsyncGenerator(method: unknown): boolean {
  return Object.prototype.toString.call(method) === '[object AsyncGeneratorFunction]';
}

function isGenerator({ prototype }: Target, method: string): boolean {
  try {
    return prototype !== undefined && isAsyncGenerator(Reflect.get(prototype, method));
  } catch {
    return false;
  }
}

function iterateAnswer(this: Promise<OpenedStream>): RemoteStream {
  return new RemoteStream(this);
}

function prepare(
  { caller, holder, options, type, key }: Target,
  method: string,
  args: unknown[],
  traits: MethodTraits | undefined,
): Call {
  const { codec } = caller;
  const captured = codec.captureArguments(args);
  const call = new Call(caller, holder ?? caller, type, key, method, captured, codec.lastSizeBytes);
  if (traits !== undefined) call.isRetryable = traits.isReadOnly === true;
  else call.guess = options?.timeoutMs === undefined ? 'traitsAndTimeout' : 'traits';
  const flowing = holder?.adoptCall(call);
  const ambient = caller.ambientHeaders?.();
  if ((options ?? holder ?? ambient) === undefined) return call;
  const extras: CallExtras = holder === undefined ? {} : { source: holder.source };
  if (flowing ?? ambient ?? options?.headers) {
    extras.headers = { ...flowing, ...ambient, ...options?.headers };
  }
  if (options?.idempotencyKey !== undefined) {
    extras.idempotencyKey = options.idempotencyKey;
    if (options.keyRetentionMs !== undefined) extras.keyRetentionMs = options.keyRetentionMs;
    options.adopt?.(call, extras);
    call.isRetryable = true;
  }
  call.extras = extras;
  call.signal = options?.signal;
  return call;
}

function check(options: CallOptions & GrainCallOptions): CheckedOptions {
  checkOptionNames(options, OPTION_NAMES, 'grain()');
  const { timeout, signal, headers, idempotencyKey, keyRetentionMs } = options;
  if (idempotencyKey !== undefined) checkKey(idempotencyKey, 'An idempotencyKey');
  if (signal !== undefined && typeof signal?.throwIfAborted !== 'function') {
    throw invalidOption('signal', 'an AbortSignal', signal);
  }
  return {
    signal,
    idempotencyKey,
    keyRetentionMs,
    headers: headers === undefined ? undefined : checkHeaders(headers),
    timeoutMs:
      timeout === undefined || timeout === Infinity
        ? timeout
        : toMilliseconds(timeout, 'timeout', 1),
  };
}
