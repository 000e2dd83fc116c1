import { describe, expect, test } from 'vitest';
import {
  ConflictError,
  durable,
  type JobInterceptor,
  job,
  NotFoundError,
  ValidationError,
} from 'windrow';
import { collect, failureOf, latch, MODES, range, redeploy, setUp } from './support.js';

describe.each(MODES)('a query, $mode', ({ alwaysReplay }) => {
  test('reads a run that is running, suspended, failed and finished, and does nothing', async () => {
    const [began, gate] = [latch(), latch()];
    let tries = 0;
    const order = durable('Order', async (ctx) => {
      let stage = 'packing';
      ctx.onQuery('stage', (prefix = '') => prefix + stage);
      ctx.log.info('Begun');
      await ctx.record('pack', () => {
        began.open();
        return gate.opened;
      });
      stage = 'unpaid';
      stage = await ctx.waitFor<string>('paid');
      await ctx.record('ship', () => (++tries === 1 ? Promise.reject(new Error('down')) : 0));
      stage = 'shipped';
      ctx.log.info('Ended');
    });
    const { cluster, jobs } = await setUp({ jobs: [order], alwaysReplay });
    const run = await jobs.trigger(order);
    expect(await run.query('stage')).toBe('packing');
    await began.opened;
    expect(await run.query('stage', 'is ')).toBe('is packing');
    gate.open();
    await cluster.settle();
    await redeploy(cluster);
    expect(await run.query('stage')).toBe('unpaid');
    await run.send('paid', 'by card');
    await failureOf(run.result());
    const history = await run.history();
    expect(await run.query('stage')).toBe('by card');
    expect(await run.history()).toEqual(history);
    await run.resume();
    await run.result();
    expect(await run.query('stage')).toBe('shipped');
    expect(tries).toBe(2);
    const events = await collect(run.watch());
    expect(events.flatMap((it) => it.message ?? [])).toEqual(['Begun', 'Ended']);
  });

  test('cannot change the run or a later query, whatever it does', async () => {
    let effects = 0;
    const purse = durable('Purse', async (ctx) => {
      const coins = [1, 2];
      ctx.onQuery('drain', () => coins.splice(0));
      ctx.onQuery('throw', () => {
        coins.push(9);
        throw new RangeError('No.');
      });
      ctx.onQuery('step', () => ctx.record('spend', () => effects++));
      ctx.onQuery('stray', () => void ctx.record('spend', () => effects++).then(() => effects++));
      const done = ctx.waitFor('done');
      ctx.onQuery('wait', async () => await done);
      ctx.onQuery('function', () => () => 1);
      await done;
      return coins;
    });
    const { jobs } = await setUp({ jobs: [purse], alwaysReplay });
    const run = await jobs.trigger(purse);
    expect(await Promise.all(range(3).map(() => run.query('drain')))).toEqual(
      Array(3).fill([1, 2]),
    );
    await expect(run.query('throw')).rejects.toThrow(RangeError);
    await expect(run.query('step')).rejects.toThrow(ValidationError);
    await expect(run.query('wait')).rejects.toThrow('waits for nothing');
    await expect(run.query('function')).rejects.toThrow('the query "function"');
    await run.query('stray');
    await run.send('done');
    expect(await run.result()).toEqual([1, 2]);
    expect([effects, (await run.info()).steps]).toEqual([0, 1]);
  });
});

test('a query sees the event that was sent before it, also while a long history loads', async () => {
  const sum = durable('Sum', async (ctx) => {
    let total = 0;
    ctx.onQuery('total', () => total);
    await Promise.all(range(6000).map(() => ctx.sleep(0)));
    await ctx.record('ready', ready.open);
    for (;;) total += await ctx.waitFor<number>('add');
  });
  const ready = latch();
  const { cluster, jobs } = await setUp({ jobs: [sum], alwaysReplay: false });
  const run = await jobs.trigger(sum);
  await ready.opened;
  await cluster.settle();
  await redeploy(cluster);
  await run.send('add', 5);
  expect(await run.query('total')).toBe(5);
});

