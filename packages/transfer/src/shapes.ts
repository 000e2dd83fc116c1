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
  return content === envelope.content ? body : packEnvelope({ ...envelope, content });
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
