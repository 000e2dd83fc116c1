// Makes the keys of rows and index entries, which sort as the values in them do. These functions
// are part of the stored format.

import type { ByteKey, IndexHit, IndexQuery } from './store.js';

/** Sorts after any text, since UTF-8 never has this byte. */
export const AFTER_TEXT = '\xff';

/** Sorts after any key or position. */
export const AFTER_KEYS: string = AFTER_TEXT.repeat(1101);

const NOT_ASCII = /[\u0080-\uffff]/;
const TIME_DIGITS = 11;
let [lastCount, lastCountKey] = [Number.NaN, ''];
const bits = new DataView(new ArrayBuffer(8));

/** The UTF-8 bytes of well-formed text, one in each character. */
export function toByteString(text: string): string {
  return NOT_ASCII.test(text) ? Buffer.from(text).toString('latin1') : text;
}

export function fromByteString(bytes: string): string {
  return NOT_ASCII.test(bytes) ? Buffer.from(bytes, 'latin1').toString() : bytes;
}

/** Sorts by code point, and keeps prefixes. */
export function textKey(text: string): ByteKey {
  return toByteString(text).replaceAll('\x01', '\x01\x02').replaceAll('\0', '\x01\x01');
}

export function textOfKey(key: ByteKey): string {
  return fromByteString(key).replaceAll('\x01\x01', '\0').replaceAll('\x01\x02', '\x01');
}

/** For a time or a position: a whole number from 0 to 2^53 - 1. */
export function countKey(count: number): ByteKey {
  // Many in a row are of the same millisecond, and base 36 is slow for a number so large.
  if (count !== lastCount) lastCountKey = count.toString(36).padStart(TIME_DIGITS, '0');
  lastCount = count;
  return lastCountKey;
}

export function countOfKey(key: ByteKey): number {
  return Number.parseInt(key.slice(0, TIME_DIGITS), 36);
}

/** For any number but NaN. The two zeros are one. */
export function numberKey(value: number): ByteKey {
  bits.setFloat64(0, Math.abs(value));
  const magnitude = bits.getBigUint64(0);
  return (2n ** 63n + (value < 0 ? -magnitude : magnitude)).toString(16).padStart(16, '0');
}

export function numberOfKey(key: ByteKey): number {
  const signed = BigInt(`0x${key}`) - 2n ** 63n;
  bits.setBigUint64(0, signed < 0n ? -signed : signed);
  return signed < 0n ? -bits.getFloat64(0) : bits.getFloat64(0);
}

/** The least bound that is greater than this key or position. */
export function boundAfter(key: string): string {
  return `${key}\0`;
}

export function positionOf({ key, id }: Pick<IndexHit, 'key' | 'id'>): string {
  return `${key}\0${toByteString(id)}`;
}

export function splitPosition(position: string): Pick<IndexHit, 'key' | 'id'> {
  const end = position.indexOf('\0');
  return { key: position.slice(0, end), id: fromByteString(position.slice(end + 1)) };
}

/** What is left of a query after this hit, in its direction of travel. */
export function queryAfter(query: IndexQuery, hit?: Pick<IndexHit, 'key' | 'id'>): IndexQuery {
  if (hit === undefined) return query;
  const { from = '', to, descending } = query;
  const position = positionOf(hit);
  if (descending) return to !== undefined && to < position ? query : { ...query, to: position };
  return from > position ? query : { ...query, from: boundAfter(position) };
}

/** The bounds of the entries whose keys are counts from `first` to `last`, both inclusive. */
export function countsBetween(first = 0, last = Infinity): Pick<IndexQuery, 'from' | 'to'> {
  const bound = (count: number): string =>
    count > Number.MAX_SAFE_INTEGER ? AFTER_TEXT : countKey(Math.max(0, count));
  return { from: bound(Math.ceil(first)), to: bound(Math.floor(last) + 1) };
}
