import { expect, test } from 'vitest';
import { durable, Grain, grain, job, persistent } from 'windrow';
import { redeploy, setUp, untilWaitingFor } from './support.js';

@grain('Tally')
class Tally extends Grain {
  @persistent count = 0;
  add() {
    return ++this.count;
  }
  addTo(other) {
    return other.add();
  }
}

test('a durable job passes references to grains and children, and returns them', async () => {
  const child = job('Child', (_ctx, { tally }) => tally.add());
  const parent = durable('Parent', async (ctx, given) => {
    await ctx.grain(Tally, 'helper').addTo(given);
    await ctx.run(child, { tally: ctx.grain(Tally, 'a') });
    return given;
  });
  const { cluster, jobs } = await setUp({ grains: [Tally], jobs: [parent, child] });
  const returned = await jobs.run(parent, cluster.client.grain(Tally, 'a'));
  expect(await returned.add()).toBe(3);
});

test('a history that has {} for a reference, as an earlier release wrote it, replays', async () => {
  const child = job('Child', () => 'done');
  const passing = (make) =>
    durable('Parent', async (ctx) => [await ctx.run(child, [make(ctx)]), await ctx.waitFor('go')]);
  const { cluster, jobs } = await setUp({ jobs: [passing(() => ({})), child] });
  const run = await jobs.trigger('Parent');
  await untilWaitingFor(run, 'waitFor');
  await redeploy(cluster, { jobs: [passing((ctx) => ctx.grain(Tally, 'a')), child] });
  await run.send('go', 1);
  expect(await run.result()).toEqual(['done', 1]);
});
