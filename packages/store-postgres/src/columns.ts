// Arrays in PostgreSQL's binary form, and the words of its replies. pg would send an array as text,
// with every byte in hex, for the server to parse again.

import { fromByteString, type IndexEntry, toByteString } from '#core';

/** Bytes, or a string with one in each character. */
export type Bytes = Uint8Array | string;

const TYPES = { boolean: 16, bytea: 17, bigint: 20, int: 23, text: 25 };
const HEADER_BYTES = 20;
/** Ends the name in a stored entry. Neither it nor the next byte is ever in UTF-8. */
const NAME_END = '\xfe';

function arrayOf<Item>(
  type: number,
  items: readonly (Item | null)[],
  sizeOf: (item: Item) => number,
  write: (to: Buffer, item: Item, at: number) => void,
): Buffer {
  let size = HEADER_BYTES + 4 * items.length;
  for (const item of items) if (item !== null) size += sizeOf(item);
  const array = Buffer.allocUnsafe(size);
  let at = 0;
  // Dimensions, whether it may have nulls, type, length and first subscript.
  for (const field of [1, 1, type, items.length, 1]) at = array.writeInt32BE(field, at);
  for (const item of items) {
    const itemSize = item === null ? -1 : sizeOf(item);
    at = array.writeInt32BE(itemSize, at);
    if (item === null) continue;
    write(array, item, at);
    at += itemSize;
  }
  return array;
}

const lengthOf = (item: Bytes): number => item.length;

function writeBytes(to: Buffer, item: Bytes, at: number): void {
  if (typeof item !== 'string') to.set(item, at);
  else for (let i = 0; i < item.length; i++) to[at + i] = item.charCodeAt(i);
}

function writeBigint(to: Buffer, item: number, at: number): void {
  to.writeInt32BE(Math.floor(item / 2 ** 32), at);
  to.writeUInt32BE(item >>> 0, at + 4);
}

export function byteas(items: readonly (Bytes | null)[]): Buffer {
  return arrayOf(TYPES.bytea, items, lengthOf, writeBytes);
}

/** For ASCII alone. */
export function texts(items: readonly string[]): Buffer {
  return arrayOf(TYPES.text, items, lengthOf, writeBytes);
}

export function bigints(items: readonly (number | null)[]): Buffer {
  return arrayOf(TYPES.bigint, items, () => 8, writeBigint);
}

export function ints(items: readonly (number | null)[]): Buffer {
  return arrayOf(
    TYPES.int,
    items,
    () => 4,
    (to, item: number, at) => to.writeInt32BE(item, at),
  );
}

export function booleans(items: readonly boolean[]): Buffer {
  return arrayOf(
    TYPES.boolean,
    items,
    () => 1,
    (to, item: boolean, at) => to.writeUInt8(+item, at),
  );
}

/** A bound or a limit, as a bigint can hold it. */
export function whole(value: number): number {
  return Math.max(-Number.MAX_SAFE_INTEGER, Math.min(Number.MAX_SAFE_INTEGER, Math.floor(value)));
}

export function hexOf(text: string): string {
  return Buffer.from(text).toString('hex');
}

export function textOf(hex: string): string {
  return Buffer.from(hex, 'hex').toString();
}

export function keyOf(hex: string): string {
  return Buffer.from(hex, 'hex').toString('latin1');
}

/** In memory of its own, which a Buffer seldom is. */
export function bytesOf(hex: string): Uint8Array {
  const bytes = new Uint8Array(hex.length / 2);
  bytes.set(Buffer.from(hex, 'hex'));
  return bytes;
}

/** What each entry of this index starts with. */
export function indexStart(name: string): string {
  return toByteString(name) + NAME_END;
}

export function indexEnd(name: string): string {
  return `${toByteString(name)}\xff`;
}

/** Reads what `entries_text` in apply.sql gives. */
export function entriesOf(word: string): IndexEntry[] {
  if (word === '') return [];
  return word.split(',').map((hex) => {
    const entry = keyOf(hex);
    const end = entry.indexOf(NAME_END);
    return { name: fromByteString(entry.slice(0, end)), key: entry.slice(end + 1) };
  });
}
