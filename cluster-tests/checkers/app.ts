// The audited application: grains and jobs whose stored state shows whether each promise was kept.
// A silo process hosts what this module exports. See index.ts for how to drive and check it.

import { setTimeout } from 'node:timers/promises';
import { durable, Grain, grain, job, persistent, readOnly, type Tick } from 'windrow';

/** What a simulation puts in `services`. Real processes need none of it. */
export interface AuditServices {
  pause?(delayMs: number): Promise<void>;
  /** An effect outside the cluster, which must never happen twice. */
  onEffect?(name: string): void;
  isUpgraded?: boolean;
}

export interface Payment {
  id: number;
  from: string;
  to: string;
  amount: number;
}

export interface Errand {
  id: number;
  /** The key of the register that hears of each time the handler runs. */
  witness: string;
}

const retention = { age: '5m' };
const retry = { maxAttempts: 50, delay: 40, backoff: 'fixed' } as const;

function servicesOf(ctx: { services: object }): AuditServices {
  return ctx.services;
}

function pause(ctx: { services: object }, delayMs: number): Promise<void> {
  return (servicesOf(ctx).pause ?? setTimeout)(delayMs);
}

/** An append-only log of operation ids. Its final order is the one that all answers must fit. */
@grain('Register')
export class Register extends Grain {
  @persistent log: number[] = [];

  append(id: number): number {
    return this.log.push(id);
  }

  /** Overwrites another's entry if two turns ever overlap. */
  async appendSlowly(id: number): Promise<number> {
    const { length } = this.log;
    await pause(this.ctx, 15);
    this.log[length] = id;
    return length + 1;
  }

  /** The mirror must never hold what this register has lost. */
  async appendAndMirror(id: number): Promise<number> {
    const length = this.log.push(id);
    await this.ctx.save();
    this.ctx.tell(Register, `${this.ctx.key}/mirror`).append(id);
    return length;
  }

  @readOnly last(): [length: number, id: number | undefined] {
    return [this.log.length, this.log.at(-1)];
  }

  @readOnly all(): number[] {
    return this.log;
  }

  clear(): void {
    this.ctx.clearState();
  }
}

export interface Books {
  balance: number;
  /** The id of each debit, and the negated id of each credit. */
  entries: number[];
  /** By the other account, the ids of transfers in the order that they were sent or received. */
  sent: Record<string, number[]>;
  received: Record<string, number[]>;
  /** The runs that it has triggered, by payment. */
  runs: Record<number, string>;
}

@grain('Account', { collectAfter: '2s' })
export class Account extends Grain {
  @persistent books: Books = { balance: 0, entries: [], sent: {}, received: {}, runs: {} };

  transfer({ id, to, amount }: Payment): void {
    this.post(id, -amount);
    this.books.sent[to] = [...(this.books.sent[to] ?? []), id];
    // Some messages throw at first, after changing state, which must then be undone.
    const refuseUntil = id % 5 === 0 ? this.ctx.now().getTime() + 100 : 0;
    this.ctx.send(Account, to).receive(this.ctx.key, id, amount, refuseUntil);
  }

  async receive(from: string, id: number, amount: number, refuseUntil: number): Promise<void> {
    this.post(-id, amount);
    if (id % 3 === 0) await pause(this.ctx, 5);
    this.books.received[from] = [...(this.books.received[from] ?? []), id];
    if (this.ctx.now().getTime() < refuseUntil) throw new Error('Not yet.');
  }

  post(entry: number, amount: number): void {
    this.books.balance += amount;
    this.books.entries.push(entry);
  }

  order(payment: Payment): string {
    this.books.runs[payment.id] = this.ctx.trigger(pay, payment);
    return this.books.runs[payment.id] as string;
  }

  @readOnly read(): Books {
    return this.books;
  }

  clear(): void {
    this.ctx.clearState();
  }
}

export interface TickerState {
  /** Of each tick that took effect. */
  ticks: { dueAt: number; firedAt: number; missed: number }[];
  steps: number;
  isDone: boolean;
}

