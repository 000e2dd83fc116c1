// Paged reads of due entries and indexes: a page from each ordered range, merged.

import type { DueEntry, DueQuery, IndexHit, IndexQuery } from '#core';
import { duePrefix, idAt, indexPrefix, position, sortableNumber, successor } from './keys.js';
import type { OrderedMap } from './ordered-map.js';
import type { Placing } from './records.js';

interface Found<Source> {
  source: Source;
  position: string;
  placing: Placing;
}

export function readDuePage(map: OrderedMap, query: DueQuery): DueEntry[] {
  const { partitions, until, after, limit } = query;
  const page = mergeRanges(map, partitions, duePrefix, {
    to: until,
    after: after && { score: after.at, id: after.id },
    limit,
  });
  return page.map(({ position, placing: [at, partition] }) => ({
    id: idAt(position),
    partition,
    at,
  }));
}

export function readIndexPage(map: OrderedMap, query: IndexQuery): IndexHit[] {
  const page = mergeRanges(map, query.names, indexPrefix, query);
  return page.map(({ source: name, position, placing: [score, partition] }) => ({
    id: idAt(position),
    partition,
    name,
    score,
  }));
}

function mergeRanges<Source>(
  map: OrderedMap,
  sources: Source[],
  prefixOf: (source: Source) => string,
  { from, to, after, descending = false, limit }: Omit<IndexQuery, 'names'>,
): Found<Source>[] {
  let low = sortableNumber(Math.ceil(from ?? -Infinity));
  let high = sortableNumber(Math.floor(to ?? Infinity) + 1);
  const raiseLow = (bound: string): void => {
    if (successor(bound) > low) low = successor(bound);
  };
  const lowerHigh = (bound: string): void => {
    if (bound < high) high = bound;
  };
  const [moveStart, moveEnd] = descending ? [lowerHigh, raiseLow] : [raiseLow, lowerHigh];
  if (after) moveStart(position(after.score, after.id));

  const page: Found<Source>[] = [];
  for (const source of new Set(sources)) {
    const prefix = prefixOf(source);
    const entries = map.range<Placing>(prefix + low, prefix + high, limit, descending);
    if (entries.length === 0) continue;
    for (const [key, placing] of entries) {
      page.push({ source, position: key.slice(prefix.length), placing });
    }
    page.sort((a, b) => (a.position < b.position === descending ? 1 : -1));
    page.splice(limit);
    // Once the page is full, later ranges are read only as far as its last entry.
    const last = page[limit - 1];
    if (last) moveEnd(last.position);
  }
  return page;
}
