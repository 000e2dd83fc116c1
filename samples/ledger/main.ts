// Posts entries while a silo stops, audits the ledgers, queries them, and erases one.

import { randomUUID } from 'node:crypto';
import { startSilo } from 'windrow';
import { Ledger } from './ledger.js';

const LEDGER_COUNT = 10;
const ENTRY_COUNT = 2_000;

const options = { cluster: 'ledger-sample', grains: [Ledger] };
const [silo, leaving] = await Promise.all([startSilo(options), startSilo(options)]);
// State outlives the program, so each run has ledgers of its own.
const prefix = `${randomUUID()}/`;

async function post(number: number): Promise<void> {
  const owner = number % LEDGER_COUNT;
  await silo.grain(Ledger, prefix + owner).post({ id: `entry-${number}`, cents: owner - 3 });
}

async function overdrawn(): Promise<string> {
  const { items } = await silo.grains.page(Ledger, { prefix, where: { cents: { lt: 0 } } });
  return items.map(({ key, state }) => `${key.slice(prefix.length)} by ${-state.cents}`).join(', ');
}

try {
  const posts = Array.from({ length: 2 * ENTRY_COUNT }, (_, number) => post(number % ENTRY_COUNT));
  await Promise.all([...posts, leaving.stop()]);

  let [count, cents] = [0, 0];
  for await (const { key, state } of silo.grains.list(Ledger, { prefix })) {
    if (!(await silo.grain(Ledger, key).addsUp())) process.exitCode = 1;
    count += 1;
    cents += state.cents;
  }
  console.log(`Posted ${ENTRY_COUNT} entries twice. ${count} ledgers hold ${cents} cents.`);
  const latest = await silo.grain(Ledger, `${prefix}9`).latest(2);
  console.log(`The latest of ledger 9: ${latest.map(([, { id }]) => id).join(', ')}.`);

  console.log(`Overdrawn: ${await overdrawn()}.`);
  await silo.grains.delete(Ledger, `${prefix}0`);
  console.log(`After ledger 0 was erased: ${await overdrawn()}.`);
} finally {
  await Promise.all([silo.stop(), leaving.stop()]);
}
