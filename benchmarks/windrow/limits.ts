// Jobs under limits, and limits by key.

import {
  check,
  closedLoop,
  type Figures,
  forEach,
  inBatches,
  type Parameters,
  until,
} from '../harness/load.js';
import * as app from './app.js';
import { countRuns, startBed } from './bed.js';

type ByTenant = { i: number; tenant: string; workMs: number };

const PROBES = 50;

export async function limitedJobs(parameters: Parameters): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  const run = async (i: number): Promise<void> =>
    check((await client.jobs.run(app.limited, i)) === i + 1, 'the result');
  return closedLoop(parameters, run, measure);
}

/** The samples are from another tenant's trigger to its result, while the first one's runs wait and work. */
export async function otherTenant(parameters: Parameters): Promise<Figures> {
  const { client, silo, measure } = await startBed(parameters);
  const { size } = parameters;
  const queue = client.jobs.queue('tenants');
  const store = async (count: number): Promise<void> => {
    const inputOf = (i: number): ByTenant => ({ i, tenant: 'big', workMs: 20 });
    await queue.pause();
    await inBatches(count, (batch) => client.jobs.triggerBatch(app.byTenant, batch.map(inputOf)));
    await until(async () => (await silo.ask('stats')).residentRuns === 0);
    check((await queue.info()).waiting === count, 'all of them wait');
  };
  await store(size / 20);
  await queue.resume();
  await until(async () => (await countRuns(client, app.byTenant, 'succeeded')) === size / 20);
  await store(size);
  await queue.resume();
  const figures = await measure(async () => {
    const samplesMs: number[] = [];
    const probe = async (i: number): Promise<void> => {
      const sentAt = performance.now();
      const input = { i, tenant: `small${i}`, workMs: 0 };
      check((await client.jobs.run(app.byTenant, input)) === i + 1, 'the result');
      samplesMs.push(performance.now() - sentAt);
    };
    return { ...(await forEach(Math.min(PROBES, size / 100), probe, 1)), samplesMs };
  });
  check((await queue.info()).waiting > size / 2, 'the backlog still waits');
  return figures;
}

/** Each run has a key of its own, for both limits. `bytesEach` is the heap that they leave, in their windows. */
export async function manyKeys(parameters: Parameters): Promise<Figures> {
  const { client, silo, measure } = await startBed(parameters, 1, ['--expose-gc']);
  const { size } = parameters;
  const run = (prefix: string) => async (i: number) => {
    const input = { i, tenant: prefix + i, workMs: 0 };
    check((await client.jobs.run(app.byTenant, input)) === i + 1, 'the result');
  };
  await forEach(Math.min(5000, size), run('warm'));
  const before = await silo.ask('heapBytes');
  const figures = await measure(() => forEach(size, run('')));
  return { ...figures, bytesEach: ((await silo.ask('heapBytes')) - before) / size };
}
