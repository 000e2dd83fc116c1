// The entries of a history. They are the same in memory as in the store: arrays that start with a tag.

import type { Encoded, StartOptions } from '../protocol.js';
import type { StepKind } from '../types/run.js';

export const Tag = {
  step: 0,
  result: 1,
  event: 2,
  cancel: 3,
  failure: 4,
  /** Only version 0.1 wrote this. */
  reused: 5,
  kept: 6,
  given: 7,
  stop: 8,
  tell: 9,
  release: 10,
  resume: 11,
  leave: 12,
  again: 13,
  joined: 14,
  fork: 15,
} as const;

type Of<Name extends keyof typeof Tag, Fields extends unknown[] = []> = [
  tag: (typeof Tag)[Name],
  at: number,
  ...Fields,
];

/** Stored with a step, and not compared on replay. */
export interface StepDetails extends StartOptions {
  /** Of a sleep, or of a wait's timeout. */
  waitMs?: number;
  /** The end of a sleep that a pause does not move. */
  until?: number;
  /** What a step of kind `value` gave. */
  value?: number | string;
  /** The step waits for a run that this one did not start. */
  isForeign?: true;
  /** Of a call: what its key ends in, if not 0, and when its grain forgets that key, if ever. */
  key?: [suffix: number, expiresAt: number | undefined];
  /** Stands for whichever step is asked for here, and refuses it for this reason. */
  refusal?: string;
  /** The earlier step whose result it was given. */
  reuses?: number;
}

/** A held step has not started. A cleanup was asked for in a shield, or after the cancel was told. */
export type StepMode = 'held' | 'cleanup';

/**
 * A `refusal` is Windrow's own. A failed `child` waits to be resumed, and the failure of a run that
 * was only `joined` is read again. `canceled` is never redone.
 */
export type Fault = 'error' | 'refusal' | 'child' | 'joined' | 'canceled';

type Bytes = Encoded | undefined;
type Asked = [kind: StepKind, name: string, input?: Bytes, details?: StepDetails, mode?: StepMode];

/** `cause` is how many deliveries the handler had been given by then. */
export type StepEntry = Of<'step', [id: number, cause: number, ...Asked]>;
/** What a step gave. A `result` is next for the handler, and a `kept` one waits to be `given`. */
export type ResultEntry = Of<'result' | 'kept', [step: number, fault: Fault | false, value: Bytes]>;
/** An event that an earlier generation took has no payload: only its token still matters. */
export type EventEntry = Of<'event', [token: string, name: string, payload: Bytes]>;
/** `stop` asks all that has started to stop. `tell` also rejects `steps`, by default all open. */
export type StopEntry = Of<'stop' | 'tell', [reason: string, steps?: number[]]>;

export type Entry =
  | StepEntry
  | ResultEntry
  | EventEntry
  | StopEntry
  | Of<'cancel', [reason: string]>
  | Of<'given' | 'reused', [step: number]>
  /** The held steps start. */
  | Of<'release'>
  /** `turn` is how many deliveries the handler had been given. A mismatch has none. */
  | Of<'failure', [attempt: number, error: Bytes, redo: number[], turn?: number]>
  | Of<'resume', [redo: number[]]>
  /** The handler no longer counts, and what is open is left behind. */
  | Of<'leave', [turn: number]>
  /** A record failed, and is tried again at `dueAt`. */
  | Of<'again', [step: number, error: Encoded, dueAt: number]>
  /** All steps so far are that run's, whose history was cut at `cutAt`. */
  | Of<'fork', [runId: string, cutAt: number]>
  /** `dedupe` gave the step this run. */
  | Of<'joined', [step: number, runId: string]>;
