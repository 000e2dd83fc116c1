// A retry or resume() takes the path that the first attempt took, and repeats nothing on it.

import { describe, expect, test } from 'vitest';
import { type DurableContext, durable, Grain, grain, job, persistent, readOnly } from 'windrow';
import {
  type ClusterOptions,
  eventually,
  failureOf,
  latch,
  MODES,
  redeploy,
  setUp,
  untilStatus,
  untilWaitingFor,
} from './support.js';

@grain('Book')
class Book extends Grain {
  @persistent entries: string[] = [];

  post(entry: string) {
    this.entries.push(entry);
  }
  @readOnly read() {
    return this.entries;
  }
}

const retry = { maxAttempts: 2, delay: 0 };
const post = (ctx: DurableContext, entry: string) => ctx.grain(Book, 'a').post(entry);
const failOnce = (ctx: DurableContext) =>
  ctx.record('notify', () => {
    if (ctx.attempt === 1) throw new Error('The first attempt fails.');
  });

describe.each(MODES)('$mode', ({ alwaysReplay }) => {
  async function start(all: ClusterOptions['jobs']) {
    const options = { grains: [Book], jobs: all };
    const { cluster, jobs } = await setUp({ ...options, alwaysReplay });
    return { cluster, jobs, options, entries: () => cluster.client.grain(Book, 'a').read() };
  }

  test('a race that came after the failure keeps its winner', async () => {
    const sale = durable(
      'Sale',
      async (ctx) => {
        const notified = failOnce(ctx);
        await ctx.sleep('1s');
        const [late, early] = [ctx.sleep('2m'), ctx.sleep('1m')];
        await post(ctx, await Promise.race([late.then(() => 'late'), early.then(() => 'early')]));
        await late;
        await notified;
        await ctx.waitFor('end');
      },
      { retry },
    );
    const { cluster, jobs, options, entries } = await start([sale]);
    const run = await jobs.trigger(sale);
    await untilWaitingFor(run, 'sleep');
    await cluster.advance('1h');
    await untilWaitingFor(run, 'waitFor');
    await redeploy(cluster, options);
    await run.send('end');
    await run.result();
    expect(await entries()).toEqual(['early']);
  });

  test('a uuid() that followed a join with the failed step is kept', async () => {
    const sale = durable(
      'Sale',
      async (ctx) => {
        const [notified] = await Promise.allSettled([failOnce(ctx), ctx.sleep('1m')]);
        await post(ctx, ctx.uuid());
        if (notified.status === 'rejected') throw notified.reason;
      },
      { retry },
    );
    const { cluster, jobs, entries } = await start([sale]);
    const run = await jobs.trigger(sale);
    await untilStatus(run, 'suspended');
    await cluster.advance('1h');
    await run.result();
    expect(await entries()).toHaveLength(1);
  });

  const parentOf = (child: string) =>
    durable(
      'Parent',
      (ctx) => Promise.all([ctx.run(child), ctx.sleep('1m').then(() => failOnce(ctx))]),
      { retry },
    );
  const later = durable('Later', async (ctx, entry: string) => {
    await post(ctx, `${entry} begins`);
    await ctx.sleep('1h');
    await post(ctx, `${entry} ends`);
  });

  test.each<[string, (ctx: DurableContext) => Promise<unknown>, string[]]>([
    ['sleeps', (ctx) => ctx.sleep('1h'), []],
    ['waits for a child', (ctx) => ctx.run(later, 'child'), ['child begins', 'child ends']],
    [
      'has triggered a run',
      (ctx) => ctx.trigger(later, 'run').then(() => ctx.sleep('2h')),
      ['run begins', 'run ends'],
    ],
    [
      'has triggered a run with a dedupe key',
      (ctx) => ctx.trigger(later, 'run', { dedupe: 'k' }).then(() => ctx.sleep('2h')),
      ['run begins', 'run ends'],
    ],
    [
      'waits for a child with a dedupe key',
      (ctx) => ctx.run(later, 'child', { dedupe: 'k' }),
      ['child begins', 'child ends'],
    ],
    [
      'has triggered a run with an id',
      (ctx) => ctx.trigger(later, 'run', { id: 'k' }).then(() => ctx.sleep('2h')),
      ['run begins', 'run ends'],
    ],
    [
      'waits for a run that it triggered',
      (ctx) => ctx.trigger(later, 'run').then((run) => run.result()),
      ['run begins', 'run ends'],
    ],
  ])('a child that is canceled as it %s, and undoes nothing, goes on', async (_, wait, between) => {
    const transfer = durable('Transfer', async (ctx) => {
      await post(ctx, 'debit');
      await wait(ctx);
      await post(ctx, 'credit');
    });
    const { cluster, jobs, entries } = await start([parentOf('Transfer'), transfer, later]);
    const run = await jobs.trigger('Parent');
    await untilStatus(run, 'suspended');
    await cluster.advance('1d');
    await run.result();
    expect(await entries()).toEqual(['debit', ...between, 'credit']);
  });

  test('a child that goes on revives a run with a dedupe key that was still compensating', async () => {
    const slow = durable('Slow', async (ctx) => {
      await ctx.sleep('1h').catch((error) => ctx.sleep('10m').then(() => Promise.reject(error)));
      await post(ctx, 'done');
    });
    const transfer = durable('Transfer', (ctx) =>
      ctx.trigger(slow, undefined, { dedupe: 'k' }).then(() => ctx.sleep('2h')),
    );
    const { cluster, jobs, entries } = await start([parentOf('Transfer'), transfer, slow]);
    const run = await jobs.trigger('Parent');
    await untilStatus(run, 'suspended');
    await cluster.advance('1d');
    await run.result();
    expect(await entries()).toEqual(['done']);
  });

  test("a child that goes on does not repeat another's run that it had joined", async () => {
    const brief = durable('Brief', (ctx) => ctx.sleep('30s').then(() => post(ctx, 'done')));
    const transfer = durable('Transfer', (ctx) =>
      ctx.trigger(brief, undefined, { dedupe: 'k' }).then(() => ctx.sleep('2h')),
    );
    const { cluster, jobs, entries } = await start([parentOf('Transfer'), transfer, brief]);
    await jobs.trigger(brief, undefined, { dedupe: 'k' });
    const run = await jobs.trigger('Parent');
    await untilStatus(run, 'suspended');
    await cluster.advance('1d');
    await run.result();
    expect(await entries()).toEqual(['done']);
  });

  test('a canceled child that has compensated starts afresh', async () => {
    const transfer = durable('Transfer', async (ctx) => {
      await post(ctx, 'debit');
      await ctx.sleep('1h').catch((error) => post(ctx, 'refund').then(() => Promise.reject(error)));
      await post(ctx, 'credit');
    });
    const { cluster, jobs, entries } = await start([parentOf('Transfer'), transfer]);
    const run = await jobs.trigger('Parent');
    await untilStatus(run, 'suspended');
    await cluster.advance('1d');
    await run.result();
    expect(await entries()).toEqual(['debit', 'refund', 'debit', 'credit']);
  });

  test('a parent hears of a child that was still compensating when it asked again', async () => {
    const transfer = durable('Transfer', (ctx) =>
      ctx.sleep('1h').catch((error) => ctx.sleep('10m').then(() => Promise.reject(error))),
    );
    const { cluster, jobs } = await start([parentOf('Transfer'), transfer]);
    const run = await jobs.trigger('Parent');
    await untilStatus(run, 'suspended');
    await cluster.advance('2m');
    await eventually(async () => (await cluster.client.admin.stats())[0]?.residentRuns).toBe(0);
    await cluster.advance('1d');
    expect((await run.info()).status).toBe('succeeded');
  });

  test('a step begun beside the one that tells of the cancel is no compensation', async () => {
    const [isAsked, mayAnswer] = [latch(), latch()];
    const transfer = durable('Transfer', async (ctx) => {
      await post(ctx, 'debit');
      await ctx.record('check', () => {
        ctx.signal.addEventListener('abort', () => mayAnswer.open());
        isAsked.open();
        return mayAnswer.opened;
      });
      await Promise.all([ctx.sleep(0), ctx.sleep(0)]);
      await post(ctx, 'credit');
    });
    const parent = durable(
      'Parent',
      (ctx) => Promise.all([ctx.run(transfer), ctx.waitFor('go').then(() => failOnce(ctx))]),
      { retry },
    );
    const { jobs, entries } = await start([parent, transfer]);
    const run = await jobs.trigger(parent);
    await isAsked.opened;
    await run.send('go');
    await run.result();
    expect(await entries()).toEqual(['debit', 'credit']);
  });

  test('a failed child outlasts its retention while its parent may resume it', async () => {
    const transfer = durable(
      'Transfer',
      async (ctx) => {
        await post(ctx, 'debit');
        await failOnce(ctx);
      },
      { retention: { age: '1h' } },
    );
    const parent = durable('Parent', (ctx) => ctx.run(transfer).finally(() => ctx.sleep('1d')));
    const { cluster, jobs, entries } = await start([parent, transfer]);
    const run = await jobs.trigger(parent);
    await untilWaitingFor(run, 'sleep');
    await cluster.advance('2h');
    await cluster.advance('1d');
    await failureOf(run.result());
    await run.resume();
    await run.result();
    expect(await entries()).toEqual(['debit']);
  });

  test('continueAsNew keeps an event that a wait took, and the handler never saw', async () => {
    const teller = durable('Teller', async (ctx, heard: string[]): Promise<string[]> => {
      if (heard.length === 0) await ctx.waitFor('open');
      if (heard.length === 3) return heard;
      const waits = ['in', 'out'].map((name) => ctx.waitFor<string>(name, { timeout: '1h' }));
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
