// What `client.grains` offers, and what it gives.

import type { GrainClass, StoredLog, StoredMap } from '#core';
import type { Page, PageOptions } from './admin-types.js';

// biome-ignore lint/suspicious/noExplicitAny: it must match every collection and method
type NotState = StoredMap<any, any> | StoredLog<any> | ((...args: any[]) => unknown);

/** A grain's fields, less its collections. Types cannot tell which of them are `@persistent`. */
export type StateOf<G> = {
  [Name in keyof G as 0 extends 1 & G[Name]
    ? Name
    : G[Name] extends NotState
      ? never
      : Name]: G[Name];
};

export type Indexable = string | number | bigint | boolean | Date;

export interface Bounds<Value> {
  lt?: Value | undefined;
  lte?: Value | undefined;
  gt?: Value | undefined;
  gte?: Value | undefined;
}

type Comparable<Value> = unknown extends Value
  ? Indexable
  : Value extends bigint | number
    ? Value | number | bigint
    : Extract<Value, Indexable>;

/** One `@indexed` field: a value, or bounds. */
export type Where<State> = {
  [Name in keyof State]?: Comparable<State[Name]> | Bounds<Comparable<State[Name]>>;
};

export interface GrainListOptions<State = Record<string, unknown>> {
  /** Only the grains whose keys start with this. */
  prefix?: string | undefined;
  /** @example { cents: { lt: 0 } } */
  where?: Where<State> | undefined;
  /** From the last to the first. */
  reverse?: boolean | undefined;
}

export interface GrainPageOptions<State = Record<string, unknown>>
  extends GrainListOptions<State>,
    PageOptions {}

export interface ListedGrain<State> {
  key: string;
  state: State;
}

/** With no class to upgrade it, a state is as it was stored, and so comes with its version. */
export interface ListedRecord extends ListedGrain<Record<string, unknown>> {
  version: number;
}

export interface GrainsClient {
  /**
   * The stored grains, active or not, in the order of their keys or of the `where` field. It
   * activates none.
   *
   * @example for await (const { key, state } of client.grains.list(Account)) total += state.cents;
   */
  list<G>(
    type: GrainClass<G>,
    options?: GrainListOptions<StateOf<NoInfer<G>>>,
  ): AsyncIterableIterator<ListedGrain<StateOf<G>>>;
  list(type: string, options?: GrainListOptions): AsyncIterableIterator<ListedRecord>;
  /** One page of `list`, of 100 by default and 1,000 at most. Only the last is short. */
  page<G>(
    type: GrainClass<G>,
    options?: GrainPageOptions<StateOf<NoInfer<G>>>,
  ): Promise<Page<ListedGrain<StateOf<G>>>>;
  page(type: string, options?: GrainPageOptions): Promise<Page<ListedRecord>>;
  /**
   * Erases a grain's state, collections, reminders, dead letters and remembered outcomes, after the
   * calls made before it. Messages that it has sent are still delivered.
   */
  delete(type: GrainClass | string, key: string): Promise<void>;
}
