// What could outlast an abort, or keep a transaction from its commit, though no call shows it.

import { expect, test } from 'vitest';
import { grain, job, type Transaction } from 'windrow';
import { Account, Actor, gate, script, start } from './support.js';

const noop = job('Noop', async () => {});
const deposit = (tx: Transaction) => tx.grain(Account, 'b').deposit(5);

function aborting(work: (tx: Transaction) => unknown) {
  return async (tx: Transaction) => {
    await work(tx);
    throw new Error('No.');
  };
}

test.each<[string, (self: Actor) => unknown]>([
  ['a field', (self) => (self.count -= 5)],
  ['a message', (self) => self.ctx.send(Account, 'c').deposit(1)],
  ['a trigger', (self) => self.ctx.trigger(noop, undefined)],
  ['a reminder', (self) => self.ctx.reminders.set('later', { after: '1h' })],
])('a function may not change the grain that started it: %s', async (_, change) => {
  const { cluster, actor, balances } = await start({ jobs: [noop] });
  const pays = script((self) =>
    self.ctx.transaction(async (tx) => {
      await deposit(tx);
      change(self);
    }),
  );
  await expect(actor.run(pays)).rejects.toThrow(/changed its own grain/);
  await cluster.settle();
  expect([await balances('b', 'c'), (await actor.read()).count]).toEqual([[100, 100], 0]);
});

test('a grain may change before and after its transactions, and beside them', async () => {
  const { reentrant, actor, balances } = await start();
  const pay = async (self: Actor) => {
    self.count += 1;
    self.ctx.send(Actor, 'other').add();
    await self.ctx.transaction(deposit);
    self.count += 1;
  };
  await actor.run(script((self) => pay(self).then(() => pay(self))));
  await actor.run(script((self) => Promise.all([pay(self), pay(self), pay(self)])));
  const pause = gate();
  const slow = script((self) =>
    self.ctx.transaction(async (tx) => {
      await pause.wait();
      await deposit(tx);
    }),
  );
  const paid = reentrant.run(slow);
  await pause.reached;
  await reentrant.add();
  pause.open();
  await paid;
  expect([await balances('b'), (await actor.read()).count]).toEqual([[130], 10]);
});

test('a reference that cannot be made undoes all, even if that is caught', async () => {
  const { client, balances } = await start();
  const payAll = (from: Transaction) =>
    Promise.allSettled(['b', ''].map(async (key) => from.grain(Account, key).deposit(5)));
  const inGrain = (tx: Transaction) => tx.grain(Actor, 'a').run(script((self) => payAll(self.ctx)));
  for (const work of [payAll, inGrain])
    await expect(client.transaction(work)).rejects.toMatchObject({ code: 'INVALID_KEY' });
  expect(await balances('b')).toEqual([100]);
});

test('a timer starts only if it commits', async () => {
  const { cluster, client, actor } = await start();
  const starts = script((self) => void self.ctx.timer({ after: 10 }, () => self.add(7)));
  const work = (tx: Transaction) => tx.grain(Actor, 'a').run(starts);
  await expect(client.transaction(aborting(work))).rejects.toThrow('No.');
  await cluster.advance('1s');
  expect((await actor.read()).count).toBe(0);
  await client.transaction(work);
  await cluster.advance('1s');
  expect((await actor.read()).count).toBe(7);
});

test('what the other branch of a failed Promise.all writes after the abort is not kept', async () => {
  const { client, actor } = await start();
  const late = gate();
  const fails = script((self) =>
    Promise.all([late.wait().then(() => self.add(5)), Promise.reject(new Error('No.'))]),
  );
  await expect(client.transaction((tx) => tx.grain(Actor, 'a').run(fails))).rejects.toThrow('No.');
  await actor.read();
  late.open();
  expect(await actor.add(1)).toBe(1);
});

test('an abort replaces an instance whose changes had canceled', async () => {
  const { client, actor } = await start();
  const first = await actor.who();
  const work = async (tx: Transaction) => {
    await tx.grain(Actor, 'a').add(5);
    await tx.grain(Actor, 'a').add(-5);
  };
  await expect(client.transaction(aborting(work))).rejects.toThrow('No.');
  expect(await actor.who()).not.toBe(first);
});

test('in a deploy, a grain that it has locked moves for a method that only new code has', async () => {
  @grain('Account')
  class Newer extends Account {
    double() {
      return this.deposit(this.cents);
    }
  }
  const { cluster, client, balances } = await start({ silos: 1 });
  await balances('a', 'b');
  await cluster.addSilo({ grains: [Newer] });
  const result = await client.transaction(async (tx) => {
    await tx.grain(Newer, 'a').deposit(1);
    const b = tx.grain(Newer, 'b');
    return [
      await tx.grain(Newer, 'a').double(),
      ...(await Promise.all([b.deposit(2), b.double()])),
    ];
  });
  expect(result).toEqual([202, 102, 204]);
});
