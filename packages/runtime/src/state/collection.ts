// What a `StoredMap` and a `StoredLog` share, for one instance. Each entry is a row. Writes are
// staged, so they are saved or undone with the fields, and reads see them through the rows layer.

import {
  AFTER_KEYS,
  AFTER_TEXT,
  type Backing,
  boundAfter,
  type Codec,
  type CollectionKind,
  LimitError,
  type MapKey,
  type MapListOptions,
  type ReferenceBinder,
  type Row,
  type RowQuery,
} from '#core';
import { pagesOf } from '../commit/rows.js';
import { EMPTY_HEADS, type Head, keyOfRow, queryFor, rowPrefix } from './collection-rows.js';
import type { Collections, Keeper } from './collections.js';
import { freeze } from './freeze.js';
import type { Gaps } from './gaps.js';

type Entry = [key: MapKey, value: unknown];

/** Where a loop has got to, by rows' keys. */
interface Cursor {
  at: string;
  readTo: string;
  /** What it has read ahead is out of date. */
  isStale: boolean;
  /** There has been a write past what it has read. */
  hasMore?: boolean;
}

/** The instance whose field holds a collection. */
export interface CollectionHolder extends ReferenceBinder {
  readonly codec: Codec;
  /** Throws unless the instance is in use. */
  readonly collections: Collections;
  /** Throws unless the running code may make a durable change. */
  checkWritable(action: string): Keeper | undefined;
  /** The running turn, unless it only reads. */
  currentWriter(): Keeper | undefined;
}

export abstract class Collection implements Backing {
  abstract readonly kind: CollectionKind;
  readonly holder: CollectionHolder;
  readonly name: string;
  protected current: Head;
  /** Kept from the first delete of an entry. */
  protected gaps: Gaps | undefined = undefined;
  #cursors: Cursor[] | undefined = undefined;

  constructor(holder: CollectionHolder, name: string, head: Head) {
    this.holder = holder;
    this.name = name;
    this.current = head;
  }

  /** Stages what has changed in place. The head is the same object until something changes. */
  takeHead(): Head {
    return this.current;
  }

  /** For a new instance, which starts from the last save. */
  load(head: Head): void {
    this.current = head;
    this.gaps = undefined;
  }

  /** Puts in what an upgrade gave. */
  abstract fill(collections: Collections, entries: Iterable<unknown>): void;

  /** Gives up all entries, and for a log its positions too. */
  empty(collections: Collections): void {
    stageRemoval(collections, this.current);
    this.current = EMPTY_HEADS[this.kind];
    for (const cursor of this.#cursors ?? []) Object.assign(cursor, { at: '', isStale: true });
  }

  async list(options: unknown): Promise<Entry[]> {
    const { bytesMax } = this.holder.collections;
    const head = this.current;
    const rows: Row[] = [];
    let sizeBytes = 0;
    for await (const page of this.#pages(queryFor(head, options as MapListOptions))) {
      for (const row of page) sizeBytes += row[0].length + row[1].length;
      rows.push(...page);
      if (sizeBytes <= bytesMax) continue;
      throw new LimitError(
        `A list of ${this.name} came to over ${bytesMax} bytes (limits.commitBytes). ` +
          'Give a limit, or read it with for await.',
      );
    }
    // An overlapping turn may have emptied or trimmed it, and the store may have dropped a part.
    if (head[1] !== this.current[1]) return this.list(options);
    const { from } = queryFor(this.current);
    return rows.filter(([key]) => key >= from).map((row) => this.#entryOf(row));
  }

  /** As over a plain `Map`, a write ahead of the loop is seen. */
  async *iterate(): AsyncGenerator<Entry> {
    const cursor: Cursor = { at: '', readTo: '', isStale: true };
    this.#cursors = [...(this.#cursors ?? []), cursor];
    try {
      while (cursor.isStale) {
        const all = queryFor(this.current);
        const from = all.from > cursor.at ? all.from : boundAfter(cursor.at);
        Object.assign(cursor, { isStale: false, readTo: AFTER_KEYS });
        for await (const page of this.#pages({ ...all, from })) {
          cursor.readTo = page.at(-1)?.[0] ?? '';
          for (const [key, bytes] of page) {
            if (cursor.isStale) break;
            cursor.at = key;
            yield this.#entryOf([key, bytes]);
          }
          if (cursor.isStale) break;
          cursor.readTo = AFTER_KEYS;
        }
        cursor.isStale ||= cursor.hasMore === true;
        cursor.hasMore = false;
      }
    } finally {
      this.#cursors = this.#cursors?.filter((each) => each !== cursor);
    }
  }

  /** Tells the loops that are reading it of a change to rows up to this one. */
  protected noteWrite(key: string): void {
    for (const cursor of this.#cursors ?? []) {
      if (key > cursor.readTo) cursor.hasMore = true;
      else if (key > cursor.at) cursor.isStale = true;
    }
  }

  protected noteRemoval(before: string): void {
    for (const cursor of this.#cursors ?? []) cursor.isStale ||= before > cursor.at;
  }

  /** A value that may have changed in place since it was read. */
  protected latestOf(_key: string): Uint8Array | undefined {
    return undefined;
  }

  protected decode(bytes: Uint8Array): unknown {
    return this.holder.codec.decode(bytes, this.holder);
  }

  #pages(query: RowQuery): AsyncIterable<Row[]> | [] {
    const isEmpty = this.current[1] === '' || query.from >= query.to;
    return isEmpty ? [] : pagesOf((page) => this.#read(page), query);
  }

  async #read(query: RowQuery): Promise<Row[]> {
    const { current, gaps } = this;
    const { rows: source } = this.holder.collections;
    const rest = gaps?.narrow(query) ?? query;
    let rows = rest.from < rest.to ? await source.list(rest) : [];
    if (current === this.current) gaps?.noteRead(query, rows[0]);
    // What was written meanwhile may lie in a gap.
    else if (rest.from !== query.from || rest.to !== query.to) rows = await source.list(query);
    // After an undo they are another instance's.
    return this.holder.collections && rows;
  }

  #entryOf([key, bytes]: Row): Entry {
    return [keyOfRow(this.kind, key), freeze(this.decode(this.latestOf(key) ?? bytes))];
  }
}

export function stageRemoval(collections: Collections, [, id, first, end]: Head): void {
  if (id !== '') collections.stageDrop([rowPrefix(id), rowPrefix(id) + AFTER_TEXT], end - first);
}
