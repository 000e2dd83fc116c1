// A record's rows. A read sees every write made before it ends: those that are stored, those on
// their way to the store, and those that a turn has staged and may yet take back.

import {
  boundAfter,
  type CommitOperation,
  type RecordAddress,
  type Row,
  type RowQuery,
  type RowRange,
  type Store,
} from '#core';
import type { RowAccess } from '../extension.js';
import { SortedKeys } from './sorted-keys.js';

const FIRST_PAGE_ROWS = 100;
const PAGE_ROWS_MAX = 2_000;
const PAGE_BYTES_TARGET = 4 * 1024 * 1024;

/** `null` deletes. */
type Write = Uint8Array | null;
type Change = [key: string, write: Write];
type Reader = [key: string, resolve: (value?: Uint8Array) => void, reject: (why: unknown) => void];

export interface RowSource extends RecordAddress {
  /** Writes are ignored once this is false. */
  readonly isOpen: boolean;
  changed(): void;
  read<Result>(attempt: (store: Store) => Promise<Result>): Promise<Result>;
}

/** The writes of one commit, or of the turns that have yet to save. */
class Layer {
  /** Keys that are known to be unused, which a store writes more cheaply. */
  added: Map<string, Uint8Array> | undefined = undefined;
  changed: Map<string, Write> | undefined = undefined;
  ranges: RowRange[] | undefined = undefined;
  next: Layer | undefined = undefined;
  /** The commit that has taken it. */
  operation: CommitOperation | undefined = undefined;
  sizeBytes = 0;
  /** Made by the first list that meets it. */
  #keys: SortedKeys | undefined = undefined;

  get count(): number {
    return (this.added?.size ?? 0) + (this.changed?.size ?? 0);
  }

  add(key: string, value: Uint8Array): void {
    this.#noteKey(key);
    this.sizeBytes += value.length;
    this.added ??= new Map();
    (this.changed?.has(key) ? this.changed : this.added).set(key, value);
  }

  put(key: string, value: Write): void {
    this.#noteKey(key);
    const replaced = this.get(key);
    this.sizeBytes += (value?.length ?? 0) - (replaced?.length ?? 0);
    this.added?.delete(key);
    this.changed ??= new Map();
    this.changed.set(key, value);
  }

  /** `undefined` if it has no write of this key. */
  get(key: string): Write | undefined {
    return this.added?.get(key) ?? this.changed?.get(key);
  }

  *within(query: RowQuery): Generator<Change> {
    this.#keys ??= new SortedKeys([...(this.added?.keys() ?? []), ...(this.changed?.keys() ?? [])]);
    for (const key of this.#keys.within(query)) yield [key, this.get(key) as Write];
  }

  #noteKey(key: string): void {
    if (this.#keys !== undefined && this.get(key) === undefined) this.#keys.add(key);
  }
}

export class Rows implements RowAccess {
  readonly #record: RowSource;
  #pending = new Layer();
  /** The first layer that is not durable. A read holds on to it, as it may land meanwhile. */
  #oldest = this.#pending;
  #staged: Layer | undefined = undefined;
  #readers: Reader[] | undefined = undefined;

  constructor(record: RowSource) {
    this.#record = record;
  }

  get pendingBytes(): number {
    return this.#pending.sizeBytes;
  }

  /** Writes that join no commit until they are kept. */
  get staged(): Pick<Layer, 'add' | 'put' | 'sizeBytes' | 'count'> {
    this.#staged ??= new Layer();
    return this.#staged;
  }

