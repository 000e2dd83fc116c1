// Recovery from a kill, and sizes far past the everyday.

import { setTimeout as delay } from 'node:timers/promises';
import { connect, type RunHandle } from 'windrow';
import {
  check,
  type Figures,
  forEach,
  inBatches,
  type Parameters,
  range,
  sum,
  until,
  type Work,
} from '../harness/load.js';
import { kill } from '../harness/worker.js';
import * as app from './app.js';
import { addSilo, type Bed, countRuns, resident, startBed } from './bed.js';

const YEAR_MS = 365 * 24 * 3_600_000;

/** From the kill until every grain of the killed silo has answered with its stored state. */
export async function failover(parameters: Parameters): Promise<Figures> {
  const { client, silo, measure } = await startBed(parameters, 3);
  const orphans: string[] = [];
  await forEach(parameters.size, async (i) => {
    await client.grain(app.Counter, `k${i}`).increment();
    if ((await client.admin.locate(app.Counter, `k${i}`)) === silo.id) orphans.push(`k${i}`);
  });
  check(orphans.length > 0, 'the silo has grains');
  const { totalMs = 0 } = await measure(async () => {
    await kill(silo);
    const counts = await Promise.all(orphans.map((key) => client.grain(app.Counter, key).read()));
    check(
      counts.every((count) => count === 1),
      'no write is lost',
    );
    return { count: orphans.length };
  });
  return { totalMs };
}

export async function idleHeap(parameters: Parameters): Promise<Figures> {
  // The heap is large enough that the silo collects nothing under pressure.
  const flags = ['--expose-gc', '--max-old-space-size=8192'];
  const { client, silo, measure } = await startBed(parameters, 1, flags);
  const { size } = parameters;
  const activate = async (key: string): Promise<void> =>
    check((await client.grain(app.Counter, key).read()) === 0, 'the count');
  await forEach(1000, (i) => activate(`warm${i}`));
  const before = await silo.ask('heapBytes');
  const figures = await measure(() => forEach(size, (i) => activate(`k${i}`), 1024));
  // An activation may give up its working parts once it has been idle for a moment.
  await delay(1000);
  const bytesEach = ((await silo.ask('heapBytes')) - before) / size;
  check((await resident(silo, 'Counter')) === size + 1000, 'every activation is resident');
  return { ...figures, bytesEach };
}

/** CPU of two silos and Redis, and the bytes between them, while nothing is due. */
export async function idleCluster(parameters: Parameters): Promise<Figures> {
  const { client, store, silos } = await startBed(parameters, 2);
  const { size, durationMs } = parameters;
  const dueAt = Date.now() + YEAR_MS;
  await forEach(size, (i) => client.grain(app.Alarm, String(i)).arm(dueAt + i), 1024);
  if (size > 0) {
    const { reminders } = await client.admin.inspect(app.Alarm, String(size - 1));
    check(reminders.length === 1, 'the reminders are stored');
  }
  await until(async () => sum(await Promise.all(silos.map((s) => resident(s, 'Alarm')))) === 0);
  await client.close();
  // Fresh silos, so that the figure is not of collecting the set-up's garbage.
  await Promise.all(silos.map((silo) => silo.ask('stop')));
  await Promise.all(silos.map(kill));
  const fresh = await Promise.all(silos.map(() => addSilo(store)));
  await delay(durationMs / 2);
  const cpuMs = async (): Promise<number> =>
    sum(await Promise.all(fresh.map((silo) => silo.ask('cpuUs')))) / 1000 +
    (await store.info('used_cpu_sys', 'used_cpu_user')) * 1000;
  const bytes = (): Promise<number> =>
    store.info('total_net_input_bytes', 'total_net_output_bytes');
  const [cpuBefore, first, bytesBefore] = [await cpuMs(), await bytes(), await bytes()];
  await delay(durationMs);
  const ownBytes = bytesBefore - first;
  return {
    bytesPerSecond: (((await bytes()) - bytesBefore - ownBytes) / durationMs) * 1000,
    cpuMsPerSecond: (((await cpuMs()) - cpuBefore) / durationMs) * 1000,
  };
}

