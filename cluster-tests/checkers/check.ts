// Waits for a healed cluster to go quiet, reads its final state, and applies the rules.

import { isDeepStrictEqual } from 'node:util';
import type { Client } from 'windrow';
import { ALL_PARTITIONS, type Clock, messageOf, type Store, sleep } from '#core';
import { realClock } from '#runtime';
import { Account, type Books, Purse, registerType, Ticker } from './app.js';
import { codeOf, type History, labelOf, type Operation } from './history.js';
import { writeOffLosses } from './rollback.js';
import * as rules from './rules.js';
import { checkSerializable } from './serializable.js';

export interface CheckOptions {
  /** With it, quiet also means that no record is due within the next minutes. */
  store?: Pick<Store, 'readDue'> | undefined;
  /** How long the cluster may take to go quiet. Default 60,000. */
  patienceMs?: number;
  /** Codes that operations may fail with, beside those that any fault can cause. */
  allowedCodes?: string[];
  /** No operation may have failed, and no run been interrupted. */
  isGraceful?: boolean;
  clock?: Clock;
}

const LOOK_EVERY_MS = 250;
/** Markers are swept later than this, and all other work sooner. */
const QUIET_FOR_MS = 10 * 60_000;
const READS_AT_ONCE = 100;

/** Resolves to the violations: none if every promise was kept. */
export async function check(
  history: History,
  client: Client,
  options: CheckOptions = {},
): Promise<string[]> {
  const { patienceMs = 60_000, clock = realClock, isGraceful = false } = options;
  const deadline = clock.monotonic() + patienceMs;
  await writeOffLosses(history, client);
  // A silo that learns of a loss late fails all the calls that it has made since.
  const allowed = [
    ...(options.allowedCodes ?? []),
    ...(history.hasGoneBack ? ['OUTCOME_UNKNOWN'] : []),
  ];
  const errors = [...rules.checkErrors(history.operations, allowed)];
  for (const operation of isGraceful ? history.operations : []) {
    if (operation.outcome === 'ok' && operation.value !== 'interrupted') continue;
    errors.push(`graceful: ${labelOf(operation)}: ${messageOf(operation.error ?? 'interrupted')}`);
  }
  for (;;) {
    const isLast = clock.monotonic() >= deadline;
    try {
      const found = await unfinishedWork(client, options.store, clock);
      if (found.length === 0 || isLast) found.push(...(await audit(history, client, isGraceful)));
      // Without the store, a message that is still on its way looks like one that was lost.
      const mayPass = options.store ? /^quiet:/ : /^(quiet|ends|money|messages):/;
      const isFinal = !found.some((each) => mayPass.test(each));
      if (isFinal || isLast) return [...history.violations, ...errors, ...found];
    } catch (error) {
      if (isLast) return [...errors, `ends: the final state is unreadable: ${messageOf(error)}`];
    }
    await sleep(clock, LOOK_EVERY_MS);
  }
}

/** Clears the state of every grain that the history used. */
export async function clear(history: History, client: Client): Promise<void> {
  const { registers, witnesses, accounts, tickers } = history;
  const logs = [
    ...[...registers].flatMap((key) => [key, `${key}/mirror`]),
    ...[...tickers].map((key) => `${key}/ticks`),
    ...witnesses,
  ];
  await readEach(logs, (key) => client.grain(registerType(key), key).clear());
  await readEach(accounts, (key) => client.grain(Account, key).clear());
  await readEach(history.purses, (key) => client.grain(Purse, key).clear());
  await readEach(tickers, (key) => client.grain(Ticker, key).clear());
}

/** Activates no grain and no run, so that it cannot revive what was stranded. */
async function unfinishedWork(
  client: Client,
  store: CheckOptions['store'],
  clock: Clock,
): Promise<string[]> {
  const until = clock.now() + QUIET_FOR_MS;
  const due = (await store?.readDue({ partitions: ALL_PARTITIONS, until, limit: 10 })) ?? [];
  if (due.length > 0) return due.map(({ id }) => `quiet: ${id} is still due`);
  const [runs, reminders] = await Promise.all([
    client.jobs.page({ status: ['pending', 'running', 'suspended'], limit: 10 }),
    store === undefined ? client.admin.reminders({ limit: 10 }) : { items: [] },
  ]);
  return [
    ...runs.runs.map(({ id, job, status }) => `quiet: the run ${id} of ${job} is still ${status}`),
    ...reminders.items.map(({ key }) => `quiet: ${key} still has a reminder`),
  ];
}

