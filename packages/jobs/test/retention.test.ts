import { describe, expect, test } from 'vitest';
import { durable, job } from 'windrow';
import {
  collect,
  eventually,
  failureOf,
  latch,
  range,
  redeploy,
  setUp,
  untilWaitingFor,
} from './support.js';

const picky = (options = {}) =>
  job(
    'Picky',
    (_ctx, n: number) => {
      if (n < 0) throw new Error('negative');
      return n;
    },
    options,
  );

describe('listing', () => {
  test('pages go from the newest, and filters apply', async () => {
    const other = job('Other', () => 'other');
    const { cluster, jobs } = await setUp({ jobs: [picky(), other] });
    await jobs.runBatch('Picky', range(230));
    await cluster.advance('1h');
    await failureOf(jobs.run('Picky', -1));
    await jobs.run(other);
    const inputs = async (filter: object) =>
      (await collect(jobs.list(filter))).map((run) => run.input);
    expect(await inputs({ job: 'Picky' })).toEqual([-1, ...range(230).reverse()]);
    expect(await inputs({ status: 'failed' })).toEqual([-1]);
    expect(await inputs({ from: new Date('2027-03-13T01:00:00Z') })).toEqual([undefined, -1]);
    expect(await inputs({ to: new Date('2027-03-13T00:59:00Z') })).toHaveLength(230);
    const first = await jobs.page({ limit: 231 });
    expect(await jobs.page({ cursor: first.cursor })).toMatchObject({
      runs: [{ input: 0 }],
      cursor: undefined,
    });
    expect(await jobs.names()).toEqual(['Other', 'Picky']);
    await expect(jobs.page({ cursor: '?' })).rejects.toThrow(/"cursor"/);
    await expect(jobs.page({ status: 'done' as never })).rejects.toThrow(/"status"/);
  });

  test("a parent's children and its history come in pages", async () => {
    const flow = durable('Flow', (ctx) => ctx.runBatch('Picky', range(400)));
    const { jobs } = await setUp({ jobs: [flow, picky()] });
    const run = await jobs.trigger(flow);
    await run.result();
    expect((await collect(jobs.list({ parentId: run.id }))).map((child) => child.input)).toEqual(
      range(400).reverse(),
    );
    const history = await run.history();
    expect(history.map((entry) => entry.index)).toEqual(range(802));
    for (const from of [0, 1, 377, 795])
      expect(await run.history({ from, limit: 50 })).toEqual(history.slice(from, from + 50));
  });
});

describe('retention', () => {
  test('count spares failed and named runs, and age spares none', async () => {
    const { cluster, jobs } = await setUp({
      jobs: [picky({ retention: { count: 3, age: '1d' } })],
      silos: 2,
    });
    await failureOf(jobs.run('Picky', -1));
    await jobs.run('Picky', 100, { id: 'named' });
    await jobs.runBatch('Picky', range(1500));
    await cluster.advance('1m');
    const inputs = async () => (await collect(jobs.list())).map((run) => run.input).sort();
    await eventually(inputs).toEqual([-1, 100, 1497, 1498, 1499]);
    await cluster.advance('1d');
    await eventually(inputs).toEqual([]);
    expect(await jobs.run('Picky', 7, { id: 'named' })).toBe(7);
  });

  test('the runs of a job that no silo hosts any more go at its own age', async () => {
    const { cluster, jobs } = await setUp({ jobs: [picky({ retention: { age: '30d' } })] });
    await jobs.run('Picky', 1);
    await redeploy(cluster, { jobs: [] });
    await cluster.advance('29d');
    expect(await collect(jobs.list())).toHaveLength(1);
    await cluster.advance('1d');
    await eventually(() => collect(jobs.list())).toEqual([]);
  });

  test('a child is purged while its parent sleeps, and is not run again', async () => {
    let starts = 0;
    const child = job('Child', () => ++starts, { retention: { age: '1m' } });
    const flow = durable('Flow', async (ctx) => {
      const [awaited, triggered] = [await ctx.run(child), await ctx.trigger(child)];
      await ctx.sleep('1d');
      return [awaited, await triggered.result()];
    });
    const { cluster, jobs } = await setUp({ jobs: [flow, child] });
    const run = await jobs.trigger(flow);
    await untilWaitingFor(run, 'sleep');
    await eventually(async () => (await jobs.counts()).Child?.succeeded).toBe(2);
    await cluster.advance('1h');
    await eventually(async () =>
      (await collect(jobs.list({ job: child }))).map((it) => it.result),
    ).toEqual([2]);
    await redeploy(cluster);
    await cluster.advance('1d');
    expect([await run.result(), starts]).toEqual([[1, 2], 2]);
  });

  test('a child is kept until its parent has its result', async () => {
    let starts = 0;
    let event = 'a';
    const gate = latch();
    const child = job('Child', () => gate.opened.then(() => ++starts), { retention: { age: 0 } });
    const flow = durable(
      'Flow',
      async (ctx) => (await Promise.all([ctx.run(child), ctx.waitFor(event)]))[0],
    );
    const { cluster, jobs } = await setUp({ jobs: [flow, child] });
    const run = await jobs.trigger(flow);
    await untilWaitingFor(run, 'waitFor');
    event = 'b';
    await run.send('a');
    await failureOf(run.result());
    gate.open();
    await eventually(async () => (await jobs.counts()).Child?.succeeded).toBe(1);
    await cluster.advance('1d');
    event = 'a';
    await run.resume();
    expect([await run.result(), starts]).toEqual([1, 1]);
  });

  test('a run that takes the id of a purged one gets children of its own', async () => {
    let starts = 0;
    const child = job('Child', () => ++starts);
    const flow = durable('Flow', (ctx) => ctx.run(child), { retention: { age: '1m' } });
    const { cluster, jobs } = await setUp({ jobs: [flow, child] });
    expect(await jobs.run(flow, undefined, { id: 'same' })).toBe(1);
    await cluster.advance('1h');
    await eventually(() => collect(jobs.list({ job: flow }))).toEqual([]);
    expect(await jobs.run(flow, undefined, { id: 'same' })).toBe(2);
  });
});
