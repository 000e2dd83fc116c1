// What a job is, and the options of a job and of a run.

import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Duration, Triggerable, TriggerOptions } from '#core';
import type { JobContext } from './context.js';

/** Made by `job` or `durable`. Pass it to a silo's `jobs`, and to `run` or `trigger`. */
export interface Job<Input = never, Output = unknown> extends Triggerable<Input> {
  readonly name: string;
  readonly isDurable: boolean;
  /** Never set. It carries the type. */
  readonly outputType?: Output;
}

/** A job whose handler is an async generator. Its result is what the generator returns. */
export interface StreamJob<Input = never, Item = unknown, Output = unknown>
  extends Job<Input, Output> {
  readonly isStream: true;
  /** Never set. It carries the type. */
  readonly itemType?: Item;
}

export interface RetryOptions {
  /** Counts the first attempt. May be `Infinity`. */
  maxAttempts: number;
  /** Before the second attempt. Default `'1s'`. */
  delay?: Duration | undefined;
  /** Default `'exponential'`: each delay is twice the last. */
  backoff?: 'exponential' | 'fixed' | undefined;
  /** Default `'5m'`. */
  maxDelay?: Duration | undefined;
  /** Shortens each delay by up to half, at random. Default true. */
  jitter?: boolean | undefined;
}

/** At most `max` attempts start in any stretch of length `per`. */
export interface RateLimit {
  max: number;
  per: Duration;
}

export interface QueueOptions {
  /** Attempts that run at once, across the cluster. */
  concurrency?: number | undefined;
  rateLimit?: RateLimit | undefined;
}

export interface JobSchedule<Input = unknown> {
  cron: string;
  /** An IANA name. Default UTC. */
  timeZone?: string | undefined;
  input?: Input;
  /** For times that passed in an outage: one run (the default), none, or one for each. */
  misfire?: 'once' | 'skip' | 'all' | undefined;
  /** With `'skip'`, a time that comes while its last run is unfinished has none. Default `'allow'`. */
  overlap?: 'allow' | 'skip' | undefined;
  /** Of its runs. */
  tags?: Tags | undefined;
}

export type Tags = Readonly<Record<string, string>>;

export interface RetentionOptions {
  /** How long a finished run is kept. Default `'7d'`. */
  age?: Duration | undefined;
  /** How many are kept, failed runs and those given an `id` aside. Default 100,000. */
  count?: number | undefined;
  /** How long a failed run is kept. Default: `age` for a plain job, and for ever for a durable one. */
  failed?: Duration | undefined;
}

export interface ByKey<Input> {
  /**
   * Makes the limit hold for each string that this gives, and has those keys take turns. It must
   * depend on the input alone. If it throws, the run fails.
   *
   * @example
   * concurrency: { limit: 2, key: (order) => order.tenant }
   */
  key?: ((input: Input) => string) | undefined;
}

/** `Parsed` is the input as the handler gets it, after any schema. */
// biome-ignore lint/suspicious/noExplicitAny: so that jobs of any input can share their options
export interface JobOptions<Input = any, Parsed = Input> {
  /** Attempts that run at once, across the cluster. */
  concurrency?: number | ({ limit: number } & ByKey<Parsed>) | undefined;
  rateLimit?: (RateLimit & ByKey<Parsed>) | undefined;
  retry?: RetryOptions | undefined;
  /** For one attempt, time spent waiting on steps aside. Aborts `ctx.signal`. */
  timeout?: Duration | undefined;
  /** Shares that queue's limits, and pauses with it. */
  queue?: string | undefined;
  /** Higher starts first, among runs that wait for a limit. Default 0. */
  priority?: number | undefined;
  schedule?: JobSchedule<Input> | undefined;
  /** Any Standard Schema. A trigger that fails it is refused; the handler gets its output. */
  input?: StandardSchemaV1 | undefined;
  retention?: RetentionOptions | undefined;
}

export interface RunOptions extends TriggerOptions {
  /** On `run` and `stream`, and their batch forms, cancels the runs that the call created. */
  signal?: AbortSignal | undefined;
  /** With `false`, a parent's cancel or end doesn't reach this child. */
  cancelable?: boolean | undefined;
}

/** Applied to every run of a batch. */
export type BatchOptions = Omit<RunOptions, 'id' | 'dedupe' | 'debounce'>;

/** One attempt, as an interceptor sees it. */
export interface JobCall {
  /** The job's name. */
  readonly job: string;
  /** The handler gets what this holds when `next` is called. */
  input: unknown;
  readonly ctx: JobContext;
  /** On a durable run: stores `ctx.headers`, so that replays and later attempts start with them. */
  keepHeaders?(): void;
}

/**
 * Wraps an attempt. When a durable run leaves memory, `next()` stays pending; when the run comes
 * back, the interceptor is called again, with `ctx.isReplaying` true.
 */
export type JobInterceptor = (call: JobCall, next: () => Promise<unknown>) => unknown;
