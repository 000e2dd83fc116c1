// What a user's grain stores in its record.

import { IncompatibleError, packRecord, type Recurrence, unpackRecord } from '#core';
import type { StoredFields } from './fields.js';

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
];

export type GrainRecord = [
  version: number,
  fields: StoredFields | null,
  reminders: StoredReminder[] | null,
  /** When the earliest marker may be dropped. `null` if there are no markers. */
  sweepAt: number | null,
];

export function packGrainRecord(record: GrainRecord): Uint8Array | undefined {
  return (record[1] ?? record[2] ?? record[3]) === null ? undefined : packRecord(record);
}

export function unpackGrainRecord(bytes: Uint8Array): GrainRecord {
  const record = unpackRecord(bytes) as GrainRecord;
  const isList = (part: unknown): boolean => part === null || Array.isArray(part);
  const isSound =
    Array.isArray(record) &&
    Number.isInteger(record[0]) &&
    isList(record[1]) &&
    isList(record[2]) &&
    (record[2] ?? []).every((each) => Array.isArray(each) && Number.isSafeInteger(each[3])) &&
    (record[3] === null || Number.isSafeInteger(record[3]));
  if (isSound) return record;
  throw new IncompatibleError('A stored record is damaged, or is of a later release.');
}
