// What can be seen of a run, and done to it.

import type { Headers } from '#core';
import type { Tags } from './job.js';

export type RunStatus = 'pending' | 'running' | 'suspended' | 'succeeded' | 'failed' | 'canceled';

export type StepKind =
  | 'record'
  /** A child whose result the run waits for. */
  | 'run'
  /** A child that the run only starts. */
  | 'trigger'
  /** `result()` of a handle. */
  | 'result'
  /** Any other method of a handle. */
  | 'handle'
  /** A call to a grain. */
  | 'call'
  | 'transaction'
  | 'sleep'
  | 'waitFor'
  /** `now`, `uuid`, `uuidV7`, `random` or `randomInt`. */
  | 'value'
  | 'patch'
  /** The run left a stream before its end. */
  | 'unread'
  /** An item of a streaming job. */
  | 'yield';

/** A step, in short. */
export interface OpenStep {
  step: number;
  kind: StepKind;
  /** The job, the event, the record's name or `Grain.method`. */
  name: string;
  /** The run that it waits for. */
  runId?: string | undefined;
  /** When a sleep ends, or a wait times out. */
  until?: Date | undefined;
  /** Why a call to a grain has had no answer. */
  reason?: string | undefined;
}

/** The other end of a rerun or a fork. */
export interface RunLink {
  runId: string;
  kind: 'rerun' | 'fork';
  /** Of a fork: the index in the old run's history. */
  from: number | undefined;
}

export interface RunInfo<Output = unknown> {
  id: string;
  job: string;
  status: RunStatus;
  isDurable: boolean;
  /** Attempts begun so far: 0 until the first. */
  attempt: number;
  parentId: string | undefined;
  /** The run that this is a rerun or a fork of. */
  origin: RunLink | undefined;
  /** Its latest 100 reruns and forks, oldest first. With any, it cannot be resumed. */
  successors: RunLink[];
  /** How many of its retained children are `failed` now. */
  failedChildren: number;
  input: unknown;
  /** Once it has succeeded. */
  result: Output | undefined;
  /** Why it failed or was canceled; or, while attempts remain, why the last one failed. */
  error: Error | undefined;
  /** The last value given to `ctx.progress`. */
  progress: unknown;
  headers: Headers;
  tags: Tags;
  /** Of the web user who started it, or started the call or run that did. */
  userId: string | undefined;
  priority: number;
  queue: string | undefined;
  createdAt: Date;
  /** Of the first attempt. */
  startedAt: Date | undefined;
  finishedAt: Date | undefined;
  /** When a delayed run, or its next attempt, may start. */
  notBefore: Date | undefined;
  isCancelRequested: boolean;
  /** It has failed for good: it was rerun or forked, its input was refused, or its parent went on. */
  isGivenUp: boolean;
  /** Steps taken so far. */
  steps: number;
  /** The oldest open steps of the run, and of code that it left behind: at most 16. */
  waitingFor: OpenStep[];
  /** The first 16 failed steps that `resume()` would do again. A run that was only joined is not among them. */
  redo: OpenStep[];
  /** The first 16 steps that a cancel rejected. */
  stopped: OpenStep[];
}

interface HistoryPlace {
  /** From 0. Pass the last one plus 1 as `from` to read on. */
  index: number;
  at: Date;
  /** The entry as it is stored, in base64. `replayHistory` reads only this. */
  encoded: string;
}

export type HistoryEntry = HistoryPlace &
  (
    | { type: 'started'; job: string; runId: string; input: unknown }
    | {
        type: 'step';
        step: number;
        kind: StepKind;
        name: string;
        /** A child's input, a call's arguments, a sleep's milliseconds or a yielded item. */
        input: unknown;
        /** What a step of kind `value` gave. */
        value?: unknown;
        /** The other run, if the step has one. */
        runId?: string | undefined;
      }
    /** `isEmpty`: it gave nothing, not even `undefined`, as a wait that timed out. */
    | { type: 'completed'; step: number; value: unknown; isEmpty?: true }
    | { type: 'failed'; step: number; error: unknown }
    /** The handler was given an outcome that had come earlier. */
    | { type: 'given'; step: number }
    /** A record failed, and is tried again at `until`. */
    | { type: 'retrying'; step: number; error: unknown; until: Date }
    /** `dedupe` made the step join this run. */
    | { type: 'joined'; step: number; runId: string }
    /** Steps in flight were asked to stop; open steps were rejected; held steps were started. */
    | { type: 'stopping' | 'stopped' | 'released' }
    /** The handler no longer counts, and what was open is wound down. */
    | { type: 'leftBehind' }
    /** The entries before this one are from that run. */
    | { type: 'forked'; runId: string }
    | { type: 'resumed'; redo: number[] }
    | { type: 'event'; name: string; payload: unknown }
    | { type: 'cancelRequested' }
    /** Attempt number `attempt` failed. A resume then would do the steps in `redo` again. */
    | { type: 'attemptFailed'; attempt: number; error: unknown; redo: number[] }
    | { type: 'ended'; status: RunStatus; result: unknown; error: unknown }
  );

