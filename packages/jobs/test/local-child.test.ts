// A child that is created in its parent's commit behaves like one that is started after it.

import { AsyncLocalStorage } from 'node:async_hooks';
import { expect, test } from 'vitest';
import { durable, job } from 'windrow';
import { failureOf, setUp } from './support.js';

async function failSoon() {
  await Promise.resolve();
  throw new Error('The order is invalid.');
}

const charges: string[] = [];
const charge = job('Charge', (ctx) => charges.push(ctx.runId));

test('a child never starts if its plain parent fails before their commit', async () => {
  const parent = job('Parent', (ctx) => Promise.all([ctx.run(charge), failSoon()]));
  const { cluster, jobs } = await setUp({ jobs: [parent, charge] });
  await failureOf(jobs.run(parent));
  await cluster.advance('1m');
  expect(charges).toEqual([]);
  expect((await jobs.counts()).Charge?.canceled).toBe(1);
});

test('a child never starts if its durable parent ends before their commit', async () => {
  const parent = durable('Parent', async (ctx) => {
    await ctx.waitFor('go');
    return Promise.race([ctx.run(charge), ctx.waitFor('stop')]);
  });
  const { cluster, jobs } = await setUp({ jobs: [parent, charge] });
  const run = await jobs.trigger(parent);
  await run.send('stop', 'stopped');
  await run.send('go');
  expect(await run.result()).toBe('stopped');
  await cluster.advance('1m');
  expect(charges).toEqual([]);
});

test("a child's interceptor does not run in the async context of its parent's", async () => {
  const storage = new AsyncLocalStorage<string>();
  const inherited: unknown[] = [];
  const child = durable('Child', async () => 'done');
  const parent = durable('Parent', (ctx) => ctx.run(child));
  const { jobs } = await setUp({
    jobs: [parent, child],
    jobInterceptors: [
      (call, next) => {
        inherited.push(storage.getStore());
        return storage.run(call.job, next);
      },
    ],
  });
  await jobs.run(parent);
  expect(inherited).toEqual([undefined, undefined]);
});
