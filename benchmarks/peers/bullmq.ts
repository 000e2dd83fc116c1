// BullMQ: a producer, one worker process with 256 slots, and the same Redis set-up as Windrow's.

import { setTimeout as delay } from 'node:timers/promises';
import { FlowProducer, type Job, Queue, QueueEvents, Worker } from 'bullmq';
import {
  check,
  closedLoop,
  epochMs,
  type Figures,
  inBatches,
  type Parameters,
  range,
  sum,
  Tally,
  timed,
  type Work,
} from '../harness/load.js';
import { startRedis } from '../harness/redis.js';
import { serve, startWorker } from '../harness/worker.js';

type Connection = { host: string; port: number };
type Data = { i: number; dueAt?: number };

const NAME = 'bench';
const tally = new Tally();

const workerCommands = {
  async work(connection: Connection): Promise<void> {
    const latenessMs: number[] = [];
    const handle = async (job: Job<Data>): Promise<number> => {
      if (job.name === 'parent') return sum(Object.values(await job.getChildrenValues<number>()));
      if (job.data.dueAt) latenessMs[job.data.i] = epochMs() - job.data.dueAt;
      return job.data.i + 1;
    };
    const worker = new Worker(NAME, handle, { connection, concurrency: 256 });
    worker.on('completed', ({ data }, result) => {
      if (!data.dueAt) return;
      check(result === data.i + 1, 'the result');
      tally.note(data.i, latenessMs[data.i]);
    });
    await worker.waitUntilReady();
  },
  take: (count: number): Promise<Work> => tally.take(count),
};

interface Bed {
  connection: Connection;
  queue: Queue;
  add(count: number, dueAt?: (i: number) => number): Promise<void>;
  take(count: number): Promise<Work>;
}

async function startBed(): Promise<Bed> {
  const connection = await startRedis();
  const worker = startWorker<typeof workerCommands>();
  await worker.ask('work', connection);
  const queue = new Queue(NAME, { connection });
  const add: Bed['add'] = (count, dueAt) =>
    inBatches(count, (batch) => {
      const timestamp = Date.now();
      const jobs = batch.map((i) => {
        const data = { i, dueAt: dueAt?.(i) ?? timestamp };
        const opts = { timestamp, delay: data.dueAt - timestamp, removeOnComplete: true };
        return { name: 'noop', data, opts };
      });
      return queue.addBulk(jobs);
    });
  return { connection, queue, add, take: (count) => worker.ask('take', count) };
}

async function listen(connection: Connection): Promise<QueueEvents> {
  const events = new QueueEvents(NAME, { connection });
  await events.waitUntilReady();
  // It reads the stream from its end, a moment after it says that it is ready.
  await delay(100);
  return events;
}

async function bulk({ add, take }: Bed, count: number): Promise<Work> {
  await add(count);
  return take(count);
}

async function bulkJobs({ size }: Parameters): Promise<Figures> {
  const bed = await startBed();
  await bulk(bed, Math.ceil(size / 6));
  return timed(() => bulk(bed, size));
}

/** Jobs are kept, since waiting fails for one that has been removed. */
async function oneJob(parameters: Parameters): Promise<Figures> {
  const { connection, queue } = await startBed();
  const events = await listen(connection);
  return closedLoop(parameters, async (i) => {
    const job = await queue.add('noop', { i });
    check((await job.waitUntilFinished(events, 10_000)) === i + 1, 'the result');
  });
}

async function fanOut(parameters: Parameters): Promise<Figures> {
  const { connection } = await startBed();
  const [events, flows] = [await listen(connection), new FlowProducer({ connection })];
  const { size } = parameters;
  return closedLoop(parameters, async () => {
    const children = range(size).map((i) => ({ name: 'child', queueName: NAME, data: { i } }));
    const { job } = await flows.add({ name: 'parent', queueName: NAME, data: {}, children });
    check((await job.waitUntilFinished(events, 20_000)) === (size * (size + 1)) / 2, 'the sum');
  });
}

/** Delayed jobs, due evenly over one second. The samples are lateness as the handler starts. */
async function reminders({ size }: Parameters): Promise<Figures> {
  const bed = await startBed();
  const startedAt = Date.now();
  await bulk(bed, Math.ceil(size / 4));
  const firstAt = Date.now() + 1000 + 3 * (Date.now() - startedAt);
  await bed.add(size, (i) => firstAt + Math.floor((i * 1000) / size));
  check(Date.now() < firstAt, 'every job is added before the first is due');
  return timed(() => bed.take(size));
}

serve({ ...workerCommands, bulkJobs, oneJob, fanOut, reminders });