/** Ticks, tells a register of each tick, and keeps background work going beside them. */
@grain('Ticker', { collectAfter: '1s' })
export class Ticker extends Grain {
  static readonly periodMs = 300;
  static readonly tickCount = 5;
  static readonly stepCount = 6;
  @persistent isStarted = false;
  @persistent state: TickerState = { ticks: [], steps: 0, isDone: false };

  start(): void {
    if (!this.isStarted) this.ctx.reminders.set('tick', { every: Ticker.periodMs });
    this.isStarted = true;
  }

  override async onReminder(name: string, { dueAt, firedAt, missed }: Tick): Promise<void> {
    const count = this.state.ticks.push({ dueAt: +dueAt, firedAt: +firedAt, missed });
    await pause(this.ctx, 5);
    this.ctx.send(Register, `${this.ctx.key}/ticks`).append(count);
    this.state.isDone = count >= Ticker.tickCount && this.state.steps >= Ticker.stepCount;
    if (this.state.isDone) this.ctx.reminders.delete(name);
    else this.ctx.background('steps', (signal) => this.#takeSteps(signal));
  }

  @readOnly read(): TickerState | undefined {
    return this.isStarted ? this.state : undefined;
  }

  clear(): void {
    this.ctx.clearState();
  }

  async #takeSteps(signal: AbortSignal): Promise<void> {
    while (!signal.aborted && this.state.steps < Ticker.stepCount) {
      await pause(this.ctx, 100);
      this.state.steps += 1;
      await this.ctx.save();
    }
  }
}

/** Has one attempt, so it may be interrupted but never runs twice. */
export const once = job(
  'Once',
  async (ctx, { id, witness }: Errand) => {
    servicesOf(ctx).onEffect?.(`${witness}/${id}`);
    const told = ctx.grain(Register, witness, { timeout: '2s' }).append(id);
    await Promise.allSettled([told, pause(ctx, 30)]);
    return -id;
  },
  { retention },
);

export const square = job(
  'Square',
  async (ctx, n: number) => {
    if (n % 2 === 0) await pause(ctx, 20);
    if (n % 3 === 0 && ctx.attempt === 1) throw new Error('The first attempt fails.');
    return n * n;
  },
  { retry, retention },
);

export const double = job(
  'Double',
  async (ctx, n: number) => {
    await pause(ctx, 10);
    return 2 * n;
  },
  { retry, retention, queue: 'audit', concurrency: 8 },
);

export function receiptOf({ id, amount }: Payment): number[] {
  return [id * id, 2 * id, 2 * amount, amount];
}

export const pay = durable(
  'Pay',
  async (ctx, { id, from, to, amount }: Payment) => {
    await ctx.grain(Account, from).post(id, -amount);
    const nap = ctx.sleep(id % 4 === 0 ? '2500ms' : '50ms');
    const children = Promise.all([ctx.run(square, id), ctx.runBatch(double, [id, amount])]);
    await Promise.race([nap, children]);
    if (servicesOf(ctx).isUpgraded && ctx.patched('audit')) await ctx.record('audit', () => id);
    const [[squared, doubled]] = await Promise.all([children, nap]);
    const recorded = await ctx.record('amount', () => amount);
    await ctx.grain(Account, to).post(-id, recorded);
    return [squared, ...doubled, recorded];
  },
  { retention },
);

/** Holds money until an event releases it, and gives it back if it is canceled first. */
export const escrow = durable(
  'Escrow',
  async (ctx, { id, from, to, amount }: Payment) => {
    const debit = ctx.grain(Account, from).post(id, -amount);
    let payee = from;
    try {
      await debit;
      const word = await ctx.waitFor<number>('release');
      payee = to;
      return word;
    } finally {
      await ctx.grain(Account, payee).post(-id, amount);
    }
  },
  { retention },
);

/** Sums the squares from `n` down to 1, with a new history for each. */
export const countdown = durable(
  'Countdown',
  async (ctx, [n, sum]: [number, number]): Promise<number> =>
    n === 0 ? sum : ctx.continueAsNew([n - 1, sum + (await ctx.run(square, n))]),
  { retention },
);

export const grains = [Register, Account, Ticker];
export const jobs = [once, square, double, pay, escrow, countdown];
