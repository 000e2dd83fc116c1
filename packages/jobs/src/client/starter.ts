// `trigger`, `run`, `stream` and their batch forms, written once over a port. In a durable job
// this code runs in the handler's turns, so it awaits nothing but the port.

import Denque from 'denque';
import { checkKey, ignore } from '#core';
import type { CancelOrder } from '../protocol.js';
import { checkOwn } from '../replay/blame.js';
import type { RunStarter } from '../types/client.js';
import type { RunOptions } from '../types/job.js';
import type { RunHandle } from '../types/run.js';
import { handled } from '../values.js';
import { Handle } from './handle.js';
import { attempt, type RunPort } from './port.js';
import { type RunRequest, toBatch, toBatchInputs, toRequest } from './requests.js';
import { pollItems } from './watch.js';

// biome-ignore lint/suspicious/noExplicitAny: RunStarter's overloads give callers the types
type Any = any;

export class Starter implements RunStarter {
  readonly #port: RunPort;

  constructor(port: RunPort) {
    this.#port = port;
  }

  get(runId: string): RunHandle<Any> {
    checkKey(runId, "A run's id");
    return new Handle(runId, this.#port, true);
  }

  trigger(job: unknown, input?: unknown, options?: RunOptions): Promise<RunHandle<Any>> {
    const port = this.#port;
    return attempt(port, () =>
      port.start(this.#request(job, input, options), false).then(this.#handleOf),
    );
  }

  run(job: unknown, input?: unknown, options?: RunOptions): Promise<Any> {
    const port = this.#port;
    return attempt(port, () => {
      const request = this.#request(job, input, options);
      const signal = this.#signalOf(options);
      if (!signal && options?.dedupe === undefined) return port.start(request, true);
      return this.#resultsOf([port.start(request, false)], signal)[0] as Promise<unknown>;
    });
  }

  async *stream(job: unknown, input?: unknown, options?: RunOptions): AsyncIterableIterator<Any> {
    const port = this.#port;
    const started = port.start(this.#request(job, input, options), false);
    const [result] = this.#resultsOf([started], this.#signalOf(options));
    const runId = (await started) as string;
    let isOver = false;
    try {
      for (let position = 0; !isOver; ) {
        const page = await port.perform(runId, 'stream', [position], (gateway, _token, signal) =>
          pollItems(gateway, runId, position, signal),
        );
        ({ position, isOver } = page);
        for (const item of page.items) yield port.decode(item);
      }
    } finally {
      if (!isOver) await this.#cancel(runId);
    }
    await result;
  }

  triggerBatch(
    job: unknown,
    inputs: Iterable<unknown>,
    options?: RunOptions,
  ): Promise<RunHandle<Any>[]> {
    return attempt(this.#port, async () => {
      const started = this.#port.startAll(this.#batch(job, inputs, options), false, job);
      return (await Promise.all(started)).map(this.#handleOf);
    });
  }

  runBatch(job: unknown, inputs: Iterable<unknown>, options?: RunOptions): Promise<Any[]> {
    return attempt(this.#port, async () => {
      const outcomes = await Promise.allSettled(this.#runAll(job, inputs, options));
      const errors = outcomes.filter((it) => it.status === 'rejected').map((it) => it.reason);
      if (errors.length === 0) {
        return outcomes.map((it) => (it as PromiseFulfilledResult<unknown>).value);
      }
      throw batchError(errors, outcomes.length);
    });
  }

  async *streamBatch(
    job: unknown,
    inputs: Iterable<unknown>,
    options?: RunOptions,
  ): AsyncIterableIterator<Any> {
    const results = this.#runAll(job, inputs, options);
    const ended = new Denque<Promise<unknown>>();
    let wake = ignore;
    for (const result of results) {
      const onEnd = (): void => {
        ended.push(result);
        wake();
      };
      result.then(onEnd, onEnd);
    }
    for (let left = results.length; left > 0; left--) {
      if (ended.isEmpty()) {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
      yield await ended.shift();
    }
  }

  get #handleOf(): (runId: unknown) => RunHandle {
    return (runId) => new Handle(runId as string, this.#port, false);
  }

  #request(job: unknown, input: unknown, options: RunOptions | undefined): RunRequest {
    const request = checkOwn(() => toRequest(this.#port.codec, job, input, options));
    this.#signalOf(options)?.throwIfAborted();
    this.#port.checkCancel();
    return request;
  }

  #batch(job: unknown, inputs: Iterable<unknown>, options: RunOptions | undefined): RunRequest[] {
    const { codec, batchSizeMax } = this.#port;
    const requests = checkOwn(() =>
      toBatch(codec, job, toBatchInputs(inputs, batchSizeMax), options),
    );
    this.#signalOf(options)?.throwIfAborted();
    this.#port.checkCancel();
    return requests;
  }

  #runAll(
    job: unknown,
    inputs: Iterable<unknown>,
    options: RunOptions | undefined,
  ): Promise<unknown>[] {
    const requests = this.#batch(job, inputs, options);
    const signal = this.#signalOf(options);
    const started = this.#port.startAll(requests, !signal, job);
    return signal ? this.#resultsOf(started, signal) : started;
  }

  #signalOf(options: RunOptions | undefined): AbortSignal | undefined {
    const signal = options?.signal;
    return signal && !this.#port.isOwnSignal(signal) ? signal : undefined;
  }

  /** Waits for each run, and cancels those that are unfinished when `signal` aborts. */
  #resultsOf(started: Promise<unknown>[], signal: AbortSignal | undefined): Promise<unknown>[] {
    const unfinished = new Set<string>();
    const cancelAll = (): void => {
      for (const runId of unfinished) void this.#cancel(runId);
    };
    signal?.addEventListener('abort', cancelAll, { once: true });
    let left = started.length;
    const wait = async (start: Promise<unknown>): Promise<unknown> => {
      let runId = '';
      try {
        runId = (await start) as string;
        unfinished.add(runId);
        if (signal?.aborted) void this.#cancel(runId);
        return await this.#port.result(runId, false, undefined);
      } finally {
        unfinished.delete(runId);
        if (--left === 0) signal?.removeEventListener('abort', cancelAll);
      }
    };
    return started.map((start) => handled(wait(start)));
  }

  #cancel(runId: string): Promise<unknown> {
    const order: CancelOrder = { force: false };
    return attempt(this.#port, () =>
      this.#port.perform(runId, 'cancel', [false], (gateway) =>
        gateway.call(runId, 'cancel', [order]),
      ),
    ).catch(ignore);
  }
}

/** A refusal of the whole batch, such as an unknown job, is thrown as it is. */
function batchError(errors: Error[], size: number): unknown {
  const [first] = errors as [Error];
  const isRefusal = first.name !== 'JobRunError' && errors.length === size;
  if (isRefusal && errors.every((error) => error.message === first.message)) return first;
  const message = `${errors.length} of a batch of ${size} runs did not succeed. First: ${first.message}`;
  return new AggregateError(errors, message);
}
