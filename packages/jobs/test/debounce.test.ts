import { expect, test } from 'vitest';
import { DeadlockError, durable, Grain, grain, job, ValidationError } from 'windrow';
import {
  collect,
  eventually,
  failureOf,
  latch,
  positive,
  range,
  redeploy,
  setUp,
} from './support.js';

const debounce = { key: 'doc', for: '1m' };
const echo = job('Echo', (_ctx, n: number) => n, { input: positive(true) });

@grain('Editor')
class Editor extends Grain {
  edit(n: number) {
    return this.ctx.trigger('Echo', n, { debounce });
  }
}

test('one run has the last input and options, once its key has been quiet', async () => {
  const { cluster, jobs } = await setUp({ jobs: [echo], silos: 2 });
  const first = await jobs.trigger(echo, 1, { debounce, tags: { by: 'first' } });
  const other = await jobs.trigger(echo, 9, { debounce: { ...debounce, key: 'other' } });
  await cluster.advance('59s');
  await redeploy(cluster);
  const rest = await Promise.all(
    range(50).map((n) => jobs.trigger('Echo', n + 2, { debounce, tags: { by: 'rest' } })),
  );
  await cluster.advance('59s');
  expect([(await first.info()).status, await other.result()]).toEqual(['pending', 9]);
  await cluster.advance('1s');
  expect(await first.result()).toBe(51);
  expect(new Set(rest.map(({ id }) => id))).toEqual(new Set([first.id]));
  expect(await collect(jobs.list())).toHaveLength(2);
  expect(await collect(jobs.list({ tags: { by: 'first' } }))).toEqual([]);
  expect(await collect(jobs.list({ tags: { by: 'rest' } }))).toMatchObject([{ id: first.id }]);
});

test('a trigger during the run makes another, which waits for its end', async () => {
  const started: number[] = [];
  const flow = durable('Flow', async (ctx, n: number) => {
    await ctx.record('note', () => started.push(n));
    return n === 1 ? ctx.waitFor('go') : n;
  });
  const { cluster, jobs } = await setUp({ jobs: [flow] });
  const first = await jobs.trigger(flow, 1, { debounce });
  await cluster.advance('1m');
  const canceled = await jobs.trigger(flow, 2, { debounce });
  await canceled.cancel();
  const next = await jobs.trigger(flow, 3, { debounce });
  await cluster.advance('1h');
  expect((await jobs.trigger(flow, 4, { debounce })).id).toBe(next.id);
  await redeploy(cluster);
  await cluster.advance('1h');
  expect(started).toEqual([1]);
  await first.send('go');
  expect([await next.result(), started]).toEqual([4, [1, 4]]);
});

test('clients, grains and jobs all get the result of the one run', async () => {
  const callers = [job, durable as typeof job].map((define, i) =>
    define(`Caller${i}`, (ctx, n: number) => ctx.run(echo, n, { debounce })),
  );
  const { cluster, jobs } = await setUp({ jobs: [echo, ...callers], grains: [Editor], silos: 2 });
  const runs = await Promise.all(callers.map((caller) => jobs.trigger(caller, 1)));
  const waiting = jobs.run(echo, 2, { debounce });
  await cluster.settle();
  const fromGrain = jobs.get(await cluster.client.grain(Editor, 'a').edit(3));
  await cluster.advance('1m');
  const results = [waiting, fromGrain.result(), ...runs.map((run) => run.result())];
  expect(await Promise.all(results)).toEqual([3, 3, 3, 3]);
  expect((await jobs.counts()).Echo?.succeeded).toBe(1);
});

test("the run belongs to no caller, so a caller's cancel loses nobody's work", async () => {
  const parent = durable('Parent', async (ctx) => {
    await ctx.trigger(echo, 1, { debounce });
    await ctx.waitFor('never');
  });
  const { cluster, jobs } = await setUp({ jobs: [echo, parent] });
  const first = await jobs.trigger(parent);
  await cluster.settle();
  const leaving = new AbortController();
  const left = jobs.run(echo, 2, { debounce, signal: leaving.signal }).catch((error) => error.name);
  const last = await jobs.trigger(echo, 3, { debounce });
  leaving.abort();
  await first.cancel();
  await cluster.advance('1m');
  expect([await left, await last.result()]).toEqual(['AbortError', 3]);
  expect((await failureOf(first.result())).status).toBe('canceled');
});

test('an input that is refused leaves the run as it is', async () => {
  const { cluster, jobs } = await setUp({ jobs: [echo], grains: [Editor] });
  const run = await jobs.trigger(echo, 1.2, { debounce });
  await expect(jobs.trigger('Echo', -1, { debounce })).rejects.toThrow(ValidationError);
  const fromGrain = jobs.get(await cluster.client.grain(Editor, 'a').edit(-2));
  expect((await failureOf(fromGrain.result())).cause).toBeInstanceOf(ValidationError);
  await run.startNow();
  expect(await run.result()).toBe(1);
});

test('a trigger joins a run that still waits for a limit', async () => {
  const gate = latch();
  const limited = job('Limited', (_ctx, n: number) => gate.opened.then(() => n), {
    concurrency: 1,
  });
  const { cluster, jobs } = await setUp({ jobs: [limited] });
  const blocker = await jobs.trigger(limited, 0);
  await eventually(async () => (await blocker.info()).status).toBe('running');
  const run = await jobs.trigger(limited, 1, { debounce: { key: 'doc', for: 0 } });
  await jobs.trigger(limited, 2, { debounce });
  gate.open();
  await cluster.advance('59s');
  expect((await run.info()).status).toBe('pending');
  await cluster.advance('1s');
  expect(await run.result()).toBe(2);
});

test('a run that would wait for the one after it gets DeadlockError', async () => {
  const options = { debounce: { key: 'doc', for: 0 } };
  const loop = durable('Loop', (ctx, again: boolean) => again && ctx.run('Loop', false, options));
  const { jobs } = await setUp({ jobs: [loop] });
  expect((await failureOf(jobs.run(loop, true, options))).cause).toBeInstanceOf(DeadlockError);
});

test.each([
  [{ debounce: 'doc' }, /"debounce" of a run/],
  [{ debounce: { key: 'doc' } }, /"debounce.for"/],
  [{ debounce: { for: '1s' } }, /"debounce.key"/],
  [{ debounce, id: 'a' }, /both "debounce" and "id"/],
  [{ debounce, dedupe: 'a' }, /both "debounce" and "dedupe"/],
])('%j is refused', async (options, message) => {
  const { jobs } = await setUp({ jobs: [echo] });
  await expect(jobs.trigger(echo, 1, options as never)).rejects.toThrow(message);
});
