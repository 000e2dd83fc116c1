// A run's record, its stored form, and what follows from it.

import { type Headers, IncompatibleError, packRecord, unpackRecord } from '#core';
import { parkedShelf, type Shelf } from '../names.js';
import type { Asker, Encoded, Link, RunSpec } from '../protocol.js';
import type { Tags } from '../types/job.js';
import type { RunStatus, StepKind } from '../types/run.js';
import type { Entry } from './entries.js';
import type { FeedItem, Log, RowReader } from './log.js';

const VERSION = 1;
const RUN_VERSION = 2;
const NEW_LIFE: Life = { phase: { tag: 'waiting' }, attempt: 0, forgiven: 0 };
/** A larger input or outcome lives in a row, so that it is written once and read on demand. */
const INLINE_BYTES_MAX = 4096;
const IN_ROW = new Uint8Array(0);
export const VALUE_ROWS = 'v/';
export const STEPS_SHOWN = 16;

export type End = 'succeeded' | 'failed' | 'canceled';

/** `isKept` marks a failed cleanup that nobody can resume, and that must not expire unseen. */
export type Phase =
  /** For its next attempt: for `at`, if it has one, and then for a permit and a slot. */
  | { tag: 'waiting'; at?: number }
  | { tag: 'active' }
  /** Failed, and can be resumed. */
  | { tag: 'paused'; at: number }
  /** The handler no longer counts, and the code that it left behind winds down. */
  | { tag: 'leaving'; at: number; to: End | 'continued'; isKept?: boolean }
  | { tag: 'over'; at: number; to: End; isKept?: boolean };

export interface Life {
  readonly phase: Phase;
  readonly attempt: number;
  /** Attempts that were spent before the last `resume()`. */
  readonly forgiven: number;
  readonly cancelReason?: string;
}

export type StepSummary = [
  step: number,
  kind: StepKind,
  name: string,
  runId: string | undefined,
  until: number | undefined,
];

/** Those that it waits for; its triggered ones too; or all, without waiting for their handlers. */
export type Reach = 'awaited' | 'all' | 'force';

export class RunFields {
  // Set when the run is made.
  job = '';
  isDurable = false;
  createdAt = 0;
  priority = 0;
  headers?: Headers;
  queue?: string;
  parent?: Asker;
  /** Its parent did not wait for it at first. */
  isTriggered?: boolean;
  isNamed?: boolean;
  /** Of a run with an `id`: the hash of its input as given, and the call that made it. */
  digest?: string;
  creator?: string;
  notAfter?: number;
  expiresAt?: number;
  dedupe?: string;
  tags?: Tags;
  debounced?: RunSpec['debounced'];
  /** The debounced run that must end before this one starts. */
  heldBy?: string;
  isUncancelable?: boolean;
  /** It is no run, but an id that a grain gave out before `dedupe` made it join this one. */
  aliasOf?: string;
  /** The run that it is a rerun or a fork of. */
  origin?: Link;

  life: Life = NEW_LIFE;
  /** The status of a run whose phase doesn't settle it. */
  activity: 'pending' | 'running' | 'suspended' = 'pending';
  startedAt?: number;
  /** Its parent has waited for it, so only that parent resumes it. */
  isAwaited?: boolean;
  /** The latest of its parent's rounds that it has followed. */
  round?: number;
  /** Of the last resume or cancel, so that its repeat does nothing. */
  orderToken?: string;
  /** Silos whose code lacks a patch that the history has. */
  outdatedSilos?: string[];
  subscribers?: Asker[];
  /** Its reruns and forks. With any, it is never resumed. */
  successors?: Link[];
  /** It is no run any more, but the marker of one. Its descendants are erased by the time it is done. */
  deletion?: 'begun' | 'done';

  /** Rises with each change, so that a watcher can wait for the next. */
  revision = 0;
  input: Encoded = IN_ROW;
  /** The result, or the latest error. */
  outcome?: Encoded;
  feed?: Log<FeedItem>;
  progress?: Encoded;

