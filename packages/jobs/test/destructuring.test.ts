import { expect, test } from 'vitest';
import { durable, Grain, grain, type JobInterceptor, job } from 'windrow';
import { collect, MODES, START, setUp } from './support.js';

@grain('Echo')
class Echo extends Grain {
  echo(n: number) {
    return n;
  }
}

const double = job('Double', (_ctx, n: number) => n * 2);

test('a plain handler may take its context apart', async () => {
  const plain = job('Plain', async ({ run, trigger, get, streamBatch, grain, progress, log }) => {
    log.info('Begun');
    progress(0.5);
    const { id } = await trigger(double, 2);
    return [
      await run(double, 1),
      await get(id).result(),
      await collect(streamBatch(double, [3])),
      await grain(Echo, 'a').echo(8),
    ];
  });
  const { jobs } = await setUp({ jobs: [plain, double], grains: [Echo] });
  const run = await jobs.trigger(plain);
  expect(await run.result()).toEqual([2, 4, [6], 8]);
  expect((await run.info()).progress).toBe(0.5);
});

test.each(MODES)('so may a durable one, $mode', async ({ alwaysReplay }) => {
  const flow = durable('Flow', async (ctx) => {
    const { runBatch, sleep, record, now, waitFor, patched } = ctx;
    await sleep('1h');
    return [
      now().getTime() - START.getTime(),
      await runBatch(double, [1]),
      await record('three', () => 3),
      await waitFor('go'),
      patched('p'),
    ];
  });
  const { cluster, jobs } = await setUp({ jobs: [flow, double], alwaysReplay });
  const run = await jobs.trigger(flow);
  await run.send('go', 4);
  await cluster.advance('1h');
  expect(await run.result()).toEqual([3_600_000, [2], 3, 4, true]);
});

test('an interceptor may replace a method, for its own run alone', async () => {
  const seen: unknown[] = [];
  const divert: JobInterceptor = ({ ctx, input }, next) => {
    if (input === 'diverted') ctx.progress = (value) => void seen.push(value);
    return next();
  };
  const report = job('Report', ({ progress }, text: string) => progress(text));
  const { jobs } = await setUp({ jobs: [report], jobInterceptors: [divert] });
  await jobs.run(report, 'diverted');
  await jobs.run(report, 'plain');
  expect(seen).toEqual(['diverted']);
});
