// Everyday work that the headline rows leave out. `size` says how much of it there is.

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import {
  check,
  closedLoop,
  type Figures,
  forEach,
  inBatches,
  type Parameters,
  timed,
  until,
  type Work,
} from '../harness/load.js';
import * as app from './app.js';
import { addSilo, type Bed, commandPath, countRuns, resident, startBed } from './bed.js';
import { bulkJobs } from './headline.js';

const WARM_UP_COUNT = 2000;
const BUSY_GRAINS = 100;

/** Does the work once to warm up, and then, under other keys, at its size. */
async function twice(
  parameters: Parameters,
  work: (bed: Bed, count: number, prefix: string) => Promise<Work>,
  siloCount = 1,
): Promise<Figures> {
  const bed = await startBed(parameters, siloCount);
  await work(bed, WARM_UP_COUNT, 'warm');
  return bed.measure(() => work(bed, parameters.size, 'k'));
}

/** Calls each grain once, and checks that it has had `times` such calls. */
function incrementEach({ client }: Bed, count: number, prefix = 'k', times = 1): Promise<Work> {
  return forEach(count, async (i) =>
    check((await client.grain(app.Counter, prefix + i).increment()) === times, 'the count'),
  );
}

async function storeRuns({ client }: Bed, count: number): Promise<void> {
  await inBatches(count, (batch) => client.jobs.triggerBatch(app.leaf, batch));
  await until(async () => (await countRuns(client, app.leaf, 'succeeded')) === count);
}

export function coldCalls(parameters: Parameters): Promise<Figures> {
  return twice(parameters, incrementEach);
}

export function relay(parameters: Parameters): Promise<Figures> {
  const work = ({ client }: Bed, count: number): Promise<Work> =>
    forEach(count, async (i) => {
      const caller = client.grain(app.Echo, `from${i % 1000}`);
      check((await caller.relay(`to${i % 1000}`, i)) === i, 'the echo');
    });
  return twice(parameters, work, 3);
}

async function byteLoop(
  parameters: Parameters,
  call: (bed: Bed, key: string, text: string) => Promise<boolean>,
): Promise<Figures> {
  const bed = await startBed(parameters);
  const texts = ['a', 'b', 'c'].map((letter) => Buffer.alloc(parameters.size, letter).toString());
  // Each lane sends its own grain another text each time, so that every write is a change.
  const turns = new Uint32Array(parameters.inFlight);
  const figures = await closedLoop(
    parameters,
    async (_, lane) => {
      turns[lane] = Number(turns[lane]) + 1;
      check(await call(bed, `k${lane}`, String(texts[Number(turns[lane]) % 3])), 'the answer');
    },
    bed.measure,
  );
  return { ...figures, kilobyteUs: (Number(figures.eachUs) / parameters.size) * 1000 };
}

export function payload(parameters: Parameters): Promise<Figures> {
  return byteLoop(
    parameters,
    async ({ client }, key, text) =>
      (await client.grain(app.Echo, key).echo({ i: 0, text })).text === text,
  );
}

export function state(parameters: Parameters): Promise<Figures> {
  return byteLoop(
    parameters,
    async ({ client }, key, text) =>
      (await client.grain(app.Document, key).write(text)) === text.length,
  );
}

export function keyedCalls(parameters: Parameters): Promise<Figures> {
  return twice(parameters, ({ client }, count, prefix) =>
    forEach(count, async (i) => {
      const options = { idempotencyKey: `call${i}` };
      const counter = client.grain(app.Counter, prefix + (i % BUSY_GRAINS), options);
      check((await counter.increment()) === Math.floor(i / BUSY_GRAINS) + 1, 'the count');
    }),
  );
}

export function refusals(parameters: Parameters, hasChanged = false): Promise<Figures> {
  return twice(parameters, ({ client }, count, prefix) =>
    forEach(count, async (i) => {
      const refusal = client.grain(app.Counter, prefix + (i % BUSY_GRAINS)).refuse(hasChanged);
      check((await refusal.catch(({ message }: Error) => message)) === 'Refused.', 'the error');
    }),
  );
}

export function undos(parameters: Parameters): Promise<Figures> {
  return refusals(parameters, true);
}

