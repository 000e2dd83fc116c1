// What peers say to each other. A frame is one flat array of messages, each led by its tag.

import type { Headers } from '#core';
import type { CallSource, Claim } from '../extension.js';
import type { SubscriptionKind } from './credit.js';

export const PROTOCOL_VERSION = 2;

/** Leads a frame between two silos, either way, with a `Testimony` and a null. */
export const SEEN = 0;

/** Caller to silo. */
export const Ask = {
  /** id, type, key, method, args, timeoutMs (0 for none), extras */
  call: 1,
  /** id */
  cancel: 2,
  /** type, key: the caller has seen a refusal, and has stopped sending to that grain here. */
  flush: 3,
  /** id, trail */
  probe: 4,
  ping: 5,
  /** id, bytes: a subscription has room for so much more. */
  credit: 6,
} as const;

/** Silo to caller. Each is followed by two fields. */
export const Answer = {
  /** id, value */
  value: 1,
  /** id, error */
  error: 2,
  /** id, a silo to try: the call did not run. */
  redirect: 3,
  /** id, a silo to try: the call may have run. */
  unknown: 4,
  /** id, stream number */
  stream: 5,
  /** type, key */
  flushed: 6,
  pong: 7,
  /** The silo has stopped, and no unanswered call has run. */
  goodbye: 8,
  /** id, error: it is the outcome of the call's key, or what a web call's turn threw. Only for those. */
  storedError: 9,
  /** id, bytes: news for a subscription, whose call stays open. */
  push: 10,
} as const;

export type Verdict = (typeof Answer)['value' | 'error' | 'stream' | 'storedError'];
export type Refusal = (typeof Answer)['redirect' | 'unknown'];

/** What few calls have. */
export interface CallExtras {
  /** Other than a method call: a wake, durable messages, a stream's next item, and so on. */
  kind?: 'wake' | 'deliver' | 'revoke' | 'delete' | 'next' | 'close' | 'locking' | SubscriptionKind;
  headers?: Headers;
  /** Set in a transaction, for that extension to read. The answer is then plain data. */
  within?: unknown;
  /** Left out for a client. */
  source?: CallSource;
  /** A web caller's, encoded, if it has more than an id. It lasts for the call alone. */
  user?: Uint8Array;
  idempotencyKey?: string;
  /** In place of the arguments' own, as a schema may give others each time. */
  argsHash?: string;
  keyRetentionMs?: number;
  claim?: Claim;
  fresh?: true;
  liftsQuarantine?: true;
  /** A silo that had it fell silent. */
  hasMetSilence?: true;
}

/** A deadlock probe's path: each turn that waits for the next, from the one that sent it. */
export type Trail = [turnId: string, label: string][];

/** Leads the id of a transaction's probe, so that it is greater than any turn's. */
export const TRANSACTION_PROBE = '~';

/** Frames are sent at this size, so that the peer can start on them. */
export const FRAME_MESSAGES_MAX = 64;
export const FRAME_BYTES_TARGET = 256 * 1024;
