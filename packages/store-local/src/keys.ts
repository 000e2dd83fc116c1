// The key layout, as in docs/stored-format.md. Keys sort as the port orders its pages, and users'
// text is either last in a key or led by its length, so no two keys can be confused.

import { fromByteString, type IndexEntry, positionOf, toByteString } from '#core';

export const FORMAT_KEY = 'f';
export const CLUSTER_KEY = 'm';
export const LEASES_KEY = 'l';
export const RECORD_PREFIX = 'r';
export const ROW_PREFIX = 'w';
export const DUE_PREFIX = 'd';
export const INDEX_PREFIX = 'i';
export const MARK_PREFIX = 's';
const COUNT_PREFIX = 'c';

const NUMBER_LENGTH = 7;
const NUMBER_BOUND = 2 ** 53;

function withLength(text: string): string {
  const bytes = toByteString(text);
  return String.fromCharCode(bytes.length >> 8, bytes.length & 255) + bytes;
}

/** Big-endian and offset by 2^55, so that negative times sort first. */
export function sortableNumber(value: number): string {
  const bounded = Math.max(-NUMBER_BOUND, Math.min(NUMBER_BOUND, value));
  const high = Math.floor(bounded / 2 ** 32) + 2 ** 23;
  const low = bounded >>> 0;
  return String.fromCharCode(
    high >> 16,
    (high >> 8) & 255,
    high & 255,
    low >>> 24,
    (low >> 16) & 255,
    (low >> 8) & 255,
    low & 255,
  );
}

/** Where an entry sorts among the due entries. */
export function position(score: number, id: string): string {
  return sortableNumber(score) + toByteString(id);
}

export function idAt(entryPosition: string): string {
  return fromByteString(entryPosition.slice(NUMBER_LENGTH));
}

export function recordKey(id: string): string {
  return RECORD_PREFIX + toByteString(id);
}

export function rowPrefix(id: string): string {
  return ROW_PREFIX + withLength(id);
}

export function duePrefix(partition: number): string {
  return DUE_PREFIX + String.fromCharCode(partition);
}

export function indexPrefix(name: string): string {
  return INDEX_PREFIX + withLength(name);
}

export function indexKey(entry: IndexEntry, id: string): string {
  return indexPrefix(entry.name) + positionOf({ key: entry.key, id });
}

export function sizeKey(name: string): string {
  return COUNT_PREFIX + toByteString(name);
}

export function markKey(writerNumber: number): string {
  return MARK_PREFIX + writerNumber;
}
