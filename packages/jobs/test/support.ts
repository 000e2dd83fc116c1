// What the tests of jobs share. They use only the public API.

import { pino } from 'pino';
import { expect, onTestFinished } from 'vitest';
import { JobRunError, type RunHandle, type RunStatus } from 'windrow';
import { TestCluster } from 'windrow/testing';

export type ClusterOptions = Parameters<typeof TestCluster.start>[0];

export const START = new Date('2027-03-13T00:00:00Z');

export const MODES = [
  { mode: 'straight through', alwaysReplay: false },
  { mode: 'replayed after every step', alwaysReplay: true },
];

export async function setUp(options: ClusterOptions) {
  const logger = pino({ level: process.env.LOG_LEVEL ?? 'silent' });
  const cluster = await TestCluster.start({ silos: 1, now: START, logger, ...options });
  onTestFinished(() => cluster.stop());
  return { cluster, jobs: cluster.client.jobs };
}

/** Replaces every silo, so that each run must come back from the store. */
export async function redeploy(cluster: TestCluster, options: ClusterOptions = {}) {
  for (const silo of [...cluster.silos]) await cluster.kill(silo);
  await cluster.addSilo(options);
}

export function latch<Value = void>() {
  let open!: (value: Value) => void;
  const opened = new Promise<Value>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

export function untilAborted(signal: AbortSignal): Promise<never> {
  return new Promise((_, reject) => {
    if (signal.aborted) reject(signal.reason);
    signal.addEventListener('abort', () => reject(signal.reason));
  });
}

export function eventually<Value>(read: () => Value) {
  return expect.poll(read, { timeout: 20_000, interval: 5 });
}

export async function untilStatus(run: RunHandle, status: RunStatus) {
  for await (const event of run.watch()) {
    if (event.type === 'status' && event.status === status) return;
  }
  throw new Error(`The run ended as ${(await run.info()).status}, and was never ${status}.`);
}

export async function untilWaitingFor(run: RunHandle, kind: string, name?: string) {
  await eventually(async () => (await run.info()).waitingFor).toContainEqual(
    expect.objectContaining(name === undefined ? { kind } : { kind, name }),
  );
}

export async function failureOf(result: Promise<unknown>) {
  const error = await result.then(
    (value) => new Error(`Expected a failure, but got ${String(value)}.`),
    (thrown) => thrown,
  );
  if (!(error instanceof JobRunError)) throw error;
  return error as JobRunError & { cause: Error };
}

export async function collect<Item>(items: AsyncIterable<Item>) {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export function range(length: number) {
  return Array.from({ length }, (_, i) => i);
}

/** A Standard Schema for a positive number, which it rounds. */
export function positive(isAsync = false) {
  const check = (value: unknown) =>
    typeof value === 'number' && value > 0
      ? { value: Math.round(value) }
      : { issues: [{ message: 'must be positive' }] };
  const validate = isAsync ? async (value: unknown) => check(value) : check;
  return { '~standard': { version: 1 as const, vendor: 'test', validate } };
}
