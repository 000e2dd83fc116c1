// Transactions. Each is started by a client, and makes one call after another.

import {
  check,
  closedLoop,
  type Figures,
  forEach,
  type Parameters,
  range,
  sum,
} from '../harness/load.js';
import {
  anyTwo,
  fromTheFirst,
  OPENING_BALANCE,
  type Pair,
  toTheFirst,
} from '../harness/transfers.js';
import { startBed } from './bed.js';
import { Account } from './transfers-app.js';

interface Variant {
  hasKeys?: boolean;
  siloCount?: number;
}

async function transfers(
  parameters: Parameters,
  pair: Pair,
  { hasKeys, siloCount }: Variant = {},
): Promise<Figures> {
  const { client, measure } = await startBed(parameters, siloCount);
  const keys = range(parameters.size).map(String);
  const expected = keys.map(() => OPENING_BALANCE);
  const transfer = async (i: number): Promise<void> => {
    const [from, to] = pair(keys.length);
    await client.transaction(
      async (tx) => {
        await tx.grain(Account, keys[from] as string).withdraw(1);
        await tx.grain(Account, keys[to] as string).deposit(1);
      },
      hasKeys ? { idempotencyKey: `${i}` } : undefined,
    );
    expected[from] = (expected[from] as number) - 1;
    expected[to] = (expected[to] as number) + 1;
  };
  const figures = await closedLoop(parameters, transfer, measure);
  await forEach(keys.length, async (at) => {
    check((await client.grain(Account, `${at}`).balance()) === expected[at], 'each balance');
  });
  return figures;
}

export const transfer = (given: Parameters): Promise<Figures> => transfers(given, anyTwo);
export const hotTransfer = (given: Parameters): Promise<Figures> => transfers(given, toTheFirst);
export const hotSource = (given: Parameters): Promise<Figures> => transfers(given, fromTheFirst);

export const keyedTransfer = (given: Parameters): Promise<Figures> =>
  transfers(given, anyTwo, { hasKeys: true });

export const transferAcrossSilos = (given: Parameters): Promise<Figures> =>
  transfers(given, anyTwo, { siloCount: 2 });

/** One transaction that changes every account. The count is of accounts. */
export async function wideTransaction(parameters: Parameters): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  const keys = range(parameters.size).map(String);
  const depositInAll = (): Promise<unknown> =>
    client.transaction((tx) => Promise.all(keys.map((key) => tx.grain(Account, key).deposit(1))));
  await depositInAll();
  const figures = await measure(() => depositInAll().then(() => ({ count: keys.length })));
  const balances = await Promise.all(keys.map((key) => client.grain(Account, key).balance()));
  check(sum(balances) === keys.length * (OPENING_BALANCE + 2), 'the total');
  return figures;
}
