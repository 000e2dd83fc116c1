import { afterEach, expect, test } from 'vitest';
import { durable, Grain, grain, job, persistent, readOnly, type Tick } from 'windrow';
import { TestCluster, type TestClusterOptions } from 'windrow/testing';

const START = new Date('2027-03-13');
let cluster: TestCluster;
afterEach(() => cluster.stop());

async function start(options: TestClusterOptions) {
  cluster = await TestCluster.start({ now: START, ...options });
  return cluster.client;
}

@grain('Ticker')
class Ticker extends Grain {
  @persistent count = 0;
  @persistent faults = 0;
  start(every: string) {
    this.ctx.reminders.set('tick', { every });
  }
  override onReminder(_name: string, tick: Tick) {
    this.count += 1;
    if (tick.missed > 0 || +tick.firedAt !== +tick.dueAt) this.faults += 1;
  }
  @readOnly read() {
    return { count: this.count, faults: this.faults };
  }
}

test('each tick of thirty days fires at its own time', async () => {
  const ticker = (await start({ grains: [Ticker], silos: 3 })).grain(Ticker, 'a');
  await ticker.start('1m');
  await cluster.advance('30d');
  expect(await ticker.read()).toEqual({ count: 43_200, faults: 0 });
  expect(cluster.now()).toEqual(new Date('2027-04-12'));
});

test('a reminder wakes a collected grain, and outlives its silo', async () => {
  const client = await start({ grains: [Ticker], silos: 2 });
  await client.grain(Ticker, 'a').start('1h');
  await cluster.advance('150m');
  expect(await client.admin.locate(Ticker, 'a')).toBeUndefined();
  await cluster.advance('30m');
  const owner = await client.admin.locate(Ticker, 'a');
  await cluster.kill(cluster.silos.find(({ id }) => id === owner));
  expect(cluster.silos).toHaveLength(1);
  await cluster.advance('2h');
  expect(await client.grain(Ticker, 'a').read()).toEqual({ count: 5, faults: 0 });
});

test('a durable job sleeps on virtual time, through the death of every silo', async () => {
  const double = job('Double', async (_ctx, n: number) => n * 2);
  const nap = durable('Nap', async (ctx) => {
    const first = await ctx.run(double, 2);
    await ctx.sleep('7d');
    return [await ctx.run(double, first), ctx.now()];
  });
  const run = await (await start({ jobs: [double, nap] })).jobs.trigger(nap);
  await cluster.advance('6d');
  expect((await run.info()).status).toBe('suspended');
  await cluster.kill(cluster.silos[0]);
  await cluster.addSilo();
  await cluster.advance('2d');
  expect((await run.info()).status).toBe('succeeded');
  expect(await run.result()).toEqual([8, new Date('2027-03-20')]);
});