/** Times one run, after enough small ones that the smaller size is not just the colder one. */
async function oneLongRun(
  parameters: Parameters,
  run: (bed: Bed, count: number) => Promise<boolean>,
): Promise<Figures> {
  const bed = await startBed(parameters);
  const checked = async (count: number): Promise<Work> => {
    check(await run(bed, count), 'the result');
    return { count };
  };
  await forEach(8, () => checked(Math.min(1000, parameters.size)), 1);
  return bed.measure(() => checked(parameters.size));
}

export function manySteps(parameters: Parameters): Promise<Figures> {
  return oneLongRun(
    parameters,
    async ({ client }, count) => (await client.jobs.run(app.steps, { from: 0, count })) === count,
  );
}

export function manyChildren(parameters: Parameters): Promise<Figures> {
  return oneLongRun(
    parameters,
    async ({ client }, n) => (await client.jobs.run(app.fanOut, n)) === (n * (n + 1)) / 2,
  );
}

/** From an event to the result, on a new silo that has only the stored history. */
export async function resume(parameters: Parameters): Promise<Figures> {
  const { client, store, silo, silos, measure } = await startBed(parameters);
  const { size } = parameters;
  const run = await client.jobs.trigger(app.waiter, size);
  await until(async () => (await run.info()).status === 'suspended', 100);
  await silo.ask('stop');
  await kill(silo);
  const successor = await addSilo(store);
  silos.push(successor);
  check((await successor.ask('stats')).residentRuns === 0, 'the run is not in memory');
  const figures = await measure(async () => {
    await run.send('go', 1);
    check((await run.result()) === size + 1, 'the result');
    return { count: size };
  });
  const member = (await client.admin.silos()).find(({ id }) => id === successor.id);
  check(member?.status === 'active', 'the silo keeps its lease');
  return figures;
}

/** How many runs are still in memory, at most ten seconds after the last was suspended. */
export async function suspended(parameters: Parameters): Promise<Figures> {
  const { client, silo, measure } = await startBed(parameters);
  const { size } = parameters;
  const sample: RunHandle<number>[] = [];
  const figures = await measure(async () => {
    await inBatches(size, async (batch) => {
      const handles = await client.jobs.triggerBatch(app.waiter, batch.fill(0));
      sample.push(...handles.slice(0, 1));
    });
    await until(async () => (await countRuns(client, app.waiter, 'suspended')) === size);
    return { count: size };
  });
  const residentRuns = async (): Promise<number> => (await silo.ask('stats')).residentRuns;
  const suspendedAt = Date.now();
  await until(async () => (await residentRuns()) === 0 || Date.now() > suspendedAt + 10_000, 100);
  const outcome = { resident: await residentRuns(), leftAfterMs: Date.now() - suspendedAt };
  for (const [i, run] of sample.entries()) await run.send('go', i);
  for (const [i, run] of sample.entries()) check((await run.result()) === i, 'the result');
  return { ...figures, ...outcome };
}

/** From the kill until each run is at its step again on the other silo, with no client left. */
export async function runRecovery(parameters: Parameters): Promise<Figures> {
  const { client, store, silo, silos, measure } = await startBed(parameters);
  const { size } = parameters;
  const runs = await client.jobs.triggerBatch(
    app.busy,
    range(size).map((i) => ({ i, stuckOn: Number(silo.child.pid) })),
  );
  await silo.ask('take', size);
  await client.close();
  const survivor = await addSilo(store);
  silos.push(survivor);
  const { totalMs = 0 } = await measure(async () => {
    await kill(silo);
    return survivor.ask('take', size);
  });
  const { jobs } = await connect({ store: store.url });
  for (const [i, { id }] of runs.entries())
    check((await jobs.get(id).result()) === i + 1, 'the result');
  return { totalMs };
}
