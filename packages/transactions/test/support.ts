// Accounts, and a cluster that hosts them beside the runtime tests' scripted grains.

import { expect, vi } from 'vitest';
import {
  type Client,
  Grain,
  type GrainClass,
  grain,
  persistent,
  readOnly,
  type Transaction,
} from 'windrow';
import { Actor, Reentrant, start as startCluster } from '../../runtime/test/support.js';

export { Actor, gate, Reentrant, script } from '../../runtime/test/support.js';

@grain('Account')
export class Account extends Grain {
  @persistent cents = 100;

  deposit(cents: number) {
    this.cents += cents;
    return this.cents;
  }
  withdraw(cents: number) {
    if (cents > this.cents) throw new RangeError(`${this.ctx.key} has only ${this.cents}.`);
    this.cents -= cents;
    return this.cents;
  }
  async sendTo(to: string, cents: number) {
    this.withdraw(cents);
    return this.ctx.grain(Account, to).deposit(cents);
  }
  @readOnly balance() {
    return this.cents;
  }
}

export async function move(tx: Transaction, from: string, to: string, cents: number) {
  await tx.grain(Account, from).withdraw(cents);
  return tx.grain(Account, to).deposit(cents);
}

export async function start(options: Parameters<typeof startCluster>[0] = {}) {
  const grains = [Account, Actor, Reentrant, ...(options.grains ?? [])];
  const started = await startCluster({ silos: 2, ...options, grains });
  const { client } = started;
  return {
    ...started,
    balances: (...keys: string[]) =>
      Promise.all(keys.map((key) => client.grain(Account, key).balance())),
  };
}

/** Resolves once so many transactions wait for that grain's lock. */
export function untilWaiting(
  { admin }: Client,
  key: string,
  count: number,
  type: GrainClass = Account,
) {
  const check = async () => expect((await admin.inspect(type, key)).lock?.waiting).toBe(count);
  return vi.waitFor(check, { timeout: 30_000, interval: 5 });
}

/** Whether the promise has settled by the time that it is asked. */
export function track(promise: Promise<unknown>) {
  let isSettled = false;
  const settle = () => {
    isSettled = true;
  };
  promise.then(settle, settle);
  return () => isSettled;
}
