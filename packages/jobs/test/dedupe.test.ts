import { expect, test } from 'vitest';
import { durable, Grain, grain, job } from 'windrow';
import { collect, eventually, failureOf, redeploy, setUp } from './support.js';

const echo = job('Echo', (_ctx, text: string) => text);
const sync = durable('Sync', async (ctx) => ctx.run(echo, await ctx.waitFor<string>('go')), {
  retention: { age: '1d' },
});
const follower = durable('Follower', (ctx, runId: string) => ctx.get(runId).result());

@grain('Folder')
class Folder extends Grain {
  touch() {
    return this.ctx.trigger(sync, undefined, { dedupe: 'all' });
  }
}

async function joinedRuns() {
  const { cluster, jobs } = await setUp({
    jobs: [sync, echo, follower],
    grains: [Folder],
    silos: 2,
  });
  const first = await jobs.trigger(sync, undefined, { dedupe: 'all' });
  const joined = jobs.get(await cluster.client.grain(Folder, 'a').touch());
  return { cluster, jobs, first, joined };
}

test("the id from a grain's trigger leads to the run that it joined, while that is kept", async () => {
  const { cluster, jobs, first, joined } = await joinedRuns();
  expect((await joined.info()).id).toBe(first.id);
  const following = await jobs.trigger(follower, joined.id);
  const watched = collect(joined.watch());
  await cluster.advance('2d');
  await redeploy(cluster);
  await joined.send('go', 'done');
  expect(await Promise.all([joined.result(), following.result()])).toEqual(['done', 'done']);
  expect((await watched).at(-1)).toMatchObject({ status: 'succeeded' });
  expect(await joined.history()).toEqual(await first.history());
  expect(await collect(jobs.list({ job: sync }))).toHaveLength(1);
  expect(await collect(jobs.list({ parentId: joined.id }))).toMatchObject([{ job: 'Echo' }]);
  await cluster.advance('1d');
  await eventually(() => joined.info().catch((error) => error.message)).toContain(joined.id);
});

test('that id cancels the run that it joined', async () => {
  const { first, joined } = await joinedRuns();
  await joined.cancel();
  expect((await failureOf(first.result())).status).toBe('canceled');
});
