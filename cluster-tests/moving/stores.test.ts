// One cluster's life, carried from each kind of store to the next.

import { join } from 'node:path';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import {
  copyCluster,
  durable,
  exportCluster,
  Grain,
  grain,
  importCluster,
  indexed,
  job,
  persistent,
  type Silo,
  StoredLog,
  StoredMap,
  startSilo,
} from 'windrow';
import { UNFINISHED_MIGRATION } from '#core';
import { openFileStore } from '#store-local';
import { RedisStore } from '../../packages/store-redis/src/redis-store.js';
import * as released from '../fixtures/app.js';
import { openers } from '../fixtures/open.js';
import { scratchFolder } from '../support/cli.js';
import { startPostgres } from '../support/postgres.js';
import { startRedis } from '../support/redis.js';
import { startRedisCluster } from '../support/redis-cluster.js';
import { at, create, openRedis, TestWriter } from '../support/store-fixtures.js';

const logger = pino({ level: 'silent' });
const KEYS = Array.from({ length: 20 }, (_, n) => `${n}`);

function appNamed(name: string) {
  /** It has no host until the end, so messages to it stay unsent. */
  @grain('Vault')
  class Vault extends Grain {
    @persistent cents = 0;
    add(cents: number) {
      this.cents += cents;
      return this.cents;
    }
  }

  @grain(name)
  class Account extends Grain {
    @persistent @indexed cents = 0;
    @persistent ticks = 0;
    @persistent log = new StoredLog();
    @persistent friends = new StoredMap();

    deposit(cents: number) {
      this.cents += cents;
      return this.cents;
    }
    save(stage: number) {
      this.cents -= 3;
      this.log.append(stage);
      this.friends.set(`é${stage}`, this.ctx.grain(Account, 'friend'));
      this.ctx.send(Vault, 'v').add(3);
      for (let n = 0; n < 100; n++) this.ctx.reminders.set(`far ${stage} ${n}`, { after: '1y' });
      this.ctx.reminders.set(`${stage}`, { after: '400ms' });
    }
    override onReminder() {
      this.ticks += 1;
    }
    async read() {
      const [log, friends] = [await this.log.list(), await this.friends.list()];
      const reminders = this.ctx.reminders.list().length;
      return { cents: this.cents, ticks: this.ticks, log, friends: friends.join(), reminders };
    }
  }

  const fee = job('Fee', (ctx, key: string) => ctx.grain(Account, key).deposit(-1), {
    queue: 'fees',
  });
  const plan = durable('Plan', async (ctx, key: string) => {
    let count = 0;
    while (await ctx.waitFor('next'))
      count += Number(!!(await ctx.grain(Account, key).deposit(10)));
    return count;
  });
  return { Account, Vault, fee, plan };
}

async function live(
  store: string,
  name: string,
  work: (silo: Silo, app) => Promise<void>,
  hasVault = false,
) {
  const app = appNamed(name);
  const grains = hasVault ? [app.Account, app.Vault] : [app.Account];
  const queues = { fees: { concurrency: 2 } };
  const silo = await startSilo({ store, grains, jobs: [app.fee, app.plan], queues, logger });
  await work(silo, app).finally(() => silo.stop({ timeout: 200 }));
}

