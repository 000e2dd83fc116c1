// What `connect` and `startSilo` give.

import type {
  CallOptions,
  Duration,
  FollowRef,
  GrainClass,
  GrainRef,
  LiveOptions,
  TransactionStarter,
  WatchRef,
} from '#core';
import type { JobsClient, JobsStats } from '#jobs';
import type * as runtime from '#runtime';
import type { TransactionStats } from '#transactions';

export interface SiloInfo extends runtime.SiloInfo {
  jobs: string[];
}

export interface SiloStats extends runtime.SiloStats, JobsStats, TransactionStats {}

export type Admin = runtime.Admin<SiloInfo, SiloStats>;

export interface Client extends TransactionStarter {
  readonly jobs: JobsClient;
  /** Lists, queries and deletes stored grains. */
  readonly grains: runtime.GrainsClient;
  readonly admin: Admin;
  /**
   * A reference to a grain. Making one costs nothing, and its first call activates the grain.
   *
   * @example await client.grain(Account, 'alice').deposit(5);
   */
  grain<G>(type: GrainClass<G> | string, key: string, options?: CallOptions): GrainRef<G>;
  /**
   * A `@readOnly` method's result: now, and whenever it changes. A slow reader skips to the latest.
   *
   * @example for await (const balance of client.watch(Account, 'alice').balance()) show(balance);
   */
  watch<G>(type: GrainClass<G> | string, key: string, options?: LiveOptions): WatchRef<G>;
  /**
   * A `StoredLog`'s entries so far, and then each new one, once and in order.
   *
   * @example for await (const [at, line] of client.follow(Room, 'lobby').lines()) show(at, line);
   */
  follow<G>(type: GrainClass<G> | string, key: string, options?: LiveOptions): FollowRef<G>;
  /** Fails the calls that are still waiting, and lets the process exit. */
  close(): Promise<void>;
}

export interface StopOptions {
  /** How long running turns and attempts may take. Default `'30s'`. */
  timeout?: Duration | undefined;
}

/** A silo is also a client. Its `close()` is `stop()`. */
export interface Silo extends Client {
  /** Names this incarnation. It changes if the silo is evicted and joins again. */
  readonly id: string;
  /** Whether it holds its lease and takes new work. */
  readonly isReady: boolean;
  stats(): SiloStats;
  /** Takes no new work, lets running work finish, and hands the rest to other silos. */
  stop(options?: StopOptions): Promise<void>;
}
