// The checks that need no cluster: each compares a history with a final state, and yields what is
// wrong. A violation starts with the name of its rule.

import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '#core';
import { type Books, Ticker, type TickerState } from './app.js';
import { codeOf, labelOf, type Operation } from './history.js';

type Violations = Generator<string>;

/** What a caller may be told while things fail. */
const PASSING_CODES = ['CALL_TIMEOUT', 'CLOSED', 'STORE_UNAVAILABLE', 'OVERLOADED'];

export function* checkErrors(operations: Operation[], alsoAllowed: string[]): Violations {
  for (const operation of operations) {
    if (operation.outcome === 'pending') yield `ends: ${labelOf(operation)} never ended`;
    if (operation.outcome !== 'failed') continue;
    const code = codeOf(operation.error) ?? '';
    if (PASSING_CODES.includes(code) || alsoAllowed.includes(code)) continue;
    if (code === 'OUTCOME_UNKNOWN' && !operation.isRetried) continue;
    yield `errors: ${labelOf(operation)} failed with ${code}: ${messageOf(operation.error)}`;
  }
}

export function* checkOnce(what: string, entries: readonly unknown[]): Violations {
  const seen = new Set<unknown>();
  for (const entry of entries) {
    if (seen.has(entry)) yield `once: ${what} has ${entry} twice`;
    seen.add(entry);
  }
}

/**
 * Ids are unique and the log only grows, so the final log is the one possible order, and no search
 * is needed: each answer must match it, and it must agree with the order of real time.
 */
export function* checkLinearizable(key: string, all: Operation[], log: number[]): Violations {
  yield* checkOnce(key, log);
  const places = new Map(log.map((id, at) => [id, at + 1]));
  const appends = new Set(all.filter(({ kind }) => kind === 'append').map(({ id }) => id));
  for (const id of log) if (!appends.has(id)) yield `linearizable: no one appended ${id} to ${key}`;
  // A read stands half a place after the append that it saw.
  const placed: [place: number, operation: Operation][] = [];
  for (const operation of all) {
    const { id, kind, outcome, value, follows } = operation;
    const place = places.get(id);
    if (place !== undefined) placed.push([place, operation]);
    if (outcome !== 'ok') continue;
    const [length, last] = (kind === 'read' ? value : [value, id]) as [number, number | undefined];
    if (length > log.length || log[length - 1] !== last) {
      yield `linearizable: ${labelOf(operation)} saw ${last} at ${length}, which the log lacks`;
    }
    if (kind === 'read') placed.push([length + 0.5, operation]);
    if (follows?.outcome === 'ok' && (follows.value as number) > length) {
      yield `order: ${labelOf(operation)} overtook #${follows.id}`;
    }
  }
  placed.sort(([a, first], [b, second]) => a - b || first.beganAt - second.beganAt);
  let latest: Operation | undefined;
  for (const [, operation] of placed) {
    // One that failed may still take effect at any later time.
    if (operation.outcome === 'ok' && operation.endedAt < (latest?.beganAt ?? 0)) {
      yield `linearizable: ${labelOf(latest as Operation)} began after #${operation.id} ended, yet came before it`;
    }
    if (operation.beganAt > (latest?.beganAt ?? 0)) latest = operation;
  }
}

export function* checkMirror(key: string, log: number[], mirror: number[]): Violations {
  yield* checkOnce(`the mirror of ${key}`, mirror);
  for (const id of mirror)
    if (!log.includes(id)) yield `durable: ${key} told of ${id}, and lost it`;
}

export function* checkMoney(operations: Operation[], accounts: Map<string, Books>): Violations {
  const all = [...accounts.values()];
  const total = all.reduce((sum, { balance }) => sum + balance, 0);
  if (total !== 0) yield `money: the balances add up to ${total}`;
  const entries = all.flatMap((books) => books.entries);
  yield* checkOnce('the ledger', entries);
  const posted = new Set(entries);
  for (const entry of posted) if (!posted.has(-entry)) yield `money: ${entry} has no other half`;
  for (const operation of operations) {
    const { id, kind, outcome, run } = operation;
    const isPaid = ['transfer', 'order', 'escrow', 'resume'].includes(kind);
    if (isPaid && outcome === 'ok' && run?.expected.status !== 'canceled' && !posted.has(id)) {
      yield `durable: ${labelOf(operation)} was acknowledged, and is not in the ledger`;
    }
  }
  for (const [from, { sent }] of accounts) {
    for (const [to, { received }] of accounts) {
      if (isDeepStrictEqual(sent[to], received[from])) continue;
      yield `messages: ${from} sent [${sent[to]}], and ${to} received [${received[from]}]`;
    }
  }
}

export function* checkTicks(key: string, state: TickerState, heard: number[]): Violations {
  const { ticks, rings, isDone } = state;
  if (rings !== 1) yield `ticks: the one-shot reminder of ${key} took effect ${rings} times`;
  if (!isDone) yield `ends: ${key} stopped after ${ticks.length} ticks`;
  for (const [at, { dueAt, firedAt, missed }] of ticks.entries()) {
    if (firedAt < dueAt) yield `ticks: tick ${at} of ${key} was early`;
    const previous = ticks[at - 1];
    if (previous !== undefined && dueAt - previous.dueAt !== (missed + 1) * Ticker.periodMs) {
      yield `ticks: ${key} went from ${previous.dueAt} to ${dueAt}, with ${missed} missed`;
    }
  }
  if (heard.length !== ticks.length || heard.some((count, at) => count !== at + 1)) {
    yield `messages: ${key} had ${ticks.length} ticks, and its register heard [${heard}]`;
  }
}
