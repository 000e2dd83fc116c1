// What a user's grain stores in its record.

import { IncompatibleError, packRecord, type Recurrence, type RowRange, unpackRecord } from '#core';
import { unpackEnvelope } from '../commit/envelope.js';
import type { StoredWork } from './works.js';

/** Names and values, in turn. Each value is a primitive, an encoded value or a collection's head. */
export type StoredFields = unknown[];

export type StoredReminder = [
  name: string,
  /** As the user gave it, encoded. */
  schedule: Uint8Array,
  recurrence: Recurrence | undefined,
  /** The earliest time that has had no successful tick. */
  dueAt: number,
  /** The rest are 0 unless that tick has failed. */
  attempts: number,
  retryAt: number,
  missed: number,
  /** Counted since the last tick that succeeded, over any number of due times. */
  failure?: [attempts: number, name: string, message: string],
];

export type StoredGrain = [
  version: number,
  fields: StoredFields | null,
  /** Or how many there are, if they are in rows. */
  reminders: StoredReminder[] | number | null,
  /** When the earliest marker may be dropped. `null` if there are no markers. */
  sweepAt: number | null,
  rare?: RareParts,
];

/** What few grains have. */
export interface RareParts {
  /** Rows that are yet to be deleted. */
  litter?: RowRange[];
  /** Its `@background` methods that are running. */
  works?: StoredWork[];
  /** It was deleted, and has not been called since. */
  erasure?: 'underWay' | 'done';
}

export function firesAt([, , , dueAt, attempts, retryAt]: StoredReminder): number {
  return attempts > 0 ? retryAt : dueAt;
}

export function mapFields(
  stored: StoredFields,
  map: (value: unknown) => unknown,
): Map<string, unknown> {
  if (stored.length % 2 !== 0) throw new IncompatibleError('A stored record is damaged.');
  const fields = new Map<string, unknown>();
  for (let at = 0; at < stored.length; at += 2) fields.set(`${stored[at]}`, map(stored[at + 1]));
  return fields;
}

export function packStoredGrain(record: StoredGrain): Uint8Array | undefined {
  return (record[1] ?? record[2] ?? record[3] ?? record[4]) == null
    ? undefined
    : packRecord(record);
}

/** What a record's body holds, if it is of a grain that is listed: one with fields or reminders. */
export function listedGrainIn(body: Uint8Array | undefined): StoredGrain | undefined {
  const { content } = unpackEnvelope(body);
  const stored = content && unpackStoredGrain(content);
  return (stored?.[1] ?? stored?.[2]) == null ? undefined : stored;
}

export function unpackStoredGrain(bytes: Uint8Array): StoredGrain {
  const record = unpackRecord(bytes) as StoredGrain;
  const isList = (part: unknown): boolean => part === null || Array.isArray(part);
  const isSound =
    Array.isArray(record) &&
    Number.isInteger(record[0]) &&
    isList(record[1]) &&
    (Array.isArray(record[2])
      ? record[2].every((each) => Array.isArray(each) && Number.isSafeInteger(each[3]))
      : Number.isSafeInteger(record[2] ?? 0)) &&
    (record[3] === null || Number.isSafeInteger(record[3]));
  if (isSound) return record;
  throw new IncompatibleError('A stored record is damaged, or is of a later release.');
}
