// What the parts of a transaction say to each other, and store. All of it is plain data.

import { type Captured, countKey, countOfKey } from '#core';
import type { ExtensionClient } from '#runtime/extension';

export const KEY_TYPE = '$transaction';
export const GRAINS_MAX = 10_000;

/** Leases and patience are counted in ticks, which excuses the counter's own stalls. */
export const TICK_MS = 250;
export const TICKS_PER_RENEWAL = 4;
export const LEASE_TICKS = 12;

const COUNT_LENGTH = countKey(0).length;
const SEQUENCE_LENGTH = 4;
export const TOKEN_LENGTH = 10;
const RANK_LENGTH = COUNT_LENGTH + SEQUENCE_LENGTH + TOKEN_LENGTH;

/**
 * A transaction's id sorts by its age, and so is its rank. With a number after it, it names one
 * attempt. Each attempt commits or aborts alone, and keeps the rank, so the oldest always wins.
 */
export function rankOf(startedAt: number, sequence: number, token: string): string {
  const count = (sequence % 36 ** SEQUENCE_LENGTH).toString(36).padStart(SEQUENCE_LENGTH, '0');
  return countKey(Math.floor(startedAt)) + count + token;
}

export function rankOfAttempt(attempt: string): string {
  return attempt.slice(0, RANK_LENGTH);
}

export function startOf(attempt: string): Date {
  return new Date(countOfKey(attempt));
}

/** Whether `a` is of an older transaction than `b`, or is a later attempt of the same. */
export function outranks(a: string, b: string): boolean {
  if (!a.startsWith(rankOfAttempt(b))) return a < b;
  return Number(a.slice(RANK_LENGTH)) > Number(b.slice(RANK_LENGTH));
}

/** Goes with each call. `startedBy` is the id of a grain's or a run's record. */
export type Within = [attempt: string, timeoutMs: number, startedBy: string | undefined];

/** One silo's share of an attempt. A silo that has lost its share gives the next another stamp. */
export type Part = [siloId: string, stamp: number, grainCount: number, hasChanges: boolean];

/** The stamp of a silo that has been called, and has not answered. */
export const UNANSWERED = 0;

export const Status = {
  done: 0,
  /** Users' code threw. That is an outcome, so a key remembers it. */
  thrown: 1,
  /** A call could not be served. */
  refused: 2,
  /** The attempt has not committed and never will. Another may. */
  conflict: 3,
  /** It may have committed. */
  unknown: 4,
} as const;
export type Status = (typeof Status)[keyof typeof Status];

export type Reply = [status: Status, outcome?: Captured, parts?: Part[]];

export const DONE: Reply = [Status.done];
export const CONFLICT: Reply = [Status.conflict];

/** Stored with an intent: whose record says whether it stands, and where that was being decided. */
export type IntentNote = [attempt: string, deciderId: string, siloId: string];
/** Stored by the decider, until each of these grains has durably made its commit. */
export type DecisionNote = [attempt: string, preparedIds: string[]];

/** The grains that have stored an intent. Given by a silo that must be told of a commit. */
export type Vote = [status: Status, error?: Captured, preparedIds?: string[]];

/** To a silo, with what it answers. */
export interface Messages {
  /** Whether it still has its share. */
  renew: [[], boolean];
  /** A share that has prepared does not take this on trust, and asks the decider. */
  abort: [[], undefined];
  /** Aborts, and says whether all that was read there still held. */
  check: [[stamp: number], boolean];
  /** Commits, with this silo to decide. It is never sent twice. */
  decide: [[stamp: number, others: Part[]], Reply];
  /** With no note, nothing has changed anywhere. A silo votes for an attempt once at most. */
  prepare: [[stamp: number, note: IntentNote | undefined], Vote];
  /** The decision is durable. Says whether all of the silo's commits now are too. */
  apply: [[], boolean];
  /** Ends the deciding, if it is not too late. Answered once the store has the last word. */
  close: [[], undefined];
}

export function tell<Name extends keyof Messages>(
  client: ExtensionClient,
  siloId: string,
  message: [name: Name, attempt: string, ...Messages[Name][0]],
  timeoutMs?: number,
): Promise<Messages[Name][1]> {
  const options = { timeoutMs, isOnce: message[0] === 'decide' };
  return client.callPeer(siloId, message, options) as Promise<Messages[Name][1]>;
}

/** Who asks under a key. A later round may take the place of an error. */
export type Asker = [rank: string, round: number, keptBy: [id: string, row: string] | undefined];

/** What a key remembers. `attempt` is given if one has committed. */
export type Outcome = [hasThrown: boolean, value: Captured, attempt: string | undefined];
