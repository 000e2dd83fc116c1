// The scope of one execution of a durable handler, in which everything is a step.

import {
  type CallOptions,
  CanceledError,
  checkKey,
  checkTransaction,
  DeadlockError,
  type GrainIdentity,
  REFERENCE,
  type TransactionOptions,
  ValidationError,
} from '#core';
import type { Work } from '../client/port.js';
import { isStopping } from '../history/moves.js';
import type { Step } from '../history/step.js';
import type { Encoded } from '../protocol.js';
import { Execution } from '../replay/execution.js';
import type { ExecutionHost, StepRequest, Transacting } from '../replay/host.js';
import { StepPromise } from '../replay/step-promise.js';
import { Aborter } from '../signals.js';
import { decode, encode, handled } from '../values.js';
import { Scope, type Stage, type TransactionWork } from './scope.js';

/** A class, since the codec copies a plain object as its fields. */
class Reference {
  readonly [REFERENCE]: GrainIdentity;

  constructor(identity: GrainIdentity) {
    this[REFERENCE] = identity;
  }
}

export class DurableScope extends Scope {
  override readonly isDurable = true;
  readonly execution: Execution;
  recordsInFlight = 0;
  private transactionsInFlight = 0;
  hasEmitted = false;
  queries?: Map<string, (...args: never[]) => unknown>;
  private spared?: Aborter;

  constructor(stage: Stage, host: ExecutionHost) {
    super(stage);
    this.execution = new Execution(host, this);
  }

  get isReplaying(): boolean {
    return this.execution.isReplaying;
  }

  /** The caller is a record's function, which runs once and may use the real time and chance. */
  get isInRecord(): boolean {
    return !this.execution.isInTurn && this.recordsInFlight > 0;
  }

  /** Work in a shield, and records that compensate, get a signal that the cancel has not aborted. */
  override get signal(): AbortSignal {
    const { shields, isTold, isInTurn } = this.execution;
    const isSpared = shields > 0 || (isTold && !isInTurn);
    if (!this.aborter.reason || !isSpared || this.isClosed) return super.signal;
    this.spared ??= new Aborter();
    return this.spared.signal;
  }

  override abort(reason: Error): void {
    const { spared } = this;
    this.spared = undefined;
    super.abort(reason);
    spared?.abort(reason);
  }

  override isOwnSignal(signal: AbortSignal): boolean {
    return super.isOwnSignal(signal) || this.spared?.owns(signal) === true;
  }

  begin(request: StepRequest): Promise<unknown> {
    const isInTransaction = this.transactionsInFlight > 0 && !this.execution.isInTurn;
    const result = this.execution.begin(request);
    if (!isInTransaction) return result;
    // The run has halted. A function that hung on this step would keep its locks until its timeout.
    const message =
      "A transaction's function can take no step, as its run waits for it. Use tx.grain().";
    return handled(Promise.reject(new DeadlockError(message)));
  }

  emit(item: Encoded): void {
    // The next generation would drop the item, and give its position to another.
    if (this.execution.verdict) throw new CanceledError('The run has continued as new.');
    this.hasEmitted = true;
    this.execution.take({ kind: 'yield', name: '', input: item });
  }

  /** A step that does nothing: it resolves when it starts, unless a cancel rejects it first. */
  override hold(name: 'yield' | 'continueAsNew'): Promise<unknown> | undefined {
    const { execution } = this;
    const { history } = execution.host;
    const isCanceled = history.canceledAt !== undefined;
    const isInTheWay = name === 'yield' ? isStopping(history, execution.shields) : isCanceled;
    const holds = execution.isNext('sleep', name) || (!execution.hasMoreHistory && isInTheWay);
    return holds ? this.begin({ kind: 'sleep', name, details: { waitMs: 0 } }) : undefined;
  }

  /** A failure is given only once the handler awaits its step. The starter's awaits don't count. */
  override asOne<Raw, Value>(
    begin: () => Promise<Raw>,
    finish: (raw: Raw) => Value,
  ): Promise<Value> {
    const promise = new StepPromise<Value>();
    const steps: Step[] = [];
    let ended = 0;
    const isAwaited = (): boolean => {
      // A success that is kept must come first, or its failures would be given too soon.
      while (steps[ended]?.outcome?.fault || steps[ended]?.turn !== undefined) ended++;
      return ended === steps.length && promise.isAwaited;
    };
    const reject = (error: unknown): void => promise.reject(error);
    return this.attempt(() => {
      const raw = this.awaitedWhen(isAwaited, begin, steps);
      raw.then((it) => promise.resolve(finish(it)), reject).catch(reject);
      return promise;
    });
  }

  override awaitedWhen<Value>(
    isAwaited: () => boolean,
    begin: () => Value,
    steps: Step[] = [],
  ): Value {
    this.execution.group = { steps, isAwaited };
    try {
      return begin();
    } finally {
      this.execution.group = undefined;
    }
  }

  /** A stream's run is canceled only once that is final: a resume may yet go back into the loop. */
  override abandon(id: string, isStream = false): Promise<unknown> | undefined {
    if (!isStream || this.isNext('handle', 'cancel')) return super.abandon(id);
    this.execution.take({ kind: 'unread', name: id, details: { id } });
    return undefined;
  }

  override isNext(kind: 'trigger' | 'handle', name: string): boolean {
    return this.execution.isNext(kind, name);
  }

  override perform<Value>(name: string, args: unknown[], work: Work<Value>): Promise<Value> {
    const [input, details] = [encode(this.codec, args, 'args', 1), { id: args[0] as string }];
    return this.begin({ kind: 'handle', name, input, details, effect: { work } }) as Promise<Value>;
  }

  transact(name: string, work: TransactionWork, options?: TransactionOptions): Promise<unknown> {
    if (typeof name === 'function') {
      throw new ValidationError(
        "In a durable job a transaction is a step, so it needs a name: ctx.transaction('pay', fn).",
      );
    }
    checkKey(name, "A transaction's name");
    checkTransaction(work, options);
    const start = this.transacting(work, options);
    // As a record's function, it is never replayed, and may use the real time and chance.
    const count = (step: number): void => {
      this.recordsInFlight += step;
      this.transactionsInFlight += step;
    };
    const transact: Transacting = (...all) => {
      count(1);
      return start(...all).finally(() => count(-1));
    };
    return this.begin({ kind: 'transaction', name, effect: { transact } });
  }

  grain(grainType: unknown, key: string, given?: CallOptions): object {
    // A deadline that has passed leaves the least time that a call can have.
    const options = /^(-\d|0$)/.test(String(given?.timeout)) ? { ...given, timeout: 1 } : given;
    const { type } = Reflect.get(this.stage.host.grain(grainType, key, options), REFERENCE);
    const call = (method: string, args: unknown[]): Promise<unknown> => {
      const input = encode(this.codec, [key, ...args], 'args', 1);
      const effect = {
        type,
        key,
        method,
        options: { ...options, headers: this.headersWith(options) },
      };
      return this.begin({ kind: 'call', name: `${type}.${method}`, input, effect });
    };
    const get = (target: object, method: string | symbol): unknown => {
      if (typeof method === 'symbol' || method in target) return Reflect.get(target, method);
      if (method === 'then' || method === 'toJSON') return undefined;
      return (...args: unknown[]) => this.attempt(() => call(method, args));
    };
    return new Proxy(new Reference({ type, key }), { get });
  }

  withoutReferences(bytes: Encoded): Encoded {
    return encode(this.codec, decode(this.codec, bytes, { bindReference: () => ({}) }), 'input', 1);
  }
}
