// `job` and `durable`: they check the options once, so that a mistake shows where it was made.

import { types } from 'node:util';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import {
  backoffMs,
  type Clock,
  ConfigurationError,
  checkName,
  checkOptionNames,
  invalidOption,
  planSchedule,
  type Random,
  RetryAfterError,
  toMilliseconds,
  toWholeNumber,
} from '#core';
import { type KeyFunction, type Keying, toKeying } from './line-id.js';
import type { Limits } from './protocol.js';
import { checkTags } from './tags.js';
import type { DurableContext, JobContext } from './types/context.js';
import type { Job, JobOptions, JobSchedule, RetryOptions, StreamJob } from './types/job.js';

export interface RetryPolicy {
  maxAttempts: number;
  delayMs: number;
  maxDelayMs: number;
  isExponential: boolean;
  hasJitter: boolean;
}

export interface RetentionPolicy {
  ageMs: number;
  count: number;
  failedMs: number | undefined;
}

export const DEFAULT_RETENTION: RetentionPolicy = {
  ageMs: 7 * 24 * 3600_000,
  count: 100_000,
  failedMs: undefined,
};

type Handler = (ctx: never, input: unknown) => unknown;

export interface Definition {
  name: string;
  isDurable: boolean;
  handler: Handler;
  retry: RetryPolicy | undefined;
  timeoutMs: number | undefined;
  queue: string | undefined;
  limits: Limits;
  keying: Keying | undefined;
  /** The key of the system grain that gives this job its permits, if it needs any. */
  gate: string | undefined;
  priority: number;
  schedule: JobSchedule | undefined;
  schema: StandardSchemaV1 | undefined;
  retention: RetentionPolicy;
}

// biome-ignore lint/suspicious/noConfusingVoidType: so that Job<void> and Job<undefined> both fit
type InputOf<Args extends unknown[]> = Args extends [] ? void : Args[0];
type Schema = StandardSchemaV1;
type OptionsWith<S extends Schema> = { input: S } & JobOptions<
  StandardSchemaV1.InferInput<S>,
  StandardSchemaV1.InferOutput<S>
>;

/** `Args` is a rest tuple, so that a job may take no input. */
export interface JobMaker<Context> {
  <S extends Schema, Item, Output>(
    name: string,
    handler: (ctx: Context, input: StandardSchemaV1.InferOutput<S>) => AsyncGenerator<Item, Output>,
    options: OptionsWith<S>,
  ): StreamJob<StandardSchemaV1.InferInput<S>, Item, Output>;
  <S extends Schema, Output>(
    name: string,
    handler: (ctx: Context, input: StandardSchemaV1.InferOutput<S>) => Output,
    options: OptionsWith<S>,
  ): Job<StandardSchemaV1.InferInput<S>, Awaited<Output>>;
  <Args extends [unknown?], Item, Output>(
    name: string,
    handler: (ctx: Context, ...input: Args) => AsyncGenerator<Item, Output>,
    options?: JobOptions<NoInfer<InputOf<Args>>>,
  ): StreamJob<InputOf<Args>, Item, Output>;
  <Args extends [unknown?], Output>(
    name: string,
    handler: (ctx: Context, ...input: Args) => Output,
    options?: JobOptions<NoInfer<InputOf<Args>>>,
  ): Job<InputOf<Args>, Awaited<Output>>;
}

const DEFINITION = Symbol.for('windrow.job');
const OPTION_NAMES = [
  'retry',
  'timeout',
  'queue',
  'concurrency',
  'rateLimit',
  'priority',
  'schedule',
  'input',
  'retention',
];

/**
 * Declares a plain job. It has one attempt unless `retry` asks for more.
 *
 * @example
 * const chargeCard = job('ChargeCard', (ctx, payment: Payment) => charge(payment, ctx.runId));
 */
export const job = maker(false) as JobMaker<JobContext>;

