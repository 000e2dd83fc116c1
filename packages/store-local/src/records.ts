// Stores a record so that its due entry, its index entries and its rows never disagree with it.

import {
  AFTER_KEYS,
  countKey,
  type IndexEntry,
  type RecordAddress,
  type RecordContent,
} from '#core';
import {
  duePrefix,
  indexKey,
  indexPrefix,
  position,
  recordKey,
  rowPrefix,
  sizeKey,
} from './keys.js';
import { copyBytes, type OrderedMap, PAGE_BYTES_MAX, untilBytes } from './ordered-map.js';

/** At a time, which bounds what is in memory. */
const DELETED_ROWS_MAX = 1_000;

/** The one entry of a record of format 1, until it is migrated. */
interface ScoredEntry {
  name: string;
  score: number;
}

export interface RecordEntry {
  partition: number;
  /** What the last owner last did. Only a write can be repeated. */
  state: 'claimed' | 'written' | 'released';
  epoch: string;
  owner: number;
  token: number;
  number: number;
  deaths: number;
  wakeAt: number | null;
  index: readonly IndexEntry[] | ScoredEntry | null;
  body: Uint8Array | null;
}

/** The value of a due entry. */
export type Placing = [at: number, partition: number];

export function contentOf({ body, index, deaths }: RecordEntry): RecordContent {
  const entries = (index === null ? [] : [index].flat()).map((entry) => ({
    name: entry.name,
    key: 'key' in entry ? entry.key : countKey(entry.score),
  }));
  return { body: body ? copyBytes(body) : undefined, entries, deaths };
}

/** Replaces `before` with `after`. With no `after`, the rows go too. */
export function replaceRecord(
  map: OrderedMap,
  address: RecordAddress,
  before: RecordEntry | undefined,
  after: RecordEntry | undefined,
): void {
  moveDueEntry(map, address, before?.wakeAt ?? null, after?.wakeAt ?? null);
  moveIndexEntries(map, address, before?.index ?? null, after?.index ?? null);
  if (after) {
    map.set(recordKey(address.id), after);
  } else {
    map.delete(recordKey(address.id));
    deleteRange(map, address.id, '', AFTER_KEYS);
  }
}

export function deleteRange(map: OrderedMap, id: string, from: string, to: string): void {
  const prefix = rowPrefix(id);
  for (;;) {
    const isLast = untilBytes(PAGE_BYTES_MAX);
    const page = map.range(prefix + from, prefix + to, DELETED_ROWS_MAX, false, isLast);
    if (page.length === 0) return;
    for (const [key] of page) map.delete(key);
  }
}

function moveDueEntry(
  map: OrderedMap,
  { id, partition }: RecordAddress,
  from: number | null,
  to: number | null,
): void {
  if (from === to) return;
  if (from !== null) map.delete(duePrefix(partition) + position(from, id));
  if (to !== null) map.set(duePrefix(partition) + position(to, id), [to, partition]);
}

function moveIndexEntries(
  map: OrderedMap,
  { id, partition }: RecordAddress,
  from: RecordEntry['index'],
  to: RecordEntry['index'],
): void {
  if (from === to) return;
  const keyOf = (entry: IndexEntry | ScoredEntry): string =>
    'key' in entry ? indexKey(entry, id) : indexPrefix(entry.name) + position(entry.score, id);
  const gone = new Map([from ?? []].flat().map((entry) => [keyOf(entry), entry.name]));
  for (const entry of [to ?? []].flat()) {
    if (gone.delete(keyOf(entry))) continue;
    map.set(keyOf(entry), partition);
    addToCount(map, entry.name, 1);
  }
  for (const [key, name] of gone) {
    map.delete(key);
    addToCount(map, name, -1);
  }
}

function addToCount(map: OrderedMap, name: string, change: number): void {
  const key = sizeKey(name);
  const count = (map.get<number>(key) ?? 0) + change;
  if (count === 0) map.delete(key);
  else map.set(key, count);
}
