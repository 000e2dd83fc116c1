// Limits by key. Generated loads, with kills, are in cluster-tests/generated-loads.

import { describe, expect, test } from 'vitest';
import { ConfigurationError, durable, type JobOptions, job, startSilo } from 'windrow';
import type { TestCluster } from 'windrow/testing';
import { eventually, failureOf, latch, positive, range, redeploy, setUp } from './support.js';

const tenant = (name: string) => name[0] as string;
const second = (name: string) => name[1] as string;
const names = (prefix: string, count: number) => range(count).map((i) => prefix + i);

/** Runs that stay at work until they are let go. */
function holding(options: JobOptions<string>, name = 'Work') {
  const started: string[] = [];
  const gates = new Map<string, () => void>();
  let isOpen = false;
  const work = job(
    name,
    (_ctx, input: string) => {
      started.push(input);
      return isOpen ? undefined : new Promise<void>((resolve) => gates.set(input, resolve));
    },
    options,
  );
  const openAll = () => {
    isOpen = true;
    for (const open of gates.values()) open();
  };
  return { work, started, openAll, finish: (input: string) => gates.get(input)?.() };
}

function noting(options: JobOptions<string>, started: string[] = [], name = 'Work') {
  return { started, work: job(name, (_ctx, input: string) => void started.push(input), options) };
}

async function fill(cluster: TestCluster, jobName: string, inputs: string[]) {
  await cluster.client.jobs.triggerBatch(jobName, inputs);
  await cluster.settle();
}

describe('concurrency', () => {
  test('holds for each key, across silos, for runs started by name', async () => {
    const { work, started, finish, openAll } = holding({ concurrency: { limit: 2, key: tenant } });
    const { jobs } = await setUp({ jobs: [work], silos: 3 });
    const results = jobs.runBatch('Work', [...names('a', 6), ...names('b', 6), 'c0']);
    await eventually(() => started.map(tenant).sort().join('')).toBe('aabbc');
    finish(started.find((it) => it[0] === 'b') as string);
    await eventually(() => started.map(tenant).sort().join('')).toBe('aabbbc');
    openAll();
    await results;
  });

  test('a run that waits for one limit takes nothing of the other', async () => {
    const { work, started } = noting({
      concurrency: { limit: 1, key: tenant },
      rateLimit: { max: 1, per: '1h', key: second },
    });
    const { cluster } = await setUp({ jobs: [work] });
    for (const input of ['ax0', 'ax1', 'bx2', 'ay3', 'by4', 'bz5'])
      await fill(cluster, 'Work', [input]);
    expect(started).toEqual(['ax0', 'ay3', 'bz5']);
    await cluster.advance('2h');
    expect(started).toHaveLength(6);
  });

  test("a durable run's records take its key's permits, also after continueAsNew", async () => {
    const [gate, started] = [latch(), [] as string[]];
    const flow = durable(
      'Flow',
      async (ctx, name: string) => {
        if (name[0] === 'x') await ctx.continueAsNew(name.slice(1));
        await ctx.record('work', () => started.push(name) && gate.opened);
      },
      { concurrency: { limit: 1, key: tenant } },
    );
    const { jobs } = await setUp({ jobs: [flow], silos: 2 });
    const first = await jobs.trigger(flow, 'a0');
    await eventually(() => started).toEqual(['a0']);
    const rest = jobs.runBatch(flow, ['xa1', 'xb0']);
    await eventually(() => started).toEqual(['a0', 'b0']);
    gate.open();
    await Promise.all([first.result(), rest]);
    expect(started).toEqual(['a0', 'b0', 'a1']);
  });

  test.each([
    ['its own key', ['aa', 'aa']],
    ["each other's keys", ['ab', 'ba']],
  ])('a parent makes way for a grandchild with %s', async (_name, inputs) => {
    const outer = job('Outer', (ctx, path: string) => (path[1] ? ctx.run('Middle', path) : path), {
      concurrency: { limit: 1, key: tenant },
    });
    const middle = job('Middle', (ctx, path: string) => ctx.run('Outer', path.slice(1)));
    const { jobs } = await setUp({ jobs: [outer, middle] });
    expect(await jobs.runBatch(outer, inputs)).toEqual(inputs.map(second));
  });

  test.each([
    ['its key', 'Work', { concurrency: { limit: 1, key: tenant } }],
    ['its key in a queue', 'Leaf', { queue: 'q', concurrency: { limit: 1, key: tenant } }],
    ["its job's limit in a queue", 'Leaf', { queue: 'q', concurrency: 1 }],
  ])('a parent keeps %s, which its child does not need', async (_name, child, options) => {
    const seen: string[] = [];
    const work = job(
      'Work',
      async (ctx, name: string) => {
        if (tenant(name) !== 'a') return;
        seen.push('in');
        await ctx.run(child, 'b');
        seen.push('out');
      },
      options,
    );
    const leaf = job('Leaf', () => {}, { queue: 'q' });
    const { jobs } = await setUp({ jobs: [work, leaf], queues: { q: { concurrency: 5 } } });
    await jobs.runBatch(work, names('a', 3));
    expect(seen.join(' ')).toBe('in out in out in out');
  });

  test.each([
    ['its key', ['aaa', 'aab'], 5],
    ["the queue's last permit", ['abc', 'bca', 'cab'], 1],
  ])('a parent makes way for a child that needs %s', async (_name, paths, concurrency) => {
    const work = job(
      'Work',
      (ctx, path: string) => (path[1] ? ctx.run('Work', path.slice(1)) : path),
      {
        queue: 'q',
        concurrency: { limit: 1, key: tenant },
      },
    );
    const { jobs } = await setUp({ jobs: [work], queues: { q: { concurrency } } });
    expect(await jobs.runBatch(work, paths)).toEqual(paths.map((path) => path[2]));
  });

  test('a parent keeps its permit while its grandchild waits for another key', async () => {
    const [gate, started] = [latch(), [] as string[]];
    const outer = job(
      'Outer',
      async (ctx, name: string) => {
        started.push(name);
        await (name === 'a0' ? ctx.run('Middle') : gate.opened);
      },
      { concurrency: { limit: 1, key: tenant } },
    );
    const middle = job('Middle', (ctx) => ctx.run('Outer', 'b1'));
    const { cluster, jobs } = await setUp({ jobs: [outer, middle] });
    for (const [i, name] of ['b0', 'a0'].entries()) {
      await jobs.trigger(outer, name);
      await eventually(() => started.length).toBe(i + 1);
    }
    const last = await jobs.trigger(outer, 'a1');
    // It waits out the blocked run's second, in which the queue looks several times.
    await cluster.settle();
    expect(started).toEqual(['b0', 'a0']);
    gate.open();
    await last.result();
  });
});

