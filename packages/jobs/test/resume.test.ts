// A failed run is paused. A resume takes back only its tail, and repeats nothing.

import { describe, expect, test } from 'vitest';
import { ConflictError, type DurableContext, durable, job } from 'windrow';
import { replayHistory } from 'windrow/testing';
import { down, post, withBook } from './book.js';
import { collect, failureOf, latch, MODES, range, redeploy, START, setUp } from './support.js';

describe.each(MODES)('$mode', ({ alwaysReplay }) => {
  const start = withBook(alwaysReplay);
  const poster = durable('Poster', async (ctx, entries: string[]) => {
    for (const entry of entries) await post(ctx, entry);
  });
  const items = durable('Items', async function* (ctx) {
    for (const entry of ['a', 'down', 'c']) yield await post(ctx, entry);
  });
  const rethrowAfter = (ctx: DurableContext, entry: string) => (error: unknown) =>
    post(ctx, entry).then(() => Promise.reject(error));

  test.each<[string, (ctx: DurableContext) => Promise<unknown>, string, string[]]>([
    [
      'a failure that a step followed is final',
      (ctx) => post(ctx, 'down').catch(rethrowAfter(ctx, 'refund')),
      'failed',
      ['refund'],
    ],
    [
      'no result is matched by its content',
      async (ctx) => {
        const error = await post(ctx, 'down').catch((thrown) => thrown);
        await post(ctx, `pay ${ctx.uuid().length}`);
        throw error;
      },
      'failed',
      ['pay 36'],
    ],
    [
      'a uuid() goes with the tail',
      (ctx) => post(ctx, 'down').catch((error) => Promise.reject(ctx.uuid() && error)),
      'succeeded',
      ['down'],
    ],
    [
      'failures that were never given are redone too',
      (ctx) => Promise.all(range(3).map((n) => post(ctx, `down ${n}`))),
      'succeeded',
      ['down 0', 'down 1', 'down 2'],
    ],
    [
      'a failure is given only once it is awaited',
      async (ctx) => {
        const early = [
          post(ctx, 'down'),
          ctx.run(poster, ['down too']),
          ctx.runBatch(poster, [['down three']]),
        ];
        for (const _ of range(2)) await ctx.sleep('1s');
        await Promise.all(early);
      },
      'succeeded',
      ['down', 'down three', 'down too'],
    ],
    [
      'its clock stops',
      async (ctx) => {
        const deadline = ctx.sleep('10m').then(() => post(ctx, 'timed out'));
        await Promise.race([deadline, post(ctx, 'down')]);
      },
      'succeeded',
      ['down'],
    ],
    [
      'sleepUntil does not stop',
      (ctx) => Promise.all([post(ctx, 'down'), ctx.sleepUntil(+START + 1800_000)]),
      'succeeded',
      ['down'],
    ],
    [
      'a sibling goes on, and is not started again',
      (ctx) =>
        Promise.all([ctx.run(poster, ['a', 'b']).then(() => post(ctx, 'c')), post(ctx, 'down')]),
      'succeeded',
      ['a', 'b', 'c', 'down'],
    ],
    [
      'a step asked for just before the throw starts',
      async (ctx) => {
        void post(ctx, 'a');
        if (down.size > 0) throw new Error('Not yet.');
      },
      'succeeded',
      ['a'],
    ],
    [
      'a batch is one step, beside a branch that takes others',
      (ctx) => {
        return Promise.all([
          ctx.runBatch('Later', ['down 1', 'down 2000']),
          ctx.sleep('1s').then(() => post(ctx, 'a')),
        ]);
      },
      'succeeded',
      ['a', 'down 1', 'down 2000'],
    ],
    [
      "a stream's end and its failure are one",
      async (ctx) => {
        await post(ctx, `got ${await collect(ctx.stream(items))}`);
      },
      'succeeded',
      ['a', 'c', 'down', 'got a,down,c'],
    ],
    [
      'a loop over a stream goes on after its body failed',
      async (ctx) => {
        for await (const item of ctx.stream(items)) await post(ctx, `down ${item}`);
      },
      'succeeded',
      ['a', 'c', 'down', 'down a', 'down c', 'down down'],
    ],
    [
      'a stream whose failure was caught stays failed',
      async (ctx) => {
        await collect(ctx.stream(items)).catch(() => post(ctx, 'gave up'));
        await post(ctx, 'down later');
      },
      'succeeded',
      ['a', 'down later', 'gave up'],
    ],
  ])('%s', async (_name, handler, status, entries) => {
    const later = durable('Later', (ctx, entry: string) =>
      ctx.sleep(Number(entry.slice(5))).then(() => post(ctx, entry)),
    );
    const { cluster, jobs, read } = await start([durable('Flow', handler), poster, items, later]);
    const run = await jobs.trigger('Flow');
    await cluster.advance('1h');
    expect((await run.info()).status).toBe('failed');
    await redeploy(cluster);
    down.clear();
    await run.resume();
    await cluster.settle();
    expect([(await run.info()).status, (await read()).sort()]).toEqual([status, entries]);
  });

  test.each(['parent', 'child'])("a plain job's items are not taken twice (%s)", async (which) => {
    const payees = job('Payees', async function* () {
      yield* ['a', 'b'];
      if (down.size > 0) throw new Error('The list is down.');
      yield 'c';
    });
    const flow = durable('Flow', async (ctx) => {
      for await (const payee of ctx.stream(payees)) await post(ctx, payee);
    });
    const { cluster, jobs, read } = await start([flow, payees]);
    const run = await jobs.trigger(flow);
    await cluster.settle();
    down.clear();
    const [child] = await collect(jobs.list({ job: 'Payees' }));
    if (which === 'child') await expect(jobs.get(child.id).resume()).rejects.toThrow(/yield again/);
    await run.resume();
    await cluster.settle();
    expect([(await run.info()).status, await read()]).toEqual(['failed', ['a', 'b']]);
  });

  test('info() says what a resume would redo, and events are kept meanwhile', async () => {
    const flow = durable('Flow', (ctx) => Promise.all([ctx.waitFor('word'), post(ctx, 'down')]));
    const { jobs } = await start([flow]);
    const run = await jobs.trigger(flow);
    await failureOf(run.result());
    expect((await run.info()).redo).toMatchObject([{ kind: 'call', name: 'Book.post' }]);
    await run.send('word', 'kept');
    down.clear();
    await run.resume();
    expect(await run.result()).toEqual(['kept', 'down']);
  });

  test('an automatic retry never redoes a child', async () => {
    const flow = durable(
      'Flow',
      (ctx) => Promise.all([ctx.run(poster, ['down']), post(ctx, 'down too')]),
      { retry: { maxAttempts: 3 } },
    );
    const { cluster, jobs, read } = await start([flow, poster]);
    const run = await jobs.trigger(flow);
    await cluster.settle();
    down.clear();
    await cluster.advance('1h');
    expect([await run.info(), await read()]).toMatchObject([
      { status: 'failed', attempt: 2 },
      ['down too'],
    ]);
  });

  test("a record's own retries outlast a restart", async () => {
    let tries = 0;
    const retry = { maxAttempts: 3, delay: '1m' };
    const flow = durable('Flow', (ctx) =>
      ctx.record('read', () => Promise.reject(new Error(`try ${++tries}`)), { retry }),
    );
    const { cluster, jobs } = await start([flow]);
    const run = await jobs.trigger(flow);
    await cluster.settle();
    await redeploy(cluster);
    expect(tries).toBe(1);
    await cluster.advance('1h');
    expect([(await failureOf(run.result())).cause.message, (await run.info()).attempt]).toEqual([
      'try 3',
      1,
    ]);
  });

  test('a child is resumed through its failed parent, and given up once that goes on', async () => {
    const child = durable('Child', (ctx) =>
      Promise.all([post(ctx, 'down'), ctx.sleep('1m').catch(rethrowAfter(ctx, 'undone'))]),
    );
    const flow = durable('Flow', (ctx, goesOn: boolean) =>
      ctx
        .run(child, undefined, { id: `child ${goesOn}` })
        .catch((error) => (goesOn ? ctx.waitFor('end') : Promise.reject(error))),
    );
    const { cluster, jobs, read } = await start([flow, child]);
    const [failed] = await Promise.all([jobs.trigger(flow, false), jobs.trigger(flow, true)]);
    await cluster.advance('1h');
    expect(await read()).toEqual(['undone']);
    down.clear();
    await expect(jobs.get('child true').resume()).rejects.toThrow(ConflictError);
    await jobs.get('child false').resume();
    await cluster.advance('1h');
    expect([(await failed.info()).status, (await jobs.get('child true').info()).status]).toEqual([
      'succeeded',
      'failed',
    ]);
    expect(await read()).toEqual(['undone', 'down']);
  });

  test("a failed run's call is made after its silo is lost", async () => {
    const flow = durable('Flow', (ctx) => {
      void post(ctx, 'a');
      throw new Error('At once.');
    });
    const { cluster, jobs, read } = await start([flow]);
    await redeploy(cluster, { grains: [] });
    await failureOf(jobs.run(flow));
    await redeploy(cluster);
    await cluster.advance('1m');
    expect(await read()).toEqual(['a']);
  });

  test('a failed run stays until someone deals with it, unless its job says for how long', async () => {
    const brief = durable('Brief', (ctx) => post(ctx, 'down'), { retention: { failed: '2d' } });
    const { cluster, jobs } = await start([poster, brief]);
    const [kept, canceled, rerun] = await jobs.triggerBatch(poster, Array(3).fill(['down']));
    await jobs.trigger(brief);
    await cluster.settle();
    down.clear();
    await Promise.all([canceled.cancel(), rerun.rerun()]);
    await cluster.advance('8d');
    expect((await collect(jobs.list())).map(({ id }) => id)).toEqual([kept.id]);
  });

  test('a failed run that expires winds its other branches and its children down', async () => {
    const brief = durable(
      'Brief',
      (ctx) =>
        Promise.all([ctx.run(poster, ['down']), ctx.sleep('1h').catch(rethrowAfter(ctx, 'undo'))]),
      { retention: { failed: '2d' } },
    );
    const { cluster, jobs, read } = await start([poster, brief]);
    await jobs.trigger(brief);
    await cluster.advance('3d');
    await cluster.advance('8d');
    expect([await read(), await collect(jobs.list())]).toEqual([['undo'], []]);
  });

  test('a cancel that drops a refund which is owed says so', async () => {
    const flow = durable('Flow', (ctx) => ctx.shield(() => post(ctx, 'down refund')));
    const { cluster, jobs } = await start([flow, poster]);
    const runs = [await jobs.trigger(flow), await jobs.trigger(poster, ['down'])];
    await cluster.settle();
    await Promise.all(runs.map((run) => run.cancel()));
    const [owing, other] = await Promise.all(runs.map((run) => failureOf(run.result())));
    expect(owing.message).toMatch(/Step 0, "Book.post", in a shield.* was not done again/);
    expect(other.message).toMatch(/through its handle\.$/);
  });

  test.each([
    ['before the resume', 1],
    ['after the resume', 1],
    ['too late', 2],
  ])('a record that outlasts the timeout and returns %s runs %i times', async (when, expected) => {
    const [began, mayReturn] = [latch(), latch()];
    let count = 0;
    const pay = () => {
      began.open();
      return ++count > 1 ? 'paid' : mayReturn.opened.then(() => 'paid');
    };
    const flow = durable('Flow', (ctx) => ctx.record('pay', pay), { timeout: '1h' });
    const { cluster, jobs } = await start([flow]);
    const run = await jobs.trigger(flow);
    await began.opened;
    await cluster.advance('1h');
    expect((await failureOf(run.result())).cause.name).toBe('JobTimeoutError');
    if (when === 'before the resume') mayReturn.open();
    await run.resume();
    await cluster.advance(when === 'too late' ? '1h' : '1m');
    if (when === 'after the resume') mayReturn.open();
    expect([await run.result(), count]).toEqual(['paid', expected]);
    await replayHistory(flow, await run.history());
  });

  test.each([
    ['canceled before the timeout', ['refund']],
    ['canceled', ['refund']],
    ['canceled in a shield', ['refund']],
    ['expired', ['refund']],
    ['rerun', ['refund']],
    ['canceled by force', []],
    ['canceled, and the record is too late', []],
    ['canceled, and its silo is lost', []],
  ])('a record outlasts the timeout, and the run is %s: %j', async (how, expected) => {
    const [began, mayReturn] = [latch(), latch()];
    let count = 0;
    const flow = durable(
      'Flow',
      async (ctx) => {
        const charge = () =>
          ctx.record('charge', () => {
            began.open();
            return ++count > 1 ? Promise.reject(new Error('Declined.')) : mayReturn.opened;
          });
        await (how.endsWith('shield') ? ctx.shield(charge) : charge());
        await post(ctx, 'ship').catch(rethrowAfter(ctx, 'refund'));
      },
      { timeout: '1h' },
    );
    const { cluster, jobs, read } = await start([flow]);
    const expiresAt = how === 'expired' ? +START + 60_000 : undefined;
    const run = await jobs.trigger(flow, undefined, { expiresAt });
    await began.opened;
    if (how.endsWith('timeout')) await run.cancel();
    await cluster.advance('61m');
    if (how === 'rerun') await run.rerun();
    else if (how !== 'expired') await run.cancel({ force: how.endsWith('force') });
    await cluster.advance(how.endsWith('late') ? '1h' : '1m');
    if (how.endsWith('lost')) await redeploy(cluster);
    mayReturn.open();
    const { status } = await failureOf(run.result());
    await cluster.advance('1m');
    expect([status, await read()]).toEqual([how === 'rerun' ? 'failed' : 'canceled', expected]);
  });

  test('a resume past expiresAt is refused, and the error stays', async () => {
    const { cluster, jobs } = await start([poster]);
    const run = await jobs.trigger(poster, ['down'], { expiresAt: +START + 60_000 });
    await cluster.advance('1h');
    await expect(run.resume()).rejects.toThrow(/past its "expiresAt"/);
    expect(await run.info()).toMatchObject({
      status: 'failed',
      error: { message: 'down is down.' },
    });
  });

  test('a refund that is owed can be resumed past expiresAt', async () => {
    const flow = durable('Flow', (ctx) =>
      post(ctx, 'down ship').catch(async (error) => {
        await ctx.shield(() => post(ctx, 'down refund'));
        throw error;
      }),
    );
    const { cluster, jobs, read } = await start([flow]);
    const run = await jobs.trigger(flow, undefined, { expiresAt: +START + 60_000 });
    await cluster.advance('1h');
    down.clear();
    await run.resume();
    await cluster.settle();
    expect(await read()).toEqual(['down refund']);
  });

  test('a rerun and a resume at the same time do not both go on', async () => {
    const { cluster, jobs, read } = await start([poster]);
    const run = await jobs.trigger(poster, ['down']);
    await cluster.settle();
    down.clear();
    await Promise.allSettled([run.rerun(), run.resume()]);
    await cluster.settle();
    expect(await read()).toEqual(['down']);
  });

  test('continueAsNew keeps an event that a wait took, and the handler never saw', async () => {
    const teller = durable('Teller', async (ctx, heard: string[]): Promise<string[]> => {
      if (heard.length === 0) await ctx.waitFor('open');
      if (heard.length === 3) return heard;
      const waits = ['in', 'out'].map((name) =>
        ctx.waitFor<string>(name, { timeout: '1h' }).then((it) => it),
      );
      return ctx.continueAsNew([...heard, await Promise.race(waits)]);
    });
    const { cluster, jobs } = await start([teller]);
    const run = await jobs.trigger(teller, []);
    await run.send('in', 'deposit');
    await run.send('out', 'first withdrawal');
    await run.send('out', 'second withdrawal');
    await run.send('open');
    await cluster.advance('1d');
    expect(await run.result()).toEqual(['deposit', 'first withdrawal', 'second withdrawal']);
  });
});

