// Places six orders. Two go through, and the others leave stock and money as they found them.

import { randomUUID } from 'node:crypto';
import { JobRunError, type RunHandle, startSilo } from 'windrow';
import { app, Inventory, type Order, payments, placeOrder } from './saga.js';

const silo = await startSilo({ cluster: 'order-saga-sample', ...app });
// New keys each time, since the store outlives the process.
const [lamp, desk] = [`lamp-${randomUUID()}`, `desk-${randomUUID()}`];

function place(changes: Partial<Order>): Promise<RunHandle<string>> {
  const items = [
    { sku: lamp, count: 2 },
    { sku: desk, count: 1 },
  ];
  return silo.jobs.trigger(placeOrder, {
    items,
    cents: 30_000,
    address: '1 Mill Lane',
    ...changes,
  });
}

async function report(label: string, run: RunHandle<string>): Promise<void> {
  try {
    console.log(`${label}: ${await run.result()}`);
  } catch (error) {
    if (!(error instanceof JobRunError)) throw error;
    let root: Error = error;
    while (root.cause instanceof Error) root = root.cause;
    console.log(`${label}: ${error.status}. ${root.message}`);
  }
}

async function untilAwaitingApproval(run: RunHandle): Promise<void> {
  for await (const event of run.watch()) {
    if (event.type === 'progress' && event.progress === 'awaiting approval') return;
  }
}

try {
  await silo.grain(Inventory, lamp).add(10);
  await silo.grain(Inventory, desk).add(5);

  await report('Small order', await place({}));

  const approved = await place({ cents: 250_000 });
  await approved.send('approval', true);
  await report('Approved order', approved);

  await report('Ignored order', await place({ cents: 250_000, approvalTimeout: '200ms' }));
  await report('Order with no address', await place({ address: '' }));

  const canceled = await place({ cents: 250_000 });
  await untilAwaitingApproval(canceled);
  await canceled.cancel();
  await report('Canceled order', canceled);

  const tooMany = [
    { sku: lamp, count: 1 },
    { sku: desk, count: 99 },
  ];
  await report('Order beyond the stock', await place({ items: tooMany }));

  const left = [await silo.grain(Inventory, lamp).left(), await silo.grain(Inventory, desk).left()];
  const cents = [...payments.values()].reduce((sum, each) => sum + each, 0);
  console.log(`Left: ${left[0]} lamps and ${left[1]} desks. Taken: ${cents} cents.`);
} finally {
  await silo.stop();
}
