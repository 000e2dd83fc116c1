import { expect, test } from 'vitest';
import { type JobOptions, job } from 'windrow';
import { failureOf, latch, range, setUp, untilAborted } from './support.js';

const queues = { shared: { concurrency: 1 } };

test.each<[string, JobOptions, boolean]>([
  ['another silo', {}, true],
  ['another silo, and a limit shared with them', { queue: 'shared' }, true],
  ['no other silo', {}, false],
  ['no other silo, and a limit shared with them', { queue: 'shared' }, false],
])('a plain parent finishes its children in a drain, with %s', async (_name, options, hasPeer) => {
  const [began, mayGoOn] = [latch(), latch()];
  const child = job('Child', (_ctx, n: number) => n, options);
  const parent = job(
    'Parent',
    async (ctx) => {
      began.open();
      await mayGoOn.opened;
      return [await ctx.run(child, 7), ...(await ctx.runBatch(child, range(5)))];
    },
    options,
  );
  const { cluster, jobs } = await setUp({ jobs: [parent, child], queues, jobConcurrency: 2 });
  const [silo] = cluster.silos;
  const run = await jobs.trigger(parent);
  await began.opened;
  if (hasPeer) await cluster.addSilo();
  const stopped = silo?.stop({ timeout: '10s' });
  await cluster.settle();
  mayGoOn.open();
  await stopped;
  expect(await run.info()).toMatchObject({ status: 'succeeded', result: [7, ...range(5)] });
});

test('a cancel reaches a plain attempt on a draining silo', async () => {
  const began = latch<AbortSignal>();
  const endless = job('Endless', (ctx) => {
    began.open(ctx.signal);
    return untilAborted(ctx.signal);
  });
  const { cluster, jobs } = await setUp({ jobs: [endless] });
  const [silo] = cluster.silos;
  const run = await jobs.trigger(endless);
  const signal = await began.opened;
  await cluster.addSilo();
  const stopped = silo?.stop({ timeout: '10s' });
  await cluster.settle();
  await run.cancel();
  await stopped;
  expect(signal.reason.name).toBe('CanceledError');
  expect((await failureOf(run.result())).status).toBe('canceled');
});
