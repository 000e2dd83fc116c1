import { describe, expect, test } from 'vitest';
import { durable, type Job, type JobOptions, job } from 'windrow';
import { collect, eventually, latch, range, redeploy, setUp, untilStatus } from './support.js';

/** Work that notes how much of it overlaps. */
function meter() {
  const state = { now: 0, most: 0, order: [] as number[] };
  const work = async (n: number) => {
    state.order.push(n);
    state.most = Math.max(state.most, ++state.now);
    await new Promise((resolve) => setTimeout(resolve, 2));
    state.now--;
    return n;
  };
  return { state, work };
}

describe('slots', () => {
  test('runs beyond jobConcurrency wait in the store, and a new silo takes them', async () => {
    const [gate, allStarted] = [latch(), latch()];
    const started: number[] = [];
    const gated = job('Gated', (_ctx, n: number) => started.push(n) && gate.opened);
    const quick = job('Gated', (_ctx, n: number) => {
      if (started.push(n) === 6000) allStarted.open();
    });
    const { cluster, jobs } = await setUp({ jobs: [gated], jobConcurrency: 2 });
    await jobs.triggerBatch(gated, range(6000));
    expect((await jobs.counts()).Gated).toMatchObject({ running: 2, pending: 5998 });
    await cluster.addSilo({ jobs: [quick], jobConcurrency: 64 });
    await allStarted.opened;
    await eventually(async () => (await jobs.counts()).Gated).toMatchObject({
      running: 2,
      succeeded: 5998,
    });
    gate.open();
    expect(started.sort((a, b) => a - b)).toEqual(range(6000));
  });

  test.each<JobOptions>([{}, { concurrency: 1 }])(
    'a plain parent does not deadlock on one slot, with %j',
    async (options) => {
      const fibonacci: Job<number, number> = job(
        'Fibonacci',
        async (ctx, n: number) =>
          n < 2 ? n : (await ctx.runBatch(fibonacci, [n - 1, n - 2])).reduce((a, b) => a + b),
        options as never,
      );
      const { jobs } = await setUp({ jobs: [fibonacci], jobConcurrency: 1 });
      expect(await jobs.run(fibonacci, 7)).toBe(13);
    },
  );

  test('records take slots', async () => {
    const { state, work } = meter();
    const flow = durable('Flow', async (ctx, n: number) => {
      await ctx.sleep('1m');
      return ctx.record('work', () => work(n));
    });
    const { cluster, jobs } = await setUp({ jobs: [flow], jobConcurrency: 3 });
    const results = jobs.runBatch(flow, range(20));
    await eventually(async () => (await jobs.counts()).Flow?.suspended).toBe(20);
    await cluster.advance('1m');
    expect([await results, state.most]).toEqual([range(20), 3]);
  });
});

describe('queues', () => {
  test('concurrency holds across silos, for a job and for its queue', async () => {
    const [own, shared] = [meter(), meter()];
    const narrow = job('Narrow', (_ctx, n: number) => Promise.all([own.work(n), shared.work(n)]), {
      queue: 'q',
      concurrency: 1,
    });
    const wide = job('Wide', (_ctx, n: number) => shared.work(n), { queue: 'q' });
    const { jobs } = await setUp({
      jobs: [narrow, wide],
      queues: { q: { concurrency: 3 } },
      silos: 3,
    });
    await Promise.all([jobs.runBatch(narrow, range(20)), jobs.runBatch(wide, range(40))]);
    expect([own.state.most, shared.state.most]).toEqual([1, 3]);
  });

  test('a paused queue survives a restart, and then goes by priority and arrival', async () => {
    const order: number[] = [];
    const note = job('Note', (_ctx, n: number) => void order.push(n), { queue: 'q' });
    const { cluster, jobs } = await setUp({ jobs: [note], queues: { q: { concurrency: 1 } } });
    await jobs.queue('q').pause();
    await jobs.triggerBatch(note, range(1200));
    await jobs.trigger(note, -1, { priority: 5 });
    const last = await jobs.trigger(note, 9999, { priority: -5 });
    const unwanted = await jobs.trigger(note, -2, { priority: 9 });
    await eventually(() => jobs.queues()).toMatchObject([
      { name: 'q', concurrency: 1, paused: true, waiting: 1203, running: 0 },
    ]);
    await unwanted.cancel();
    await eventually(async () => (await jobs.queue('q').info()).waiting).toBe(1202);
    await redeploy(cluster);
    await jobs.queue('q').resume();
    await last.result();
    expect(order).toEqual([-1, ...range(1200), 9999]);
    await eventually(() => jobs.queue('q').info()).toMatchObject({ waiting: 0, running: 0 });
  });

  test('a rate limit is a sliding window', async () => {
    const limited = job('Limited', () => {}, { rateLimit: { max: 3, per: '1m' } });
    const { cluster, jobs } = await setUp({ jobs: [limited], silos: 2 });
    const succeeded = async () => (await jobs.counts()).Limited?.succeeded;
    await jobs.run(limited);
    await cluster.advance('30s');
    await jobs.triggerBatch(limited, Array(6).fill(undefined));
    for (const expected of [3, 4, 6, 7]) {
      await eventually(succeeded).toBe(expected);
      await cluster.advance('29s');
      expect(await succeeded()).toBe(expected);
      await cluster.advance('1s');
    }
  });

  test('a suspended run holds no permit, and takes one again to work', async () => {
    const { state, work } = meter();
    const flow = durable(
      'Flow',
      async (ctx, n: number) => {
        await ctx.waitFor('go');
        return ctx.record('work', () => work(n));
      },
      { concurrency: 1 },
    );
    const { jobs } = await setUp({ jobs: [flow], silos: 2 });
    const runs = await jobs.triggerBatch(flow, range(8));
    for (const run of runs) await untilStatus(run, 'suspended');
    await Promise.all(runs.map((run) => run.send('go')));
    expect([await Promise.all(runs.map((run) => run.result())), state.most]).toEqual([range(8), 1]);
  });
});

describe('schedules', () => {
  const hourly = (misfire?: 'once' | 'skip' | 'all') =>
    job('Hourly', (_ctx, text: string) => text, {
      schedule: { cron: '0 * * * *', input: 'tick', misfire },
    });

  test('one run for each time, across silos, until a deploy removes the schedule', async () => {
    const { cluster, jobs } = await setUp({ jobs: [hourly()], silos: 3 });
    await cluster.advance('3h');
    await eventually(() => collect(jobs.list())).toMatchObject(
      [3, 2, 1].map((hour) => ({ id: `Hourly@2027-03-13T0${hour}:00:00.000Z`, result: 'tick' })),
    );
    await redeploy(cluster, { jobs: [job('Hourly', () => {})] });
    await cluster.advance('3h');
    expect(await collect(jobs.list())).toHaveLength(3);
  });

  test.each([
    ['once', 1],
    ['skip', 0],
    ['all', 5],
  ] as const)('after an outage, misfire %s gives %i', async (misfire, count) => {
    const { cluster, jobs } = await setUp({ jobs: [hourly(misfire)] });
    await cluster.kill(cluster.silos[0] as never);
    await cluster.advance('5.5h');
    await cluster.addSilo();
    await cluster.advance('30m');
    await eventually(async () => (await jobs.counts()).Hourly?.succeeded).toBe(count + 1);
  });
});
