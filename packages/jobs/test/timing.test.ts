// RetryAfterError and startNow(), which move the time of a run's next attempt.

import { expect, test } from 'vitest';
import { durable, Grain, grain, job, RetryAfterError } from 'windrow';
import { failureOf, redeploy, START, setUp } from './support.js';

const retry = { maxAttempts: 2, delay: '1s', maxDelay: '1s' };

@grain('Api')
class Api extends Grain {
  call(attempt: number) {
    if (attempt === 1) throw new RetryAfterError('1h');
  }
}

function busyOnce() {
  let calls = 0;
  return () => {
    if (++calls === 1) throw new RetryAfterError('1h', { cause: new Error('429') });
  };
}

test.each([
  ['a plain job', () => job('Work', busyOnce(), { retry })],
  ['a grain', () => job('Work', (ctx) => ctx.grain(Api, 'a').call(ctx.attempt), { retry })],
  ['a record', (work = busyOnce()) => durable('Work', (ctx) => ctx.record('a', work), { retry })],
  [
    'a record that has its own retry',
    (work = busyOnce()) => durable('Work', (ctx) => ctx.record('a', work, { retry })),
  ],
])('RetryAfterError from %s sets the wait exactly', async (_name, define) => {
  const { cluster, jobs } = await setUp({ jobs: [define()], grains: [Api] });
  const run = await jobs.trigger('Work');
  await cluster.advance('30m');
  await redeploy(cluster);
  await cluster.advance('1h');
  expect(await run.info()).toMatchObject({
    status: 'succeeded',
    finishedAt: new Date(START.getTime() + 3_600_000),
  });
});

test('RetryAfterError gives no attempt that the job does not have', async () => {
  const { jobs } = await setUp({ jobs: [job('Work', busyOnce())] });
  const { cause } = await failureOf(jobs.run('Work'));
  expect(cause).toBeInstanceOf(RetryAfterError);
  expect(cause).toMatchObject({ delayMs: 3_600_000, cause: { message: '429' } });
  expect(new RetryAfterError(-5).delayMs).toBe(0);
  expect(() => new RetryAfterError('120')).toThrow(/unit, such as '120s'/);
  expect(() => new RetryAfterError('soon')).toThrow(/must be a duration/);
});

test('startNow ends a delay, and then a wait for a retry, and otherwise does nothing', async () => {
  const work = busyOnce();
  const flow = durable('Flow', (ctx) => ctx.record('a', work), { retry });
  const hastener = durable('Hastener', (ctx, id: string) => ctx.get(id).startNow());
  const { cluster, jobs } = await setUp({ jobs: [flow, hastener] });
  const run = await jobs.trigger(flow, undefined, { delay: '1d' });
  await run.startNow();
  await cluster.settle();
  expect(await run.info()).toMatchObject({ status: 'pending', attempt: 1 });
  await jobs.run(hastener, run.id);
  await run.result();
  await run.startNow();
  expect(await run.info()).toMatchObject({ attempt: 2, finishedAt: START });
  await expect(jobs.get('nobody').startNow()).rejects.toThrow(/no run "nobody"/);
});

test('startNow passes no limit', async () => {
  const limited = job('Limited', () => {}, { rateLimit: { max: 1, per: '1h' } });
  const { cluster, jobs } = await setUp({ jobs: [limited] });
  await jobs.run(limited);
  const run = await jobs.trigger(limited, undefined, { delay: '1d' });
  await run.startNow();
  await cluster.advance('59m');
  expect(await run.info()).toMatchObject({ status: 'pending', notBefore: undefined });
  await cluster.advance('1m');
  await run.result();
});