test('a resumed run holds its dedupe key again', async () => {
  const payout = job('Payout', async (ctx) => {
    if (ctx.attempt === 1) throw new Error('The first attempt fails.');
    await ctx.run(hold);
  });
  const hold = durable('Hold', (ctx) => ctx.sleep('1h'));
  const { cluster, jobs } = await setUp({ jobs: [payout, hold] });
  const trigger = async () => jobs.trigger(payout, undefined, { dedupe: 'alice' });
  const run = await trigger();
  await failureOf(run.result());
  await cluster.advance('1m');
  await run.resume();
  expect((await trigger()).id).toBe(run.id);
  await run.cancel({ force: true });
  expect((await trigger()).id).not.toBe(run.id);
});

test('a plain run that is canceled right after its resume does not run', async () => {
  let starts = 0;
  const mail = job('Mail', () => Promise.reject(new Error(`start ${++starts}`)), { queue: 'q' });
  const { cluster, jobs } = await setUp({ jobs: [mail] });
  const run = await jobs.trigger(mail);
  await failureOf(run.result());
  await jobs.queue('q').pause();
  await run.resume();
  await run.cancel();
  expect((await run.info()).status).toBe('canceled');
  await jobs.queue('q').resume();
  await cluster.settle();
  expect(starts).toBe(1);
});

