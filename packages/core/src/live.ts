// The types of what `client.watch` and `client.follow` give.

import type { GrainRef, Headers } from './reference.js';

export interface LiveOptions {
  /** Ends the subscription. Its loop throws the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Seen by interceptors, and by a watched method as `ctx.headers`. */
  headers?: Headers | undefined;
}

/** A grain's methods, each as its results over time. Only a `@readOnly` one can be watched. */
export type WatchRef<G> = {
  readonly [K in keyof GrainRef<G> as GrainRef<G>[K] extends (...args: never[]) => Promise<unknown>
    ? K
    : never]: GrainRef<G>[K] extends (...args: infer Args) => Promise<infer Result>
    ? (...args: Args) => AsyncIterableIterator<Result>
    : never;
};

export interface FollowOptions {
  /** The last position that the reader has. Default: start at the first entry that is kept. */
  after?: number | undefined;
}

/** A grain's logs, each as its entries so far and to come. */
export type FollowRef<G> = {
  readonly [K in keyof G as G[K] extends {
    append(value: never): number;
    trim(before: number): void;
  }
    ? K
    : never]: G[K] extends { append(value: infer Value): number }
    ? (options?: FollowOptions) => AsyncIterableIterator<[position: number, value: Value]>
    : never;
};