async function audit(history: History, client: Client, isGraceful: boolean): Promise<string[]> {
  const { operations } = history;
  const logOf = (key: string): Promise<number[]> => client.grain(registerType(key), key).all();
  const byKey = new Map<string, Operation[]>();
  for (const operation of operations) {
    byKey.get(operation.key)?.push(operation) ?? byKey.set(operation.key, [operation]);
  }
  const accounts = await readEach(
    history.accounts,
    async (key): Promise<[string, Books]> => [key, await client.grain(Account, key).read()],
  );
  const purses = await readEach(
    history.purses,
    async (key) => [key, await client.grain(Purse, key).read()] as const,
  );
  const found = await Promise.all([
    [...checkSerializable(operations, new Map(purses))],
    readEach(history.registers, async (key) => {
      const [mirror, log] = [await logOf(`${key}/mirror`), await logOf(key)];
      const calls = byKey.get(key) ?? [];
      return [...rules.checkLinearizable(key, calls, log), ...rules.checkMirror(key, log, mirror)];
    }),
    readEach(history.witnesses, async (key) => [...rules.checkOnce(key, await logOf(key))]),
    readEach(history.tickers, async (key) => {
      const state = await client.grain(Ticker, key).read();
      if (state !== undefined)
        return [...rules.checkTicks(key, state, await logOf(`${key}/ticks`))];
      return byKey.get(key)?.[0]?.outcome === 'ok' ? [`durable: ${key} forgot its start`] : [];
    }),
    readEach(operations, (operation) => checkRun(operation, client, isGraceful)),
    leftovers(client),
  ]);
  return [...rules.checkMoney(operations, new Map(accounts)), ...found.flat(2)];
}

async function checkRun(
  operation: Operation,
  client: Client,
  isGraceful: boolean,
): Promise<string[]> {
  if (operation.run === undefined) return [];
  const { id, expected } = operation.run;
  const info = await client.jobs
    .get(id)
    .info()
    .catch((error: unknown) => (codeOf(error) === 'NOT_FOUND' ? undefined : Promise.reject(error)));
  if (info === undefined) return [`ends: the run ${id} of ${labelOf(operation)} does not exist`];
  const { status, result, error } = info;
  if (expected.status === 'succeeded') {
    if (expected.mayBeInterrupted && !isGraceful && codeOf(error) === 'INTERRUPTED') return [];
    if (status === 'succeeded' && isDeepStrictEqual(result, expected.result)) return [];
  } else if (status === 'canceled') return [];
  const outcome = error === undefined ? JSON.stringify(result) : messageOf(error);
  return [`result: the run ${id} of ${labelOf(operation)} is ${status}, with ${outcome}`];
}

async function leftovers(client: Client): Promise<string[]> {
  const [letters, quarantined, queues] = await Promise.all([
    client.admin.deadLetters(),
    client.admin.quarantined(),
    client.jobs.queues(),
  ]);
  return [
    ...letters.map(({ key, error }) => `stranded: a dead letter for ${key}: ${error.message}`),
    ...quarantined.map(({ key }) => `stranded: ${key} is quarantined`),
    ...queues
      .filter(({ waiting, running }) => waiting + running > 0)
      .map(
        (queue) => `quiet: ${queue.name} has ${queue.waiting} waiting, ${queue.running} running`,
      ),
  ];
}

async function readEach<Item, Result>(
  items: Iterable<Item>,
  read: (item: Item) => Promise<Result>,
): Promise<Result[]> {
  const [all, results] = [[...items], [] as Result[]];
  for (let at = 0; at < all.length; at += READS_AT_ONCE) {
    results.push(...(await Promise.all(all.slice(at, at + READS_AT_ONCE).map(read))));
  }
  return results;
}
