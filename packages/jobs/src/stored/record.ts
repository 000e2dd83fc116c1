// A run's record: one array, whose order is part of the stored format. Add fields at the end.

import { type Headers, IncompatibleError, packRecord, type Row, unpackRecord } from '#core';
import { isFinished, parkedShelf, type Shelf } from '../names.js';
import type { Link } from '../protocol.js';
import type { RunStatus, StepKind } from '../types/run.js';
import type { LogTail } from './log.js';

const VERSION = 1;
/** A larger input or outcome lives in a row, so that it is written once and read on demand. */
const INLINE_BYTES_MAX = 4096;
const IN_ROW = new Uint8Array(0);
export const VALUE_ROWS = { input: 'v/input', outcome: 'v/outcome' } as const;
export const OPEN_STEPS_SHOWN = 16;

export type OpenStepSummary = [
  step: number,
  kind: StepKind,
  name: string,
  runId: string | undefined,
  until: number | undefined,
];

/** An attempt has ended, and takes effect once its children have been told. */
export interface Ending {
  next: 'succeeded' | 'failed' | 'canceled' | 'retry' | 'continue';
  /** Which children are canceled. */
  reach: 'none' | 'awaited' | 'all';
  force?: boolean;
  /** The steps whose uncaught failure ended it. */
  blamed?: number[];
}

export class RunRecord {
  job = '';
  isDurable = false;
  status: RunStatus = 'pending';
  /** Rises with each change, so that a watcher can wait for the next. */
  revision = 0;
  attempt = 0;
  /** An attempt has begun and not ended. */
  isAttemptOpen = false;
  input: Uint8Array = IN_ROW;
  /** The result, or the latest error. */
  outcome: Uint8Array | undefined;
  createdAt = 0;
  startedAt: number | undefined;
  finishedAt: number | undefined;
  priority = 0;
  headers: Headers | undefined;
  parent: Link | undefined;
  isTriggered: boolean | undefined;
  /** Names this life and generation. Children's ids derive from it. */
  nonce: string | undefined;
  history: LogTail | undefined;
  steps: number | undefined;
  /** How many results the handler has been given. Unset until it has run. */
  seen: number | undefined;
  openSteps: OpenStepSummary[] | undefined;
  /** The children of open steps below this will send their outcomes. */
  subscribedBelow: number | undefined;
  isNamed: boolean | undefined;
  /** It waits in the store for any silo with a free slot. */
  isParked: boolean | undefined;
  notBefore: number | undefined;
  queue: string | undefined;
  /** Names its request for a permit, and then the permit. */
  ticket: string | undefined;
  /** Where the request waits, once the queue has stored it. */
  place: [gate: string, row: string] | undefined;
  feed: LogTail | undefined;
  progress: Uint8Array | undefined;
  subscribers: Link[] | undefined;
  notAfter: number | undefined;
  expiresAt: number | undefined;
  dedupe: string | undefined;
  isUncancelable: boolean | undefined;
  /** Why it is being canceled. */
  cancelReason: string | undefined;
  /** Cancel reaches the children of steps below this. */
  cancelBelow: number | undefined;
  owesCancels: boolean | undefined;
  ending: Ending | undefined;
  /** Attempts that were spent before the last `resume()`. */
  attemptsForgiven: number | undefined;
  resumeToken: string | undefined;
  /** Its parent asked for it again while it was still being canceled. */
  restartsAfterCancel: boolean | undefined;
  /** Silos whose code lacks a patch that the history has. */
  outdatedSilos: string[] | undefined;
  /** It is no run, but an id that a grain gave out before `dedupe` made it join this one. */
  aliasOf: string | undefined;
}

export function packRun(run: RunRecord): Uint8Array {
  const fields = [
    VERSION,
    run.job,
    run.isDurable,
    run.status,
    run.revision,
    run.attempt,
    run.isAttemptOpen,
    isLarge(run.input) ? IN_ROW : run.input,
    isLarge(run.outcome) ? IN_ROW : run.outcome,
    run.createdAt,
    run.startedAt,
    run.finishedAt,
    run.priority,
    run.headers,
    run.parent,
    run.isTriggered,
    run.nonce,
    run.history,
    run.steps,
    run.seen,
    run.openSteps,
    run.subscribedBelow,
    run.isNamed,
    run.isParked,
    run.notBefore,
    run.queue,
    run.ticket,
    run.place,
    run.feed,
    run.progress,
    run.subscribers,
    run.notAfter,
    run.expiresAt,
    run.dedupe,
    run.isUncancelable,
    run.cancelReason,
    run.cancelBelow,
    run.owesCancels,
    run.ending,
    run.attemptsForgiven,
    run.resumeToken,
    run.restartsAfterCancel,
    run.outdatedSilos,
    run.aliasOf,
  ];
  while (fields[fields.length - 1] === undefined) fields.pop();
  return packRecord(fields);
}

/** In the order of their declaration, which `packRun` follows. */
const FIELD_NAMES = Object.keys(new RunRecord());

export function unpackRun(bytes: Uint8Array): RunRecord {
  const fields = unpackVersioned(bytes, 'run');
  const run = new RunRecord();
  const target = run as unknown as Record<string, unknown>;
  for (let i = 0; i < fields.length; i++) target[FIELD_NAMES[i] as string] = fields[i];
  return run;
}

export function packVersioned(...fields: unknown[]): Uint8Array {
  return packRecord([VERSION, ...fields]);
}

export function unpackVersioned(bytes: Uint8Array, what: string): unknown[] {
  const fields = unpackRecord(bytes);
  if (Array.isArray(fields) && fields.shift() === VERSION) return fields;
  throw new IncompatibleError(
    `A stored ${what} is damaged, or was written by a newer version of Windrow. Upgrade to read it.`,
  );
}

export function isLarge(value: Uint8Array | undefined): boolean {
  return value !== undefined && value.length > INLINE_BYTES_MAX;
}

export function hasValuesInRows(run: RunRecord): boolean {
  return run.input.length === 0 || run.outcome?.length === 0;
}

export const VALUE_ROWS_QUERY = { from: 'v/', to: 'v0', limit: 2 };

export function takeValueRows(run: RunRecord, rows: Row[]): void {
  for (const [key, value] of rows) {
    const field = key === VALUE_ROWS.input ? 'input' : 'outcome';
    if (run[field]?.length === 0) run[field] = value;
  }
}

export function shelfOf(run: RunRecord): Shelf {
  const { status } = run;
  if (run.aliasOf !== undefined) return 'alias';
  if (!isFinished(status)) return run.isParked ? parkedShelf(run.priority) : status;
  return run.isNamed && (status === 'succeeded' || status === 'canceled') ? `${status}+` : status;
}
