// Rows that name the children and calls of a history which is gone: that of an earlier generation, or
// of a run that is being deleted. They are all that leads a delete to them.

import { boundAfter, packRecord, type Row, unpackRecord } from '#core';
import { sortable } from '../names.js';
import type { RowReader } from './log.js';
import type { RunRecord } from './record.js';

/** A call to `Type.method`, and until when its grain may remember the outcome. */
export type Called = [name: string, key: string, token: string, step: number, until: number];

/** The runs that some steps of one generation started or joined, and the calls that they made. */
export type Brood = [nonce: string, runIds: string[], calls?: Called[]];

export const BROOD_ROWS = 'g/';
export const BROOD_ROWS_END = 'g0';

const BROOD_SIZE_MAX = 1000;
const ROWS_PER_READ = 16;

export function broodRowsFrom(time: number): string {
  return BROOD_ROWS + sortable(Math.max(0, Math.floor(time)), 9);
}

/** As many to a part as one row takes. */
export function inParts<Item>(items: Item[]): Item[][] {
  const length = Math.ceil(items.length / BROOD_SIZE_MAX);
  return Array.from({ length }, (_, i) =>
    items.slice(i * BROOD_SIZE_MAX, (i + 1) * BROOD_SIZE_MAX),
  );
}

/** Rows are in the order of `time`. `name` is unique. */
export function toBroodRow(brood: Brood, time: number, name: string): Row {
  return [broodRowsFrom(time) + name, packRecord(brood)];
}

export function broodOf([, value]: Row): Brood {
  return unpackRecord(value) as Brood;
}

export async function* readBroods(readRows: RowReader): AsyncGenerator<Brood> {
  for (let from = BROOD_ROWS; ; ) {
    const rows = await readRows({ from, to: BROOD_ROWS_END, limit: ROWS_PER_READ });
    yield* rows.map(broodOf);
    const last = rows[ROWS_PER_READ - 1];
    if (!last) return;
    from = boundAfter(last[0]);
  }
}

/** Those of the brood that are still stored, and that it started itself. */
export async function childrenIn(
  [nonce, runIds]: Brood,
  reader: { peek(runIds: string[]): Promise<(RunRecord | undefined)[]> },
): Promise<[runId: string, child: RunRecord][]> {
  const runs = await reader.peek(runIds);
  return runs.flatMap((run, i) =>
    run?.parent?.[1] === nonce && run.deletion !== 'done' ? [[runIds[i] as string, run]] : [],
  );
}
