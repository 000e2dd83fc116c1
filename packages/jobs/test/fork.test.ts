import { describe, expect, test } from 'vitest';
import {
  ConflictError,
  type DurableContext,
  durable,
  job,
  type RunHandle,
  ValidationError,
} from 'windrow';
import { replayHistory } from 'windrow/testing';
import { down, post, withBook } from './book.js';
import {
  collect,
  eventually,
  failureOf,
  latch,
  MODES,
  positive,
  range,
  redeploy,
  untilWaitingFor,
} from './support.js';

/** The index of the first step that posts this entry, or has this name or kind. */
async function indexOf(run: RunHandle, what: string) {
  const isIt = (it) =>
    it.type === 'step' && [it.name, it.kind, it.input, it.input?.[1]].includes(what);
  return (await run.history()).find(isIt).index;
}

const poster = durable('Poster', (ctx, entry: string) => post(ctx, entry));
const waiter = durable('Waiter', async (ctx, entry: string) =>
  post(ctx, `${entry} ${await ctx.waitFor('go')}`),
);

describe.each(MODES)('$mode', ({ alwaysReplay }) => {
  const start = withBook(alwaysReplay);

  test('a fork keeps the steps before its index, does the later ones again, and links both runs', async () => {
    const flow = durable('Flow', async function* (ctx) {
      const id = ctx.uuid();
      yield await post(ctx, `a ${ctx.runId}`);
      yield await ctx.run(poster, 'b');
      yield await post(ctx, 'c');
      yield await ctx.run(poster, `d ${ctx.runId}`);
      return id;
    });
    const { cluster, jobs, read } = await start([flow, poster]);
    const old = await jobs.trigger(flow, undefined, { id: 'old' });
    const id = await old.result();
    const from = await indexOf(old, 'c');
    const fork = await old.fork({ from });
    expect(await fork.result()).toBe(id);
    expect(await read()).toEqual(['a old', 'b', 'c', 'd old', 'c', `d ${fork.id}`]);
    expect((await collect(fork.stream())).map(([, it]) => it)).toEqual([
      'a old',
      'b',
      'c',
      `d ${fork.id}`,
    ]);
    expect((await fork.info()).origin).toEqual({ runId: 'old', kind: 'fork', from });
    expect((await old.info()).successors).toEqual([{ runId: fork.id, kind: 'fork', from }]);
    expect((await fork.history())[from]).toMatchObject({ type: 'forked', runId: 'old' });
    await replayHistory(flow, await fork.history());

    await redeploy(cluster);
    const last = (await fork.history()).findLast((it) => it.kind === 'run').index;
    const second = await fork.fork({ from: last });
    expect(await second.result()).toBe(id);
    expect((await read()).slice(6)).toEqual([`d ${second.id}`]);
  });

  test('a fork from any index does each step once, or twice if it came after', async () => {
    const flow = durable('Flow', async (ctx, name: string) => {
      const child = await ctx.trigger(poster, `${name}:0`);
      const both = await Promise.all([
        post(ctx, `${name}:1`),
        ctx.run(poster, `${name}:2`).then(() => post(ctx, `${name}:3`)),
        ctx.runBatch(poster, [`${name}:4`, `${name}:5`]),
      ]);
      return [await child.result(), ...both.flat()];
    });
    const { jobs, read } = await start([flow, poster]);
    for (const from of range(17)) {
      const old = await jobs.trigger(flow, `f${from}`);
      const result = await old.result();
      const later = (await old.history({ from })).filter((it) => it.type === 'step');
      const again = later.flatMap(({ kind, input }) =>
        kind === 'call' ? input[1] : (input ?? []),
      );
      expect(await (await old.fork({ from })).result()).toEqual(result);
      const posted = (await read()).filter((it) => it.startsWith(`f${from}:`));
      expect(posted.toSorted()).toEqual([...result, `f${from}:2`, ...again].sort());
    }
  });

  test('steps that are still open go on in the old run, and the fork gets their outcomes', async () => {
    const gate = latch();
    let reads = 0;
    const flow = durable('Flow', (ctx) =>
      Promise.all([
        ctx.run(waiter, 'early', { id: 'early' }),
        ctx.record('slow', () => gate.opened.then(() => ++reads)),
        post(ctx, 'down'),
        ctx.run(waiter, 'late'),
      ]),
    );
    const { cluster, jobs, read } = await start([flow, waiter]);
    const old = await jobs.trigger(flow);
    await failureOf(old.result());
    down.clear();
    const fork = await old.fork({ from: await indexOf(old, 'down') });
    await eventually(read).toEqual(['down']);
    await expect(old.resume()).rejects.toThrow(`forked as "${fork.id}"`);
    await expect(old.delete()).rejects.toThrow(ConflictError);
    await expect(old.send('go')).rejects.toThrow(ConflictError);
    await old.cancel();
    gate.open();
    await cluster.settle();
    await redeploy(cluster);
    await jobs.get('early').send('go', 1);
    const [late] = await collect(jobs.list({ parentId: fork.id }));
    await jobs.get(late.id).send('go', 2);
    expect(await fork.result()).toEqual(['early 1', 1, 'down', 'late 2']);
    const children = await collect(jobs.list({ parentId: old.id }));
    expect(children.map((it) => it.status)).toEqual(['canceled', 'succeeded']);
    await cluster.advance('8d');
    expect(await collect(jobs.list())).toEqual([]);
  });

  const saga = async (ctx: DurableContext) => {
    await post(ctx, 'debit');
    const credit = async () => {
      try {
        await ctx.sleep('1h');
        await post(ctx, 'credit');
      } catch (error) {
        await ctx.shield(() => post(ctx, 'refund'));
        throw error;
      }
    };
    await Promise.all([credit(), post(ctx, 'down')]);
  };

  test('the old run does not undo what its fork counts on, and the clock stood still', async () => {
    const flow = durable('Flow', saga);
    const { cluster, jobs, read } = await start([flow]);
    const old = await jobs.trigger(flow);
    await failureOf(old.result());
    await cluster.advance('2d');
    down.clear();
    const fork = await old.fork({ from: await indexOf(old, 'down') });
    await cluster.advance('59m');
    expect(await read()).toEqual(['debit', 'down']);
    await cluster.advance('1m');
    await fork.result();
    expect(await read()).toEqual(['debit', 'down', 'credit']);
    expect(await old.info()).toMatchObject({ status: 'failed', redo: [] });
  });

  test('a fork that is canceled before it begins still compensates', async () => {
    const flow = durable('Flow', saga, { queue: 'flows' });
    const { jobs, read } = await start([flow]);
    const old = await jobs.trigger(flow);
    await failureOf(old.result());
    await jobs.queue('flows').pause();
    const fork = await old.fork({ from: await indexOf(old, 'down') });
    await fork.cancel();
    expect((await failureOf(fork.result())).status).toBe('canceled');
    expect(await read()).toEqual(['debit', 'refund']);
  });

  test('a wait that was open keeps the event that it took, and a later one waits anew', async () => {
    const flow = durable('Flow', async (ctx) => {
      const first = ctx.waitFor('go');
      await post(ctx, 'a');
      return [await first, await ctx.waitFor('go')];
    });
    const { jobs } = await start([flow]);
    const old = await jobs.trigger(flow);
    await untilWaitingFor(old, 'waitFor');
    for (const n of [1, 2]) await old.send('go', n);
    await old.result();
    const fork = await old.fork({ from: await indexOf(old, 'a') });
    await fork.send('go', 3);
    expect(await fork.result()).toEqual([1, 3]);
  });

  test('a step that failed before the index, and went through after it, is not done again', async () => {
    const flow = durable('Flow', (ctx) => post(ctx, 'down'), {
      retry: { maxAttempts: 2, delay: '1s' },
    });
    const { cluster, jobs, read } = await start([flow]);
    const old = await jobs.trigger(flow);
    await cluster.settle();
    down.clear();
    await cluster.advance('1s');
    const forks = [];
    for (const { index } of await old.history({ from: 2 }))
      forks.push(await old.fork({ from: index }));
    await cluster.advance('1s');
    for (const fork of forks) expect(await fork.result()).toBe('down');
    expect(await read()).toEqual(['down']);
  });

  test('a failure before the index stands, until the fork is resumed', async () => {
    const { jobs, read } = await start([poster]);
    const old = await jobs.trigger(poster, 'down');
    await failureOf(old.result());
    down.clear();
    const fork = await old.fork({ from: (await old.history()).length });
    expect((await failureOf(fork.result())).cause.message).toBe('down is down.');
    await fork.resume();
    await fork.result();
    expect(await read()).toEqual(['down']);
  });
});

