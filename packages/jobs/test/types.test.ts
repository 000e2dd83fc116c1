import { expectTypeOf, test } from 'vitest';
import { durable, type Job, type JobOptions, job } from 'windrow';
import { z } from 'zod';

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
