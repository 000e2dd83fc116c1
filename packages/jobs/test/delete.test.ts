import { expect, test } from 'vitest';
import { durable, job, NotFoundError } from 'windrow';
import { post, withBook } from './book.js';
import { collect, failureOf, range } from './support.js';

const start = withBook(true);
const idle = durable('Idle', (ctx) => ctx.waitFor('go'));
const check = job('Check', (_ctx, isFine: boolean) => {
  if (!isFine) throw new Error('No.');
});

test('a delete is refused while the run, a descendant or its parent has work left', async () => {
  const parent = durable('Parent', async (ctx) => {
    await ctx.trigger(idle, undefined, { id: 'slow' });
    const quick = await ctx.trigger(check, true, { id: 'quick' });
    await ctx.waitFor('go');
    await quick.result();
  });
  const { cluster, jobs } = await start([parent, idle, check]);
  const run = await jobs.trigger(parent);
  await cluster.settle();
  await expect(run.delete()).rejects.toThrow('It is suspended');
  await expect(jobs.get('quick').delete()).rejects.toThrow('may still need it');
  await run.send('go');
  await run.result();
  await expect(run.delete()).rejects.toThrow('Its descendant "slow" is suspended');
  expect(await collect(jobs.list())).toHaveLength(3);
  await jobs.get('slow').cancel();
  await run.delete();
  expect(await collect(jobs.list())).toEqual([]);
  await expect(jobs.get('nobody').delete()).rejects.toThrow(NotFoundError);
  for (const use of [run.result, run.history, run.resume, run.rerun, run.cancel])
    await expect(use.call(run)).rejects.toThrow('was deleted');
});

test('a run that it only joined stays, and an id is free again after the retention age', async () => {
  const joiner = durable('Joiner', (ctx) => ctx.run(check, true, { id: 'shared' }));
  const { cluster, jobs } = await start([joiner, check]);
  await jobs.run(check, true, { id: 'shared' });
  await jobs.run(joiner, undefined, { id: 'joiner' });
  await jobs.get('joiner').delete();
  expect((await collect(jobs.list())).map(({ id }) => id)).toEqual(['shared']);
  await cluster.advance('6d');
  await expect(jobs.run(joiner, undefined, { id: 'joiner' })).rejects.toThrow(NotFoundError);
  await cluster.advance('2d');
  await jobs.run(joiner, undefined, { id: 'joiner' });
});

test('a failed run winds its other branches down first, and a failed refund holds it up', async () => {
  const saga = durable('Saga', async (ctx, refund: string) => {
    const branch = async () => {
      try {
        await ctx.sleep('1d');
      } finally {
        await ctx.shield(() => post(ctx, refund));
      }
    };
    await Promise.all([branch(), ctx.runBatch(check, [true, false])]);
  });
  const { jobs, read } = await start([saga, check]);
  const [fine, owing] = await jobs.triggerBatch(saga, ['refund', 'down']);
  await Promise.all([failureOf(fine.result()), failureOf(owing.result())]);
  await fine.delete();
  expect(await read()).toEqual(['refund']);
  await expect(owing.delete()).rejects.toThrow('compensates');
  await owing.cancel();
  await owing.delete();
  expect(await collect(jobs.list())).toEqual([]);
});

test('a run that continues for weeks still leads a delete to the children that are kept', async () => {
  const kept = job('Kept', () => 1, { retention: { age: '365d' } });
  const daily = durable('Daily', async (ctx, day: number) => {
    await ctx.run(day % 5 === 0 ? kept : check, true);
    await ctx.sleep('1d');
    if (day < 20) await ctx.continueAsNew(day + 1);
  });
  const { cluster, jobs } = await start([daily, kept, check]);
  const run = await jobs.trigger(daily, 0);
  for (const _ of range(21)) await cluster.advance('1d');
  expect((await jobs.counts()).Kept.succeeded).toBe(5);
  await run.delete();
  expect(await collect(jobs.list())).toEqual([]);
});
