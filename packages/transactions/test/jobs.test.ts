import { expect, expectTypeOf, test, vi } from 'vitest';
import { CanceledError, type DurableContext, durable, type JobContext, job } from 'windrow';
import { Account, Actor, gate, move, script, start } from './support.js';

test('a plain job runs one, whose calls have its headers, and whose lock names it', async () => {
  const headers = script((self) => self.ctx.headers.who);
  const pause = gate();
  const pay = job('Pay', (ctx) =>
    ctx.transaction(async (tx) => {
      await move(tx, 'a', 'b', 10);
      await pause.wait();
      return tx.grain(Actor, 'a').look(headers);
    }),
  );
  const { client, balances, admin } = await start({ jobs: [pay] });
  const run = await client.jobs.trigger(pay, undefined, { headers: { who: 'me' } });
  await pause.reached;
  expect((await admin.inspect(Account, 'a')).lock?.startedBy).toEqual({ runId: run.id });
  pause.open();
  expect([await run.result(), await balances('a', 'b')]).toEqual(['me', [90, 110]]);
});

test('in a durable job it is one step, which replay and retry do not repeat', async () => {
  const work = vi.fn(move);
  const pay = durable(
    'Pay',
    async (ctx) => {
      const balance = await ctx.transaction('pay', (tx) => work(tx, 'a', 'b', 10));
      expectTypeOf(balance).toEqualTypeOf<number>();
      expectTypeOf<DurableContext>().toExtend<JobContext>();
      await ctx.sleep('1h');
      return ctx.record('flaky', () => (ctx.attempt === 1 ? Promise.reject(new Error()) : balance));
    },
    { retry: { maxAttempts: 2 } },
  );
  const { client, cluster, balances } = await start({ jobs: [pay] });
  const run = await client.jobs.trigger(pay);
  await vi.waitFor(async () => expect(await balances('b')).toEqual([110]), 30_000);
  await cluster.settle();
  await cluster.advance('2h');
  expect([await run.result(), work.mock.calls.length]).toEqual([110, 1]);
  const steps = (await run.history()).filter(
    (entry) => 'kind' in entry && entry.kind === 'transaction',
  );
  expect(steps[0]).toMatchObject({ name: 'pay' });
});

test('a step that threw has done nothing, and a resume does it again', async () => {
  const pay = durable('Pay', (ctx) => ctx.transaction('pay', (tx) => move(tx, 'a', 'b', 150)));
  const { client, balances } = await start({ jobs: [pay] });
  const run = await client.jobs.trigger(pay);
  await expect(run.result()).rejects.toThrow('a has only 100.');
  await client.grain(Account, 'a').deposit(100);
  await run.resume();
  expect([await run.result(), await balances('a', 'b')]).toEqual([250, [50, 250]]);
});

test('a cancel waits for a step that is running, and the run is given its result', async () => {
  const pause = gate();
  const seen: unknown[] = [];
  const pay = durable('Pay', async (ctx) => {
    seen[0] = await ctx.transaction('pay', (tx) => pause.wait().then(() => move(tx, 'a', 'b', 10)));
    await ctx
      .transaction('again', (tx) => move(tx, 'a', 'b', 10))
      .catch((error) => {
        seen[1] = error;
        throw error;
      });
  });
  const { client, balances } = await start({ jobs: [pay] });
  const run = await client.jobs.trigger(pay);
  await pause.reached;
  await run.cancel();
  pause.open();
  await expect(run.result()).rejects.toMatchObject({ status: 'canceled' });
  expect([seen, await balances('a', 'b')]).toEqual([
    [110, expect.any(CanceledError)],
    [90, 110],
  ]);
});

test('a durable job is told to name it, and to take no step inside it', async () => {
  const unnamed = durable('Unnamed', (ctx) => (ctx as JobContext).transaction(() => 1));
  const stepping = durable('Stepping', (ctx) =>
    ctx.transaction('pay', async (tx) => {
      await tx.grain(Account, 'a').withdraw(10);
      await ctx.grain(Account, 'a').balance();
    }),
  );
  const { client, balances } = await start({ jobs: [unnamed, stepping] });
  await expect(client.jobs.run(unnamed)).rejects.toThrow(/needs a name/);
  await expect(client.jobs.run(stepping)).rejects.toThrow(/take no step inside/);
  expect(await client.grain(Account, 'a', { timeout: '20s' }).balance()).toBe(100);
  expect(await balances('a')).toEqual([100]);
});
