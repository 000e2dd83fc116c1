import { expect, expectTypeOf, test } from 'vitest';
import { durable, type Job, type JobOptions, job, jobRef } from 'windrow';
import { z } from 'zod';
import { setUp } from './support.js';

test('a job with no input is a Job of void, and of undefined', () => {
  const ping = job('Ping', () => 'pong');
  expectTypeOf(ping).toExtend<Job<void, string>>();
  expectTypeOf(ping).toExtend<Job<undefined, string>>();
  expectTypeOf(ping).not.toExtend<Job<number, string>>();
});

test('jobs of different inputs share options, and keep their types', () => {
  const options: JobOptions = { retry: { maxAttempts: 3 } };
  const size = job('Size', (_ctx, text: string) => text.length, options);
  const label = durable('Label', async (_ctx, n: number) => String(n), options);
  expectTypeOf(size).toEqualTypeOf<Job<string, number>>();
  expectTypeOf(label).toEqualTypeOf<Job<number, string>>();
});

test("a limit's key is given the input as the handler gets it", () => {
  job('Plain', (_ctx, input: { tenant: string }) => input, {
    concurrency: { limit: 1, key: (input) => input.tenant },
    // @ts-expect-error
    rateLimit: { max: 1, per: '1s', key: (input) => input.user },
  });
  const parsed = job('Parsed', (_ctx, length) => length, {
    input: z.string().transform((text) => text.length),
    concurrency: { limit: 1, key: (length) => length.toFixed() },
  });
  expectTypeOf(parsed).toEqualTypeOf<Job<string, number>>();
});

test('a jobRef has the types of its job, and starts, lists and schedules it', async () => {
  const size = job('Size', (_ctx, text: string) => text.length);
  const parent = durable('Parent', (ctx) => ctx.run(jobRef<typeof size>('Size'), 'four'));
  const ref = jobRef<typeof size>('Size');
  const { jobs } = await setUp({ jobs: [size, parent] });
  const lengths = [await jobs.run(ref, 'abc'), await jobs.run(parent)];
  expectTypeOf(lengths).toEqualTypeOf<number[]>();
  expect([lengths, (await jobs.page({ job: ref })).runs.length]).toEqual([[3, 4], 2]);
  await jobs.schedules.set('a', ref, { cron: '0 0 * * *', input: 'a' });
  // @ts-expect-error
  await jobs.schedules.set('b', ref, { cron: '0 0 * * *' });
  // @ts-expect-error
  await jobs.trigger(ref, 7);
  await expect(jobs.run(jobRef('Sise'))).rejects.toThrow(/Did you mean "Size"/);
  await expect(setUp({ jobs: [ref] })).rejects.toThrow(/made by job\(\) or durable\(\)/);
});
