// A run that has undone its work stays undone when an operator resumes it.

import { expect, onTestFinished, test } from 'vitest';
import { TestCluster } from 'windrow/testing';
import { transfer, Wallet } from './http-api/app.js';
import { app, Inventory, placeOrder } from './order-saga/saga.js';

test('a refunded transfer makes no money when it is resumed', async () => {
  const cluster = await TestCluster.start({ grains: [Wallet], jobs: [transfer] });
  onTestFinished(() => cluster.stop());
  const [alice, bob] = [cluster.client.grain(Wallet, 'alice'), cluster.client.grain(Wallet, 'bob')];
  await Promise.all([alice.deposit(5), bob.deposit(Number.MAX_SAFE_INTEGER)]);
  const run = await cluster.client.jobs.trigger(transfer, { from: 'alice', to: 'bob', cents: 5 });
  await expect(run.result()).rejects.toThrow('The wallet is full.');

  await bob.withdraw(Number.MAX_SAFE_INTEGER);
  await run.resume();
  await expect(run.result()).rejects.toThrow('The wallet is full.');
  expect([await alice.balance(), await bob.balance()]).toEqual([5, 0]);
});

test('an order that gave its stock back does not ship when it is resumed', async () => {
  const cluster = await TestCluster.start(app);
  onTestFinished(() => cluster.stop());
  const stockOf = (sku: string) => cluster.client.grain(Inventory, sku);
  await stockOf('lamp').add(1);
  const items = ['lamp', 'desk'].map((sku) => ({ sku, count: 1 }));
  const run = await cluster.client.jobs.trigger(placeOrder, { items, cents: 1, address: 'here' });
  await expect(run.result()).rejects.toThrow('Only 0 are left.');

  await stockOf('desk').add(1);
  await run.resume();
  await expect(run.result()).rejects.toThrow('Only 0 are left.');
  expect([await stockOf('lamp').left(), await stockOf('desk').left()]).toEqual([1, 1]);
});
