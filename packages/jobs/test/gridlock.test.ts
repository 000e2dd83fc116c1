// Plain runs that hold a permit while they wait for runs which need it.

import { describe, expect, test } from 'vitest';
import { durable, type JobOptions, job } from 'windrow';
import { type ClusterOptions, eventually, latch, range, setUp } from './support.js';

const LIMITS: [string, JobOptions, ClusterOptions][] = [
  ["the job's concurrency", { concurrency: 1 }, { silos: 2 }],
  ["a queue's concurrency", { queue: 'q' }, { queues: { q: { concurrency: 2 } } }],
  ["the job's concurrency in a queue", { queue: 'q', concurrency: 1 }, {}],
  ['jobConcurrency', {}, { jobConcurrency: 1 }],
  ['jobConcurrency and a queue', { queue: 'q' }, { jobConcurrency: 1 }],
  ['jobConcurrency and a rate limit', { rateLimit: { max: 99, per: '1s' } }, { jobConcurrency: 1 }],
];

describe.each([
  ['plain', job],
  ['durable', durable as typeof job],
])('a grandchild gets its turn, below a %s child', (_kind, define) => {
  test.each(LIMITS)('under %s', async (_name, options, hosting) => {
    const outer = job(
      'Outer',
      async (ctx, depth: number) => (depth === 0 ? 0 : 1 + Number(await ctx.run('Middle', depth))),
      options as never,
    );
    const middle = define('Middle', (ctx, depth: number) => ctx.run('Outer', depth - 1));
    const { jobs } = await setUp({ jobs: [outer, middle], ...hosting });
    expect(await jobs.runBatch(outer, [2, 1, 2])).toEqual([2, 1, 2]);
  });
});

test('a parent makes way for a child that only another silo hosts', async () => {
  const child = job('Child', () => 'done', { queue: 'q' });
  const parent = job('Parent', (ctx) => ctx.run('Child'), { queue: 'q' });
  const { cluster, jobs } = await setUp({ jobs: [parent], queues: { q: { concurrency: 1 } } });
  await cluster.addSilo({ jobs: [child] });
  expect(await jobs.run(parent)).toBe('done');
});

test('a run makes way for a stranger whose result it awaits', async () => {
  const waiter = job('Waiter', (ctx, id?: string) => (id ? ctx.get(id).result() : 'done'), {
    concurrency: 1,
  });
  const { cluster, jobs } = await setUp({ jobs: [waiter] });
  const later = await jobs.trigger(waiter, undefined, { delay: '1m' });
  const first = await jobs.trigger(waiter, later.id);
  await cluster.advance('1m');
  expect(await first.result()).toBe('done');
});

test("two parents whose children wait behind each other's limits both end", async () => {
  const [bothHold, holding] = [latch(), new Set<string>()];
  const crossing = (name: string, other: string) =>
    job(
      name,
      async (ctx, isParent: boolean) => {
        if (!isParent) return name;
        if (holding.add(name).size === 2) bothHold.open();
        await bothHold.opened;
        return ctx.run(other, false);
      },
      { concurrency: 1 },
    );
  const { jobs } = await setUp({ jobs: [crossing('A', 'B'), crossing('B', 'A')], silos: 2 });
  expect(await Promise.all([jobs.run('A', true), jobs.run('B', true)])).toEqual(['B', 'A']);
});

test('a parent that made way takes its permit again before it goes on', async () => {
  const state = { now: 0, most: 0 };
  const work = async () => {
    state.most = Math.max(state.most, ++state.now);
    await new Promise((resolve) => setTimeout(resolve, 2));
    state.now--;
  };
  const outer = job(
    'Outer',
    async (ctx, isTop: boolean) => {
      if (isTop) await ctx.run('Middle');
      await work();
    },
    { concurrency: 1 },
  );
  const middle = job('Middle', (ctx) => ctx.run('Outer', false));
  const { jobs } = await setUp({ jobs: [outer, middle] });
  await jobs.runBatch(outer, Array(8).fill(true));
  expect(state.most).toBe(1);
});

test('a parent keeps its permit while its child waits for an unrelated limit', async () => {
  const [gate, begun] = [latch(), [] as number[]];
  const child = job('Child', () => gate.opened, { concurrency: 1 });
  const parent = job(
    'Parent',
    (ctx, n: number) => begun.push(n) && ctx.runBatch(child, [undefined, undefined]),
    { concurrency: 1 },
  );
  const { cluster, jobs } = await setUp({ jobs: [parent, child] });
  const results = jobs.runBatch(parent, range(2));
  await eventually(async () => (await jobs.counts()).Child).toMatchObject({ pending: 1 });
  // It waits out the blocked child's second, in which the queue looks several times.
  await cluster.settle();
  expect(begun).toHaveLength(1);
  gate.open();
  await results;
  expect(begun).toHaveLength(2);
});
