// The `ctx` of a plain job, and the part of a durable job's that it shares.

import { types } from 'node:util';
import type { Logger } from 'pino';
import type { CallOptions, GrainClass, GrainRef, Headers, Services } from '#core';
import { checkHeaders, ignore, LimitError, replaceHeaders, shownHeaders, userOf } from '#core';
import { Starter } from '../client/starter.js';
import type { Definition } from '../definition.js';
import { asOwn, checkOwn } from '../refusals.js';
import type { JobContext } from '../types/context.js';
import type { JobCall, JobInterceptor } from '../types/job.js';
import { encode } from '../values.js';
import { makeDetachable } from './detachable.js';
import { createRunLog } from './log.js';
import type { Scope } from './scope.js';

const PROGRESS_BYTES_MAX = 4096;

export class Context extends Starter implements JobContext {
  readonly #scope: Scope;
  #log?: Logger;
  readonly runId: string;
  readonly attempt: number;
  readonly services: Services;
  readonly isDurable: boolean;

  constructor(scope: Scope) {
    super(scope);
    this.#scope = scope;
    this.runId = scope.stage.id;
    this.attempt = scope.stage.record.life.attempt;
    this.services = scope.stage.host.services;
    this.isDurable = scope.isDurable;
  }

  get signal(): AbortSignal {
    return this.#scope.signal;
  }

  get headers(): Headers {
    return shownHeaders(this.#scope.headers);
  }

  set headers(headers: Headers) {
    this.#scope.headers = replaceHeaders(this.#scope.headers, checkHeaders(headers, 'ctx.headers'));
  }

  get user(): JobContext['user'] {
    return userOf(this.#scope.headers);
  }

  get log(): Logger {
    this.#log ??= createRunLog(this.#scope);
    return this.#log;
  }

  get isReplaying(): boolean {
    return this.#scope.isReplaying;
  }

  progress(value: unknown): void {
    const { isReplaying, isClosed, codec, stage } = this.#scope;
    if (isReplaying || isClosed) return;
    const bytes = checkOwn(() => encode(codec, value, 'progress'));
    if (bytes.length > PROGRESS_BYTES_MAX) {
      const size = `Progress is ${bytes.length} bytes, and the limit is ${PROGRESS_BYTES_MAX}`;
      throw asOwn(new LimitError(`${size}. Report a summary.`));
    }
    stage.feed([stage.host.clock.now(), bytes]);
  }

  grain<G>(type: GrainClass<G> | string, key: string, options?: CallOptions): GrainRef<G> {
    return this.#scope.grain(type, key, options) as GrainRef<G>;
  }

  transaction(...args: unknown[]): never {
    const scope = this.#scope;
    return scope.attempt(() => scope.transact(...args)) as never;
  }
}

makeDetachable(Context, [Starter, Context]);

/** Calls the handler, and if it is a generator, runs it to its end. */
export function invoke(
  { handler }: Definition,
  scope: Scope,
  ctx: JobContext,
  input: () => unknown,
): Promise<unknown> {
  try {
    const output = handler(ctx as never, input());
    if (output instanceof Promise) return output;
    return types.isGeneratorObject(output) ? emitAll(scope, output) : Promise.resolve(output);
  } catch (error) {
    return Promise.reject(error);
  }
}

async function emitAll(scope: Scope, generator: Generator | AsyncGenerator): Promise<unknown> {
  try {
    let next = await generator.next();
    while (!next.done) {
      const item = checkOwn(() => encode(scope.codec, next.value, 'item'));
      // A cancel refuses a yield as it does any step, so the generator's `catch` sees it.
      const held = scope.hold('yield');
      const refusal = held && (await held.then(ignore, (error: unknown) => error));
      if (!refusal) await checkOwn(() => scope.emit(item));
      next = await (refusal ? generator.throw(refusal) : generator.next());
    }
    return next.value;
  } finally {
    await generator.return(undefined);
  }
}

export async function intercept(
  [first, ...rest]: readonly JobInterceptor[],
  call: JobCall,
  last: () => Promise<unknown>,
): Promise<unknown> {
  return first ? first(call, () => intercept(rest, call, last)) : last();
}