const start = withBook(false);

test.each(['rerun', 'fork'])(
  'a %s and a resume never both go on, and a repeat gives the same run',
  async (how) => {
    const flow = durable('Flow', async (ctx, name: string) => {
      await ctx.sleep(0);
      await post(ctx, `down ${name}`);
    });
    const { cluster, jobs, read } = await start([flow]);
    const runs = await jobs.triggerBatch(flow, ['a', 'b']);
    await Promise.all(runs.map((run) => failureOf(run.result())));
    down.clear();
    const [a, b] = runs;
    const replace = (run) => run[how]({ idempotencyKey: 'k', ...(how === 'fork' && { from: 3 }) });
    const outcomes = await Promise.allSettled([a.resume(), replace(a), replace(b), b.resume()]);
    expect(outcomes.filter((it) => it.reason instanceof ConflictError)).toHaveLength(2);
    await cluster.settle();
    expect((await read()).toSorted()).toEqual(['down a', 'down b']);

    const done = await jobs.trigger(flow, 'c');
    await done.result();
    const [first, second] = await Promise.all([replace(done), replace(done)]);
    await redeploy(cluster);
    expect([second.id, (await replace(done)).id]).toEqual([first.id, first.id]);
    expect((await done.info()).successors).toMatchObject([{ runId: first.id, kind: how }]);
  },
);

