// The workloads that are set beside the peers. Each has the shape of its twin in peers/.

import { type Client, type Job, type RunHandle, startSilo } from 'windrow';
import {
  check,
  closedLoop,
  type Figures,
  fibonacci,
  forEach,
  inBatches,
  type Measure,
  type Parameters,
  range,
  until,
  type Work,
} from '../harness/load.js';
import * as app from './app.js';
import { countRuns, measureOn, resident, startBed, startStore } from './bed.js';
import { Meter } from './records-app.js';

const BATCH_SIZE = 500;
const BATCHES_IN_FLIGHT = 2;

function echoLoop(parameters: Parameters, client: Client, measure: Measure): Promise<Figures> {
  const keys = range(parameters.size).map((i) => `k${i}`);
  const call = async (i: number): Promise<void> => {
    const echo = client.grain(app.Echo, keys[i % keys.length] as string);
    check((await echo.echo({ i, text: 'hello' })).i === i, 'the echo');
  };
  return closedLoop(parameters, call, measure);
}

export async function remoteCall(parameters: Parameters): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  return echoLoop(parameters, client, measure);
}

export async function localCall(parameters: Parameters): Promise<Figures> {
  const store = await startStore(parameters);
  const silo = await startSilo({ ...app.app, store: store.url });
  return echoLoop(parameters, silo, measureOn(store, [], parameters));
}

export async function increment(parameters: Parameters): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  const counters = range(parameters.size).map((i) => ({ key: `k${i}`, count: 0 }));
  const call = async (i: number): Promise<void> => {
    const counter = counters[i % counters.length] as { key: string; count: number };
    const expected = ++counter.count;
    check((await client.grain(app.Counter, counter.key).increment()) === expected, 'the count');
  };
  const figures = await closedLoop(parameters, call, measure);
  const checkStored = async ({ key, count }: { key: string; count: number }): Promise<void> => {
    const { state } = await client.admin.inspect(app.Counter, key);
    check((state?.count ?? 0) === count, 'the stored count');
  };
  await Promise.all(counters.map(checkStored));
  return figures;
}

/** Runs one job after another in each lane. `run` gives whether the result was right. */
async function runLoop(
  parameters: Parameters,
  run: (jobs: Client['jobs'], i: number) => Promise<boolean>,
  warmUp = run,
): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  return closedLoop(
    parameters,
    async (i) => check(await run(client.jobs, i), 'the result'),
    measure,
    async (i) => check(await warmUp(client.jobs, i), 'the result'),
  );
}

export function threeSteps(parameters: Parameters): Promise<Figures> {
  return runLoop(
    parameters,
    async (jobs, from) => (await jobs.run(app.steps, { from, count: 3 })) === from + 3,
  );
}

export function threeChildren(parameters: Parameters): Promise<Figures> {
  return runLoop(parameters, async (jobs, i) => (await jobs.run(app.threeChildren, i)) === i + 3);
}

export function oneJob(parameters: Parameters): Promise<Figures> {
  return runLoop(parameters, async (jobs, i) => (await jobs.run(app.leaf, i)) === i + 1);
}

export function fib(parameters: Parameters): Promise<Figures> {
  const of = (n: number) => async (jobs: Client['jobs']) =>
    (await jobs.run(app.fib, n)) === fibonacci(n);
  return runLoop(parameters, of(parameters.size), of(8));
}

export function fanOut(parameters: Parameters): Promise<Figures> {
  const of = (n: number) => async (jobs: Client['jobs']) =>
    (await jobs.run(app.fanOut, n)) === (n * (n + 1)) / 2;
  return runLoop(parameters, of(parameters.size), of(Math.min(parameters.size, 1000)));
}

/** Timed until the store counts every run as succeeded. The results are read afterwards. */
export async function bulkJobs(
  parameters: Parameters,
  job: Job<number, number> = app.noop,
): Promise<Figures> {
  const { client, silo, measure } = await startBed(parameters);
  let handles: RunHandle<number>[] = [];
  let total = 0;
  const bulk = async (count: number): Promise<Work> => {
    [handles, total] = [[], total + count];
    await inBatches(count, async (batch) =>
      handles.push(...(await client.jobs.triggerBatch(job, batch))),
    );
    await silo.ask('take', count);
    await until(async () => (await countRuns(client, job, 'succeeded')) === total, 2);
    return { count };
  };
  await bulk(Math.ceil(parameters.size / 6));
  const figures = await measure(() => bulk(parameters.size));
  await forEach(handles.length, async (i) =>
    check((await handles[i]?.result()) === i + 1, 'the result'),
  );
  return figures;
}

/** Timed until every result is read. Like the peer's producer, it doesn't wait for each batch's end. */
export async function batchResults(parameters: Parameters): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  const bulk = async (count: number): Promise<Work> => {
    const runBatch = async (i: number): Promise<void> => {
      const inputs = range(Math.min(BATCH_SIZE, count - i * BATCH_SIZE));
      const results = await client.jobs.runBatch(app.leaf, inputs);
      check(
        inputs.every((input) => results[input] === input + 1),
        'the results',
      );
    };
    await forEach(Math.ceil(count / BATCH_SIZE), runBatch, BATCHES_IN_FLIGHT);
    return { count };
  };
  await bulk(Math.ceil(parameters.size / 6));
  return measure(() => bulk(parameters.size));
}

/** Their grains are collected after 300 ms, which is sooner than they are loaded ahead. */
export function writingReminders(parameters: Parameters): Promise<Figures> {
  return reminders(parameters, Meter);
}

/** Due times are spread evenly over one second. The samples are lateness as the hook starts. */
export async function reminders(
  parameters: Parameters,
  type: typeof app.Alarm | typeof Meter = app.Alarm,
): Promise<Figures> {
  const { client, silo, measure } = await startBed(parameters);
  const { size } = parameters;
  const arm = (count: number, dueAt: (i: number) => number): Promise<Work> =>
    forEach(count, (i) => client.grain<app.Alarm>(type, String(i)).arm(dueAt(i)));
  const warmCount = Math.ceil(size / 4);
  const startedAt = Date.now();
  await arm(warmCount, () => Date.now() + 100);
  // Setting four times as many takes no more than four times as long as this cold start.
  const leadMs = 1000 + 4 * (Date.now() - startedAt);
  await silo.ask('take', warmCount);
  const firstAt = Date.now() + leadMs;
  await arm(size, (i) => firstAt + Math.floor((i * 1000) / size));
  await until(async () => (await resident(silo, type.name)) === 0 || Date.now() >= firstAt);
  check(Date.now() < firstAt, 'every grain is collected before the first is due');
  await until(async () => Date.now() > firstAt - 300);
  return measure(() => silo.ask('take', size));
}
