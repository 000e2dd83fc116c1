// What a list by tag costs is in cluster-tests/simulation/costs.test.ts.

import { expect, test } from 'vitest';
import { durable, Grain, grain, type JobsClient, job, LimitError, type RunFilter } from 'windrow';
import { collect, failureOf, range, START, setUp } from './support.js';

const leaf = job('Leaf', (_ctx, n: number) => {
  if (n < 0) throw new Error('Negative.');
});
const many = (count: number) => Object.fromEntries(range(count).map((n) => [`t${n}`, 'x']));

@grain('Starter')
class Starter extends Grain {
  start() {
    return this.ctx.trigger(leaf, 1, { tags: { from: 'grain' } });
  }
}

async function pagesOf(jobs: JobsClient, filter: RunFilter, limit: number) {
  const pages: unknown[][] = [];
  let cursor: string | undefined;
  do {
    const page = await jobs.page({ ...filter, limit, cursor });
    pages.push(page.runs.map(({ input }) => input));
    cursor = page.cursor;
  } while (cursor !== undefined);
  return pages;
}

test('children, later generations, reruns and forks inherit them', async () => {
  const middle = job('Middle', (ctx) => ctx.runBatch(leaf, [1], { tags: { part: 'leaf' } }));
  const root = durable('Root', async (ctx, isFirst: boolean) => {
    if (isFirst) await ctx.continueAsNew(false);
    await ctx.run(middle);
  });
  const { cluster, jobs } = await setUp({
    jobs: [root, middle, leaf],
    grains: [Starter],
    silos: 2,
  });
  const tags = { tenant: 'a/é\0', part: 'root' };
  const run = await jobs.trigger(root, true, { tags });
  await run.result();
  await (await run.rerun()).result();
  await (await run.fork({ from: 1 })).result();
  const runs = await collect(jobs.list({ tags: { tenant: tags.tenant } }));
  expect(runs.map((it) => `${it.job} ${it.tags.part}`).sort()).toEqual(
    ['Leaf leaf', 'Middle root', 'Root root'].flatMap((it) => [it, it, it]),
  );
  const fromGrain = jobs.get(await cluster.client.grain(Starter, 'a').start());
  expect((await fromGrain.info()).tags).toEqual({ from: 'grain' });
  expect((await (await jobs.trigger(leaf, 1)).info()).tags).toEqual({});
});

test('a list goes by tags, job, status and time, and only its last page is short', async () => {
  const { cluster, jobs } = await setUp({ jobs: [leaf, job('Other', () => {})] });
  const tagsOf = (n: number) => ({ two: `${n % 2}`, three: `${n % 3}`, five: `${n % 5}` });
  const inputOf = (n: number) => (n % 7 === 0 ? -n : n);
  const numbers = range(100).map((n) => n + 1);
  for (const n of numbers) {
    await cluster.advance('1s');
    await jobs.trigger(n === 60 ? 'Other' : 'Leaf', inputOf(n), { tags: tagsOf(n) });
  }
  await cluster.settle();
  const at = (n: number) => START.getTime() + n * 1000;
  const cases: [RunFilter, (n: number) => boolean][] = [
    [{ tags: {} }, () => true],
    [{ tags: { five: '0' } }, (n) => n % 5 === 0],
    [{ tags: { three: '0', two: '0' } }, (n) => n % 6 === 0],
    [{ tags: tagsOf(0) }, (n) => n % 30 === 0],
    [{ tags: tagsOf(0), job: leaf }, (n) => n === 30 || n === 90],
    [{ tags: { two: '1' }, status: 'failed' }, (n) => n % 14 === 7],
    [{ tags: { two: '0' }, from: at(10), to: at(20) }, (n) => n % 2 === 0 && n >= 10 && n <= 20],
    [{ tags: { two: '0' }, status: ['pending', 'running'] }, () => false],
    [{ tags: { two: '2' } }, () => false],
  ];
  for (const [filter, matches] of cases) {
    const expected = numbers.filter(matches).reverse().map(inputOf);
    const pages = range(Math.ceil(expected.length / 2) || 1).map((i) =>
      expected.slice(2 * i, 2 * i + 2),
    );
    expect(await pagesOf(jobs, filter, 2), JSON.stringify(filter)).toEqual(pages);
  }
  await cluster.advance('8d');
  expect(await collect(jobs.list({ tags: { two: '0' } }))).toEqual([]);
});

test.each([
  [['a'], /an object such as/],
  [new Map([['a', 'b']]), /an object such as/],
  [{ tenant: undefined }, /"tenant" in "tags".* must be a string/],
  [{ tenant: 7 }, /must be a string/],
  [{ 'a=b': 'c' }, /no "="/],
  [{ tenant: 'x'.repeat(257) }, /more than 256/],
  [many(9), /9 tags, and the limit is 8/],
])('bad tags are refused, on a run and in a filter (%#)', async (tags, message) => {
  const { jobs } = await setUp({ jobs: [leaf] });
  await expect(jobs.trigger(leaf, 1, { tags: tags as never })).rejects.toThrow(message);
  await expect(jobs.page({ tags: tags as never })).rejects.toThrow(message);
});

test.each([job, durable as typeof job])(
  "a child's count with its parent's (%#)",
  async (define) => {
    const parent = define('Parent', (ctx) => ctx.run(leaf, 1, { tags: { more: 'x' } }));
    const { jobs } = await setUp({ jobs: [parent, leaf] });
    await jobs.run(parent, undefined, { tags: many(7) });
    const { cause } = await failureOf(jobs.run(parent, undefined, { tags: many(8) }));
    expect(cause).toBeInstanceOf(LimitError);
  },
);
