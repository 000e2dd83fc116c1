import { expect, test } from 'vitest';
import { durable, job } from 'windrow';
import { down, post, withBook } from './book.js';
import { collect, failureOf, range } from './support.js';

const start = withBook(false);
const check = job('Check', (_ctx, n: number) => {
  if (down.has(`${n}`)) throw new Error('No.');
});

test("only the last page of a parent's children is short, and the parent counts those that failed", async () => {
  const rare = job('Rare', () => 1);
  const parent = durable('Parent', async (ctx) => {
    await ctx.run(rare);
    await ctx.trigger(check, -1);
    await ctx.runBatch(check, range(2200));
  });
  const { cluster, jobs } = await start([parent, check, rare]);
  for (const n of ['-1', '3', '2100']) down.add(n);
  const run = await jobs.trigger(parent);
  await failureOf(run.result());
  const pagesOf = async (filter: object, cursor?: string): Promise<unknown[][]> => {
    const page = await jobs.page({ parentId: run.id, ...filter, cursor });
    return [
      page.runs.map((it) => it.input),
      ...(page.cursor ? await pagesOf(filter, page.cursor) : []),
    ];
  };
  expect(await pagesOf({ status: 'failed' })).toEqual([[2100, 3, -1]]);
  expect(await pagesOf({ status: 'failed', limit: 2 })).toEqual([[2100, 3], [-1]]);
  expect(await pagesOf({ status: ['failed', 'canceled'], limit: 1 })).toEqual([[2100], [3], [-1]]);
  expect(await pagesOf({ job: rare })).toEqual([[undefined]]);
  expect((await run.info()).failedChildren).toBe(3);
  down.delete('3');
  await run.resume();
  await failureOf(run.result());
  await cluster.settle();
  expect(await collect(jobs.list({ job: parent }))).toMatchObject([{ failedChildren: 2 }]);
});

test('info().redo leaves out a run that was only joined, whose outcome a resume reads again', async () => {
  const feed = durable('Feed', async function* (ctx) {
    yield await post(ctx, 'down feed');
  });
  const parent = durable('Parent', (ctx) =>
    Promise.all([
      ctx.run(check, 7, { id: 'joined' }),
      ctx.run(check, 7, { id: 'own' }),
      collect(ctx.stream(feed, undefined, { id: 'feed' })),
    ]),
  );
  const { cluster, jobs } = await start([parent, check, feed]);
  down.add('7');
  const joined = [
    await jobs.trigger(check, 7, { id: 'joined' }),
    await jobs.trigger(feed, undefined, { id: 'feed' }),
  ];
  const run = await jobs.trigger(parent);
  await cluster.settle();
  expect((await run.info()).redo.map((it) => it.runId)).toEqual(['own']);
  down.clear();
  for (const each of [...joined, run]) await each.resume().then(() => each.result());
});

test.each([false, true])(
  'a cancel gives up a run that failed in its refund, and tells it only once (canceled before: %s)',
  async (wasCanceled) => {
    const saga = durable('Saga', async (ctx) => {
      const branch = async (work: Promise<unknown>, refund: string) => {
        try {
          await work;
        } catch (error) {
          await ctx.shield(() => post(ctx, refund));
          throw error;
        }
      };
      const first = wasCanceled ? ctx.sleep('1d') : post(ctx, 'down credit');
      await Promise.all([branch(first, 'down refund'), branch(ctx.sleep('1d'), 'other refund')]);
    });
    const { cluster, jobs, read } = await start([saga]);
    const run = await jobs.trigger(saga);
    await cluster.settle();
    if (wasCanceled) await run.cancel();
    expect((await failureOf(run.result())).status).toBe('failed');
    await cluster.settle();
    expect((await run.info()).redo).toMatchObject([{ kind: 'call' }]);
    down.clear();
    await run.cancel();
    await cluster.settle();
    const { status, error } = await run.info();
    expect([status, await read()]).toEqual(['canceled', ['other refund']]);
    expect(error.message).toContain('failed and was not done again');
    expect((await run.history()).filter((it) => it.type === 'stopped')).toHaveLength(1);
    await expect(run.resume()).rejects.toThrow('only a failed run');
  },
);
