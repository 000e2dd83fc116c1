// What clients, parents and queues say to a run. Every call may arrive more than once.

import type { Headers } from '#core';
import type { ExtensionName } from '#runtime/extension';
import type { Tags } from './types/job.js';

/** A user's value, in the codec's bytes. A small one has a character for each, which is much cheaper. */
export type Encoded = Uint8Array | string;

/** A run's options, checked, with times in milliseconds. Absent ones are left out. */
export interface StartOptions {
  id?: string;
  /** With `id`: the hash of the input as given. */
  digest?: string;
  dedupe?: string;
  debounce?: [key: string, forMs: number];
  tags?: Tags;
  delayMs?: number;
  notBefore?: number;
  notAfter?: number;
  expiresAt?: number;
  priority?: number;
  headers?: Headers;
  isUncancelable?: true;
}

/** Whether its key decides which run a start gives. */
export function isFoundByKey(
  options: { dedupe?: unknown; debounce?: unknown } | undefined,
): boolean {
  return options?.dedupe !== undefined || options?.debounce !== undefined;
}

/** A step of another run. `round` rises each time that a resume does the step again. */
export type Asker = [runId: string, nonce: string, step: number, round: number];

/** The other end of a rerun, or of a fork from that index, which took so many steps along. */
export type Link = [runId: string, from: number | undefined, steps?: number];

export interface SuccessionOrder {
  runId: string;
  /** For a fork. */
  from: number | undefined;
  /** The caller saw the run as failed in this attempt. */
  failedAttempt?: number;
  /** The old run adds these, for the new one's spec. */
  eventKeys?: string[];
}

export interface RunSpec extends StartOptions {
  job: string;
  input: Encoded;
  parent?: Asker;
  /** The parent may ask for the result at any time, so the run is kept while the parent lives. */
  isTriggered?: true;
  /** With `id` and no parent: names the call, so that its repeat still counts as making the run. */
  creator?: string;
  /** The input has been through the schema. */
  isValidated?: true;
  /** Nobody could hear a refusal, so bad input makes a failed run. */
  isUnattended?: true;
  /** The parent was canceled before this run could start. */
  isCanceled?: true;
  origin?: Link;
  /** Of a fork: its first entries, packed. */
  history?: Uint8Array;
  /** Of a rerun or a fork: the keyed events that earlier generations took. */
  eventKeys?: string[];
  /** From a debounce key: its record, and the number of this batch of its triggers. */
  debounced?: [record: string, serial: number];
  /** The run of that key which must end first. */
  heldBy?: string;
}

/** A debounced run's answer to later triggers. */
export type Postponement = 'postponed' | 'begun' | 'ended';

/** The id of the run that a call made, or in an array, of one that it joined. */
export type Started = string | [joined: string];

export function idOf(started: Started): string {
  return typeof started === 'string' ? started : started[0];
}

/** Of a failure, `owner` is the nonce of the run's parent, or empty. */
export type Outcome = [
  status: 'succeeded' | 'failed' | 'canceled',
  value: Encoded,
  job: string,
  owner?: string,
];

/**
 * How a caller waits for the outcome. A subscriber is answered with `undefined` if the run takes
 * long, and is then sent the outcome as a durable message.
 */
export type Wait = 'no' | 'hold' | 'subscribe';

export interface CancelOrder {
  force: boolean;
  /** From a handle. A repeat must not give up a run whose cleanup has failed meanwhile. */
  token?: string;
  /** From a parent: applies only to its own child. */
  parent?: Asker;
  /** Makes the run, canceled, if its start has not arrived yet. */
  spec?: RunSpec;
}

export interface Limits {
  concurrency?: number;
  rateLimit?: { max: number; per: number };
  /** Those that hold for each key. */
  byKey?: Limits;
}

/** A run's request for a permit. */
export interface Application {
  runId: string;
  job: string;
  ticket: string;
  priority: number;
  /** A suspended attempt goes on: that is no start, so rate limits don't apply. */
  isResuming: boolean;
  limits: Limits;
  /** Names its keys. */
  line: string;
}

/** A permit for a run of this line. With `false` it is none, and the run is to apply again. */
export type Offer = [ticket: string, id: string, isCounted: boolean, line: string | false];

export type Advertised = [name: string, limits: Limits, gate?: string | null, keying?: string];

/** What a silo tells its peers of its settings. */
export interface JobsMetadata {
  /** How many attempts it runs at once. 0 if it hosts no job. */
  slots: number;
  /** Each queue that it declares, or that one of its jobs names. */
  queues: Advertised[];
  declared: string[];
  /** Each job that it hosts, with the queue that gives its permits. */
  jobs: Advertised[];
}

export const JOBS: ExtensionName<JobsMetadata> = { name: 'jobs' };
