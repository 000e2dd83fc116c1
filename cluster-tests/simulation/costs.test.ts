// What limits by key and lists by tag cost the store, counted in the items that it reads and keeps.

import { expect, test } from 'vitest';
import { job } from 'windrow';
import type { SimulatedCluster } from './cluster.js';
import { stage } from './stage.js';

const range = (length: number) => Array.from({ length }, (_, i) => i);

/** How many records, rows and index entries the store gives out during `work`. */
async function itemsRead({ store }: SimulatedCluster, work: () => Promise<unknown>) {
  const names = ['readRecords', 'readRows', 'getRows', 'readIndex'] as const;
  const originals = Object.fromEntries(names.map((name) => [name, store[name]]));
  let count = 0;
  for (const name of names) {
    store[name] = async (...args: unknown[]) => {
      const items = await Reflect.apply(originals[name], store, args);
      count += items.length;
      return items;
    };
  }
  await work();
  Object.assign(store, originals);
  return count;
}

const queueRows = ({ database }: SimulatedCluster) =>
  database.keys().filter((key) => /^w..\$queue/s.test(key));

test("another tenant's run reads little of a backlog, also when the queue must be loaded", () =>
  stage(async (cluster, wait) => {
    const started: string[] = [];
    const rateLimit = { max: 1, per: '1d', key: (tenant: string) => tenant };
    const work = job('Work', (_ctx, tenant: string) => void started.push(tenant), { rateLimit });
    cluster.hosting = { jobs: [work] };
    const first = await cluster.addSilo();
    const { jobs } = (await cluster.addClient()).client;
    await jobs.triggerBatch(work, Array(3000).fill('big'));
    await wait(3000);
    expect(await itemsRead(cluster, () => jobs.run(work, 'a'))).toBeLessThan(10);
    await cluster.drain(first, 5000);
    const afterRestart = () => cluster.addSilo().then(() => jobs.run(work, 'b'));
    expect(await itemsRead(cluster, afterRestart)).toBeLessThan(300);
    expect(started).toEqual(['big', 'a', 'b']);
  }));

test('idle keys keep their windows through a kill, unread, and then leave nothing', () =>
  stage(async (cluster, wait) => {
    const work = job('Work', (_ctx, n: number) => n, {
      concurrency: { limit: 1, key: String },
      rateLimit: { max: 1, per: '30s', key: String },
    });
    cluster.hosting = { jobs: [work] };
    const first = await cluster.addSilo();
    const { jobs } = (await cluster.addClient()).client;
    const early = await jobs.trigger(work, 7);
    await jobs.runBatch(work, range(1100).slice(8));
    await wait(1000);
    expect(queueRows(cluster)).toHaveLength(2 * 1093);
    cluster.kill(first, false);
    const afterKill = () => cluster.addSilo().then(() => jobs.run(work, -1));
    expect(await itemsRead(cluster, afterKill)).toBeLessThan(50);
    const late = await jobs.trigger(work, 7);
    await late.result();
    const [from, to] = await Promise.all([early, late].map((run) => run.info()));
    expect(Number(to?.startedAt) - Number(from?.startedAt)).toBeGreaterThanOrEqual(30_000);
    await wait(31_000);
    expect(queueRows(cluster)).toEqual([]);
  }));

test('a page by tags reads a page, however common each tag is, and no tags cost no entries', () =>
  stage(async (cluster) => {
    const work = job('Work', (_ctx, isBad: boolean) => {
      if (isBad) throw new Error('Bad.');
    });
    cluster.hosting = { jobs: [work] };
    await cluster.addSilo();
    const { jobs } = (await cluster.addClient()).client;
    const entries = () => cluster.database.keys().filter((key) => /^i..(run|tag)\//s.test(key));
    await jobs.run(work, false);
    expect(entries()).toHaveLength(1);
    const all = { a: '1', b: '1', c: '1' };
    await jobs.runBatch(work, [true, true], { tags: all }).catch(() => {});
    for (const tags of [
      { ...all, b: '0' },
      { ...all, a: '0' },
    ])
      await jobs.runBatch(work, Array(400).fill(false), { tags });
    for (const filter of [
      { tags: { c: '1' } },
      { tags: { c: '1' }, status: 'failed' as const },
      { tags: { a: '1', b: '1' } },
      { tags: all },
    ]) {
      const read = async () =>
        expect((await jobs.page({ ...filter, limit: 2 })).runs).toHaveLength(2);
      expect(await itemsRead(cluster, read), JSON.stringify(filter)).toBeLessThan(15);
    }
  }));
