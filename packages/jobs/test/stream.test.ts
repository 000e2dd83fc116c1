import { expect, expectTypeOf, test } from 'vitest';
import { ConfigurationError, durable, job, NotFoundError } from 'windrow';
import { collect, failureOf, latch, range, redeploy, setUp, untilAborted } from './support.js';

const count = job('Count', async function* (_ctx, length: number) {
  for (const n of range(length)) yield `item ${n}`;
  return true;
});
const numbered = (from: number, to: number) =>
  range(to)
    .slice(from)
    .map((n) => [n, `item ${n}`]);

test('gives every item after a position, typed by its job', async () => {
  const { jobs } = await setUp({ jobs: [count] });
  const run = await jobs.trigger(count, 1500);
  const all = await collect(run.stream());
  expectTypeOf(all).toEqualTypeOf<[position: number, item: string][]>();
  expect(all).toEqual(numbered(0, 1500));
  for (const after of [-1, 0, 254, 255, 256, 1023, 1279, 1498, 1499, 9000])
    expect(await collect(run.stream({ after }))).toEqual(numbered(after + 1, 1500));
  await expect(collect(run.stream({ after: 0.5 }))).rejects.toThrow(ConfigurationError);
  await expect(collect(jobs.get('nobody').stream())).rejects.toThrow(NotFoundError);
});

test('neither leaving nor a signal cancels the run, and a reader may start ahead of it', async () => {
  const gate = latch();
  const slow = job('Slow', async function* () {
    yield* ['a', 'b'];
    await gate.opened;
    yield* ['c', 'd'];
    return 'done';
  });
  const { jobs } = await setUp({ jobs: [slow] });
  const run = await jobs.trigger(slow);
  const ahead = collect(run.stream({ after: 2 }));
  for await (const _ of run.stream()) break;
  const leaving = new AbortController();
  const reader = run.stream({ after: 0, signal: leaving.signal });
  expect((await reader.next()).value).toEqual([1, 'b']);
  const waiting = reader.next();
  leaving.abort();
  expect((await waiting).done).toBe(true);
  gate.open();
  expect(await ahead).toEqual([[3, 'd']]);
  expect(await run.result()).toBe('done');
});

test("a plain job's items keep their positions through a kill and a retry", async () => {
  const twice = job(
    'Twice',
    async function* (ctx) {
      for (const n of range(200)) yield `${ctx.attempt}.${n}`;
      if (ctx.attempt === 1) await untilAborted(ctx.signal);
    },
    { retry: { maxAttempts: 2, delay: 0 } },
  );
  const { cluster, jobs } = await setUp({ jobs: [twice] });
  const run = await jobs.trigger(twice);
  const seen = [];
  for await (const pair of run.stream()) if (seen.push(pair) === 200) await redeploy(cluster);
  expect(seen).toEqual(range(400).map((n) => [n, `${n < 200 ? 1 : 2}.${n % 200}`]));
  expect(await collect(run.stream({ after: 299 }))).toEqual(seen.slice(300));
});

test('a durable stream throws past its last item, and goes on after a resume', async () => {
  let isDown = true;
  const feed = durable('Feed', async function* (ctx, isFirst: boolean) {
    if (isFirst) await ctx.sleep(0).then(() => ctx.continueAsNew(false));
    for (const n of range(300)) yield `item ${n}`;
    yield await ctx.record('last', () => (isDown ? Promise.reject(new Error('down')) : 'item 300'));
  });
  const { cluster, jobs } = await setUp({ jobs: [feed] });
  const run = await jobs.trigger(feed, true);
  const seen = [];
  const read = async () => {
    for await (const pair of run.stream({ after: seen.at(-1)?.[0] })) seen.push(pair);
  };
  expect((await failureOf(read())).cause.message).toBe('down');
  expect(seen).toHaveLength(300);
  isDown = false;
  await redeploy(cluster);
  await run.resume();
  await read();
  expect(seen).toEqual(numbered(0, 301));
});

test('an item that a new generation would drop is never stored', async () => {
  const racing = durable('Racing', async function* (ctx, isFirst: boolean) {
    if (isFirst) void ctx.shield(() => ctx.waitFor('go'));
    if (isFirst) void ctx.continueAsNew(false);
    yield isFirst;
  });
  const { cluster, jobs } = await setUp({ jobs: [racing] });
  const run = await jobs.trigger(racing, true);
  await cluster.settle();
  expect(await run.history()).not.toContainEqual(expect.objectContaining({ kind: 'yield' }));
  await run.send('go');
  expect(await collect(run.stream())).toEqual([[0, false]]);
});

test('a durable job follows a stream a page to a step, and its cancel does not wait for that', async () => {
  const endless = job('Endless', async function* (ctx) {
    yield 1;
    await untilAborted(ctx.signal);
  });
  const hasRead = latch();
  const reader = durable('Reader', async (ctx, id: string) => {
    const pairs = [];
    for await (const pair of ctx.get(id).stream({ after: id === 'endless' ? -1 : 9 })) {
      if (id === 'endless') hasRead.open();
      pairs.push(pair);
    }
    return pairs;
  });
  const { jobs } = await setUp({ jobs: [count, endless, reader] });
  await jobs.run(count, 1500, { id: 'many' });
  const run = await jobs.trigger(reader, 'many');
  expect(await run.result()).toEqual(numbered(10, 1500));
  expect((await run.info()).steps).toBeLessThan(5);

  const source = await jobs.trigger(endless, undefined, { id: 'endless' });
  const waiting = await jobs.trigger(reader, 'endless');
  await hasRead.opened;
  await waiting.cancel();
  expect((await failureOf(waiting.result())).status).toBe('canceled');
  expect((await source.info()).status).toBe('running');
  await source.cancel();
});
