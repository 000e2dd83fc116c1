// What a durable job's `ctx` adds.

import { createHash } from 'node:crypto';
import { v4, v7 } from 'uuid';
import type { Duration } from '#core';
import { CanceledError, checkKey, checkOptionNames, toMilliseconds, ValidationError } from '#core';
import { toTime } from '../client/requests.js';
import { toRetryPolicy } from '../definition.js';
import type { Encoded } from '../protocol.js';
import { asOwn } from '../refusals.js';
import type { StepRequest } from '../replay/host.js';
import type { DurableContext } from '../types/context.js';
import type { RetryOptions } from '../types/job.js';
import { encode } from '../values.js';
import { Context } from './context.js';
import { makeDetachable } from './detachable.js';
import type { DurableScope } from './durable-scope.js';

const RANDOM_RANGE_MAX = 2 ** 48;

export class ReplayContext extends Context implements DurableContext {
  readonly #scope: DurableScope;
  #patches: Map<string, boolean> | undefined;
  #uuids = 0;

  constructor(scope: DurableScope) {
    super(scope);
    this.#scope = scope;
    if (!scope.execution.host.history.origins) return;
    // The steps that a fork took along may have been asked for with the old run's id.
    Object.defineProperty(this, 'runId', { get: () => scope.execution.originId ?? scope.stage.id });
  }

  record<Value>(
    name: string,
    work: () => Value,
    options: { retry?: RetryOptions } = {},
  ): Promise<Awaited<Value>> {
    return this.#step(() => {
      checkKey(name, "A record's name");
      if (typeof work !== 'function') throw notAFunction(`ctx.record("${name}")`, work);
      checkOptionNames(options, ['retry'], `ctx.record("${name}")`);
      const retry = toRetryPolicy(options.retry, `the record "${name}"`);
      return { kind: 'record', name, effect: work, retry };
    });
  }

  async shield<Value>(work: () => Value): Promise<Awaited<Value>> {
    if (typeof work !== 'function') throw asOwn(notAFunction('ctx.shield()', work));
    const { execution, isInRecord } = this.#scope;
    if (isInRecord) return await work();
    execution.shields++;
    try {
      return await work();
    } finally {
      execution.shields--;
    }
  }

  sleep(duration: Duration): Promise<void> {
    return this.#step(() => {
      const waitMs = toWaitMs(duration, 'The duration of ctx.sleep()');
      const input = encode(this.#scope.codec, waitMs, 'duration');
      return { kind: 'sleep', name: '', input, details: { waitMs } };
    });
  }

  sleepUntil(time: Date | number): Promise<void> {
    return this.#step(() => {
      const until = toTime(time, 'The time of ctx.sleepUntil()');
      const input = encode(this.#scope.codec, new Date(until), 'time');
      return { kind: 'sleep', name: '', input, details: { until } };
    });
  }

  waitFor<Payload>(event: string, options: { timeout?: Duration } = {}): Promise<Payload> {
    return this.#step(() => {
      checkKey(event, "An event's name");
      checkOptionNames(options, ['timeout'], 'ctx.waitFor()');
      if (options.timeout === undefined) return { kind: 'waitFor', name: event };
      const waitMs = toWaitMs(options.timeout, '"timeout" of ctx.waitFor()');
      return { kind: 'waitFor', name: event, details: { waitMs } };
    });
  }

  onQuery(name: string, answer: (...args: never[]) => unknown): void {
    checkKey(name, "A query's name");
    if (typeof answer !== 'function') throw asOwn(notAFunction(`ctx.onQuery("${name}")`, answer));
    this.#scope.queries ??= new Map();
    this.#scope.queries.set(name, answer);
  }

  continueAsNew(input?: unknown): Promise<never> {
    const scope = this.#scope;
    return scope.attempt(() => {
      if (scope.hasEmitted) {
        throw new ValidationError(
          'ctx.continueAsNew() would drop the items that this run has yielded, which its readers ' +
            'may not have seen. Trigger a new run instead, or report through ctx.progress().',
        );
      }
      const bytes = encode(scope.codec, input, 'input');
      const held = scope.hold('continueAsNew');
      if (!held) scope.execution.conclude({ type: 'continued', input: bytes });
      return (held ?? new Promise(() => {})).then(() => {
        throw new CanceledError('The run is canceled, so it cannot continue as new.');
      });
    });
  }

  now(): Date {
    return new Date(this.#value('now', this.#scope.stage.host.clock.now()));
  }

  uuid(): string {
    return this.#value('uuid', v4({ random: this.#entropy() }));
  }

  uuidV7(): string {
    const msecs = Math.floor(this.#scope.stage.host.clock.now());
    return this.#value('uuidV7', v7({ msecs, seq: this.#uuids++, random: this.#entropy() }));
  }

  random(): number {
    return this.#value('random', this.#scope.stage.host.random.fraction());
  }

  randomInt(first = 2 ** 31, second?: number): number {
    const [min, max] = second === undefined ? [0, first] : [first, second];
    const range = max - min;
    if (![min, max].every(Number.isSafeInteger) || range <= 0 || range >= RANDOM_RANGE_MAX) {
      throw new ValidationError(
        `ctx.randomInt() takes whole numbers with min < max, less than 2^48 apart, but got ${String(min)} and ${String(max)}.`,
      );
    }
    const { codec, stage } = this.#scope;
    const value = min + Math.floor(stage.host.random.fraction() * range);
    return this.#value('randomInt', value, encode(codec, [min, max], 'bounds'));
  }

  patched(id: string): boolean {
    checkKey(id, "A patch's id");
    this.#patches ??= new Map();
    let isPatched = this.#patches.get(id);
    if (isPatched === undefined) {
      const { execution } = this.#scope;
      isPatched = execution.isNext('patch', id) || !execution.hasMoreHistory;
      if (isPatched) execution.take({ kind: 'patch', name: id });
      this.#patches.set(id, isPatched);
    }
    return isPatched;
  }

  #step<Value>(describe: () => StepRequest): Promise<Value> {
    const scope = this.#scope;
    return scope.attempt(() => scope.begin(describe()) as Promise<Value>);
  }

  /** `value`, unless the history has another. */
  #value<Value extends number | string>(name: string, value: Value, input?: Encoded): Value {
    const scope = this.#scope;
    if (scope.isInRecord) return value;
    const step = scope.execution.take({ kind: 'value', name, input, details: { value } });
    return (step?.details?.value ?? value) as Value;
  }

  #entropy(): Uint8Array {
    return createHash('sha256').update(this.#scope.stage.host.random.token(24)).digest();
  }
}

/** A time that has passed gives a negative duration. */
function toWaitMs(duration: Duration, what: string): number {
  const isNegative = typeof duration === 'string' ? duration.startsWith('-') : duration < 0;
  if (!isNegative) return toMilliseconds(duration, what);
  if (typeof duration === 'string') toMilliseconds(duration.slice(1) as Duration, what);
  return 0;
}

function notAFunction(what: string, given: unknown): Error {
  return new ValidationError(`${what} takes a function, but got ${typeof given}.`);
}

makeDetachable(ReplayContext, [ReplayContext]);
