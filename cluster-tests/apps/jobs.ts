// Jobs for the failover tests. Each effect is a line in a file that all silos share.

import { appendFileSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';
import { durable, Grain, grain, type Job, job, persistent } from 'windrow';

function effect(text: string): void {
  appendFileSync(process.env.EFFECTS as string, `${text}\n`);
}

@grain('Tally')
export class Tally extends Grain {
  @persistent total = 0;

  add(amount: number): number {
    this.total += amount;
    return this.total;
  }
}

export const fibonacci: Job<number, number> = durable('Fibonacci', async (ctx, n: number) => {
  if (n < 2) return ctx.record('leaf', () => delay(5, n));
  const [a, b] = await Promise.all([ctx.run(fibonacci, n - 1), ctx.run(fibonacci, n - 2)]);
  return a + b;
});

export const charge = job('Charge', async (_ctx, order: number) => {
  effect(`charge ${order}`);
  await delay(50);
  return `receipt ${order}`;
});

export const checkout = durable('Checkout', async (ctx, order: number) => {
  const id = ctx.uuid();
  await ctx.sleep(order * 5);
  const outcome = await ctx.run(charge, order).catch((error) => error.cause.name as string);
  for (let i = 0; i < 5; i++) await ctx.grain(Tally, `t${order % 7}`).add(1);
  if (id !== (await ctx.record('id', () => id))) throw new Error('The id changed on replay.');
  return outcome;
});

export const square = job('Square', (_ctx, n: number) => delay(10, n * n), {
  retry: { maxAttempts: 5, delay: 10 },
  concurrency: 8,
});

export const sumOfSquares = durable('SumOfSquares', async (ctx, count: number) => {
  let sum = 0;
  const inputs = Array.from({ length: count }, (_, n) => n);
  for await (const each of ctx.streamBatch(square, inputs)) sum += each;
  return sum;
});

export const bulky = job('Bulky', (ctx, text: string) => ctx.log.info(text.slice(0, 100)), {
  retention: { age: '1s' },
});
