// Stores a record so that its due entry, its index entry and its rows never disagree with it.

import type { IndexEntry, RecordAddress } from '#core';
import {
  AFTER_TEXT,
  countKey,
  duePrefix,
  indexKey,
  position,
  recordKey,
  rowPrefix,
} from './keys.js';
import type { OrderedMap } from './ordered-map.js';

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
  index: IndexEntry | null;
  body: Uint8Array | null;
}

/** The value of a due entry or an index entry. */
export type Placing = [score: number, partition: number];

export function sameIndexEntry(a: IndexEntry | null, b: IndexEntry | null): boolean {
  return a?.name === b?.name && a?.score === b?.score;
}

/** Replaces `before` with `after`. With no `after`, the rows go too. */
export function replaceRecord(
  map: OrderedMap,
  address: RecordAddress,
  before: RecordEntry | undefined,
  after: RecordEntry | undefined,
): void {
  moveDueEntry(map, address, before?.wakeAt ?? null, after?.wakeAt ?? null);
  moveIndexEntry(map, address, before?.index ?? null, after?.index ?? null);
  if (after) {
    map.set(recordKey(address.id), after);
  } else {
    map.delete(recordKey(address.id));
    clearRows(map, address.id);
  }
}

function clearRows(map: OrderedMap, id: string): void {
  const prefix = rowPrefix(id);
  for (const [key] of map.range(prefix, prefix + AFTER_TEXT, Infinity)) map.delete(key);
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

function moveIndexEntry(
  map: OrderedMap,
  { id, partition }: RecordAddress,
  from: IndexEntry | null,
  to: IndexEntry | null,
): void {
  if (sameIndexEntry(from, to)) return;
  if (from) {
    map.delete(indexKey(from, id));
    addToCount(map, from.name, -1);
  }
  if (to) {
    map.set(indexKey(to, id), [to.score, partition]);
    addToCount(map, to.name, 1);
  }
}

function addToCount(map: OrderedMap, name: string, change: number): void {
  const key = countKey(name);
  const count = (map.get<number>(key) ?? 0) + change;
  if (count === 0) map.delete(key);
  else map.set(key, count);
}
