// Deletes, forks and reruns on a simulated cluster, judged by a raw dump of its store.

import { expect, test } from 'vitest';
import { ConflictError, durable, Grain, grain, job, NotFoundError, persistent } from 'windrow';
import { ignore } from '#core';
import type { SimulatedCluster } from './cluster.js';
import { recordsOf, stage } from './stage.js';

const SECRET = 'hush-hush';

function textOf(value: unknown): string {
  if (value instanceof Uint8Array) return Buffer.from(value).toString('latin1');
  return typeof value === 'object' && value ? Object.values(value).map(textOf).join() : `${value}`;
}

/** The keys of the entries that have this text anywhere. */
function holdersOf({ database }: SimulatedCluster, text: string) {
  const entries = database.mapOf('default').range('', '\xff', Infinity);
  return entries.filter((entry) => textOf(entry).includes(text)).map(([key]) => key);
}

@grain('Vault')
class Vault extends Grain {
  @persistent count = 0;

  echo(text: string) {
    this.count++;
    return text;
  }
  order(id: string) {
    this.ctx.trigger('Leaf', SECRET, { id });
  }
  join() {
    return this.ctx.trigger('Family', [SECRET, 0], { dedupe: SECRET });
  }
}

let leaves = 0;
const leaf = job(
  'Leaf',
  (ctx, text: string) => {
    leaves++;
    for (let n = 0; n < 20; n++) ctx.log.info({ text }, text);
    ctx.progress(text);
    if (text.endsWith('!')) throw new Error(text);
    return text.repeat(1000);
  },
  {
    concurrency: { limit: 4, key: (text) => text },
    rateLimit: { max: 99, per: '1h', key: (text) => text },
  },
);
const retrying = job(
  'Retrying',
  async (ctx, text: string) => {
    await ctx.run(leaf, text);
    if (ctx.attempt === 1) throw new Error(text);
  },
  { retry: { maxAttempts: 2, delay: 1 } },
);
const family = durable('Family', async function* (ctx, [text, generation]: [string, number]) {
  await ctx.grain(Vault, 'a').echo(text);
  await ctx.trigger(leaf, text).then((child) => child.result());
  await Promise.all([
    ctx.runBatch(leaf, Array(3).fill(text)),
    ctx.run(retrying, text, { id: `named-${generation}` }),
    ctx.run(leaf, `${text}!`, { dedupe: text }).catch(ignore),
  ]);
  await ctx.waitFor('note');
  if (generation === 0) await ctx.continueAsNew([text, 1]);
  for (let n = 0; n < 300; n++) yield text;
  return Promise.race([ctx.sleep('1d'), ctx.record('last', () => text)]);
});
const hosting = { grains: [Vault], jobs: [leaf, retrying, family] };

test.each([undefined, 0, 10, 20, 30, 45, 60])(
  'a deleted run leaves nothing of its family in the store (a kill after %s ms)',
  (killAtMs) =>
    stage(async (cluster, wait) => {
      cluster.hosting = hosting;
      const [victim] = [await cluster.addSilo(), await cluster.addSilo()];
      const { client } = await cluster.addClient();
      const { jobs } = client;
      const options = { dedupe: SECRET, headers: { who: SECRET }, tags: { who: SECRET } };
      const run = await jobs.trigger(family, [SECRET, 0], options);
      const alias = await client.grain(Vault, 'a').join();
      expect((await jobs.get(alias).info()).id).toBe(run.id);
      for (const key of 'ab') await run.send('note', SECRET, { idempotencyKey: SECRET + key });
      await run.result();
      const other = await jobs.run(leaf, 'other', { id: 'other' });
      expect(holdersOf(cluster, SECRET).filter((key) => key.includes('Vault'))).toHaveLength(2);

      if (killAtMs !== undefined) void wait(killAtMs).then(() => cluster.kill(victim, true));
      await run.delete();
      expect(holdersOf(cluster, SECRET)).toEqual([]);
      expect((await jobs.page()).runs.map((it) => it.id)).toEqual(['other']);
      expect(await jobs.get('other').result()).toBe(other);
      for (const id of [run.id, alias, 'named-0'])
        await expect(jobs.get(id).info()).rejects.toThrow(NotFoundError);
      const rows = cluster.database.keys().filter((key) => key[0] === 'w' && key.includes('$run/'));
      expect(rows.map((key) => key.includes('other'))).toEqual([true, true]);
      await run.delete();
    }),
);

test('debounce keys and schedules keep nothing of a deleted run, and go on', () =>
  stage(
    async (cluster, wait) => {
      const tick = job('Tick', () => SECRET, { schedule: { cron: '* * * * *', overlap: 'skip' } });
      cluster.hosting = { jobs: [leaf, tick] };
      const { jobs } = (await cluster.addSilo()).client;
      const options = { debounce: { key: SECRET, for: 50 }, tags: { who: SECRET } };
      for (const _ of [1, 2]) {
        const [run] = await Promise.all([1, 2].map(() => jobs.trigger(leaf, SECRET, options)));
        await run.result();
        while ((await jobs.counts()).Tick.succeeded === 0) await wait(1000);
        for await (const { id } of jobs.list()) await jobs.get(id).delete();
        expect(holdersOf(cluster, SECRET)).toEqual([]);
      }
    },
    ignore,
    180_000,
  ));

