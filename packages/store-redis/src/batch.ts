// Writes a batch for apply.lua, and reads its reply.

import type {
  CommitOperation,
  IndexEntry,
  Operation,
  Outcome,
  RecordAddress,
  Row,
  Sighting,
  Writer,
} from '#core';
import { BlobWriter } from './blob.js';
import type { Keys } from './keys.js';
import {
  DUE_PREFIX,
  decodeRecord,
  rowBound,
  SMALL_BODY_BYTES_MAX,
  writeIndexPrefix,
  writeRow,
} from './layout.js';

/** Deletes a record if it has a dead owner and no body. */
export interface SweepOperation extends RecordAddress {
  kind: 'sweep';
}

export type ScriptOperation = Operation | SweepOperation;

type Exception = [place: number, outcome: number, record?: Buffer, largeBody?: Buffer];

export type ApplyReply = number | [writeCount: number, ...exceptions: Exception[]];

const KIND = { claim: 1, commit: 2, create: 3, defer: 4, purge: 5, sweep: 6 } as const;
const BODY = { same: 0, small: 1, large: 2 } as const;
const SAME_ENTRY = '=';
const PLAIN_OUTCOMES: Outcome[] = ['done', 'refused', 'unknown', 'full', 'epochOver'];
const SAME_DEATHS = 255;
const GRANTED = 5;
const NO_BYTES = new Uint8Array(0);
const USUAL_OPERATION_BYTES = 192;

/** The script's arguments after the life. A sweep has no round. */
export function encodeBatch(
  keys: Keys,
  writer: Writer,
  round: number | undefined,
  seen: Sighting[],
  operations: ScriptOperation[],
): Buffer[] {
  const blob = new BlobWriter((operations.length + 1) * USUAL_OPERATION_BYTES);
  blob.field(2, writer.epoch).field(1, `${writer.number}`);
  blob.field(1, `${round ?? ''}`).double(writer.counter);
  blob.field(4, `,${writer.live.join()},`).uint32(operations.length).uint32(seen.length);
  for (const [, life, count] of seen) blob.field(1, life).double(count);
  for (const { id, partition } of operations) {
    const start = blob.begin(2);
    blob.bytes(keys.recordPrefix(partition)).text(id).end(2, start);
  }
  const largeBodies: Buffer[] = [];
  for (const operation of operations) {
    if (operation.kind === 'commit') writeCommit(blob, operation, largeBodies);
    else writeOther(blob, operation);
  }
  return [blob.finish(), ...largeBodies];
}

export function decodeOutcomes(reply: ApplyReply, count: number): Outcome[] {
  const outcomes = new Array<Outcome>(count);
  if (typeof reply === 'number') return outcomes.fill(PLAIN_OUTCOMES[reply] as Outcome);
  outcomes.fill('done');
  for (let at = 1; at < reply.length; at++) {
    const [place, code, record, largeBody] = reply[at] as Exception;
    if (!record) {
      outcomes[place - 1] = PLAIN_OUTCOMES[code] as Outcome;
      continue;
    }
    const { owner, number, deaths, body, entries } = decodeRecord(record, largeBody);
    outcomes[place - 1] =
      code === GRANTED
        ? { claimed: true, number, deaths, body, entries }
        : { claimed: false, owner };
  }
  return outcomes;
}

function writeDue(blob: BlobWriter, size: 1 | 2, at: number): void {
  const start = blob.begin(size);
  blob.text(DUE_PREFIX).sortable(at).end(size, start);
}

function writeEntries(blob: BlobWriter, entries: readonly IndexEntry[]): void {
  const start = blob.begin(2);
  for (const { name, key } of entries) writeIndexPrefix(blob, name).key(key).byte(0);
  blob.end(2, start);
}

function writeCommit(blob: BlobWriter, commit: CommitOperation, largeBodies: Buffer[]): void {
  const { body, wakeAt, entries } = commit;
  const isLarge = body !== undefined && body.length > SMALL_BODY_BYTES_MAX;
  const changesRows =
    commit.deleteRows?.length ||
    commit.putRows?.length ||
    commit.newRows?.length ||
    commit.deleteRanges?.length;
  blob
    .byte(commit.create ? KIND.create : KIND.commit)
    .byte(commit.isConditional ? 1 : 0)
    .byte(commit.release ? 1 : 0)
    .byte(commit.deaths ?? SAME_DEATHS)
    .byte(isLarge ? BODY.large : body ? BODY.small : BODY.same)
    .byte(changesRows ? 1 : 0)
    .double(commit.token)
    .double(commit.number);
  if (typeof wakeAt === 'number') writeDue(blob, 1, wakeAt);
  else blob.field(1, wakeAt === null ? '' : SAME_ENTRY);
  if (entries) writeEntries(blob, entries);
  else blob.field(2, SAME_ENTRY);
  blob.field(2, body && !isLarge ? body : NO_BYTES);
  if (isLarge) largeBodies.push(Buffer.from(body.buffer, body.byteOffset, body.length));
  if (changesRows) writeRows(blob, commit);
}

/** A row's value is part of its member, so a put is a delete and an add. */
function writeRows(blob: BlobWriter, commit: CommitOperation): void {
  const { deleteRows, putRows, newRows, deleteRanges = [] } = commit;
  let deleted = deleteRows ?? [];
  let added: Row[] = newRows ?? [];
  if (putRows?.length) {
    const lastPuts = new Map(putRows);
    deleted = [...deleted, ...lastPuts.keys()];
    added = [...lastPuts, ...added];
  }
  blob.uint32(deleted.length).uint32(added.length).uint32(deleteRanges.length);
  for (const key of deleted) blob.keyField(key);
  for (const row of added) writeRow(blob, row);
  for (const bound of deleteRanges.flat()) blob.keyField(rowBound(bound));
}

/** Every operation has a commit's fields, so that the script reads each in one step. */
function writeOther(blob: BlobWriter, operation: Exclude<ScriptOperation, CommitOperation>): void {
  blob.byte(KIND[operation.kind]).byte(0).uint32(0);
  blob.double(operation.kind === 'claim' ? operation.token : 0).double(0);
  if (operation.kind === 'defer') {
    writeDue(blob, 1, operation.to);
    writeDue(blob, 2, operation.from);
  } else if (operation.kind === 'purge') {
    writeEntries(blob.field(1, ''), [operation.entry]);
  } else {
    blob.field(1, '').field(2, '');
  }
  blob.field(2, '');
}
