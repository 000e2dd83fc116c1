// What a handler is given.

import type { Logger } from 'pino';
import type {
  CallOptions,
  Duration,
  GrainClass,
  GrainRef,
  Headers,
  Services,
  Transaction,
  TransactionOptions,
} from '#core';
import type { RunStarter } from './client.js';
import type { RetryOptions } from './job.js';

export interface JobContext extends RunStarter {
  readonly runId: string;
  /** From 1. */
  readonly attempt: number;
  /** Aborts on cancel, at the job's `timeout`, and when a stopping silo runs out of time. */
  readonly signal: AbortSignal;
  /** Passed on to children and grain calls. An interceptor may replace them for the attempt. */
  headers: Headers;
  /** The web user who started it, or started the call or run that did. */
  readonly user: { readonly id: string } | undefined;
  /** Its lines also show in `watch()`. Silent while `isReplaying`. */
  readonly log: Logger;
  readonly services: Services;
  readonly isDurable: boolean;
  /** True while a durable handler goes over results that it has seen before. */
  readonly isReplaying: boolean;
  /** Shows in `info()` and `watch()`. Any small value: a fraction, or `{ done, total }`. */
  progress(value: unknown): void;
  grain<G>(type: GrainClass<G> | string, key: string, options?: CallOptions): GrainRef<G>;
  /** As `client.transaction`. Each attempt of the job makes it anew, unless it has a key. */
  transaction<Result>(
    work: (tx: Transaction) => Result,
    options?: TransactionOptions,
  ): Promise<Awaited<Result>>;
}

/** All that goes through it is a step: done once, stored, and given back on replay. */
export interface DurableContext extends JobContext {
  /**
   * A transaction as one step, which commits exactly once. `work` takes no step of its own.
   *
   * @example await ctx.transaction('pay', (tx) => tx.grain(Account, from).sendTo(to, 30));
   */
  transaction<Result>(
    name: string,
    work: (tx: Transaction) => Result,
    options?: TransactionOptions,
  ): Promise<Awaited<Result>>;
  /** In a durable job a transaction needs a name. */
  transaction(work: never, options?: never): never;
  /** Runs `work` and stores its outcome afterwards, so a crash can run it again. */
  record<Value>(
    name: string,
    work: () => Value,
    options?: { retry?: RetryOptions | undefined },
  ): Promise<Awaited<Value>>;
  /**
   * While `work` is open, the whole run goes on as if it were not canceled. It is for compensation,
   * and for steps that must not be parted.
   *
   * @example
   * await ctx.shield(() => ctx.run(refund, receipt));
   */
  shield<Value>(work: () => Value): Promise<Awaited<Value>>;
  now(): Date;
  uuid(): string;
  uuidV7(): string;
  /** From 0, inclusive, to 1, exclusive. */
  random(): number;
  /** From `min` (default 0), inclusive, to `max` (default 2³¹), exclusive. */
  randomInt(max?: number): number;
  randomInt(min: number, max: number): number;
  /** False for a run that passed this point before the call was added, and otherwise true. */
  patched(id: string): boolean;
  /** Its clock stops while the run is failed. A negative duration is zero. */
  sleep(duration: Duration): Promise<void>;
  /** Sleeps until this time, however long the run is failed meanwhile. */
  sleepUntil(time: Date | number): Promise<void>;
  /** The payload of the next event of this name, or `undefined` at the timeout. */
  waitFor<Payload = unknown>(event: string): Promise<Payload>;
  waitFor<Payload = unknown>(
    event: string,
    options: { timeout?: Duration | undefined },
  ): Promise<Payload | undefined>;
  /**
   * Lets `handle.query(name, …args)` read this run's variables. `answer` runs on a replay of its
   * own, so it cannot change the run. It takes no step, and waits for nothing.
   *
   * @example
   * let stage = 'packing';
   * ctx.onQuery('stage', () => stage);
   */
  onQuery<Args extends unknown[]>(name: string, answer: (...args: Args) => unknown): void;
  /** Starts the handler again with this input and an empty history. It only settles if refused. */
  continueAsNew(input?: unknown): Promise<never>;
}