test('an erasure that has begun goes on when its caller and its silo are gone', () =>
  stage(async (cluster, wait) => {
    cluster.hosting = hosting;
    const silo = await cluster.addSilo();
    const run = await silo.client.jobs.trigger(family, [SECRET, 1]);
    await run.send('note');
    await run.result();
    run.delete().catch(ignore);
    while (holdersOf(cluster, SECRET).some((key) => key.endsWith(run.id))) await wait(0.1);
    cluster.kill(silo, true);
    expect(holdersOf(cluster, SECRET)).not.toEqual([]);
    await cluster.addSilo();
    await wait(20_000);
    expect(holdersOf(cluster, SECRET)).toEqual([]);
  }));

test('a delete that meets a resume, at any point, either erases all or leaves all to go on', () =>
  stage(async (cluster, wait) => {
    let isDown = true;
    const child = durable('Child', async (ctx) => {
      await ctx.record('pay', () => (isDown ? Promise.reject(new Error('Down.')) : 0));
      await ctx.sleep(500);
    });
    const parent = durable('Parent', (ctx) => ctx.run(child));
    cluster.hosting = { jobs: [parent, child] };
    const silo = await cluster.addSilo();
    const { jobs } = (await cluster.addClient()).client;
    await cluster.addSilo();
    const runs = await jobs.triggerBatch(parent, Array(200).fill(undefined));
    await Promise.allSettled(runs.map((run) => run.result()));
    isDown = false;
    const ends = await Promise.all(
      runs.map(async (run, i) => {
        const both = await Promise.allSettled([
          wait(10).then(() => silo.client.jobs.get(run.id).delete()),
          wait(i / 8).then(() => run.resume()),
        ]);
        const end = await run.result().then(
          () => 'succeeded',
          (error: Error) => error.name,
        );
        return `${both.map((it) => it.status)} ${end}`;
      }),
    );
    expect(new Set(ends)).toEqual(
      new Set(['fulfilled,rejected NotFoundError', 'rejected,fulfilled succeeded']),
    );
  }));

test('a late copy of its start does not run a deleted run again', () =>
  stage(async (cluster, wait, logs) => {
    cluster.hosting = hosting;
    const silo = await cluster.addSilo();
    const { client, machine } = await cluster.addClient();
    const { jobs } = silo.client;
    await client.jobs.run(leaf, 'warm');
    leaves = 0;
    cluster.fabric.block(silo.machine, machine, 25_000);
    const unanswered = client.jobs.run(leaf, SECRET).catch((error: unknown) => error);
    await wait(1000);
    await jobs.get((await jobs.page()).runs[0].id).delete();
    expect(await unanswered).toBeInstanceOf(NotFoundError);

    await jobs.run(leaf, SECRET, { id: 'order' });
    await jobs.get('order').delete();
    await silo.client.grain(Vault, 'a').order('order');
    await expect(jobs.trigger(leaf, SECRET, { id: 'order', dedupe: 'k' })).rejects.toThrow(
      'deleted',
    );
    await wait(5000);
    expect([leaves, holdersOf(cluster, SECRET), recordsOf(cluster, '$dedupe')]).toEqual([
      2,
      [],
      [],
    ]);
    expect(logs.filter((line) => line.includes('message'))).toEqual([]);
  }));

test.each([0, 2, 4, 6, 8, 12, 16])(
  'a fork and a rerun happen once, with a kill after %s ms',
  (atMs) =>
    stage(async (cluster, wait) => {
      let isDown = true;
      const flow = durable('Flow', async (ctx, key: string) => {
        await ctx.grain(Vault, key).echo('a');
        await ctx.record('b', () => (isDown ? Promise.reject(new Error('Down.')) : 0));
      });
      cluster.hosting = { grains: [Vault], jobs: [flow] };
      const victim = await cluster.addSilo();
      const { jobs } = (await cluster.addClient()).client;
      const [a, b] = await jobs.triggerBatch(flow, ['a', 'b']);
      await Promise.allSettled([a.result(), b.result()]);
      isDown = false;
      void wait(atMs)
        .then(() => cluster.kill(victim, true))
        .then(() => cluster.addSilo());
      for (const next of await Promise.all([a.fork({ from: 3 }), b.rerun()])) await next.result();
      for (const old of [a, b]) await expect(old.resume()).rejects.toThrow(ConflictError);
      expect((await jobs.counts()).Flow).toMatchObject({ failed: 2, succeeded: 2, pending: 0 });
    }),
);