  /** Names this life and generation. Children's ids derive from it. */
  nonce?: string;
  history?: Log<Entry>;
  steps?: number;
  /** How many it has yielded. */
  items?: number;
  /** How many deliveries the handler has been given. Unset until it has run. */
  seen?: number;
  /** Something has come that only the handler, in memory, can decide about. */
  hasNews?: boolean;
  openSteps?: StepSummary[];
  redo?: StepSummary[];
  stopped?: StepSummary[];
  /** Calls that have no answer, and why. An unsent one has certainly reached no host. */
  stalls?: [step: number, reason: string, isUnsent: boolean][];
  /** How the start of the history is read, if an earlier version wrote it. */
  earlier?: unknown[];
  /** The children of open steps below this will send their outcomes. */
  subscribedBelow?: number;
  /** Which children have yet to be asked to stop. */
  owedStop?: Reach;

  /** It waits in the store for any silo with a free slot. */
  isParked?: boolean;
  /** Names its request for a permit, and then the permit. */
  ticket?: string;
  /** Where the request waits, once the queue has stored it. */
  place?: [gate: string, row: string];
  /** The permit whose start a rate limit was last to count. */
  startedWith?: string;
}

export type RunRecord = Readonly<RunFields>;

/** The stored order. Add new ones at its end. A loop over names would be several times slower. */
function fieldsOf(run: RunRecord, life: unknown): unknown[] {
  // biome-ignore format: several to a line
  return [
    RUN_VERSION, life, inline(run.input), inline(run.outcome), run.job, run.isDurable, run.activity,
    run.revision, run.createdAt, run.startedAt, run.priority, run.parent, run.isAwaited, run.nonce,
    run.history, run.steps, run.seen, run.openSteps, run.subscribedBelow, run.hasNews, run.headers,
    run.isTriggered, run.isNamed, run.digest, run.creator, run.isParked, run.queue, run.ticket,
    run.place, run.feed, run.progress, run.subscribers, run.notAfter, run.expiresAt, run.dedupe,
    run.isUncancelable, run.owedStop, run.redo, run.stopped, run.stalls, run.round, run.orderToken,
    run.outdatedSilos, run.aliasOf, run.earlier, run.items, run.origin, run.successors, run.deletion,
    run.tags, run.debounced, run.heldBy, run.startedWith,
  ];
}

/** The name of the field at each place. */
const NAMES = fieldsOf(new Proxy(new RunFields(), { get: (_, name) => name }), 'life') as string[];

export function runFromFields(fields: unknown[]): RunFields {
  if (fields[0] !== RUN_VERSION) throw unreadable('run');
  const run = new RunFields();
  for (let at = 2; at < fields.length; at++) Reflect.set(run, NAMES[at] as string, fields[at]);
  const [tag, attempt, forgiven, at, to, isKept, cancelReason] = fields[1] as never[];
  run.life = { phase: { tag, at, to, isKept }, attempt, forgiven, cancelReason } as never;
  return run;
}

export function packRun(run: RunRecord): Uint8Array {
  const { phase, attempt, forgiven, cancelReason } = run.life;
  const { tag, at, to, isKept } = phase as Extract<Phase, { tag: 'over' }>;
  const fields = fieldsOf(run, [tag, attempt, forgiven, at, to, isKept, cancelReason]);
  while (fields[fields.length - 1] === undefined) fields.pop();
  return packRecord(fields);
}

function inline(value: Encoded | undefined): Encoded | undefined {
  return isLarge(value) ? IN_ROW : value;
}

export function packVersioned(...fields: unknown[]): Uint8Array {
  return packRecord([VERSION, ...fields]);
}

export function unpackVersioned(bytes: Uint8Array, what: string): unknown[] {
  const fields = unpackRecord(bytes);
  if (Array.isArray(fields) && fields.shift() === VERSION) return fields;
  throw unreadable(what);
}

export function unreadable(what: string): IncompatibleError {
  return new IncompatibleError(
    `A stored ${what} is damaged, or was written by a newer version of Windrow. Upgrade to read it.`,
  );
}

export function isLarge(value: Encoded | undefined): boolean {
  return value !== undefined && value.length > INLINE_BYTES_MAX;
}

