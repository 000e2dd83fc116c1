// Makes transfers while a silo stops, sends each request twice, and audits the bank.

import { randomUUID } from 'node:crypto';
import { setTimeout } from 'node:timers/promises';
import { type GrainRef, startSilo } from 'windrow';
import { Account, type Statement } from './account.js';

const ACCOUNT_COUNT = 20;
const OPENING_CENTS = 10_000;
const TRANSFER_COUNT = 1_000;

const options = { cluster: 'bank-sample', grains: [Account] };
const [silo, leaving] = await Promise.all([startSilo(options), startSilo(options)]);
// State outlives the program, so each run opens accounts of its own.
const branch = randomUUID();
const keyOf = (number: number): string => `${branch}/${number % ACCOUNT_COUNT}`;
const accounts: GrainRef<Account>[] = Array.from({ length: ACCOUNT_COUNT }, (_, number) =>
  silo.grain(Account, keyOf(number)),
);

async function transfer(number: number): Promise<void> {
  const from = silo.grain(Account, keyOf(number), { idempotencyKey: `transfer-${number}` });
  const [to, cents] = [keyOf(number * 7 + 1), 1 + (number % 100)];
  await from.transfer(to, cents);
  await from.transfer(to, cents);
}

/** Once no more is sent, this waits until all that was sent has arrived. */
async function audit(): Promise<Statement> {
  for (; ; await setTimeout(20)) {
    const statements = await Promise.all(accounts.map((account) => account.statement()));
    const sum = (field: keyof Statement): number =>
      statements.reduce((total, statement) => total + statement[field], 0);
    const total = {
      cents: sum('cents'),
      sentCents: sum('sentCents'),
      receivedCents: sum('receivedCents'),
    };
    if (total.receivedCents >= total.sentCents) return total;
  }
}

try {
  await Promise.all(accounts.map((account) => account.deposit(OPENING_CENTS)));
  const transfers = Array.from({ length: TRANSFER_COUNT }, (_, number) => transfer(number));
  await Promise.all([...transfers, leaving.stop()]);
  console.log(`Asked twice for each of ${TRANSFER_COUNT} transfers, while a silo stopped.`);

  const { cents, sentCents, receivedCents } = await audit();
  const deposited = ACCOUNT_COUNT * OPENING_CENTS;
  console.log(`Sent ${sentCents} cents, and received ${receivedCents}.`);
  console.log(`Deposited ${deposited} cents, and the accounts hold ${cents}.`);
  if (cents !== deposited) process.exitCode = 1;
} finally {
  await Promise.all([silo.stop(), leaving.stop()]);
}
