// How runs are started and found.

import type { BatchOptions, Job, RunOptions, StreamJob, Tags } from './job.js';
import type { RunHandle, RunInfo, RunStatus } from './run.js';
import type { Schedules } from './schedules.js';

/** The input may be left out if the job takes none. */
export type RunArguments<Input> = undefined extends Input
  ? [input?: Input, options?: RunOptions]
  : [input: Input, options?: RunOptions];

/** What a client and every job's `ctx` have in common. A job is given as itself or by name. */
export interface RunStarter {
  /** Resolves once the run is stored. */
  trigger<Input, Item, Output>(
    job: StreamJob<Input, Item, Output>,
    ...rest: RunArguments<NoInfer<Input>>
  ): Promise<RunHandle<Output, Item>>;
  trigger<Input, Output>(
    job: Job<Input, Output>,
    ...rest: RunArguments<NoInfer<Input>>
  ): Promise<RunHandle<Output>>;
  trigger<Output = unknown>(
    job: string,
    input?: unknown,
    options?: RunOptions,
  ): Promise<RunHandle<Output>>;

  /** Starts a run and waits, with no timeout. Rejects with `JobRunError`. */
  run<Input, Output>(
    job: Job<Input, Output>,
    ...rest: RunArguments<NoInfer<Input>>
  ): Promise<Output>;
  run<Output = unknown>(job: string, input?: unknown, options?: RunOptions): Promise<Output>;

  /** Yields what an async generator job yields. Leaving the loop early cancels a run that it created. */
  stream<Input, Item>(
    job: StreamJob<Input, Item>,
    ...rest: RunArguments<NoInfer<Input>>
  ): AsyncIterableIterator<Item>;
  stream<Item = unknown>(
    job: string,
    input?: unknown,
    options?: RunOptions,
  ): AsyncIterableIterator<Item>;

  triggerBatch<Input, Item, Output>(
    job: StreamJob<Input, Item, Output>,
    inputs: Iterable<NoInfer<Input>>,
    options?: BatchOptions,
  ): Promise<RunHandle<Output, Item>[]>;
  triggerBatch<Input, Output>(
    job: Job<Input, Output>,
    inputs: Iterable<NoInfer<Input>>,
    options?: BatchOptions,
  ): Promise<RunHandle<Output>[]>;
  triggerBatch<Output = unknown>(
    job: string,
    inputs: Iterable<unknown>,
    options?: BatchOptions,
  ): Promise<RunHandle<Output>[]>;

  /** Results in input order, or an `AggregateError` once all have ended. */
  runBatch<Input, Output>(
    job: Job<Input, Output>,
    inputs: Iterable<NoInfer<Input>>,
    options?: BatchOptions,
  ): Promise<Output[]>;
  runBatch<Output = unknown>(
    job: string,
    inputs: Iterable<unknown>,
    options?: BatchOptions,
  ): Promise<Output[]>;

  /** Results as they finish. Throws at the first failure. */
  streamBatch<Input, Output>(
    job: Job<Input, Output>,
    inputs: Iterable<NoInfer<Input>>,
    options?: BatchOptions,
  ): AsyncIterableIterator<Output>;
  streamBatch<Output = unknown>(
    job: string,
    inputs: Iterable<unknown>,
    options?: BatchOptions,
  ): AsyncIterableIterator<Output>;

  /** A handle, at once. Whether the run exists shows when the handle is used. */
  get<Output = unknown, Item = unknown>(runId: string): RunHandle<Output, Item>;
}

export interface RunFilter {
  job?: Job | string | undefined;
  status?: RunStatus | readonly RunStatus[] | undefined;
  parentId?: string | undefined;
  /** A run must have all of these. */
  tags?: Tags | undefined;
  /** Bounds on `createdAt`, both inclusive. */
  from?: Date | number | undefined;
  to?: Date | number | undefined;
}

export interface RunPageOptions extends RunFilter {
  /** Default 50, and at most 1,000. */
  limit?: number | undefined;
  /** From the page before, which had the same filter. */
  cursor?: string | undefined;
}

export interface RunPage {
  runs: RunInfo[];
  /** `undefined` on the last page. */
  cursor: string | undefined;
}

/** By job, then by status. */
export type RunCounts = Record<string, Record<RunStatus, number>>;

export interface QueueInfo {
  name: string;
  concurrency: number | undefined;
  /** `per` is in milliseconds. */
  rateLimit: { max: number; per: number } | undefined;
  paused: boolean;
  /** Runs that wait for a permit. */
  waiting: number;
  /** Runs that hold one. */
  running: number;
  /** The jobs that name it, or that have runs waiting in it, sorted. */
  jobs: string[];
}

export interface QueueHandle {
  /** Attempts that have a permit go on, and no others start. */
  pause(): Promise<void>;
  resume(): Promise<void>;
  info(): Promise<QueueInfo>;
}

/** `client.jobs`. */
export interface JobsClient extends RunStarter {
  readonly schedules: Schedules;
  /** Newest first, read a page at a time. */
  list(filter?: RunFilter): AsyncIterableIterator<RunInfo>;
  page(options?: RunPageOptions): Promise<RunPage>;
  /** Of retained runs. */
  counts(): Promise<RunCounts>;
  /** Every job that this cluster has ever hosted, sorted. */
  names(): Promise<string[]>;
  queue(name: string): QueueHandle;
  /** Every named queue, sorted. */
  queues(): Promise<QueueInfo[]>;
}
