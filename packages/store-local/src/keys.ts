// The key layout, as in docs/stored-format.md. Keys sort as the port orders its pages, and users'
// text is either last in a key or led by its length, so no two keys can be confused.

import type { IndexEntry } from '#core';

export const FORMAT_KEY = 'f';
export const CLUSTER_KEY = 'm';
export const LEASES_KEY = 'l';
export const RECORD_PREFIX = 'r';
export const ROW_PREFIX = 'w';
export const DUE_PREFIX = 'd';
export const INDEX_PREFIX = 'i';
export const MARK_PREFIX = 's';
const COUNT_PREFIX = 'c';

/** Sorts after any text, since UTF-8 never has this byte. */
export const AFTER_TEXT = '\xff';

const NUMBER_LENGTH = 7;
const NUMBER_BOUND = 2 ** 53;
const NOT_ASCII = /[\u0080-\uffff]/;

export function toByteString(text: string): string {
  return NOT_ASCII.test(text) ? Buffer.from(text).toString('latin1') : text;
}

export function fromByteString(bytes: string): string {
  return NOT_ASCII.test(bytes) ? Buffer.from(bytes, 'latin1').toString() : bytes;
}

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

/** Where an entry sorts among the due entries, or within an index. */
export function position(score: number, id: string): string {
  return sortableNumber(score) + toByteString(id);
}

export function idAt(entryPosition: string): string {
  return fromByteString(entryPosition.slice(NUMBER_LENGTH));
}

/** The least key that is greater than this one. */
export function successor(key: string): string {
  return `${key}\0`;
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
  return indexPrefix(entry.name) + position(entry.score, id);
}

export function countKey(name: string): string {
  return COUNT_PREFIX + toByteString(name);
}

export function markKey(writerNumber: number): string {
  return MARK_PREFIX + writerNumber;
}
