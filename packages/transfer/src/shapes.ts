// Renames types in one record. These are the stored shapes that name a type in plain text, or hash
// an id. All else is left to the rewriter.

import {
  type IndexEntry,
  isSystemType,
  packRecord,
  type Row,
  splitGrainId,
  unpackRecord,
} from '#core';
import { RUN } from '#jobs/names';
import { DEAD_LETTER_TYPE, letterEntries, packEnvelope, unpackEnvelope } from '#runtime/stored';
import type { Rewriter } from './rewrite.js';
import type { Part } from './snapshot.js';

const SENDER_MARKER_ROWS = 's/';
const RUN_VALUE_ROWS = 'v/';
const RUN_BROOD_ROWS = 'g/';

/** An intent is a whole commit, which waits for its transaction's outcome. */
type Annex = [
  decisions: [attempt: string, preparedIds: string[]][],
  intent?: [note: [attempt: string, deciderId: string], commit: Commit],
];

type Commit = [
  body: Uint8Array | undefined,
  wakeAt: unknown,
  entries: IndexEntry[] | undefined,
  deleteRows: unknown,
  putRows: Row[] | undefined,
  newRows: Row[] | undefined,
  ...rest: unknown[],
];

export function renamePart(rewriter: Rewriter, [id, rows, content]: Part): Part {
  const { type } = splitGrainId(id);
  const part: Part = [rewriter.id(id), rows.map((row) => renameRow(rewriter, type, row))];
  if (content === undefined) return part;
  const [body, entries, ...rest] = content;
  const renamed = renameBody(rewriter, type, body);
  part[2] = [renamed, renameEntries(rewriter, type, entries, renamed), ...rest];
  return part;
}

function renameBody(rewriter: Rewriter, type: string, body: Uint8Array): Uint8Array {
  const envelope = unpackEnvelope(body);
  const scope = { nestsValues: isSystemType(type), hasSteps: type === RUN };
  const content = envelope.content && rewriter.bytes(envelope.content, scope);
  const annex = envelope.annex && renameAnnex(rewriter, type, envelope.annex);
  return content === envelope.content && !annex
    ? body
    : packEnvelope({ ...envelope, annex, content });
}

/** Transactions that were cut short go on in the copy, and find each other's records by id. */
function renameAnnex(rewriter: Rewriter, type: string, bytes: Uint8Array): Uint8Array {
  const annex = unpackRecord(bytes) as Annex;
  const [decisions, intent] = annex;
  for (const decision of decisions) decision[1] = decision[1].map((id) => rewriter.id(id));
  if (intent === undefined) return packRecord(annex);
  const [note, [body, wakeAt, entries, deleteRows, putRows, newRows, ...rest]] = intent;
  const renameRows = (rows?: Row[]): Row[] | undefined =>
    rows?.map((row) => renameRow(rewriter, type, row));
  const newBody = body && renameBody(rewriter, type, body);
  const newEntries = entries && renameEntries(rewriter, type, entries, newBody);
  note[1] = rewriter.id(note[1]);
  intent[1] = [
    newBody,
    wakeAt,
    newEntries,
    deleteRows,
    renameRows(putRows),
    renameRows(newRows),
    ...rest,
  ];
  return packRecord(annex);
}

function renameEntries(
  rewriter: Rewriter,
  type: string,
  entries: readonly IndexEntry[],
  body: Uint8Array | undefined,
): IndexEntry[] {
  // A dead letter is found by hashes of its sender's and its receiver's ids.
  const fresh = type === DEAD_LETTER_TYPE ? letterEntries(unpackEnvelope(body).content) : [];
  return entries.map(
    ({ name, key }) => fresh.find((it) => it.name === name) ?? { name: rewriter.name(name), key },
  );
}

function renameRow(rewriter: Rewriter, type: string, [key, value]: Row): Row {
  const isRun = type === RUN;
  if (key.startsWith(SENDER_MARKER_ROWS) && !isSystemType(type)) {
    // It looks at its sender's rows, to learn that a message can no longer come again.
    const marker = unpackRecord(value) as [reviewAt: number, senderId: string];
    return [key, packRecord(marker.with(1, rewriter.id(marker[1])))];
  }
  if (key.startsWith(RUN_BROOD_ROWS) && isRun) {
    // The calls of a history that is gone, which a delete has their grains forget.
    const brood = unpackRecord(value) as [nonce: string, runIds: string[], calls?: [string][]];
    for (const call of brood[2] ?? []) call[0] = rewriter.call(call[0]);
    return [key, packRecord(brood)];
  }
  const hasSteps = isRun && !key.startsWith(RUN_VALUE_ROWS);
  return [key, rewriter.bytes(value, { nestsValues: isSystemType(type), hasSteps })];
}