describe('turns', () => {
  const wide = { limit: 1000, key: tenant };
  const inQueue = { queues: { q: { concurrency: 1 } } };
  const perRun = (name: string) => name;

  test.each([
    ["a queue's limit", { concurrency: wide }, inQueue],
    ["the job's limit", { concurrency: 1, rateLimit: { max: 9999, per: '1s', key: tenant } }, {}],
    ["the silo's slots", { concurrency: wide }, { jobConcurrency: 1 }],
    [
      'a limit, when each run has a rate key of its own',
      { concurrency: wide, rateLimit: { max: 1, per: '1s', key: perRun } },
      inQueue,
    ],
    [
      'a limit, when each run has a concurrency key of its own',
      { concurrency: { limit: 1, key: perRun }, rateLimit: { max: 9999, per: '1s', key: tenant } },
      inQueue,
    ],
  ])('under %s, a backlog holds no other key up', async (_name, options, hosting) => {
    const { work, started } = noting({ ...options, queue: 'q' });
    const { cluster, jobs } = await setUp({ jobs: [work], ...hosting });
    await jobs.queue('q').pause();
    await fill(cluster, 'Work', names('a', 200));
    await fill(cluster, 'Work', names('b', 3));
    await redeploy(cluster);
    await jobs.queue('q').resume();
    await eventually(() => started.length).toBe(203);
    expect(started.slice(0, 7).map(tenant).join('')).toBe('abababa');
  });

  test('runs with no key take one turn among the keys, and priority comes first', async () => {
    const { work, started } = noting({ concurrency: wide, queue: 'q' });
    const plain = noting({ queue: 'q' }, started, 'Plain');
    const { cluster, jobs } = await setUp({ jobs: [work, plain.work], ...inQueue });
    await jobs.queue('q').pause();
    await fill(cluster, 'Plain', names('p', 4));
    await fill(cluster, 'Work', names('a', 3));
    await fill(cluster, 'Work', names('b', 2));
    await jobs.triggerBatch(work, names('u', 2), { priority: 1 });
    const unwanted = await jobs.trigger(work, 'c0');
    await cluster.settle();
    await unwanted.cancel();
    await eventually(() => jobs.queue('q').info()).toMatchObject({
      waiting: 11,
      jobs: ['Plain', 'Work'],
    });
    await jobs.queue('q').resume();
    await eventually(() => started.map(tenant).join('')).toBe('uupabpabpap');
  });

  test('a key takes turns for slots with a job that has no limits', async () => {
    const flood = holding({}, 'Flood');
    const { work } = noting({ concurrency: wide }, flood.started);
    const { cluster, jobs } = await setUp({ jobs: [flood.work, work], jobConcurrency: 1 });
    await jobs.triggerBatch(flood.work, names('f', 50));
    const run = await jobs.trigger(work, 'a0');
    await eventually(() => cluster.silos[0]?.stats().jobs.attemptsPending).toBe(50);
    flood.openAll();
    await run.result();
    expect(flood.started.indexOf('a0')).toBeLessThanOrEqual(2);
  });

  test('go on from where they were, when the queue leaves memory between permits', async () => {
    const { work, started } = noting({ concurrency: wide, rateLimit: { max: 1, per: '1d' } });
    const { cluster } = await setUp({ jobs: [work] });
    for (const name of 'abc') await fill(cluster, 'Work', names(name, 3));
    await cluster.advance('8d');
    expect(started.map(tenant).join('')).toBe('aabcabcbc');
  });
});

