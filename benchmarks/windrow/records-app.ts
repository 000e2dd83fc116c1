// Grains with everyday state, and with state that grows. They use only the public API.

import {
  durable,
  Grain,
  grain,
  indexed,
  persistent,
  readOnly,
  StoredLog,
  type Tick,
} from 'windrow';
import { epochMs, range, tally } from '../harness/load.js';

@grain('Ledger')
export class Ledger extends Grain {
  @persistent entries = new StoredLog<{ i: number; text: string }>();

  append(i: number): number {
    return this.entries.append({ i, text: 'hello' });
  }

  fill(count: number): void {
    for (const i of range(count)) this.append(i);
  }

  remind(from: number, count: number): void {
    for (const i of range(count)) this.ctx.reminders.set(`${from + i}`, { after: '365d' });
  }

  @readOnly latest(): Promise<[number, unknown][]> {
    return this.entries.list({ reverse: true, limit: 20 });
  }

  @readOnly size(): number {
    return this.entries.length;
  }
}

@grain('Member')
export class Member extends Grain {
  @persistent @indexed score = 0;

  set(score: number): void {
    this.score = score;
    this.ctx.deactivate();
  }
}

/** About 3 KB. */
@grain('Cart')
export class Cart extends Grain {
  @persistent lines = range(30).map((i) => ({
    sku: `sku-${1000 + i}`,
    title: `An article of everyday use, number ${i}`,
    quantity: 0,
    price: { cents: 199 + i, currency: 'EUR' },
  }));

  add(line: number): number {
    const { lines } = this;
    return ++(lines[line % lines.length] as { quantity: number }).quantity;
  }
}

@grain('Wallet')
export class Wallet extends Grain {
  @persistent cents = 0;

  add(cents: number): number {
    this.cents += cents;
    return cents;
  }
}

@grain('Meter', { collectAfter: '300ms' })
export class Meter extends Grain {
  @persistent tickCount = 0;

  arm(at: number): void {
    this.ctx.reminders.set('ring', { at: new Date(at) });
  }

  override onReminder(_name: string, { dueAt }: Tick): void {
    this.tickCount += 1;
    tally.note(Number(this.ctx.key), epochMs() - dueAt.getTime());
  }
}

export const twoCalls = durable('TwoCalls', async (ctx, i: number) => {
  const debit = await ctx.grain(Wallet, `k${i % 1000}`).add(-i);
  return (await ctx.grain(Wallet, `k${(i * 7 + 1) % 1000}`).add(i)) + debit;
});

export const recordGrains = [Ledger, Member, Cart, Wallet, Meter];