export function hasValuesInRows(run: RunRecord): boolean {
  return run.input.length === 0 || run.outcome?.length === 0;
}

export async function readValues(run: RunFields, readRows: RowReader): Promise<void> {
  if (!hasValuesInRows(run)) return;
  for (const [key, value] of await readRows({ from: VALUE_ROWS, to: 'v0', limit: 2 })) {
    const field = key.slice(VALUE_ROWS.length) as 'input' | 'outcome';
    if (run[field]?.length === 0) run[field] = value;
  }
}

/** How the run has ended for those who wait for it. Code that it left behind may still be at work. */
export function endOf({ phase }: Life): End | undefined {
  if (phase.tag === 'paused') return 'failed';
  if (phase.tag === 'over') return phase.to;
  if (phase.tag !== 'leaving') return undefined;
  return phase.to === 'succeeded' || phase.to === 'failed' ? phase.to : undefined;
}

export function statusOf({ life, activity, isParked }: RunRecord): RunStatus {
  return endOf(life) ?? (life.phase.tag === 'waiting' || isParked ? 'pending' : activity);
}

export function finishedAtOf({ life }: RunRecord): number | undefined {
  return endOf(life) && (life.phase as { at: number }).at;
}

/** Nothing more happens to it, and it asks nothing more of anyone. */
export function isAtRest(run: RunRecord): boolean {
  return run.life.phase.tag === 'over' && run.owedStop === undefined;
}

/** It comes to rest by itself, once its code has wound down. */
export function isWindingDown({ life, owedStop }: RunRecord): boolean {
  const isCanceling = life.cancelReason !== undefined && !endOf(life);
  return isCanceling || life.phase.tag === 'leaving' || owedStop !== undefined;
}

/** It has calls to make, which nothing else would remember. */
export function hasErrands({ owedStop, deletion }: RunRecord): boolean {
  return owedStop !== undefined || deletion === 'begun';
}

/** How many of its steps a fork has taken along. */
export function forkedStepsOf({ successors = [] }: RunRecord): number {
  return successors.reduce((most, [, , steps = 0]) => Math.max(most, steps), 0);
}

/** What starts a rerun. The record must have its values. */
export function specToRepeat(run: RunRecord): RunSpec {
  const { job, input, priority, headers, tags, life, history } = run;
  const spec: RunSpec = { job, input, priority, headers, tags };
  // A run that failed before its first attempt may hold an input that its schema refused.
  if (life.attempt > 0 || history || endOf(life) !== 'failed') spec.isValidated = true;
  return spec;
}

/** A failure that stays until someone deals with it. */
export function isUnresolved({ isDurable, life: { phase } }: RunRecord): boolean {
  return isDurable && (phase.tag === 'paused' || ('isKept' in phase && phase.isKept === true));
}

/** Whether the run may yet ask for the outcome of this step. It lists only its first open steps. */
export function mayAwait(run: RunRecord | undefined, nonce: string, step: number): boolean {
  if (run?.nonce !== nonce || isAtRest(run)) return false;
  const open = run.openSteps ?? [];
  return open.some(([id]) => id === step) || step > (open[STEPS_SHOWN - 1]?.[0] ?? Infinity);
}

export function shelfOf(run: RunRecord): Shelf {
  if (run.aliasOf !== undefined) return 'alias';
  if (run.deletion) return 'deleted';
  const end = endOf(run.life);
  if (end === undefined) return run.isParked ? parkedShelf(run.priority) : statusOf(run);
  return (end === 'failed' ? isUnresolved(run) : run.isNamed) ? `${end}+` : end;
}

/** The runs that stand between this one and its end, as far as its record lists them. */
export function runsAwaitedBy({ aliasOf, heldBy, life, openSteps = [] }: RunRecord): string[] {
  if (aliasOf !== undefined) return [aliasOf];
  if (heldBy !== undefined && !endOf(life)) return [heldBy];
  const awaited = openSteps.filter(([, kind]) => kind === 'run' || kind === 'result');
  return endOf(life) ? [] : awaited.flatMap(([, , , runId]) => runId ?? []);
}