/**
 * Declares an orchestration. Its handler is replayed from a stored history, so whatever can
 * differ between two runs of it must go through `ctx`.
 *
 * @example
 * const checkout = durable('Checkout', async (ctx, order: Order) => {
 *   const receipt = await ctx.run(chargeCard, order.payment);
 *   await ctx.run(emailReceipt, receipt);
 * });
 */
export const durable = maker(true) as JobMaker<DurableContext>;

/** `undefined` for anything that `job` or `durable` did not make. */
export function definitionOf(value: unknown): Definition | undefined {
  return (value as { [DEFINITION]?: Definition } | undefined)?.[DEFINITION];
}

export function toLimits(options: JobOptions, what: string): [Limits, Keying | undefined] {
  const limits: Limits = {};
  const functions: Keying['functions'] = [];
  const scopeOf = (limit: 'concurrency' | 'rateLimit', key: unknown): Limits => {
    if (key === undefined) return limits;
    if (typeof key !== 'function')
      throw invalidOption(`"${limit}.key" of ${what}`, 'a function of the input', key);
    functions.push([limit, key as KeyFunction]);
    limits.byKey ??= {};
    return limits.byKey;
  };
  const { concurrency, rateLimit } = options;
  if (typeof concurrency === 'object' && concurrency !== null) {
    checkOptionNames(concurrency, ['limit', 'key'], `"concurrency" of ${what}`);
    const limit = toWholeNumber(concurrency.limit, `"concurrency.limit" of ${what}`);
    scopeOf('concurrency', concurrency.key).concurrency = limit;
  } else if (concurrency !== undefined) {
    limits.concurrency = toWholeNumber(concurrency, `"concurrency" of ${what}`);
  }
  if (rateLimit !== undefined) {
    checkOptionNames(rateLimit, ['max', 'per', 'key'], `"rateLimit" of ${what}`);
    scopeOf('rateLimit', rateLimit.key).rateLimit = {
      max: toWholeNumber(rateLimit.max, `"rateLimit.max" of ${what}`),
      per: toMilliseconds(rateLimit.per, `"rateLimit.per" of ${what}`, 1),
    };
  }
  return [limits, toKeying(functions)];
}

export function toPriority(priority: unknown, what: string): number {
  if (Number.isInteger(priority) && Math.abs(priority as number) <= 2 ** 31) {
    return priority as number;
  }
  throw invalidOption(what, 'a whole number between -2^31 and 2^31', priority);
}

function maker(isDurable: boolean): unknown {
  return (name: string, handler: Handler, options: JobOptions = {}): Job => {
    const isStream = types.isGeneratorFunction(handler);
    const definition = define(name, handler, options, isDurable);
    return Object.freeze({ name, isDurable, isStream, [DEFINITION]: definition });
  };
}

function define(
  name: string,
  handler: Handler,
  options: JobOptions,
  isDurable: boolean,
): Definition {
  checkName(name, "A job's name");
  const what = `the job "${name}"`;
  if (typeof handler !== 'function') {
    throw invalidOption(`The handler of ${what}`, 'a function', handler);
  }
  checkOptionNames(options, OPTION_NAMES, what);
  const { timeout, queue, priority = 0, schedule, input: schema, retention = {} } = options;
  if (queue !== undefined) checkName(queue, `"queue" of ${what}`);
  if (schedule !== undefined) checkSchedule(schedule, what);
  if (schema !== undefined && typeof schema?.['~standard']?.validate !== 'function') {
    throw invalidOption(`"input" of ${what}`, 'a Standard Schema, such as one of Zod', schema);
  }
  checkOptionNames(retention, ['age', 'count', 'failed'], `"retention" of ${what}`);
  const { age = DEFAULT_RETENTION.ageMs, count = DEFAULT_RETENTION.count, failed } = retention;
  const [limits, keying] = toLimits(options, what);
  return {
    name,
    isDurable,
    handler,
    retry: toRetryPolicy(options.retry ?? undefined, what),
    timeoutMs:
      timeout === undefined ? undefined : toMilliseconds(timeout, `"timeout" of ${what}`, 1),
    queue,
    limits,
    keying,
    gate: queue ?? (Object.keys(limits).length > 0 ? `$${name}` : undefined),
    priority: toPriority(priority, `"priority" of ${what}`),
    schedule,
    schema,
    retention: {
      ageMs: toMilliseconds(age, `"retention.age" of ${what}`),
      count: toWholeNumber(count, `"retention.count" of ${what}`, 0),
      failedMs:
        failed === undefined ? undefined : toMilliseconds(failed, `"retention.failed" of ${what}`),
    },
  };
}