  /** For reads that must not see what is staged. Keep it only for as long as they last. */
  withoutStaged(): Rows {
    const rows = new Rows(this.#record);
    rows.#oldest = this.#oldest;
    return rows;
  }

  add(key: string, value: Uint8Array): void {
    if (this.#record.isOpen) this.#pending.add(key, value);
    this.#record.changed();
  }

  put(key: string, value: Write): void {
    if (this.#record.isOpen) this.#pending.put(key, value);
    this.#record.changed();
  }

  delete(key: string): void {
    this.put(key, null);
  }

  /** For keys that are never read or written again: a read may still find them for a while. */
  drop(range: RowRange): void {
    this.#pending.ranges ??= [];
    if (this.#record.isOpen) this.#pending.ranges.push(range);
    this.#record.changed();
  }

  /** The latest write of this key that the store may not have yet. `null` deletes. */
  unconfirmed(key: string): Write | undefined {
    return latestIn(this.#layersSince(this.#oldest), key);
  }

  settleStaged(isKept: boolean): void {
    const staged = isKept ? this.#staged : undefined;
    this.#staged = undefined;
    for (const [key, value] of staged?.added ?? []) this.add(key, value);
    for (const [key, value] of staged?.changed ?? []) this.put(key, value);
  }

  /** Reads that are asked for together share a request. */
  get(key: string): Promise<Uint8Array | undefined> {
    return new Promise((resolve, reject) => {
      if (this.#readers === undefined) queueMicrotask(() => this.#getAll());
      this.#readers ??= [];
      this.#readers.push([key, resolve, reject]);
    });
  }

  async list(query: RowQuery): Promise<Row[]> {
    const since = this.#oldest;
    let stored: Row[] = [];
    for (let rest = query; ; ) {
      const page = await this.#record.read((store) => store.readRows(this.#record, rest));
      stored = stored.concat(page);
      const isLast = page.length < rest.limit;
      rest = rowsAfter(rest, page);
      const bound = query.descending ? { from: rest.to } : { to: rest.from };
      const read = isLast ? query : { ...query, ...bound };
      const writes = this.#layersSince(since).map((layer) => layer.within(read));
      const rows = writes.length === 0 ? stored : merge([stored.values(), ...writes], query);
      if (isLast || rows.length >= query.limit) return rows.slice(0, query.limit);
      // Deletes have left the page short, and more of them may follow.
      if (rest.limit < PAGE_ROWS_MAX) rest = { ...rest, limit: rest.limit * 2 };
    }
  }

  /** Hands the pending writes to a commit. */
  fill(operation: CommitOperation): void {
    const { added, changed, ranges } = this.#pending;
    this.#pending.operation = operation;
    this.#pending = this.#pending.next = new Layer();
    operation.deleteRanges = ranges;
    operation.newRows = added && [...added];
    if (changed === undefined) return;
    operation.deleteRows = [...changed.keys()].filter((key) => changed.get(key) === null);
    operation.putRows = [...changed].filter((row): row is Row => row[1] !== null);
  }

  onCommitted(operation: CommitOperation): void {
    if (this.#oldest.operation === operation) this.#oldest = this.#oldest.next as Layer;
  }

  #getAll(): void {
    const [since, readers = []] = [this.#oldest, this.#readers];
    this.#readers = undefined;
    const keys = readers.map(([key]) => key);
    const answer = (values: (Uint8Array | undefined)[]): void => {
      const layers = this.#layersSince(since);
      readers.forEach(([key, resolve], at) => {
        const latest = latestIn(layers, key);
        resolve(latest === undefined ? values[at] : (latest ?? undefined));
      });
    };
    this.#record
      .read((store) => store.getRows(this.#record, keys))
      .then(answer, (error: unknown) => {
        for (const [, , reject] of readers) reject(error);
      });
  }

  /** Those that have writes, oldest first. */
  #layersSince(first: Layer): Layer[] {
    const layers = [];
    for (let layer: Layer | undefined = first; layer; layer = layer.next) layers.push(layer);
    if (this.#staged !== undefined) layers.push(this.#staged);
    return layers.filter((layer) => layer.count > 0);
  }
}

function latestIn(layers: Layer[], key: string): Write | undefined {
  return layers.findLast((layer) => layer.get(key) !== undefined)?.get(key);
}

/** Each source is in the query's order. Where several have a key, the last one counts. */
function merge(sources: Iterator<Change>[], { descending = false, limit }: RowQuery): Row[] {
  const heads: (Change | undefined)[] = sources.map((source) => source.next().value);
  const rows: Row[] = [];
  while (rows.length < limit) {
    let first: Change | undefined;
    for (const head of heads) {
      if (head && (!first || (descending ? head[0] >= first[0] : head[0] <= first[0])))
        first = head;
    }
    if (first === undefined) break;
    const [key, write] = first;
    if (write !== null) rows.push([key, write]);
    sources.forEach((source, at) => {
      if (heads[at]?.[0] === key) heads[at] = source.next().value;
    });
  }
  return rows;
}

/** Where the page after this one starts. */
export function keyAfter(page: Row[]): string {
  return boundAfter(page.at(-1)?.[0] ?? '');
}

/** Reads a range in pages that are not empty, and that are sized by the rows so far. */
export async function* pagesOf(
  read: (query: RowQuery) => Promise<Row[]>,
  query: RowQuery,
): AsyncGenerator<Row[]> {
  for (let [rest, left, size] = [query, query.limit, FIRST_PAGE_ROWS]; left > 0; ) {
    const limit = Math.min(size, left);
    const page = await read({ ...rest, limit });
    if (page.length > 0) yield page;
    if (page.length < limit) return;
    const sizeBytes = page.reduce((sum, [key, value]) => sum + key.length + value.length, 0);
    size = Math.min(PAGE_ROWS_MAX, Math.ceil((PAGE_BYTES_TARGET * limit) / sizeBytes));
    [rest, left] = [rowsAfter(rest, page), left - limit];
  }
}

/** What is left of a query after this page, in its direction of travel. */
export function rowsAfter(query: RowQuery, page: Row[]): RowQuery {
  return query.descending
    ? { ...query, to: page.at(-1)?.[0] ?? '' }
    : { ...query, from: keyAfter(page) };
}