test('a failed run is not loaded again for each child that ends', async () => {
  const child = job('Child', (_ctx, n: number) => {
    if (n === 1) throw new Error('No.');
  });
  const flow = durable('Flow', (ctx) =>
    Promise.all(range(50).map((n) => ctx.run(child, n, { delay: `${n}m` }))),
  );
  const { cluster, jobs } = await setUp({ jobs: [flow, child], alwaysReplay: false });
  const run = await jobs.trigger(flow);
  await cluster.advance('1m');
  expect(await run.info()).toMatchObject({ status: 'failed' });
  const loads = () => cluster.silos[0].stats().activationsStarted;
  const before = loads();
  await cluster.advance('1h');
  // Each child may be loaded once.
  expect(loads() - before).toBeLessThan(70);
  expect((await jobs.counts()).Child).toMatchObject({ succeeded: 49, failed: 1 });
});

test('resumes that share a key resume a family once, and a child that was given up still refuses', async () => {
  const child = job('Child', async () => Promise.reject(new Error('Refused.')));
  const parents = [durable, job].map((define, index) =>
    define(`Parent${index}`, (ctx) => ctx.runBatch(child, [undefined, undefined])),
  );
  const { cluster, jobs } = await setUp({ jobs: [child, ...parents] });
  const [ofDurable, ofPlain] = await Promise.all(parents.map((parent) => jobs.trigger(parent)));
  await cluster.settle();
  const childrenOf = async (run?: { id: string }) => (await jobs.page({ parentId: run?.id })).runs;
  const resume = (run?: { id: string }) =>
    jobs
      .get(`${run?.id}`)
      .resume({ idempotencyKey: 'k' })
      .then(() => cluster.settle());

  for (const run of [...(await childrenOf(ofDurable)), ofDurable]) await resume(run);
  expect(await childrenOf(ofDurable)).toMatchObject([{ attempt: 2 }, { attempt: 2 }]);
  const [old] = await childrenOf(ofPlain);
  await resume(ofPlain);
  await expect(resume(old)).rejects.toThrow(ConflictError);
});
