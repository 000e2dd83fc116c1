import { expect, test } from 'vitest';
import { durable, Grain, grain, job, persistent, QuarantinedError } from 'windrow';
import { pay, receiptOf } from '../checkers/app.js';
import type { SimulatedCluster } from './cluster.js';
import { stage } from './stage.js';

/** Kills each silo that takes the run up, until the run is listed. */
async function killHosts(cluster: SimulatedCluster, wait: (ms: number) => Promise<void>) {
  const { admin } = (await cluster.addClient()).client;
  for (let kills = 0; (await admin.quarantined()).length === 0; await wait(1)) {
    const [silo] = cluster.silos;
    if (!silo?.runtime.records.find('$run', 'r')?.isServing) continue;
    expect(++kills).toBeLessThan(10);
    cluster.kill(silo, false);
    await cluster.addSilo();
  }
}

test('a quarantined run is listed, and its release holds while it is being called', async () => {
  await stage(async (cluster, wait) => {
    await cluster.addSilo();
    const { client } = await cluster.addClient();
    const payment = { id: 1, from: 'a', to: 'b', amount: 5 };
    const run = await client.jobs.trigger(pay, payment, { id: 'r' });
    await killHosts(cluster, wait);
    expect(await client.admin.quarantined()).toEqual([{ grain: '$run', key: 'r' }]);
    expect((await client.jobs.page({ job: pay })).runs.map(({ id }) => id)).toEqual(['r']);
    await expect(run.result()).rejects.toThrow(QuarantinedError);

    await cluster.addSilo();
    const insist = (): Promise<unknown> => run.result().catch(insist);
    const results = Promise.all([insist(), wait(1).then(insist), wait(2).then(insist)]);
    await wait(20);
    await client.admin.unquarantine('$run', 'r');
    expect(await client.admin.quarantined()).toEqual([]);
    expect(await results).toEqual(Array(3).fill(receiptOf(payment)));
  });
});

@grain('Beat')
class Beat extends Grain {
  @persistent count = 0;
  start() {
    this.ctx.reminders.set('beat', { every: 200 });
  }
  override onReminder() {
    this.count += 1;
  }
}

test.each([
  [1, 0],
  [1, 100],
  [1, 700],
  [2, 100],
])('on %d silos, a job that kills after %d ms is quarantined alone', (siloCount, delayMs) =>
  stage(
    async (cluster, wait, logs) => {
      let deaths = 0;
      const killHost = async () => {
        const hosts = () => cluster.silos.filter((it) => it.runtime.records.find('$run', 'poison'));
        const [host] = hosts();
        if (delayMs > 0) await wait(delayMs);
        if (host === undefined || host.machine.isDead) return;
        deaths += 1;
        cluster.kill(host, false);
        void wait(300).then(() => cluster.addSilo(host.machine.name));
        await new Promise(() => {});
      };
      const poison = durable('Poison', (ctx) => ctx.record('kill', killHost), { queue: 'q' });
      const healthy = job('Healthy', async () => 'done', { queue: 'q' });
      const slow = durable('Slow', (ctx) => ctx.record('wait', () => wait(20_000)));
      const queues = { q: { concurrency: 5 } };
      cluster.hosting = {
        grains: [Beat],
        jobs: [poison, healthy, slow],
        queues,
        jobConcurrency: 64,
      };
      for (let count = 0; count < siloCount; count++) await cluster.addSilo();
      const { client } = await cluster.addClient();
      for (let at = 0; at < 40; at++) await client.grain(Beat, `${at}`).start();
      const bystanders = await client.jobs.triggerBatch(slow, Array(3).fill(undefined));
      await client.jobs.trigger(poison, undefined, { id: 'poison' }).catch(String);
      while ((await client.admin.quarantined()).length === 0) await wait(500);
      await Promise.all(bystanders.map((run) => run.result()));
      expect(await client.jobs.run(healthy)).toBe('done');
      expect(await client.admin.quarantined()).toEqual([{ grain: '$run', key: 'poison' }]);
      expect(logs.filter((line) => line.includes('$queue'))).toEqual([]);
      expect(deaths).toBeLessThanOrEqual(6);

      const [run, deathsBefore] = [client.jobs.get('poison'), deaths];
      await expect(run.cancel()).rejects.toThrow(/cancel it by force/);
      await Promise.all([run.result().catch(String), run.cancel({ force: true })]);
      expect(await client.admin.quarantined()).toEqual([]);
      await wait(10_000);
      expect([(await run.info()).status, deaths]).toEqual(['canceled', deathsBefore]);
    },
    undefined,
    240_000,
  ),
);
