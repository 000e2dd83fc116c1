// The in-memory backing, for tests and simulation. It uses no timer and no randomness.

import sortedBtree from 'sorted-btree';
import type { Store } from '#core';
import { DUE_PREFIX, INDEX_PREFIX, MARK_PREFIX, RECORD_PREFIX, ROW_PREFIX } from './keys.js';
import { LocalStore } from './local-store.js';
import type { OrderedMap } from './ordered-map.js';

// A CommonJS module: Node gives its exports object as the default, and bundlers give the class.
const BTree = sortedBtree.default ?? sortedBtree;

export interface EntryCounts {
  records: number;
  rows: number;
  due: number;
  index: number;
  /** Each writer's latest round. */
  marks: number;
}

class MemoryMap implements OrderedMap {
  readonly values = new Map<string, unknown>();
  /** The keys alone, so that reading or replacing a value never walks the tree. */
  readonly #order = new BTree<string, undefined>(undefined, (a, b) => (a < b ? -1 : a > b ? 1 : 0));

  get<Value>(key: string): Value | undefined {
    return this.values.get(key) as Value | undefined;
  }

  set(key: string, value: unknown): void {
    const { size } = this.values;
    if (this.values.set(key, value).size > size) this.#order.set(key, undefined);
  }

  delete(key: string): void {
    if (this.values.delete(key)) this.#order.delete(key);
  }

  range<Value>(
    low: string,
    high: string,
    limit: number,
    descending = false,
    isLast?: (value: Value) => boolean,
  ): [string, Value][] {
    const found: [string, Value][] = [];
    const entries = descending
      ? this.#order.entriesReversed(high, undefined, true)
      : this.#order.entries(low);
    for (const [key] of entries) {
      if (found.length >= limit || key < low || key >= high) break;
      const value = this.values.get(key) as Value;
      found.push([key, value]);
      if (isLast?.(value)) break;
    }
    return found;
  }

  clear(): void {
    this.values.clear();
    this.#order.clear();
  }
}

/** Stands in for a Redis server: any number of stores, of any clusters, share one. */
export class MemoryDatabase {
  readonly clock: { now(): number };
  readonly #clusters = new Map<string, MemoryMap>();

  constructor(clock: { now(): number }) {
    this.clock = clock;
  }

  /** Loses everything, as an emptied store does. Open stores stay open. */
  clear(): void {
    for (const map of this.#clusters.values()) map.clear();
  }

  /** Every key, of one cluster or of all, as laid out in docs/stored-format.md. */
  keys(cluster?: string): string[] {
    const maps = cluster === undefined ? [...this.#clusters.values()] : [this.mapOf(cluster)];
    return maps.flatMap((map) => map.range('', '\xff', Infinity).map(([key]) => key));
  }

  /** How much is stored, of one cluster or of all. */
  counts(cluster?: string): EntryCounts {
    const keys = this.keys(cluster);
    const count = (prefix: string): number => keys.filter((key) => key[0] === prefix).length;
    return {
      records: count(RECORD_PREFIX),
      rows: count(ROW_PREFIX),
      due: count(DUE_PREFIX),
      index: count(INDEX_PREFIX),
      marks: count(MARK_PREFIX),
    };
  }

  mapOf(cluster: string): OrderedMap {
    const map = this.#clusters.get(cluster) ?? new MemoryMap();
    this.#clusters.set(cluster, map);
    return map;
  }
}

export function openMemoryStore(database: MemoryDatabase, cluster: string): Store {
  return new LocalStore({
    map: database.mapOf(cluster),
    now: () => database.clock.now(),
    read: (work) => work(),
    write: (work) => work(),
    close: async () => {},
  });
}
