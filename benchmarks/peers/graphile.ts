// Graphile Worker, with its batching turned on: a producer, one worker process, and PostgreSQL.
// It keeps no results, so none is read.

import { Logger, makeWorkerUtils, run } from 'graphile-worker';
import {
  type Figures,
  inBatches,
  type Parameters,
  Tally,
  timed,
  type Work,
} from '../harness/load.js';
import { startPostgres } from '../harness/postgres.js';
import { serve, startWorker } from '../harness/worker.js';

const logger = new Logger(() => () => {});
const tally = new Tally();

const workerCommands = {
  async work(connectionString: string): Promise<void> {
    const worker = { localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
    await run({
      ...{ connectionString, logger, concurrency: 24, maxPoolSize: 25, noHandleSignals: true },
      taskList: { noop: (payload) => tally.note((payload as { i: number }).i) },
      preset: { worker },
    });
  },
  take: (count: number): Promise<Work> => tally.take(count),
};

async function batchResults({ size }: Parameters): Promise<Figures> {
  const { url: connectionString } = await startPostgres();
  const utils = await makeWorkerUtils({ connectionString, logger });
  await utils.migrate();
  const worker = startWorker<typeof workerCommands>();
  await worker.ask('work', connectionString);
  const bulk = async (count: number): Promise<Work> => {
    await inBatches(count, (batch) =>
      utils.addJobs(batch.map((i) => ({ identifier: 'noop', payload: { i } }))),
    );
    return worker.ask('take', count);
  };
  await bulk(Math.ceil(size / 6));
  const figures = await timed(() => bulk(size));
  await utils.release();
  return figures;
}

serve({ ...workerCommands, batchResults });
