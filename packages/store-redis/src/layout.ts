// What is inside the keys, as in docs/stored-format.md: records, entries and rows.

import type { Incarnation, Row } from '#core';
import type { BlobWriter } from './blob.js';

/** A longer body has a key of its own, so that reading a header never costs much. */
export const SMALL_BODY_BYTES_MAX = 1024;

const RELEASED = 3;
const NUMBER_AT = 11;
const DEATHS_AT = 19;
const OWNER_AT = 23;

export interface DecodedRecord {
  released: boolean;
  owner: Incarnation;
  number: number;
  deaths: number;
  body: Uint8Array | undefined;
}

/** Reads the HEADER of prelude.lua. The body is copied, or it would pin the whole reply. */
export function decodeRecord(record: Buffer, largeBody: Buffer | undefined): DecodedRecord {
  const dueAt = OWNER_AT + 2 + record.readUInt16LE(OWNER_AT);
  const indexAt = dueAt + 1 + record.readUInt8(dueAt);
  const body = largeBody ?? record.subarray(indexAt + 2 + record.readUInt16LE(indexAt));
  const owner = record.toString('utf8', OWNER_AT + 2, dueAt);
  const colon = owner.indexOf(':');
  return {
    released: record[0] === RELEASED,
    owner: { epoch: owner.slice(colon + 1), number: Number(owner.slice(0, colon)) },
    number: record.readDoubleLE(NUMBER_AT),
    deaths: record.readUInt32LE(DEATHS_AT),
    body: body.length > 0 ? new Uint8Array(body) : undefined,
  };
}

/** An entry is a prefix, a sortable number and an id. Due entries have no index name. */
export function writeEntryPrefix(blob: BlobWriter, indexName: string | undefined): BlobWriter {
  return indexName === undefined ? blob.text('d') : blob.text('i').field(2, indexName);
}

/** A row is one member of a sorted set: its key, a zero byte and its value. */
export function writeRow(blob: BlobWriter, [key, value]: Row): void {
  const start = blob.begin(4);
  blob.text(key).byte(0).bytes(value).end(4, start);
}

/** A zero byte in a bound would reach into a row's value. No key sorts between it and a one. */
export function rowBound(key: string): string {
  return key.replaceAll('\0', '\x01');
}

export function decodeRow(member: Buffer): Row {
  const keyEnd = member.indexOf(0);
  return [member.toString('latin1', 0, keyEnd), new Uint8Array(member.subarray(keyEnd + 1))];
}
