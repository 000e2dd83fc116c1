// `trigger`, `run`, `stream` and their batch forms, written once over a port. In a durable job
// this code runs in the handler's turns, so it awaits nothing but the port.

import Denque from 'denque';
import { CanceledError, checkKey, ignore, JobRunError } from '#core';
import { FOREVER } from '../names.js';
import { idOf, isFoundByKey, type Started } from '../protocol.js';
import { checkOwn } from '../refusals.js';
import { onAbort } from '../signals.js';
import type { RunStarter } from '../types/client.js';
import type { RunOptions } from '../types/job.js';
import type { RunHandle } from '../types/run.js';
import { handled } from '../values.js';
import { Handle } from './handle.js';
import { ItemReader } from './items.js';
import type { Port } from './port.js';
import { type RunRequest, toBatch, toRequest } from './requests.js';

// biome-ignore lint/suspicious/noExplicitAny: RunStarter's overloads give callers the types
type Any = any;
type Inputs = Iterable<unknown>;

export class Starter implements RunStarter {
  readonly #port: Port;

  constructor(port: Port) {
    this.#port = port;
  }

  get(runId: string): RunHandle<Any, Any> {
    checkKey(runId, "A run's id");
    return new Handle(runId, this.#port, true);
  }

  trigger(job: unknown, input?: unknown, options?: RunOptions): Promise<RunHandle<Any, Any>> {
    const port = this.#port;
    return port.asOne(() => port.start(this.#request(job, input, options), false), this.#handleOf);
  }

  run(job: unknown, input?: unknown, options?: RunOptions): Promise<Any> {
    const port = this.#port;
    return port.attempt(() => {
      const request = this.#request(job, input, options);
      const signal = this.#signalOf(options);
      // Only a durable job finds its run by a key and waits for it in one step, and not in all histories.
      const mustFind =
        isFoundByKey(options) && (!port.isDurable || port.isNext('trigger', request.job));
      if (!signal && !mustFind) return port.start(request, true);
      return this.#resultOf(port.start(request, false), signal);
    });
  }

  async *stream(job: unknown, input?: unknown, options?: RunOptions): AsyncIterableIterator<Any> {
    const port = this.#port;
    const starting = port.start(this.#request(job, input, options), false);
    const signal = this.#signalOf(options);
    // It keeps the run among those that a job waits for. A failure comes with the stream's end.
    const result = this.#resultOf(starting, signal, () => isOver);
    let isOver = false;
    const started = (await starting) as Started;
    const runId = idOf(started);
    // Each item that a durable job takes is a step.
    const reader = new ItemReader(runId, port.isDurable ? 1 : FOREVER);
    const leaving = signal && started !== runId ? signal : undefined;
    try {
      for (let position = 0; !isOver; ) {
        const page = await port.perform('stream', [runId, position], (gateway, _token, ending) =>
          reader.read(gateway, position, leaving ?? ending),
        );
        ({ position, isOver } = page);
        for (const item of page.items) yield port.decode(item);
      }
    } catch (error) {
      leaving?.throwIfAborted();
      if (!port.isDurable) isOver = error instanceof JobRunError;
      throw error;
    } finally {
      const abandoning = !isOver && started === runId && port.abandon(runId, true);
      if (abandoning) await abandoning;
    }
    await result;
  }

  triggerBatch(job: unknown, inputs: Inputs, options?: RunOptions): Promise<RunHandle<Any, Any>[]> {
    return this.#port.asOne(
      () => Promise.all(this.#port.startAll(this.#batch(job, inputs, options), false, job)),
      (started) => started.map(this.#handleOf),
    );
  }

  runBatch(job: unknown, inputs: Inputs, options?: RunOptions): Promise<Any[]> {
    return this.#port.asOne(() => Promise.allSettled(this.#runAll(job, inputs, options)), valuesOf);
  }

  async *streamBatch(job: unknown, inputs: Inputs, options?: RunOptions): AsyncGenerator<Any> {
    const ended = new Denque<Promise<unknown>>();
    let wake = ignore;
    let isAwaited = true;
    const results = this.#port.awaitedWhen(
      () => isAwaited,
      () => this.#runAll(job, inputs, options),
    );
    for (const result of results) {
      const onEnd = (): void => {
        ended.push(result);
        wake();
      };
      result.then(onEnd, onEnd);
    }
    try {
      for (let left = results.length; left > 0; left--) {
        isAwaited = true;
        if (ended.isEmpty()) {
          await new Promise<void>((resolve) => {
            wake = resolve;
          });
        }
        isAwaited = false;
        yield await ended.shift();
      }
    } finally {
      // The rest are like the losers of a race.
      isAwaited = true;
    }
  }

  get #handleOf(): (started: unknown) => RunHandle {
    return (started) => new Handle(idOf(started as Started), this.#port, false);
  }

  #request(job: unknown, input: unknown, options: RunOptions | undefined): RunRequest {
    const request = checkOwn(() => toRequest(this.#port.codec, job, input, options));
    this.#signalOf(options)?.throwIfAborted();
    return request;
  }

  #batch(job: unknown, inputs: Inputs, options: RunOptions | undefined): RunRequest[] {
    const requests = checkOwn(() => toBatch(this.#port, job, inputs, options));
    this.#signalOf(options)?.throwIfAborted();
    return requests;
  }

  #runAll(job: unknown, inputs: Inputs, options: RunOptions | undefined): Promise<unknown>[] {
    const requests = this.#batch(job, inputs, options);
    const signal = this.#signalOf(options);
    const started = this.#port.startAll(requests, !signal, job);
    return signal ? started.map((it) => this.#resultOf(it, signal)) : started;
  }

  #signalOf(options: RunOptions | undefined): AbortSignal | undefined {
    const signal = options?.signal;
    return signal && !this.#port.isOwnSignal(signal) ? signal : undefined;
  }

  /** When `signal` aborts, it cancels a run that the call made, and stops waiting for one it joined. */
  #resultOf(
    starting: Promise<unknown>,
    signal?: AbortSignal,
    isAwaited?: () => boolean,
  ): Promise<Any> {
    const port = this.#port;
    const wait = async (): Promise<unknown> => {
      const started = (await starting) as Started;
      const runId = idOf(started);
      const isOwn = started === runId;
      if (signal && isOwn) onAbort(signal, result, () => void port.abandon(runId));
      const ask = (): Promise<unknown> => port.result(runId, false, isOwn ? undefined : signal);
      return await (isAwaited ? port.awaitedWhen(isAwaited, ask) : ask());
    };
    const result = handled(wait());
    return result;
  }
}

/** A cancel, or a refusal of the whole batch such as an unknown job, is thrown as it is. */
function valuesOf(outcomes: PromiseSettledResult<unknown>[]): unknown[] {
  const errors = outcomes.flatMap((it) => (it.status === 'rejected' ? [it.reason as Error] : []));
  const [first] = errors;
  if (!first) return outcomes.map((it) => (it as PromiseFulfilledResult<unknown>).value);
  const isRefusal = first.name !== 'JobRunError' && errors.length === outcomes.length;
  if (isRefusal && errors.every((error) => error.message === first.message)) throw first;
  const message = `${errors.length} of a batch of ${outcomes.length} runs did not succeed. First: ${first.message}`;
  throw (
    errors.find((error) => error instanceof CanceledError) ?? new AggregateError(errors, message)
  );
}
