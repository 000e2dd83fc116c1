// Pages of due entries and of indexes. A page merges many sorted ranges: it reads a little of each,
// then more of only those that may still reach into the page.

import { ALL_PARTITIONS, type IndexQuery } from '#core';
import { BlobWriter, readSortable, SORTABLE_BYTES } from './blob.js';
import type { Keys } from './keys.js';
import { writeEntryPrefix } from './layout.js';
import type { MemberRange, Reader } from './reader.js';

export interface Entry<Name> {
  id: string;
  partition: number;
  name: Name;
  score: number;
}

/** An entry without its prefix, as a string of bytes, which sorts as the port orders entries. */
type Position = string;

type Bounds = Pick<MemberRange, 'low' | 'high'>;

interface Source<Name> {
  name: Name;
  prefix: Buffer;
  partition: number;
  /** What is left to read. Partitions share one until they find entries. */
  bounds: Bounds;
  /** The last position read. */
  after: Position | undefined;
}

const GROWTH = 4;

function prefixOf(name: string | undefined): Buffer {
  return writeEntryPrefix(new BlobWriter(64), name).finish();
}

function positionOf(score: number, id: string): Position {
  return new BlobWriter(64).sortable(score).text(id).finish().toString('latin1');
}

/** `[` includes the position, and `(` leaves it out. */
function bound(bracket: '[' | '(', prefix: Buffer, position: Position): Buffer {
  return Buffer.from(bracket + prefix.toString('latin1') + position, 'latin1');
}

function boundsOf(
  prefix: Buffer,
  after: Position | undefined,
  low: Position,
  high: Position,
  descending: boolean,
): Bounds {
  return {
    low: after === undefined || descending ? bound('[', prefix, low) : bound('(', prefix, after),
    high: bound('(', prefix, descending ? (after ?? high) : high),
  };
}

export class EntryPages {
  readonly #reader: Reader;
  readonly #keys: Keys;

  constructor(reader: Reader, keys: Keys) {
    this.#reader = reader;
    this.#keys = keys;
  }

  /** The name `undefined` stands for the due entries. */
  async read<Name extends string | undefined>(
    names: Name[],
    partitions: number[],
    { from, to, after, descending = false, limit }: Omit<IndexQuery, 'names'>,
  ): Promise<Entry<Name>[]> {
    const low = positionOf(Math.ceil(from ?? -Infinity), '');
    const high = positionOf(Math.floor(to ?? Infinity) + 1, '');
    const precedes = (a: Position, b: Position): boolean => (descending ? a > b : a < b);
    let start = after && positionOf(after.score, after.id);
    if (start !== undefined && precedes(start, descending ? high : low)) start = undefined;
    let sources = [...new Set(names)].flatMap((name): Source<Name>[] => {
      const prefix = prefixOf(name);
      const bounds = boundsOf(prefix, start, low, high, descending);
      return [...new Set(partitions)].map((partition) => ({
        name,
        prefix,
        partition,
        bounds,
        after: start,
      }));
    });

    let page: { position: Position; source: Source<Name> }[] = [];
    let chunk = Math.min(limit, Math.ceil((2 * limit) / sources.length) + 1);
    while (sources.length > 0 && chunk > 0) {
      const unfinished: Source<Name>[] = [];
      const readChunk = async (source: Source<Name>): Promise<void> => {
        const range = this.#rangeOf(source.partition, source.bounds);
        const members = await this.#reader.entries(range, chunk, descending);
        for (const member of members) {
          source.after = member.toString('latin1', source.prefix.length);
          page.push({ position: source.after, source });
        }
        if (members.length < chunk) return;
        source.bounds = boundsOf(source.prefix, source.after, low, high, descending);
        unfinished.push(source);
      };
      await Promise.all(sources.map(readChunk));
      page.sort((a, b) => (precedes(a.position, b.position) ? -1 : 1));
      page = firstOfEachRecord(page, limit);
      const end = page[limit - 1]?.position;
      sources = unfinished.filter(({ after = '' }) => end === undefined || precedes(after, end));
      chunk = Math.min(limit, chunk * GROWTH);
    }
    return page.map(({ position, source: { name, partition } }) => {
      const bytes = Buffer.from(position, 'latin1');
      return {
        id: bytes.toString('utf8', SORTABLE_BYTES),
        partition,
        name,
        score: readSortable(bytes, 0),
      };
    });
  }

  async count(name: string): Promise<number> {
    const bounds = boundsOf(prefixOf(name), undefined, '', '\xff', false);
    const counts = await Promise.all(
      ALL_PARTITIONS.map((partition) => this.#reader.count(this.#rangeOf(partition, bounds))),
    );
    return counts.reduce((sum, count) => sum + count);
  }

  #rangeOf(partition: number, { low, high }: Bounds): MemberRange {
    return { partition, key: this.#keys.entries(partition), low, high };
  }
}

/** An entry that moved between two reads may have been seen in both places. */
function firstOfEachRecord<Found extends { position: Position }>(
  found: Found[],
  limit: number,
): Found[] {
  const byId = new Map<string, Found>();
  for (const each of found) {
    if (byId.size >= limit) break;
    const id = each.position.slice(SORTABLE_BYTES);
    if (!byId.has(id)) byId.set(id, each);
  }
  return [...byId.values()];
}
