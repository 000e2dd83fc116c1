// The app that the command's tests host.

import { durable, Grain, grain, job, NonRetryableError, persistent } from 'windrow';

@grain('Account')
export class Account extends Grain {
  @persistent balance = 0;

  deposit(amount: number): number {
    this.balance += amount;
    return this.balance;
  }

  echo(value: unknown): unknown {
    return value;
  }

  exotic(): unknown {
    return { at: new Date(0), big: 12n, map: new Map([['a', 1]]), absent: undefined };
  }

  fail(message: string): never {
    throw new RangeError(message);
  }

  async *count(to: number): AsyncGenerator<number> {
    for (let i = 1; i <= to; i++) yield i;
  }

  remind(name: string): void {
    this.ctx.reminders.set(name, { after: '1h' });
  }

  override onReminder(): void {}

  /** Holds its turn through a SIGTERM, until a SIGUSR2. */
  async outlastSignal(): Promise<string> {
    const signaled = new Promise((resolve) => process.once('SIGTERM', resolve));
    const released = new Promise((resolve) => process.once('SIGUSR2', resolve));
    console.log('holding');
    await signaled;
    console.log('draining');
    await released;
    return 'finished';
  }

  sendBadly(to: string): void {
    this.ctx.send(Account, to).refuse();
  }

  refuse(): void {
    throw new Error('closed');
  }
}

export const double = job('Double', async (ctx, value: number) => {
  ctx.progress(0.5);
  ctx.log.info('half \u001b[2J way');
  return value * 2;
});

export const failOnce = job('FailOnce', async (ctx) => {
  if (ctx.attempt === 1) throw new NonRetryableError('card declined');
  return 'paid';
});

export const approval = durable('Approval', async (ctx) => ctx.waitFor('approved'));
