// The rules of the port's four operations. The Redis store's apply.lua keeps the same rules.

import type {
  Batch,
  ClaimOperation,
  CommitOperation,
  IndexEntry,
  Operation,
  Outcome,
  RecordAddress,
  Writer,
} from '#core';
import { markKey, recordKey, rowPrefix } from './keys.js';
import { epochIn } from './membership.js';
import { copyBytes, type OrderedMap } from './ordered-map.js';
import { contentOf, deleteRange, type RecordEntry, replaceRecord } from './records.js';

export function applyBatch(map: OrderedMap, { writer, round, operations }: Batch): Outcome[] {
  if (epochIn(map) !== writer.epoch) return operations.map(() => 'epochOver');
  const mark = markKey(writer.number);
  if (round < (map.get<number>(mark) ?? 0)) return operations.map(() => 'unknown');
  map.set(mark, round);
  let previous: Outcome | undefined;
  return operations.map((operation) => {
    previous = applyOperation(map, writer, operation, previous);
    return previous;
  });
}

export function hasDeadOwner(record: RecordEntry, writer: Writer): boolean {
  if (record.state === 'released' || isOf(record, writer)) return false;
  if (record.epoch !== writer.epoch) return true;
  return record.owner <= writer.counter && !writer.live.includes(record.owner);
}

function isOf(record: RecordEntry, writer: Writer): boolean {
  return record.owner === writer.number && record.epoch === writer.epoch;
}

function hasEntry(record: RecordEntry, { name, key }: IndexEntry): boolean {
  return contentOf(record).entries.some((entry) => entry.name === name && entry.key === key);
}

function isVacant(record: RecordEntry, writer: Writer): boolean {
  return record.state === 'released' || hasDeadOwner(record, writer);
}

function applyOperation(
  map: OrderedMap,
  writer: Writer,
  operation: Operation,
  previous: Outcome | undefined,
): Outcome {
  const record = map.get<RecordEntry>(recordKey(operation.id));
  switch (operation.kind) {
    case 'claim':
      return claim(map, writer, operation, record);
    case 'commit':
      return commit(map, writer, operation, record, previous);
    case 'defer':
      if (record?.wakeAt !== operation.from) return 'refused';
      replaceRecord(map, operation, record, { ...record, wakeAt: operation.to });
      return 'done';
    case 'purge':
      if (!record || !isVacant(record, writer)) return 'refused';
      if (!hasEntry(record, operation.entry)) return 'refused';
      replaceRecord(map, operation, record, undefined);
      return 'done';
  }
}

function emptyRecord({ partition }: RecordAddress, writer: Writer, token: number): RecordEntry {
  return {
    partition,
    state: 'claimed',
    epoch: writer.epoch,
    owner: writer.number,
    token,
    number: 0,
    deaths: 0,
    wakeAt: null,
    index: null,
    body: null,
  };
}

function claim(
  map: OrderedMap,
  writer: Writer,
  operation: ClaimOperation,
  record: RecordEntry | undefined,
): Outcome {
  const { token } = operation;
  let claimed = record ?? emptyRecord(operation, writer, token);
  if (record) {
    const vacant = isVacant(record, writer);
    if (!vacant && !(isOf(record, writer) && record.token <= token)) {
      return { claimed: false, owner: { epoch: record.epoch, number: record.owner } };
    }
    if (vacant || record.token !== token) {
      const deaths = record.deaths + (hasDeadOwner(record, writer) ? 1 : 0);
      const { epoch, number: owner } = writer;
      claimed = { ...record, state: 'claimed', epoch, owner, token, deaths };
    }
  }
  if (claimed !== record) replaceRecord(map, operation, record, claimed);
  return { claimed: true, number: claimed.number, ...contentOf(claimed) };
}

function commit(
  map: OrderedMap,
  writer: Writer,
  operation: CommitOperation,
  record: RecordEntry | undefined,
  previous: Outcome | undefined,
): Outcome {
  const { token, number, create, body, wakeAt, entries, release } = operation;
  const base = record ?? (create ? emptyRecord(operation, writer, token) : undefined);
  if (!base || !isOf(base, writer) || base.token !== token) return 'refused';
  if (number === base.number && base.state !== 'claimed') return 'done';
  if ((create && record) || base.state === 'released') return 'refused';
  if (number !== base.number + 1) return 'refused';
  if (operation.isConditional && previous !== 'done') return 'refused';

  const next: RecordEntry = { ...base, state: release ? 'released' : 'written', number };
  if (body !== undefined) next.body = body.length > 0 ? copyBytes(body) : null;
  if (wakeAt !== undefined) next.wakeAt = wakeAt;
  if (entries !== undefined) next.index = entries.map(({ name, key }) => ({ name, key }));
  next.deaths = operation.deaths ?? next.deaths;
  const deleted = release && !next.body;
  if (!deleted) writeRows(map, operation);
  replaceRecord(map, operation, record, deleted ? undefined : next);
  return 'done';
}

function writeRows(map: OrderedMap, operation: CommitOperation): void {
  const { id, deleteRows, putRows, newRows, deleteRanges } = operation;
  if (!(deleteRows || putRows || newRows || deleteRanges)) return;
  const prefix = rowPrefix(id);
  for (const key of deleteRows ?? []) map.delete(prefix + key);
  for (const rows of [putRows, newRows]) {
    for (const [key, value] of rows ?? []) map.set(prefix + key, copyBytes(value));
  }
  for (const [from, to] of deleteRanges ?? []) deleteRange(map, id, from, to);
}
