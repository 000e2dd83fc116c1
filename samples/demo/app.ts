// What the demo's silos host: accounts, a reminder, and a recursive orchestration.

import { durable, Grain, grain, type Job, persistent, readOnly, type Tick } from 'windrow';

@grain('Account')
export class Account extends Grain {
  @persistent balance = 0;

  deposit(amount: number): void {
    this.balance += amount;
  }

  /** The debit and the message are committed as one, and the message takes effect once. */
  transfer(to: string, amount: number): void {
    this.balance -= amount;
    this.ctx.send(Account, to).deposit(amount);
  }

  @readOnly current(): number {
    return this.balance;
  }
}

export interface Beat {
  dueAt: number;
  missed: number;
  siloId: string;
}

@grain('Metronome')
export class Metronome extends Grain {
  @persistent beats: Beat[] = [];

  start(periodMs: number): void {
    this.ctx.reminders.set('beat', { every: periodMs });
  }

  override onReminder(_name: string, { dueAt, missed }: Tick): void {
    this.beats.push({ dueAt: dueAt.getTime(), missed, siloId: this.ctx.siloId });
  }

  stop(): Beat[] {
    this.ctx.reminders.delete('beat');
    return this.beats;
  }
}

/** Every call is a run of its own. The leaves sleep, so that the kill finds them all unfinished. */
export const fibonacci: Job<number, number> = durable('Fibonacci', async (ctx, n: number) => {
  if (n < 2) {
    await ctx.sleep('2s');
    return n;
  }
  const [a, b] = await Promise.all([ctx.run(fibonacci, n - 1), ctx.run(fibonacci, n - 2)]);
  return a + b;
});
