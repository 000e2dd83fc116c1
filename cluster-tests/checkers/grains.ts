// The audited grains. What each stores shows whether a promise was broken.

import { Grain, grain, persistent, readOnly, type Tick } from 'windrow';
import { type Payment, pause } from './services.js';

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

  appendAndLeave(id: number): number {
    if (id % 2 === 0) this.ctx.migrate();
    else this.ctx.deactivate();
    return this.log.push(id);
  }

  async *entries(): AsyncGenerator<[length: number, id: number | undefined]> {
    yield this.last();
    yield this.last();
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

/** Its turns overlap, so a keyed call's change lies beside others' before it has its marker. */
@grain('OpenRegister', { reentrant: true })
export class OpenRegister extends Register {
  override async appendSlowly(id: number): Promise<number> {
    const length = this.log.push(id);
    await pause(this.ctx, 15);
    return length;
  }
}

export function registerType(key: string): typeof Register {
  return /\/open\/[^/]*$/.test(key) ? OpenRegister : Register;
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

  /** Some messages throw at first, after changing state, which must then be undone. */
  transfer({ id, to, amount }: Payment, refuseForMs = id % 5 === 0 ? 100 : 0): void {
    this.post(id, -amount);
    this.books.sent[to] = [...(this.books.sent[to] ?? []), id];
    const refuseUntil = refuseForMs && this.ctx.now().getTime() + refuseForMs;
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
    this.books.runs[payment.id] = this.ctx.trigger('Pay', payment);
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
  /** How often the one-shot reminder took effect. */
  rings: number;
  isDone: boolean;
}

/** Ticks, tells a register of each tick, and keeps background work going beside them. */
@grain('Ticker', { collectAfter: '1s' })
export class Ticker extends Grain {
  static readonly periodMs = 300;
  static readonly tickCount = 5;
  static readonly stepCount = 6;
  @persistent isStarted = false;
  @persistent state: TickerState = { ticks: [], steps: 0, rings: 0, isDone: false };

  start(): void {
    if (this.isStarted) return;
    this.ctx.reminders.set('tick', { every: Ticker.periodMs });
    this.ctx.reminders.set('ring', { after: 10 });
    this.isStarted = true;
  }

  override async onReminder(name: string, tick: Tick): Promise<void> {
    const { dueAt, firedAt, missed, attempt } = tick;
    if (name === 'ring') {
      this.state.rings += 1;
      if (attempt === 1) throw new Error('The first attempt fails.');
      return;
    }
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
