// What `connectWeb` takes and gives.

import type { Duration, FollowRef, GrainRef, WatchRef } from '#core';
import type { Job, RunInfo, WatchEvent } from '#jobs/public';

/** As much of a browser's WebSocket as is used. That of the package `ws` has it too. */
export interface WebSocketLike {
  send(data: string): void;
  close(): void;
  // biome-ignore lint/suspicious/noExplicitAny: each implementation has event types of its own
  addEventListener(type: any, listener: (event: any) => void): void;
}

export type WebSocketClass = new (url: string) => WebSocketLike;

/** After `'refused'` it connects again only when it is next used. */
export type WebStatus = 'connecting' | 'open' | 'refused' | 'closed';

export interface WebOptions {
  /** Given to the gateway's `authenticate`. A function is called for each connection. */
  token: string | (() => string | undefined | Promise<string | undefined>);
  /** Default: the global one. On Node 20, pass that of the package `ws`. */
  WebSocket?: WebSocketClass | undefined;
  onStatus?: ((status: WebStatus) => void) | undefined;
}

export interface WebCallOptions {
  /** Stops the wait. Default: the grain's timeout, or 30 s with no connection. */
  timeout?: Duration | undefined;
  /** Stops the wait. A call that has been sent goes on. */
  signal?: AbortSignal | undefined;
  /** For a repeat from another page or process. The client's own repeats need none. */
  idempotencyKey?: string | undefined;
}

interface Stoppable {
  signal?: AbortSignal | undefined;
}

export type WebRunInfo<Output = unknown> = Pick<
  RunInfo<Output>,
  | 'id'
  | 'job'
  | 'status'
  | 'attempt'
  | 'result'
  | 'error'
  | 'progress'
  | 'createdAt'
  | 'startedAt'
  | 'finishedAt'
  | 'isCancelRequested'
>;

export type WebRunEvent = Exclude<WatchEvent, { type: 'log' }>;

export interface WebRun<Output = unknown, Item = unknown> {
  /** It names this run for this user alone. */
  readonly id: string;
  /** Rejects with `JobRunError` if the run fails or is canceled. `signal` only stops the wait. */
  result(options?: Stoppable): Promise<Output>;
  info(): Promise<WebRunInfo<Output>>;
  /** Its status and progress, until it ends. */
  watch(options?: Stoppable & { after?: string | undefined }): AsyncIterableIterator<WebRunEvent>;
  /** What a streaming job has yielded after that position, and then each new item. */
  stream(
    options?: Stoppable & { after?: number | undefined },
  ): AsyncIterableIterator<[position: number, item: Item]>;
  query<Result = unknown>(name: string, ...args: unknown[]): Promise<Result>;
  send(
    event: string,
    payload?: unknown,
    options?: Pick<WebCallOptions, 'idempotencyKey'>,
  ): Promise<void>;
  cancel(): Promise<void>;
}

/** With no type given, `J` is any job, whose input is `never`. */
type InputOf<J> = Job extends J ? unknown : J extends Job<infer Input> ? Input : unknown;
type OutputOf<J> = J extends { outputType?: infer Output } ? Output : unknown;
type RunOf<J> = WebRun<OutputOf<J>, J extends { itemType?: infer Item } ? Item : unknown>;

/** While a run is retained, a repeat of its `id` by the same user joins it. */
type StartArguments<J> =
  undefined extends InputOf<J>
    ? [input?: InputOf<J>, options?: { id?: string | undefined }]
    : [input: InputOf<J>, options?: { id?: string | undefined }];

export interface WebJobs {
  /** @example const run = await web.jobs.trigger<typeof agent>('Agent', { prompt }); */
  trigger<J extends Job>(job: J | string, ...rest: StartArguments<J>): Promise<RunOf<J>>;
  /** Starts a run, and waits for its result. */
  run<J extends Job>(job: J | string, ...rest: StartArguments<J>): Promise<OutputOf<J>>;
  /** A handle on a run that this user has started through a gateway. */
  get<J extends Job>(id: string): RunOf<J>;
}

export interface WebClient {
  readonly jobs: WebJobs;
  readonly status: WebStatus;
  /** @example await web.grain<Room>('Room', 'lobby').post('hello'); */
  grain<G>(type: string, key: string, options?: WebCallOptions): GrainRef<G>;
  /** @example for await (const count of web.watch<Room>('Room', 'lobby').count()) show(count); */
  watch<G>(type: string, key: string, options?: Stoppable): WatchRef<G>;
  /** @example for await (const [at, message] of web.follow<Room>('Room', 'lobby').messages()) … */
  follow<G>(type: string, key: string, options?: Stoppable): FollowRef<G>;
  /** Fails what is still waiting with `ClosedError`, and lets the process exit. */
  close(): void;
}
