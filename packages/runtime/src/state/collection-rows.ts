// Where a collection's entries lie among its grain's rows. This is part of the stored format.

import {
  AFTER_TEXT,
  type CollectionKind,
  checkOptionNames,
  countKey,
  countOfKey,
  InvalidKeyError,
  invalidOption,
  LimitError,
  type MapKey,
  type MapListOptions,
  numberKey,
  numberOfKey,
  type RowQuery,
  textKey,
  textOfKey,
  toWholeNumber,
  ValidationError,
} from '#core';

/**
 * What a field holds in place of a collection. It is never changed. The id is drawn at the first
 * write, and again after the collection is emptied, so rows that wait to be deleted are never seen.
 */
export type Head = readonly [
  kind: CollectionKind,
  id: string,
  /** Of a log, its first position. */
  first: number,
  /** Of a log, its next position. Of a map, its count of writes. */
  end: number,
];

export const EMPTY_HEADS: Record<CollectionKind, Head> = {
  map: ['map', '', 0, 0],
  log: ['log', '', 0, 0],
};

export const COLLECTION_ID_LENGTH = 8;
const PREFIX_LENGTH = 2 + COLLECTION_ID_LENGTH;
const KEY_BYTES_MAX = 1024;
const LOG_OPTION_NAMES = ['from', 'to', 'reverse', 'limit'];

/** No other stored field is an array. */
export function isHead(value: unknown): value is Head {
  return Array.isArray(value);
}

export function rowPrefix(id: string): string {
  return `c/${id}`;
}

export function logRowKey(id: string, position: number): string {
  return rowPrefix(id) + countKey(position);
}

/** What follows the prefix in the row of a map's key. */
export function mapRowSuffix(key: unknown): string {
  if (typeof key === 'number' && !Number.isNaN(key)) return `n${numberKey(key)}`;
  if (typeof key !== 'string' || !key.isWellFormed()) {
    const given = typeof key === 'string' ? 'half a surrogate pair' : describeKey(key);
    throw new InvalidKeyError(`A StoredMap's key must be a string or a number, but got ${given}.`);
  }
  const bytes = key.length > KEY_BYTES_MAX ? key : textKey(key);
  if (bytes.length <= KEY_BYTES_MAX) return `s${bytes}`;
  throw new LimitError(
    `A StoredMap's key may take ${KEY_BYTES_MAX} bytes, with two for each \\0 or \\x01. ` +
      'Use a hash of this one.',
  );
}

export function keyOfRow(kind: CollectionKind, row: string): MapKey {
  if (kind === 'log') return countOfKey(row.slice(PREFIX_LENGTH));
  const key = row.slice(PREFIX_LENGTH + 1);
  return row[PREFIX_LENGTH] === 'n' ? numberOfKey(key) : textOfKey(key);
}

export function checkPosition(position: unknown, what: string): number {
  if (Number.isInteger(position) || position === Infinity) return position as number;
  throw new ValidationError(`${what} must be a whole number, but got ${describeKey(position)}.`);
}

/** The rows that `list(options)` gives. */
export function queryFor([kind, id, first, end]: Head, options: MapListOptions = {}): RowQuery {
  const isLog = kind === 'log';
  checkOptionNames(options, isLog ? LOG_OPTION_NAMES : ['prefix', ...LOG_OPTION_NAMES], 'list()');
  const { prefix, from, to, reverse = false, limit = Infinity } = options;
  if (typeof reverse !== 'boolean') throw invalidOption('reverse', 'true or false', reverse);
  if (prefix !== undefined && typeof prefix !== 'string')
    throw invalidOption('prefix', 'a string', prefix);
  const keyOf = (bound: unknown): string =>
    isLog
      ? countKey(Math.max(first, Math.min(end, checkPosition(bound, 'A bound of list()'))))
      : mapRowSuffix(bound);
  const start = prefix === undefined ? '' : mapRowSuffix(prefix);
  const [low, high] = isLog ? [countKey(first), countKey(end)] : [start, start + AFTER_TEXT];
  const lows = [low, from === undefined ? low : keyOf(from)].sort();
  const highs = [high, to === undefined ? high : keyOf(to)].sort();
  return {
    from: rowPrefix(id) + lows[1],
    to: rowPrefix(id) + highs[0],
    descending: reverse,
    limit: limit === Infinity ? limit : toWholeNumber(limit, 'limit', 0),
  };
}

function describeKey(key: unknown): string {
  return typeof key === 'number' || key === null ? `${key}` : typeof key;
}