export interface HistoryOptions {
  /** The first index. Default 0. */
  from?: number | undefined;
  /** Default: all. */
  limit?: number | undefined;
}

export type WatchEvent = {
  /** Pass it as `after` to go on from here. */
  cursor: string;
  at: Date;
} & (
  | { type: 'status'; status: RunStatus; attempt: number }
  | { type: 'progress'; progress: unknown }
  | { type: 'log'; level: string; message: string; fields: Record<string, unknown> }
);

export interface WatchOptions {
  /** The `cursor` of the last event seen. */
  after?: string | undefined;
  /** With `false`, ends after what is stored now. Default: ends when the run does. */
  follow?: boolean | undefined;
  /** Ends the watch, with no error. */
  signal?: AbortSignal | undefined;
}

export interface StreamOptions {
  /** The position of the last item seen. Default: from the first, which is at 0. */
  after?: number | undefined;
  /** Ends the stream, with no error. The run goes on. */
  signal?: AbortSignal | undefined;
}

export interface SendOptions {
  /** A later event of the same name, sent to this run with the same key, is dropped. */
  idempotencyKey?: string | undefined;
}

export interface ResumeOptions {
  /** It does nothing to a run whose last resume had this key, nor through such a parent. */
  idempotencyKey?: string | undefined;
}

export interface RerunOptions {
  /** A repeat with this key gives the same new run. */
  idempotencyKey?: string | undefined;
}

export interface ForkOptions extends RerunOptions {
  /** The `index`, in `history()`, of the first entry that the new run leaves out. */
  from: number;
}

export interface RunHandle<Output = unknown, Item = unknown> {
  readonly id: string;
  /** Rejects with `JobRunError` if the run fails or is canceled. `signal` only stops the wait. */
  result(options?: { signal?: AbortSignal | undefined }): Promise<Output>;
  /** Rejects with `NotFoundError` if there is no such run. */
  info(): Promise<RunInfo<Output>>;
  history(options?: HistoryOptions): Promise<HistoryEntry[]>;
  /** The current status and its changes, with progress and logs from the oldest that is kept. */
  watch(options?: WatchOptions): AsyncIterableIterator<WatchEvent>;
  /**
   * What a streaming job has yielded, and then each new item, until the run ends. Past the last item
   * of a run that did not succeed it throws `JobRunError`. Leaving does not cancel the run.
   */
  stream(options?: StreamOptions): AsyncIterableIterator<[position: number, item: Item]>;
  /** What the function that a durable run gave to `ctx.onQuery` returns. It needs a host of the job. */
  query<Answer = unknown>(name: string, ...args: unknown[]): Promise<Answer>;
  /** The names that the run has given to `ctx.onQuery` so far, sorted. */
  queries(): Promise<string[]>;
  /** For a durable run's `ctx.waitFor`. The event is kept until it is awaited. */
  send(event: string, payload?: unknown, options?: SendOptions): Promise<void>;
  /** Resolves once the cancel is stored. It gives a failed run up. `force` ends the run at once. */
  cancel(options?: { force?: boolean | undefined }): Promise<void>;
  /** Starts a new run of the same job, with the same input. This one is then never resumed. */
  rerun(options?: RerunOptions): Promise<RunHandle<Output, Item>>;
  /**
   * Starts a new run with this finished durable run's history before an index. Steps from there on are
   * done again, and those before are not. This one is then never resumed.
   */
  fork(options: ForkOptions): Promise<RunHandle<Output, Item>>;
  /**
   * Erases a finished run and its descendants, with their histories and logs. Rejects with
   * `ConflictError` while any of them has work left.
   */
  delete(): Promise<void>;
  /** Ends a run's delay, debounce or wait for a retry. Limits still hold. With no such wait, it does nothing. */
  startNow(): Promise<void>;
  /** Gives a failed run a new set of attempts. A durable run does the steps in `info().redo` again. */
  resume(options?: ResumeOptions): Promise<void>;
}
