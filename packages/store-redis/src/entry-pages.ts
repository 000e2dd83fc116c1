// Pages of due entries and of indexes. A page merges many sorted ranges: it reads a little of each,
// then more of only the partitions that may still reach into it. All of a partition's ranges are
// read at one moment, so an entry that moves from one to another is not missed.

import {
  AFTER_KEYS,
  ALL_PARTITIONS,
  boundAfter,
  type DueEntry,
  type DueQuery,
  type IndexHit,
  type IndexQuery,
  splitPosition,
} from '#core';
import { BlobWriter, readSortable, SORTABLE_BYTES } from './blob.js';
import type { Keys } from './keys.js';
import { DUE_PREFIX, writeIndexPrefix } from './layout.js';
import type { Reader } from './reader.js';

interface Found {
  /** The entry without its prefix, as a string of bytes, which sorts as the port orders entries. */
  position: string;
  prefixAt: number;
  partition: number;
}

const GROWTH = 4;
const DUE_PREFIXES = [DUE_PREFIX];

function prefixOf(name: string): string {
  return writeIndexPrefix(new BlobWriter(64), name).finish().toString('latin1');
}

function duePosition(at: number, id: string): string {
  return new BlobWriter(64).sortable(at).text(id).finish().toString('latin1');
}

export class EntryPages {
  readonly #reader: Reader;
  readonly #keys: Keys;

  constructor(reader: Reader, keys: Keys) {
    this.#reader = reader;
    this.#keys = keys;
  }

  async readDue({ partitions, until, after, limit }: DueQuery): Promise<DueEntry[]> {
    const from = after && boundAfter(duePosition(after.at, after.id));
    const range = { from, to: duePosition(Math.floor(until) + 1, ''), limit };
    const idOf = (position: string): string => position.slice(SORTABLE_BYTES);
    const page = await this.#read(DUE_PREFIXES, [...new Set(partitions)], range, idOf);
    return page.map(({ position, partition }) => {
      const bytes = Buffer.from(position, 'latin1');
      return { id: bytes.toString('utf8', SORTABLE_BYTES), partition, at: readSortable(bytes, 0) };
    });
  }

  async readIndex(query: IndexQuery): Promise<IndexHit[]> {
    const names = [...new Set(query.names)];
    const idOf = (position: string): string => position.slice(position.indexOf('\0'));
    const page = await this.#read(names.map(prefixOf), ALL_PARTITIONS, query, idOf);
    return page.map(({ position, prefixAt, partition }) => ({
      ...splitPosition(position),
      partition,
      name: names[prefixAt] as string,
    }));
  }

  async count(name: string): Promise<number> {
    const low = `[${prefixOf(name)}`;
    const high = low + AFTER_KEYS;
    const counts = await Promise.all(
      ALL_PARTITIONS.map((partition) =>
        this.#reader.count({ partition, key: this.#keys.entries(partition), low, high }),
      ),
    );
    return counts.reduce((sum, count) => sum + count);
  }

  async #read(
    prefixes: string[],
    partitions: number[],
    { from = '', to = AFTER_KEYS, descending = false, limit }: Omit<IndexQuery, 'names'>,
    idOf: (position: string) => string,
  ): Promise<Found[]> {
    const precedes = (a: string, b: string): boolean => (descending ? a > b : a < b);
    // By partition, the position up to which it has been read.
    let unfinished = partitions.map((partition): [number, string?] => [partition]);
    let page: Found[] = [];
    let chunk = Math.min(limit, Math.ceil((2 * limit) / (prefixes.length * partitions.length)) + 1);
    const readChunks = async ([partition, after]: [number, string?]): Promise<
      [number, string?]
    > => {
      const low = after === undefined || descending ? from : boundAfter(after);
      const high = descending ? (after ?? to) : to;
      const range = { partition, key: this.#keys.entries(partition), low, high, prefixes };
      const found: Found[] = [];
      let reach: string | undefined;
      for (const [prefixAt, members] of await this.#reader.entries(range, chunk, descending)) {
        let position = '';
        for (const member of members) {
          position = member.toString('latin1', prefixes[prefixAt]?.length);
          found.push({ position, prefixAt, partition });
        }
        const isCut = members.length === chunk;
        if (isCut && (reach === undefined || precedes(position, reach))) reach = position;
      }
      for (const each of found) {
        if (reach === undefined || !precedes(reach, each.position)) page.push(each);
      }
      return [partition, reach];
    };
    while (unfinished.length > 0 && prefixes.length > 0 && chunk > 0) {
      const reaches = await Promise.all(unfinished.map(readChunks));
      page.sort((a, b) => (precedes(a.position, b.position) ? -1 : 1));
      page = firstOfEachRecord(page, limit, idOf);
      const end = page[limit - 1]?.position;
      unfinished = reaches.filter(([, reach]) => reach && (!end || precedes(reach, end)));
      chunk = Math.min(limit, chunk * GROWTH);
    }
    return page;
  }
}

/** An entry that moved between two reads may have been seen in both places. */
function firstOfEachRecord(found: Found[], limit: number, idOf: (it: string) => string): Found[] {
  const byId = new Map<string, Found>();
  for (const each of found) {
    if (byId.size >= limit) break;
    const id = idOf(each.position);
    if (!byId.has(id)) byId.set(id, each);
  }
  return [...byId.values()];
}
