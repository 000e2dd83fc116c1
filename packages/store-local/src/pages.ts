// Paged reads of due entries and indexes: a page from each ordered range, merged.

import {
  AFTER_KEYS,
  boundAfter,
  type DueEntry,
  type DueQuery,
  type IndexHit,
  type IndexQuery,
  splitPosition,
} from '#core';
import { duePrefix, idAt, indexPrefix, position, sortableNumber } from './keys.js';
import type { OrderedMap } from './ordered-map.js';
import type { Placing } from './records.js';

interface Found<Source, Value> {
  source: Source;
  position: string;
  value: Value;
}

export function readDuePage(map: OrderedMap, query: DueQuery): DueEntry[] {
  const { partitions, until, after, limit } = query;
  const page = mergeRanges<number, Placing>(map, partitions, duePrefix, {
    from: after && boundAfter(position(after.at, after.id)),
    to: sortableNumber(Math.floor(until) + 1),
    limit,
  });
  return page.map(({ position, value: [at, partition] }) => ({
    id: idAt(position),
    partition,
    at,
  }));
}

export function readIndexPage(map: OrderedMap, query: IndexQuery): IndexHit[] {
  const page = mergeRanges<string, number>(map, query.names, indexPrefix, query);
  return page.map(({ source: name, position, value: partition }) => ({
    ...splitPosition(position),
    partition,
    name,
  }));
}

function mergeRanges<Source, Value>(
  map: OrderedMap,
  sources: Source[],
  prefixOf: (source: Source) => string,
  { from: low = '', to: high = AFTER_KEYS, descending = false, limit }: Omit<IndexQuery, 'names'>,
): Found<Source, Value>[] {
  const page: Found<Source, Value>[] = [];
  for (const source of new Set(sources)) {
    const prefix = prefixOf(source);
    const entries = map.range<Value>(prefix + low, prefix + high, limit, descending);
    if (entries.length === 0) continue;
    for (const [key, value] of entries) {
      page.push({ source, position: key.slice(prefix.length), value });
    }
    page.sort((a, b) => (a.position < b.position === descending ? 1 : -1));
    page.splice(limit);
    // Once the page is full, later ranges are read only as far as its last entry.
    const last = page[limit - 1]?.position;
    if (last !== undefined && descending) low = boundAfter(last);
    else if (last !== undefined) high = last;
  }
  return page;
}