export function toRetryPolicy(
  retry: RetryOptions | undefined,
  what: string,
): RetryPolicy | undefined {
  if (retry === undefined) return undefined;
  const names = ['maxAttempts', 'delay', 'backoff', 'maxDelay', 'jitter'];
  checkOptionNames(retry, names, `"retry" of ${what}`);
  if (retry.maxAttempts === undefined) {
    throw new ConfigurationError(
      `"retry" of ${what} has no "maxAttempts", so it would never retry. Give it one, such as 3.`,
    );
  }
  const { maxAttempts, delay = '1s', backoff = 'exponential', jitter = true } = retry;
  if (backoff !== 'exponential' && backoff !== 'fixed') {
    throw invalidOption(`"retry.backoff" of ${what}`, "'exponential' or 'fixed'", backoff);
  }
  if (typeof jitter !== 'boolean') {
    throw invalidOption(`"retry.jitter" of ${what}`, 'true or false', jitter);
  }
  if (maxAttempts !== Infinity) toWholeNumber(maxAttempts, `"retry.maxAttempts" of ${what}`);
  const delayMs = toMilliseconds(delay, `"retry.delay" of ${what}`);
  // The default cap must not shorten a delay that was asked for.
  const maxDelay = retry.maxDelay ?? Math.max(delayMs, 300_000);
  return {
    maxAttempts,
    delayMs,
    maxDelayMs: toMilliseconds(maxDelay, `"retry.maxDelay" of ${what}`),
    isExponential: backoff === 'exponential',
    hasJitter: jitter,
  };
}

/** When to try again after this many failures, unless the attempts are spent. */
export function retryTimeOf(
  policy: RetryPolicy | undefined,
  failures: number,
  error: unknown,
  { clock, random }: { clock: Clock; random: Random },
): number | undefined {
  if (!policy || failures >= policy.maxAttempts) return undefined;
  const askedMs = delayAskedBy(error);
  if (askedMs !== undefined) return clock.now() + askedMs;
  const ms = backoffMs(policy.isExponential ? failures : 1, policy.delayMs, policy.maxDelayMs);
  return clock.now() + Math.ceil(policy.hasJitter ? ms * (1 - random.fraction() / 2) : ms);
}

/** Any look at what was thrown may throw. */
function delayAskedBy(error: unknown): number | undefined {
  try {
    return error instanceof RetryAfterError ? toMilliseconds(error.delayMs, 'A delay') : undefined;
  } catch {
    return undefined;
  }
}

export function checkSchedule(schedule: JobSchedule, what: string): void {
  const names = ['cron', 'timeZone', 'input', 'misfire', 'overlap', 'tags'];
  checkOptionNames(schedule, names, `"schedule" of ${what}`);
  const { cron, timeZone, misfire = 'once', overlap = 'allow' } = schedule;
  if (!['once', 'skip', 'all'].includes(misfire)) {
    throw invalidOption(`"schedule.misfire" of ${what}`, "'once', 'skip' or 'all'", misfire);
  }
  if (overlap !== 'allow' && overlap !== 'skip') {
    throw invalidOption(`"schedule.overlap" of ${what}`, "'allow' or 'skip'", overlap);
  }
  checkTags(schedule.tags, `"schedule.tags" of ${what}`);
  planSchedule({ cron: cron ?? '', timeZone }, 0, 0, what);
}