test('a cluster goes from each store to the next, and ends with exact totals', async () => {
  const servers = await Promise.all([startRedis(), startPostgres()]);
  for (const server of servers) onTestFinished(() => server.stop());
  const folder = scratchFolder();
  const stores = [`file:${folder}/first`, ...servers.map(({ url }) => url), `file:${folder}/last`];
  const names = ['Account', 'Account', 'Wallet', 'Purse'];
  await live(stores[0], names[0], async (silo) => silo.jobs.queue('fees').pause(), true);
  for (const [stage, store] of stores.entries()) {
    await live(store, names[stage], async (silo, { Account, plan, fee }) => {
      const work = async (key: string) => {
        expect(await silo.grain(Account, key, { idempotencyKey: 'opening' }).deposit(100)).toBe(
          100,
        );
        await (await silo.jobs.trigger(plan, key, { id: `plan ${key}` })).send('next', true);
        await silo.jobs.trigger(fee, key);
        await silo.grain(Account, key).save(stage);
      };
      await Promise.all(KEYS.map(work));
    });
    const [to, name] = [stores[stage + 1], names[stage + 1]];
    if (to)
      await copyCluster({
        store,
        to,
        rename: name === names[stage] ? {} : { [names[stage]]: name },
      });
  }

  const finish = async (silo: Silo, { Account, Vault }) => {
    const count = stores.length;
    expect((await silo.jobs.counts()).Fee).toMatchObject({ pending: count * KEYS.length });
    await silo.jobs.queue('fees').resume();
    for (const key of KEYS) {
      await silo.jobs.get(`plan ${key}`).send('next', false);
      expect(await silo.jobs.get(`plan ${key}`).result()).toBe(count);
    }
    const totals = () =>
      Promise.all([
        silo.grain(Vault, 'v').add(0),
        ...KEYS.map((key) => silo.grain(Account, key).read()),
      ]);
    const each = {
      cents: 100 + count * (10 - 3 - 1),
      ticks: count,
      log: stores.map((_, stage) => [stage, stage]),
      friends: stores.map((_, stage) => `é${stage},Purse("friend")`).join(),
      reminders: 100 * count,
    };
    await expect
      .poll(totals, { timeout: 30_000 })
      .toEqual([3 * count * KEYS.length, ...KEYS.map(() => each)]);
    for (const where of [undefined, { cents: each.cents }]) {
      const { items } = await silo.grains.page(Account, { where });
      expect(items.map(({ key }) => key)).toEqual(KEYS.toSorted());
    }
  };
  await live(stores.at(-1), names.at(-1), finish, true);
});

test('an export fails if a partition moves to a server that it has already read', async () => {
  const cluster = await startRedisCluster();
  onTestFinished(() => cluster.stop());
  const store = await openRedis(cluster.target, { cluster: 'default' });
  onTestFinished(() => store.close());
  const writer = await TestWriter.join(store, 'a');
  const last = Array.from({ length: 200 }, (_, n) => at(`T/${n}`)).filter(
    (it) => it.partition === 15,
  );
  await writer.apply(last.map(({ id }) => create(id, { release: true })));
  await store.membership.leave(writer.incarnation);
  const scan = RedisStore.prototype.scan;
  const spy = vi.spyOn(RedisStore.prototype, 'scan').mockImplementationOnce(async function (
    ...args
  ) {
    const page = await scan.apply(this, args);
    await cluster.reshard([15]);
    return page;
  });
  onTestFinished(() => spy.mockRestore());
  const options = { store: cluster.target, file: join(scratchFolder(), 'export'), logger };
  await expect(exportCluster(options)).rejects.toThrow(/moved between servers/);
  expect(await exportCluster(options)).toMatchObject({ grains: last.length });
});

test.each(['lmdb', 'redis'])(
  'format 1 on %s is exported as it is, and its copy migrates',
  async (kind) => {
    const store = await openers[kind](join(import.meta.dirname, `../fixtures/format-1.${kind}.gz`));
    const folder = scratchFolder();
    const [file, target] = [join(folder, 'export'), `file:${folder}/target`];
    await exportCluster({ store, file });
    await importCluster({ store: target, file, rename: { Receiver: 'Inbox' } });
    @grain('Inbox')
    class Inbox extends released.Receiver {}
    const silo = await startSilo({
      store: target,
      grains: [released.Keeper, Inbox],
      jobs: [released.approval, released.double],
      logger,
    });
    onTestFinished(() => silo.stop());
    // Nothing calls the sender, so its wake time must have come along.
    await expect
      .poll(() => silo.grain(Inbox, 'r').all(), { timeout: 20_000 })
      .toEqual(['first', 'second']);
    expect((await silo.grain(released.Keeper, 'k').read()).values).toStrictEqual(
      released.sampleValues(),
    );
    const { runs } = await silo.jobs.page({ status: 'suspended' });
    await silo.jobs.get(runs[0].id).send('verdict', 'yes');
    expect(await silo.jobs.get('suspended').result()).toMatchObject({ count: 1, verdict: 'yes' });
    expect(released.effects).toEqual([]);
    if (kind === 'redis') return;
    const source = await openFileStore(store.slice('file:'.length), 'default');
    onTestFinished(() => source.close());
    expect((await source.membership.read()).roster?.catalog).toContain(UNFINISHED_MIGRATION);
  },
);