export function messages(parameters: Parameters): Promise<Figures> {
  return twice(parameters, async ({ client, silo }, count, prefix) => {
    await forEach(count, (i) => {
      const key = prefix + (i % BUSY_GRAINS);
      return client.grain(app.Counter, `from-${key}`).post(key, i);
    });
    await silo.ask('take', count);
    return { count };
  });
}

export function stream(parameters: Parameters): Promise<Figures> {
  return twice(parameters, async ({ client }, count, key) => {
    let next = 0;
    for await (const i of client.grain(app.Echo, key).count(count))
      check(i === next++, 'the order');
    check(next === count, 'every item arrives');
    return { count };
  });
}

export function queuedJobs(parameters: Parameters): Promise<Figures> {
  return bulkJobs(parameters, app.queued);
}

export async function listing(parameters: Parameters): Promise<Figures> {
  const bed = await startBed(parameters);
  await storeRuns(bed, parameters.size);
  const list = async (): Promise<Work> => {
    const ids = new Set<string>();
    for await (const { id } of bed.client.jobs.list({ job: app.leaf })) ids.add(id);
    check(ids.size === parameters.size, 'every run is listed');
    return { count: ids.size };
  };
  await list();
  return bed.measure(list);
}

export async function migration(parameters: Parameters): Promise<Figures> {
  const bed = await startBed(parameters);
  const { size } = parameters;
  await incrementEach(bed, size);
  const other = await addSilo(bed.store);
  bed.silos.push(other);
  const figures = await bed.measure(() =>
    forEach(size, (i) => bed.client.admin.migrate(app.Counter, `k${i}`, other.id)),
  );
  check((await resident(other, 'Counter')) === size, 'every grain has moved');
  await incrementEach(bed, size, 'k', 2);
  return figures;
}

/** The time that `stop()` takes. A sample of the grains is then called on the other silo. */
export async function drain(parameters: Parameters): Promise<Figures> {
  const bed = await startBed(parameters);
  const { size } = parameters;
  await incrementEach(bed, size);
  check((await resident(bed.silo, 'Counter')) === size, 'every activation is resident');
  bed.silos.push(await addSilo(bed.store));
  const figures = await bed.measure(async () => {
    await bed.silo.ask('stop');
    return { count: size };
  });
  await incrementEach(bed, Math.min(size, 1000), 'k', 2);
  return figures;
}

/** Starting three silos, a reminder for each of `size` grains, a day passing, and stopping. */
export async function testCluster({ size }: Parameters): Promise<Figures> {
  const { TestCluster } = await import('windrow/testing');
  const scenario = async (count: number): Promise<Work> => {
    const now = new Date();
    const cluster = await TestCluster.start({ ...app.app, silos: 3, now });
    const arm = (i: number): Promise<void> =>
      cluster.client.grain(app.Alarm, String(i)).arm(now.getTime() + 3_600_000 + i);
    await forEach(count, arm);
    await cluster.advance('1d');
    await app.tally.take(count);
    await cluster.stop();
    return { count };
  };
  await scenario(Math.min(size, 500));
  return timed(() => scenario(size));
}

/** From a new process to a silo that has joined. */
export async function startUp(parameters: Parameters): Promise<Figures> {
  const bed = await startBed(parameters);
  await Promise.all([incrementEach(bed, parameters.size), storeRuns(bed, parameters.size)]);
  await bed.silo.ask('stop');
  const figures = await timed(async () => {
    await addSilo(bed.store);
    return { count: 1 };
  });
  check((await bed.client.grain(app.Counter, 'k0').read()) === 1, 'the count');
  return figures;
}

export async function commandLine(parameters: Parameters): Promise<Figures> {
  const bed = await startBed(parameters);
  await storeRuns(bed, parameters.size);
  const args = [commandPath(), 'runs', 'list', '--json'];
  const env = { ...process.env, WINDROW_STORE: bed.store.url };
  return timed(async () => {
    const { stdout } = await promisify(execFile)(process.execPath, args, { env });
    check(stdout.includes(app.leaf.name), 'the command lists runs');
    return { count: 1 };
  });
}
