// Compiled and never run: what references infer, and what they refuse.

import {
  type Client,
  Grain,
  type GrainRef,
  grain,
  indexed,
  persistent,
  readOnly,
  StoredLog,
  StoredMap,
} from 'windrow';

declare module 'windrow' {
  interface Services {
    rate: number;
  }
}

type IsSame<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function expectSame<A, B>(isSame: IsSame<A, B>): void;

@grain('Account')
class Account extends Grain {
  @persistent balance = 0;
  deposit(amount: number, _note?: string) {
    return amount * this.ctx.services.rate;
  }
  @readOnly async owner() {
    return { name: 'Ann' };
  }
  async *entries() {
    yield new Date();
  }
  pay(to: GrainRef<Account>) {
    const sent = this.ctx.send(Account, 'b').deposit(1);
    expectSame<typeof sent, void>(true);
    // @ts-expect-error: an amount is a number
    this.ctx.tell(Account, 'b').deposit('1');
    return to.deposit(1);
  }
  override onReminder() {}
}

declare const client: Client;
const account = client.grain(Account, 'a');
const named = client.grain<Account>('Account', 'a');
expectSame<typeof account, typeof named>(true);
expectSame<keyof typeof account, 'deposit' | 'owner' | 'entries' | 'pay'>(true);
expectSame<typeof account.deposit, (amount: number, note?: string) => Promise<number>>(true);
expectSame<ReturnType<typeof account.owner>, Promise<{ name: string }>>(true);
expectSame<ReturnType<typeof account.pay>, Promise<number>>(true);
expectSame<ReturnType<typeof account.entries>, AsyncIterableIterator<Date>>(true);
// @ts-expect-error: a key is a string
client.grain(Account, 1);
// @ts-expect-error: there is no such option
client.grain(Account, 'a', { retries: 1 });

@grain('Ledger')
class Ledger extends Grain {
  @persistent @indexed cents = 0;
  @persistent entries = new StoredLog<Date>();
  @persistent positions = new StoredMap<string, number>();
  async look() {
    const position = await this.positions.get('a');
    expectSame<typeof position, number | undefined>(true);
    // @ts-expect-error: its keys are strings
    this.positions.set(1, 1);
  }
}

export async function listed() {
  const { items } = await client.grains.page(Ledger, { where: { cents: { lt: 0 } } });
  expectSame<keyof (typeof items)[number]['state'], 'cents'>(true);
  // @ts-expect-error: the field is a number
  client.grains.list(Ledger, { where: { cents: '1' } });
  // @ts-expect-error: there is no such field
  client.grains.list(Ledger, { where: { balance: 1 } });
}