describe('a deploy', () => {
  const hourly = (max: number, key?: (name: string) => string) => ({
    rateLimit: { max, per: '1h', key },
  });

  test.each<[string, JobOptions<string>, JobOptions<string>, number, number]>([
    ['raises a limit', hourly(1, tenant), hourly(3, tenant), 2, 6],
    ['gives a limit a key', hourly(1), hourly(1, tenant), 1, 3],
    ['changes the key', hourly(1, tenant), hourly(1, second), 2, 5],
    ['takes the key away', hourly(1, tenant), hourly(3), 2, 5],
    ['takes the limit away', hourly(1, tenant), {}, 2, 8],
  ])('that %s governs the backlog at once', async (_name, before, after, first, then) => {
    const { work, started } = noting(before);
    const { cluster } = await setUp({ jobs: [work] });
    for (const name of 'ab') await fill(cluster, 'Work', names(name, 4));
    expect(started).toHaveLength(first);
    await redeploy(cluster, { jobs: [noting(after, started).work] });
    await eventually(() => started.length).toBe(then);
    await cluster.advance('59m');
    expect(started).toHaveLength(then);
  });

  test('that changes only what the key function calls is obeyed too', async () => {
    const version = (keyOf: (name: string) => string) =>
      holding({ queue: 'q', concurrency: { limit: 1, key: (name) => keyOf(name) } });
    const [old, next] = [version(second), version(tenant)];
    const { cluster, jobs } = await setUp({ jobs: [old.work] });
    await jobs.queue('q').pause();
    await fill(cluster, 'Work', names('a', 3));
    await redeploy(cluster, { jobs: [next.work] });
    await jobs.queue('q').resume();
    await eventually(() => jobs.queue('q').info()).toMatchObject({ waiting: 2, running: 1 });
    await eventually(() => next.started.length).toBe(1);
    next.openAll();
  });
});

describe('a bad key', () => {
  const thrower = () => {
    throw new Error('No tenant.');
  };

  test.each([
    [job, thrower, /"concurrency.key" of the job "Work" threw for this input: No tenant/],
    [durable, thrower, /threw for this input/],
    [job, () => 7, /must give a string, but gave number/],
    [durable, async () => thrower(), /must give a string, but gave a promise/],
  ])('fails that run, which can be resumed after a deploy (%#)', async (define, bad, message) => {
    const version = (key: (name: string) => unknown) =>
      (define as typeof job)('Work', (_ctx, name: string) => name, {
        concurrency: { limit: 1, key: key as never },
        retry: { maxAttempts: 3 },
      });
    const { cluster, jobs } = await setUp({ jobs: [version((it) => (it === 'ok' ? it : bad()))] });
    const run = await jobs.trigger('Work', 'bad');
    const { cause } = await failureOf(run.result());
    expect([cause instanceof ConfigurationError, cause.message]).toEqual([
      true,
      expect.stringMatching(message),
    ]);
    expect(await jobs.run('Work', 'ok')).toBe('ok');
    await redeploy(cluster, { jobs: [version(tenant)] });
    await run.resume();
    expect(await run.result()).toBe('bad');
  });

  test('fails a run that continues with such an input', async () => {
    const flow = durable('Flow', (ctx, name?: string) => name && ctx.continueAsNew(), {
      rateLimit: { max: 9, per: '1s', key: (name) => name as string },
    });
    const { jobs } = await setUp({ jobs: [flow] });
    expect((await failureOf(jobs.run(flow, 'a'))).message).toMatch(/"rateLimit.key".*undefined/);
  });

  test('is refused where it is declared', async () => {
    const define = (options: unknown) => () => job('Work', () => {}, options as never);
    expect(define({ concurrency: { limit: 1, key: 'tenant' } })).toThrow(/must be a function/);
    expect(define({ concurrency: { key: tenant } })).toThrow(/"concurrency.limit"/);
    const queues = { q: { concurrency: { limit: 1, key: tenant } } } as never;
    await expect(startSilo({ queues })).rejects.toThrow(/Put it on each job/);
  });
});

test("a key is given the schema's output", async () => {
  const seen: unknown[] = [];
  const work = job('Work', () => {}, {
    input: positive(),
    concurrency: { limit: 1, key: (n) => `${seen.push(n)}` },
  });
  const { jobs } = await setUp({ jobs: [work] });
  await jobs.run('Work', 1.4);
  expect(seen).toEqual([1]);
});
