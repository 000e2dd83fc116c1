// What is inside the keys, as in docs/stored-format.md: records, entries and rows.

import { countKey, type Incarnation, type IndexEntry, type RecordContent, type Row } from '#core';
import { type BlobWriter, readSortable } from './blob.js';

/** A longer body has a key of its own, so that reading a header never costs much. */
export const SMALL_BODY_BYTES_MAX = 1024;

const RELEASED = 3;
const HAS_ROWS_AT = 2;
const NUMBER_AT = 11;
const DEATHS_AT = 19;
const OWNER_AT = 23;
/** Leads the one entry of a record of format 1, which has a score in place of a key. */
const SCORED_ENTRY = 'i'.charCodeAt(0);

export const DUE_PREFIX = 'd';

export interface DecodedRecord extends RecordContent {
  released: boolean;
  owner: Incarnation;
  number: number;
  wakeAt: number | undefined;
  mayHaveRows: boolean;
}

/** Reads the HEADER of prelude.lua. The body is copied, or it would pin the whole reply. */
export function decodeRecord(record: Buffer, largeBody: Buffer | undefined): DecodedRecord {
  const dueAt = OWNER_AT + 2 + record.readUInt16LE(OWNER_AT);
  const indexAt = dueAt + 1 + record.readUInt8(dueAt);
  const bodyAt = indexAt + 2 + record.readUInt16LE(indexAt);
  const body = largeBody ?? record.subarray(bodyAt);
  const owner = record.toString('utf8', OWNER_AT + 2, dueAt);
  const colon = owner.indexOf(':');
  return {
    released: record[0] === RELEASED,
    owner: { epoch: owner.slice(colon + 1), number: Number(owner.slice(0, colon)) },
    number: record.readDoubleLE(NUMBER_AT),
    wakeAt: indexAt > dueAt + 1 ? readSortable(record, dueAt + 1 + DUE_PREFIX.length) : undefined,
    mayHaveRows: record[HAS_ROWS_AT] === 1,
    deaths: record.readUInt32LE(DEATHS_AT),
    entries: decodeEntries(record, indexAt + 2, bodyAt),
    body: body.length > 0 ? new Uint8Array(body) : undefined,
  };
}

function decodeEntries(record: Buffer, from: number, to: number): IndexEntry[] {
  const entries: IndexEntry[] = [];
  for (let at = from; at < to; ) {
    const keyAt = at + 3 + record.readUInt16LE(at + 1);
    const name = record.toString('utf8', at + 3, keyAt);
    if (record[at] === SCORED_ENTRY) return [{ name, key: countKey(readSortable(record, keyAt)) }];
    at = record.indexOf(0, keyAt) + 1;
    entries.push({ name, key: record.toString('latin1', keyAt, at - 1) });
  }
  return entries;
}

/** An index entry is this, its key, a zero byte and its record's id. */
export function writeIndexPrefix(blob: BlobWriter, name: string): BlobWriter {
  return blob.text('e').field(2, name);
}

/** A row is one member of a sorted set: its key, a zero byte and its value. */
export function writeRow(blob: BlobWriter, [key, value]: Row): void {
  const start = blob.begin(4);
  blob.key(key).byte(0).bytes(value).end(4, start);
}

/** A zero byte in a bound would reach into a row's value. No key sorts between it and a one. */
export function rowBound(key: string): string {
  const zeroAt = key.indexOf('\0');
  return zeroAt < 0 ? key : `${key.slice(0, zeroAt)}\x01`;
}

export function decodeRow(member: Buffer): Row {
  const keyEnd = member.indexOf(0);
  return [member.toString('latin1', 0, keyEnd), new Uint8Array(member.subarray(keyEnd + 1))];
}