test('a plain run, and one that fails after its rerun, are not resumed either', async () => {
  const fail = job('Fail', () => Promise.reject(new Error('No.')));
  const { jobs } = await start([fail, waiter]);
  const [plain, slow] = [await jobs.trigger(fail), await jobs.trigger(waiter, 'down')];
  await failureOf(plain.result());
  for (const run of [plain, slow]) {
    const again = await run.rerun();
    expect((await again.info()).origin).toMatchObject({ runId: run.id, kind: 'rerun' });
    if (run === slow) await failureOf(slow.send('go').then(() => slow.result()));
    await expect(run.resume()).rejects.toThrow(`rerun as "${again.id}"`);
  }
});

test('a fork that cannot be made says why, and leaves the run as it was', async () => {
  const plain = job('Plain', (_ctx, n: number) => n, { input: positive() });
  const [began, gate] = [latch(), latch()];
  const stuck = durable('Stuck', (ctx) =>
    ctx.record('stuck', () => Promise.all([began.open(), gate.opened])),
  );
  const { jobs } = await start([plain, waiter, stuck]);
  await expect((await jobs.trigger(plain, 1)).fork({ from: 1 })).rejects.toThrow(ValidationError);
  const run = await jobs.trigger(waiter, 'a');
  await untilWaitingFor(run, 'waitFor');
  await expect(run.fork({ from: 1 })).rejects.toThrow('since it is suspended');
  await run.cancel();
  await expect(run.fork({ from: 99 })).rejects.toThrow('its history ends at');
  await expect(run.fork({ from: 4 })).rejects.toThrow('began to stop at 2');
  await expect(run.fork({})).rejects.toThrow('"from" of fork()');
  expect((await run.info()).successors).toEqual([]);

  const forced = await jobs.trigger(stuck);
  await began.opened;
  await forced.cancel({ force: true });
  await expect(forced.fork({ from: 2 })).rejects.toThrow('Fork from 1 to do it again');
  gate.open();
});

test('forks and reruns drop a repeat of an event that an earlier generation took', async () => {
  const tab = durable('Tab', async (ctx, total: number) => {
    const cents = await ctx.waitFor<number>('paid');
    return cents > 0 ? ctx.continueAsNew(total + cents) : total;
  });
  const { jobs } = await withBook(true)([tab]);
  const close = async (run: RunHandle) => {
    await run.send('paid', 500, { idempotencyKey: 'first' });
    await run.send('paid', 0);
    return run.result();
  };
  const run = await jobs.trigger(tab, 0);
  expect(await close(run)).toBe(500);
  const fork = await run.fork({ from: 0 });
  expect(await close(fork)).toBe(500);
  expect(await close(await fork.rerun())).toBe(500);
});

test('an event for a run that was forked is refused with the id of the fork', async () => {
  const flow = durable('Flow', async (ctx) => post(ctx, await post(ctx, 'a').then(() => 'down')));
  const { jobs } = await withBook(true)([flow]);
  const run = await jobs.trigger(flow);
  await failureOf(run.result());
  const fork = await run.fork({ from: await indexOf(run, 'down') });
  await expect(run.send('go')).rejects.toThrow(`has been forked as "${fork.id}"`);
});
