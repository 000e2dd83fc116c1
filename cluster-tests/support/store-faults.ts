// What the stores' fault tests share.

import { type ChildProcessByStdio, spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Readable, Writable } from 'node:stream';
import { fileURLToPath } from 'node:url';
import { inspect } from 'node:util';
import { type Logger, pino } from 'pino';
import { expect, onTestFinished } from 'vitest';
import type { Operation, Outcome, Store } from '#core';
import type { RedisStoreOptions, RedisTarget } from '#store-redis';
import { waitUntil } from './redis-process.js';
import {
  ALL_ROWS,
  at,
  commit,
  create,
  openRemote,
  rows,
  type TestWriter,
  textOf,
} from './store-fixtures.js';

export async function forThisTest<Server extends { stop(): Promise<void> }>(
  starting: Promise<Server>,
): Promise<Server> {
  const server = await starting;
  onTestFinished(() => server.stop());
  return server;
}

export async function openForThisTest(
  target: RedisTarget,
  options?: Partial<RedisStoreOptions>,
): Promise<Store> {
  const store = await openRemote(target, options);
  onTestFinished(() => store.close());
  return store;
}

export async function expectRefusal(opening: Promise<unknown>, kind: unknown, text: string) {
  const error = (await opening.catch((thrown) => thrown)) as Error;
  expect(error).toBeInstanceOf(kind);
  expect(error.message).toContain(text);
  expect(inspect(error, { depth: 9 })).not.toContain('hunter2');
}

/** Keeps warnings and errors. */
export function logTo(lines: string[]): Logger {
  return pino({ level: 'warn' }, { write: (line) => void lines.push(line) });
}

/** `launcher` is a command that runs the process. */
export function spawnStoreChild(
  args: string[],
  launcher: string[] = [],
): ChildProcessByStdio<Writable, Readable, null> {
  const script = fileURLToPath(new URL('./store-child.ts', import.meta.url));
  const flags = ['--conditions=windrow-source', '--import', 'tsx'];
  const [command = '', ...rest] = [...launcher, process.execPath, ...flags, script, ...args];
  const child = spawn(command, rest, {
    stdio: ['pipe', 'pipe', 'inherit'],
  });
  onTestFinished(() => void child.kill('SIGKILL'));
  return child;
}

/** Resolves to what the process printed, once it has exited by itself after `meanwhile`. */
export async function visitAndExit(
  target: RedisTarget,
  meanwhile?: () => Promise<unknown>,
): Promise<string> {
  const child = spawnStoreChild(['visit', JSON.stringify(target)]);
  const exited = once(child, 'exit');
  const [printed] = await once(child.stdout, 'data');
  await meanwhile?.();
  child.stdin.end();
  expect(await exited).toEqual([0, null]);
  return `${printed}`.trim();
}

/** Sends operations again, as the runtime does, until each outcome is known. */
export async function applyUntilKnown(
  writer: TestWriter,
  operations: Operation[],
): Promise<Outcome[]> {
  let outcomes: Outcome[] = [];
  await waitUntil('every outcome is known', async () => {
    outcomes = await writer.apply(operations);
    return !outcomes.includes('unknown');
  });
  return outcomes;
}

/** Commits to every partition before, during and after `fault`. None may be refused or lost. */
export async function expectNoLossThrough(
  writer: TestWriter,
  fault: () => Promise<unknown>,
): Promise<void> {
  const ids = Array.from({ length: 100 }, (_, i) => `load/${i}`);
  let number = 1;
  const write = async (operations: Operation[]): Promise<void> => {
    expect(new Set(await applyUntilKnown(writer, operations))).toEqual(new Set(['done']));
  };
  const round = (): Promise<void> => {
    number++;
    const parts = { body: `${number}`, newRows: rows({ [number]: '' }) };
    return write(ids.map((id) => commit(id, number, parts)));
  };
  await write(ids.map((id) => create(id)));
  let isOver = false;
  const load = async (): Promise<void> => {
    while (!isOver) await round();
    await round();
  };
  await Promise.all([
    load(),
    fault().finally(() => {
      isOver = true;
    }),
  ]);
  const records = await writer.store.readRecords(ids.map(at));
  expect(records.map((record) => textOf(record?.body))).toEqual(ids.map(() => `${number}`));
  const histories = await Promise.all(ids.map((id) => writer.store.readRows(at(id), ALL_ROWS)));
  expect(histories.map((history) => history.length)).toEqual(ids.map(() => number - 1));
}
