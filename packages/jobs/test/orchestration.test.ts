import { describe, expect, test } from 'vitest';
import { durable, Grain, grain, type Job, JobRunError, job, persistent } from 'windrow';
import {
  collect,
  eventually,
  failureOf,
  latch,
  MODES,
  range,
  redeploy,
  setUp,
  untilAborted,
  untilStatus,
  untilWaitingFor,
} from './support.js';

@grain('Counter')
class Counter extends Grain {
  @persistent count = 0;
  add(amount: number) {
    this.count += amount;
    return this.count;
  }
  header(name: string) {
    return this.ctx.headers[name];
  }
  refuse() {
    throw new RangeError('no');
  }
}

const double = job('Double', (_ctx, n: number) => n * 2);
const broken = job('Broken', () => {
  throw new TypeError('it broke');
});

describe.each(MODES)('$mode', ({ alwaysReplay }) => {
  test('Fibonacci recurses on one slot', async () => {
    const fibonacci: Job<number, number> = durable('Fibonacci', async (ctx, n: number) =>
      n < 2 ? n : (await ctx.run(fibonacci, n - 1)) + (await ctx.run(fibonacci, n - 2)),
    );
    const { jobs } = await setUp({ jobs: [fibonacci], jobConcurrency: 1, alwaysReplay });
    expect(await jobs.run(fibonacci, 9)).toBe(34);
    expect((await jobs.counts()).Fibonacci?.succeeded).toBe(109);
  });

  test('a waiting run is suspended, holds no slot, and resumes on another silo', async () => {
    let charges = 0;
    const charge = job('Charge', () => ++charges);
    const flow = durable('Flow', async (ctx) => [await ctx.run(charge), await ctx.waitFor('go')]);
    const { cluster, jobs } = await setUp({
      jobs: [flow, charge, double],
      jobConcurrency: 1,
      alwaysReplay,
    });
    const run = await jobs.trigger(flow);
    await untilWaitingFor(run, 'waitFor', 'go');
    expect((await run.info()).status).toBe('suspended');
    expect(await jobs.run(double, 2)).toBe(4);
    await redeploy(cluster);
    await run.send('go', 'now');
    expect(await run.result()).toEqual([1, 'now']);
    expect([charges, (await run.info()).attempt]).toEqual([1, 1]);
  });

  test('recorded values are made once', async () => {
    const seen: unknown[][] = [];
    let reads = 0;
    const flow = durable('Flow', async (ctx) => {
      const values = [
        ctx.now(),
        ctx.uuid(),
        ctx.uuidV7(),
        ctx.random(),
        ctx.randomInt(),
        ctx.randomInt(3),
        ctx.randomInt(5, 7),
        await ctx.record('rate', () => ++reads),
      ];
      seen.push(values);
      await ctx.sleep('1h');
      return [values, ctx.now()] as const;
    });
    const { cluster, jobs } = await setUp({ jobs: [flow], alwaysReplay });
    const run = await jobs.trigger(flow);
    await untilWaitingFor(run, 'sleep');
    await redeploy(cluster);
    await cluster.advance('1h');
    const [values, later] = await run.result();
    expect(seen.length).toBeGreaterThan(1);
    for (const each of seen) expect(each).toEqual(values);
    expect(values).toEqual([
      new Date('2027-03-13T00:00:00Z'),
      expect.stringMatching(/^[\da-f]{8}-[\da-f]{4}-4/),
      expect.stringMatching(/^[\da-f]{8}-[\da-f]{4}-7/),
      expect.toSatisfy((n: number) => n >= 0 && n < 1),
      expect.toSatisfy((n: number) => Number.isInteger(n) && n < 2 ** 31),
      expect.toBeOneOf([0, 1, 2]),
      expect.toBeOneOf([5, 6]),
      1,
    ]);
    expect(later).toEqual(new Date('2027-03-13T01:00:00Z'));
  });

  test('a record that a crash cuts short runs again, and costs no attempt', async () => {
    let calls = 0;
    const flow = durable('Flow', (ctx) =>
      ctx.record('read', () => (++calls === 1 ? untilAborted(ctx.signal) : calls)),
    );
    const { cluster, jobs } = await setUp({ jobs: [flow], alwaysReplay });
    const run = await jobs.trigger(flow);
    await eventually(() => calls).toBe(1);
    await redeploy(cluster);
    expect(await run.result()).toBe(2);
    expect((await run.info()).attempt).toBe(1);
  });

  test('runBatch keeps input order, and throws when all have ended', async () => {
    const ended: number[] = [];
    const picky = job('Picky', async (_ctx, n: number) => {
      ended.push(n);
      if (n < 0) throw new Error(`bad ${n}`);
      return n;
    });
    const flow = durable('Flow', (ctx, inputs: number[]) => ctx.runBatch(picky, inputs), {
      retry: { maxAttempts: 3 },
    });
    const { jobs } = await setUp({ jobs: [flow, picky], silos: 2, alwaysReplay });
    expect(await jobs.run(flow, range(50))).toEqual(range(50));
    expect(await jobs.run(flow, [])).toEqual([]);
    ended.length = 0;
    const { cause } = await failureOf(jobs.run(flow, [1, -2, 3, -4]));
    expect(cause).toBeInstanceOf(AggregateError);
    expect((cause as AggregateError).errors.map((error) => error.cause.message)).toEqual([
      'bad -2',
      'bad -4',
    ]);
    expect(ended).toHaveLength(4);
  });

  test('streamBatch yields results as they finish, and replays that order', async () => {
    const gates = range(3).map(() => latch());
    const gated = job('Gated', (_ctx, n: number) => gates[n]?.opened.then(() => n));
    const flow = durable('Flow', async (ctx) => {
      const order: unknown[] = [];
      for await (const n of ctx.streamBatch(gated, range(3))) ctx.progress(order.push(n));
      await ctx.waitFor('end');
      return order;
    });
    const { cluster, jobs } = await setUp({ jobs: [flow, gated], alwaysReplay });
    const run = await jobs.trigger(flow);
    for (const [i, n] of [2, 0, 1].entries()) {
      gates[n]?.open();
      await eventually(async () => (await run.info()).progress).toBe(i + 1);
    }
    await redeploy(cluster);
    await run.send('end');
    expect(await run.result()).toEqual([2, 0, 1]);
  });

  test('a failed child can be caught, and uncaught fails the parent with no retry', async () => {
    const careful = durable('Careful', async (ctx) => {
      try {
        return await ctx.run(broken);
      } catch (error) {
        if (!(error instanceof JobRunError && error.cause instanceof TypeError)) throw error;
        return [error.status, error.cause.message, await ctx.run(double, 1)];
      }
    });
    const careless = durable('Careless', (ctx) => ctx.run(broken), { retry: { maxAttempts: 5 } });
    const { jobs } = await setUp({ jobs: [careful, careless, broken, double], alwaysReplay });
    expect(await jobs.run(careful)).toEqual(['failed', 'it broke', 2]);
    const { runId, cause } = await failureOf(jobs.run(careless));
    expect(cause).toBeInstanceOf(JobRunError);
    expect(await jobs.get(runId).info()).toMatchObject({ status: 'failed', attempt: 1 });
  });

  test('logs and isReplaying show each line of new work once', async () => {
    const fresh: string[] = [];
    const plain = job('Plain', (ctx) => [ctx.isDurable, ctx.isReplaying]);
    const flow = durable('Flow', async (ctx) => {
      const note = (text: string) => {
        ctx.log.info(text);
        if (!ctx.isReplaying) fresh.push(text);
      };
      note('start');
      const flags = await ctx.run(plain);
      note('charged');
      await ctx.waitFor('go');
      note('end');
      return [ctx.isDurable, flags];
    });
    const { cluster, jobs } = await setUp({ jobs: [flow, plain], alwaysReplay });
    const run = await jobs.trigger(flow);
    await untilWaitingFor(run, 'waitFor');
    await redeploy(cluster);
    await run.send('go');
    expect(await run.result()).toEqual([true, [false, false]]);
    expect(fresh).toEqual(['start', 'charged', 'end']);
    const logs = (await collect(run.watch())).filter((event) => event.type === 'log');
    expect(logs.map((event) => event.message)).toEqual(fresh);
  });

  test('values and errors look the same live, on replay and from outside', async () => {
    const values = [new Date(5), 7n, new Map([[1, new Set('a')]]), undefined];
    const seen: unknown[] = [];
    const flow = durable('Flow', async (ctx) => {
      const got = await Promise.all(values.map((value) => ctx.record('value', () => value)));
      const error = await ctx
        .record('error', () =>
          Promise.reject(Object.assign(new Error('own'), { name: 'Declined', code: 51 })),
        )
        .catch((thrown) => [thrown.name, thrown.message, thrown.code]);
      seen.push([got, error]);
      await ctx.waitFor('go');
      return got;
    });
    const { cluster, jobs } = await setUp({ jobs: [flow], alwaysReplay });
    const run = await jobs.trigger(flow);
    await untilWaitingFor(run, 'waitFor');
    await redeploy(cluster);
    await run.send('go');
    expect(await run.result()).toEqual(values);
    expect(seen.length).toBeGreaterThan(1);
    for (const each of seen) expect(each).toEqual([values, ['Declined', 'own', 51]]);
    const completed = (await run.history()).filter((entry) => entry.type === 'completed');
    expect(completed.slice(0, 4).map((entry) => entry.value)).toEqual(values);
  });

  test('a quick step beats a long sleep, and losers leave nothing behind', async () => {
    const started = latch();
    const slow = job('Slow', (ctx) => {
      started.open();
      return untilAborted(ctx.signal);
    });
    const flow = durable('Flow', async (ctx) => {
      const late = ctx.run(broken);
      const first = await Promise.race([
        ctx.sleep('4h'),
        ctx.run(slow),
        ctx.record('quick', () => started.opened.then(() => 'quick')),
      ]);
      await Promise.allSettled([ctx.run(double, 1), ctx.run(broken)]);
      void late;
      return first;
    });
    const { jobs } = await setUp({ jobs: [flow, slow, broken, double], alwaysReplay });
    const run = await jobs.trigger(flow);
    expect(await run.result()).toBe('quick');
    expect((await run.info()).waitingFor).toEqual([]);
    await eventually(async () => (await jobs.counts()).Slow?.canceled).toBe(1);
  });

  test('events wait in order for their wait, also after a timeout', async () => {
    const flow = durable('Flow', async (ctx) => {
      const got = [await ctx.waitFor('item', { timeout: '1m' })];
      await ctx.waitFor('go');
      for (const _ of range(3)) got.push(await ctx.waitFor('item', { timeout: '1m' }));
      return got;
    });
    const { cluster, jobs } = await setUp({ jobs: [flow], alwaysReplay });
    const run = await jobs.trigger(flow);
    await untilWaitingFor(run, 'waitFor', 'item');
    await cluster.advance('1m');
    await Promise.all([1, 2, 3].map((n) => run.send('item', n)));
    await run.send('go');
    expect(await run.result()).toEqual([undefined, 1, 2, 3]);
    await expect(run.send('item')).rejects.toThrow(/has ended as succeeded/);
  });

  test('continueAsNew empties the history and keeps events', async () => {
    const flow = durable('Flow', async (ctx, got: number[]): Promise<number[]> => {
      if (got.length === 40) return got;
      return ctx.continueAsNew([...got, await ctx.run(double, await ctx.waitFor<number>('n'))]);
    });
    const { jobs } = await setUp({ jobs: [flow, double], alwaysReplay });
    const run = await jobs.trigger(flow, []);
    await Promise.all(range(40).map((n) => run.send('n', n)));
    expect(await run.result()).toEqual(range(40).map((n) => n * 2));
    expect((await run.history()).filter((entry) => entry.type === 'step')).toEqual([]);
  });

  test('grain calls happen once, and carry the headers', async () => {
    const child = job('Child', (ctx) => ctx.grain(Counter, 'a').header('tenant'));
    const flow = durable('Flow', async (ctx) => {
      const counter = ctx.grain(Counter, 'a');
      await counter.add(5);
      const refusal = await counter.refuse().catch((error) => error.name);
      await ctx.waitFor('go');
      return [await counter.add(1), refusal, await counter.header('tenant'), await ctx.run(child)];
    });
    const { cluster, jobs } = await setUp({ jobs: [flow, child], grains: [Counter], alwaysReplay });
    const run = await jobs.trigger(flow, undefined, { headers: { tenant: 't1' } });
    await untilWaitingFor(run, 'waitFor');
    await redeploy(cluster);
    await run.send('go');
    expect(await run.result()).toEqual([6, 'RangeError', 't1', 't1']);
  });

  test("a handle's methods are steps", async () => {
    const echo = durable('Echo', async (ctx) => [
      await ctx.waitFor('say'),
      await ctx.waitFor('say', { timeout: 0 }),
    ]);
    const flow = durable('Flow', async (ctx) => {
      const child = await ctx.trigger(echo);
      const { job: name } = await child.info();
      await child.send('say', 'hello');
      return [name, await ctx.get(child.id).result()];
    });
    const { jobs } = await setUp({ jobs: [flow, echo], alwaysReplay });
    expect(await jobs.run(flow)).toEqual(['Echo', ['hello', undefined]]);
  });

  test('a durable job streams, and reads a stream, with no item doubled', async () => {
    const count = job('Count', async function* (_ctx, n: number) {
      yield* range(n);
    });
    const flow = durable('Flow', async function* (ctx) {
      for await (const n of ctx.stream(count, 3)) yield await ctx.run(double, n);
    });
    const { jobs } = await setUp({ jobs: [flow, count, double], jobConcurrency: 1, alwaysReplay });
    expect(await collect(jobs.stream(flow))).toEqual([0, 2, 4]);
  });

  test('a child that is only triggered outlives its parent', async () => {
    const later = durable('Later', (ctx) => ctx.waitFor('go'));
    const flow = durable('Flow', (ctx) => void ctx.trigger(later, undefined, { id: 'later' }));
    const { jobs } = await setUp({ jobs: [flow, later], alwaysReplay });
    await jobs.run(flow);
    await untilStatus(jobs.get('later'), 'suspended');
    await jobs.get('later').send('go', 1);
    expect(await jobs.get('later').result()).toBe(1);
  });

  test('an interceptor may await, and wraps the attempt once', async () => {
    const notes: string[] = [];
    const flow = durable(
      'Flow',
      async (ctx, n: number) => (await ctx.record('a', () => n)) + (await ctx.record('b', () => n)),
    );
    const { jobs } = await setUp({
      jobs: [flow],
      alwaysReplay,
      jobInterceptors: [
        async (call, next) => {
          await new Promise(setImmediate);
          notes.push(call.job);
          call.input = (call.input as number) + 1;
          const result = await next();
          await new Promise(setImmediate);
          return `got ${result}`;
        },
      ],
    });
    expect(await jobs.run(flow, 1)).toBe('got 4');
    expect(notes).toEqual(['Flow']);
  });
});