test('a query goes to a host of the job, through its interceptors, from a client or a job', async () => {
  const ends = [];
  const unwrap: JobInterceptor = async (call, next) => {
    call.input = call.input?.wrapped ?? call.input;
    const result = await next();
    ends.push(call.job);
    return result;
  };
  const echo = durable('Echo', async (ctx, input: unknown) => {
    const id = ctx.uuid();
    ctx.onQuery('input', () => [input, id]);
    return id;
  });
  const asker = durable('Asker', (ctx, id: string) => ctx.get(id).query('input'));
  const { cluster, jobs } = await setUp({ jobs: [asker], silos: 2 });
  await cluster.addSilo({ jobs: [echo], jobInterceptors: [unwrap] });
  const run = await jobs.trigger(echo, { wrapped: 7 });
  const id = await run.result();
  expect(await run.query('input')).toEqual([7, id]);
  expect(await jobs.run(asker, run.id)).toEqual([7, id]);
  expect(await run.queries()).toEqual(['input']);
  expect(ends).toEqual(['Echo']);
});

test('a query that cannot be answered says why', async () => {
  const plain = job('Plain', () => 1);
  const broken = durable('Known', async (ctx) => {
    ctx.onQuery('stage', () => 1);
    await ctx.sleep(0);
    throw new Error('A bug.');
  });
  const { cluster, jobs } = await setUp({ jobs: [plain, broken] });
  const run = await jobs.trigger(broken);
  await failureOf(run.result());
  await expect(run.query('stag')).rejects.toThrow(/"stag".*"stage"/);
  await expect(jobs.get('nobody').query('stage')).rejects.toThrow(NotFoundError);
  await expect((await jobs.trigger(plain)).query('stage')).rejects.toThrow('plain job');
  const delayed = await jobs.trigger(broken, undefined, { delay: '1h' });
  await expect(delayed.query('stage')).rejects.toThrow(ConflictError);

  const mended = durable('Known', async (ctx) => {
    await ctx.sleep(0);
    const id = ctx.uuid();
    ctx.onQuery('stage', () => id);
  });
  await redeploy(cluster, { jobs: [mended] });
  await expect(run.query('stage')).rejects.toThrow('the history ends');
});

describe('an event with a key', () => {
  const tally = durable('Tally', async (ctx, [before, renews]: [string[], boolean]) => {
    const seen = [...before];
    for (;;) {
      const payload = await Promise.race([ctx.waitFor<string>('a'), ctx.waitFor<string>('b')]);
      if (payload === 'end') return seen;
      seen.push(payload);
      if (renews) await ctx.continueAsNew([seen, renews]);
    }
  });

  test.each([false, true])('is taken once (continueAsNew: %s)', async (renews) => {
    const { cluster, jobs } = await setUp({ jobs: [tally] });
    const run = await jobs.trigger(tally, [[], renews]);
    const send = (name: string, payload: string, idempotencyKey: string) =>
      run.send(name, payload, { idempotencyKey });
    await Promise.all([send('a', 'one', 'k'), send('a', 'one', 'k')]);
    await cluster.advance('6d');
    await send('b', 'other name', 'k');
    await cluster.advance('1h');
    await redeploy(cluster);
    await Promise.all([send('a', 'repeat', 'k'), send('a', 'two', 'k2'), run.send('a', 'three')]);
    await send('a', 'end', 'k3');
    expect(await run.result()).toEqual(['one', 'other name', 'two', 'three']);
    await send('a', 'end', 'k3');
    await send('a', 'one', 'k');
    await expect(send('a', 'late', 'k4')).rejects.toThrow(ConflictError);
    await expect(send('a', 'bad', '')).rejects.toThrow('idempotencyKey');
  });
});
