// `client.grains.delete`. What a dump of the store then holds is in cluster-tests/stores.

import { describe, expect, test } from 'vitest';
import { durable, grain, NotFoundError, persistent, StoredLog } from 'windrow';
import { Actor, aborted, fail, failureOf, gate, range, script, start } from './support.js';

@grain('Customer')
class Customer extends Actor {
  @persistent log = new StoredLog<number>();
}

describe.each(['active', 'inactive'])('an %s grain', (status) => {
  async function startWith(fill: (self: Customer) => unknown, options = {}) {
    const started = await start({ grains: [Customer, Actor], silos: 2, ...options });
    const customer = started.client.grain(Customer, 'a');
    await customer.run(script(fill));
    const erase = async () => {
      if (status === 'inactive') await started.admin.deactivate(Customer, 'a');
      await started.client.grains.delete(Customer, 'a');
    };
    return { ...started, customer, erase };
  }

  test('loses its fields, collections, reminders and dead letters, and is not listed', async () => {
    const ticks = [];
    const onReminder = (_, name) => (name === 'bad' ? fail() : ticks.push(name));
    const { erase, customer, client, admin, cluster, actor } = await startWith(
      (self) => {
        self.count = 5;
        for (const n of range(3000)) self.log.append(n);
        for (const n of range(100)) self.ctx.reminders.set(`${n}`, { after: '1d' });
        self.ctx.reminders.set('bad', { after: 1 });
        self.ctx.send(Actor, 'a').run(script(() => fail()));
      },
      { onReminder },
    );
    await actor.run(script(({ ctx }) => ctx.send(Actor, 'b').run(script(() => fail()))));
    await cluster.advance('1h');
    expect(await admin.deadLetters()).toHaveLength(3);
    await erase();
    expect((await admin.deadLetters()).map(({ from, key }) => [from.grain, key])).toEqual([
      ['Actor', 'b'],
    ]);
    expect((await client.grains.page(Customer)).items).toEqual([]);
    await cluster.advance('2d');
    expect(ticks).toEqual([]);
    expect(
      await customer.look(
        script((self) => [self.count, self.log.length, self.ctx.reminders.list()]),
      ),
    ).toEqual([0, 0, []]);
  });

  test('does not run a keyed call or a message again, and its markers do not revive it', async () => {
    const onActivate = (self) => self instanceof Customer && self.items.push('activated');
    const { erase, client, cluster, stored, admin } = await startWith(() => {}, { onActivate });
    const keyed = client.grain(Customer, 'a', { idempotencyKey: 'once' });
    await keyed.add(5);
    await erase();
    await expect(keyed.add(5)).rejects.toThrow(NotFoundError);
    expect(await stored(Customer)).toMatchObject({ count: 0 });
    await erase();
    await cluster.advance('3d');
    expect(await admin.inspect(Customer, 'a')).toMatchObject({ state: undefined });
    expect(await keyed.add(5)).toBe(5);
  });

  test('still delivers what it has sent', async () => {
    const { erase, customer, cluster, actor, stored } = await startWith(() => {});
    for (const silo of cluster.silos) await silo.stop();
    await cluster.addSilo({ grains: [Customer], services: { onActivate: (self) => self.count++ } });
    await customer.run(script(({ ctx }) => ctx.send(Actor, 'a').add(7)));
    await erase();
    await cluster.addSilo();
    await cluster.advance('1m');
    await expect.poll(async () => (await actor.read()).count).toBe(7);
    expect(await stored(Customer)).toBeUndefined();
  });

  test('is deleted in the order of its calls', async () => {
    const { customer, client, admin } = await startWith((self) => self.add(1));
    if (status === 'inactive') await admin.deactivate(Customer, 'a');
    const erase = () => client.grains.delete(Customer, 'a');
    const calls = [erase(), customer.add(2), customer.add(3), erase(), erase(), customer.add(4)];
    expect(await Promise.all(calls)).toEqual([undefined, 2, 5, undefined, undefined, 4]);
  });
});

test('it waits for running turns, and ends background work, which can store nothing more', async () => {
  const { client, stored } = await start({ grains: [Customer] });
  const [customer, overlapping] = [client.grain(Customer, 'a'), gate()];
  await customer.run(
    script((self) =>
      self.ctx.background('work', (signal) => aborted(signal).then(() => self.count++)),
    ),
  );
  const running = customer.runNow(
    script((self) => overlapping.wait().then(() => self.items.push('late'))),
  );
  await overlapping.reached;
  const deleting = client.grains.delete(Customer, 'a');
  await customer.lookNow(script(() => {})).then(overlapping.open, overlapping.open);
  await Promise.all([running, deleting]);
  expect(await stored(Customer)).toBeUndefined();
});

test('a kill at any point leaves all of it, or none once its successor has gone on', async () => {
  const outcomes = new Set();
  for (let pauses = 0; !outcomes.has('answered'); pauses += 2) {
    const { client, cluster, stored } = await start({ grains: [Customer] });
    const keyed = client.grain(Customer, 'a', { idempotencyKey: 'fill' });
    const fill = script((self) => range(500).forEach((n) => void self.log.append(n)));
    await keyed.run(fill);
    const deleting = client.grains.delete(Customer, 'a').then(
      () => 'answered',
      ({ code }) => code,
    );
    for (const _ of range(pauses)) await new Promise((resolve) => setImmediate(resolve));
    await cluster.kill(cluster.silos[0]);
    await cluster.addSilo();
    const answer = await deleting;
    await cluster.settle();
    const isGone = (await stored(Customer)) === undefined;
    const repeat = await keyed.run(fill).catch(({ code }) => code);
    const entries = await keyed.look(script((self) => self.log.list()));
    expect([repeat, entries.length]).toEqual(isGone ? ['NOT_FOUND', 0] : [undefined, 500]);
    if (answer === 'answered') expect(isGone).toBe(true);
    if (answer !== 'answered' || outcomes.has('OUTCOME_UNKNOWN true'))
      outcomes.add(answer === 'answered' ? answer : `${answer} ${isGone}`);
    expect(pauses).toBeLessThan(200);
    await cluster.stop();
  }
});

test('a run that has called it goes on, and finds it new', async () => {
  const [reached, id] = [gate(), script((self) => self.add(1))];
  const job = durable('Pay', async (ctx) => {
    await ctx.grain(Customer, 'a').run(id);
    await ctx.record('wait', () => reached.wait());
    return ctx.grain(Customer, 'a').add(10);
  });
  const { client } = await start({ grains: [Customer], jobs: [job] });
  const running = client.jobs.run(job);
  await reached.reached;
  await client.grains.delete(Customer, 'a');
  reached.open();
  expect(await running).toBe(10);
  expect((await failureOf(client.grains.delete('Nobody', 'a'))).message).toMatch(/has ever hosted/);
});
