// The grains and the job that the audited transactions run on. Each purse is a list that only grows.

import {
  durable,
  Grain,
  type GrainRef,
  grain,
  persistent,
  readOnly,
  type Transaction,
} from 'windrow';
import { pause } from './services.js';

/** A purse's length, its last id and its money, before the step. */
export type Sight = [length: number, last: number | undefined, cents: number];

export interface Step {
  key: string;
  /** Left out for a read. */
  amount?: number;
  isSlow?: boolean;
}

export interface Script {
  id: number;
  steps: Step[];
  /** In turn, all at once, or each from the purse before. */
  style: 'serial' | 'parallel' | 'relayed';
  /** It throws at its end, with what it has seen. */
  isDoomed: boolean;
}

export interface PurseState {
  list: number[];
  cents: number;
  /** The ids whose message or reminder has come. */
  echoes: number[];
}

type Source = Pick<Transaction, 'grain'>;

export const DOOMED = 'Doomed: ';

/** Whether an append of this id also sends a message, or sets a reminder. */
export function echoes(id: number): boolean {
  return id % 8 < 2;
}

@grain('Purse', { collectAfter: '2s' })
export class Purse extends Grain {
  @persistent list: number[] = [];
  @persistent cents = 0;
  @persistent echoes: number[] = [];

  append(id: number, amount: number): Sight {
    const sight = this.look();
    this.list.push(id);
    this.cents += amount;
    if (id % 8 === 0) this.ctx.send(Purse, this.ctx.key).echo(id);
    if (id % 8 === 1) this.ctx.reminders.set(`${id}`, { after: 1 });
    return sight;
  }

  async appendSlowly(id: number, amount: number): Promise<Sight> {
    const sight = this.append(id, amount);
    await pause(this.ctx, 10);
    return sight;
  }

  async relay(id: number, [own, next, ...rest]: Step[]): Promise<Sight[]> {
    const sight = own?.amount === undefined ? this.look() : this.append(id, own.amount);
    if (next === undefined) return [sight];
    return [sight, ...(await this.ctx.grain(Purse, next.key).relay(id, [next, ...rest]))];
  }

  echo(id: number): void {
    this.echoes.push(id);
  }

  override onReminder(name: string): void {
    this.echo(Number(name));
  }

  @readOnly look(): Sight {
    return [this.list.length, this.list.at(-1), this.cents];
  }

  @readOnly read(): PurseState {
    return { list: this.list, cents: this.cents, echoes: this.echoes };
  }

  clear(): void {
    this.ctx.clearState();
  }
}

@grain('Teller', { collectAfter: '1s' })
export class Teller extends Grain {
  play(script: Script): Promise<Sight[]> {
    return this.ctx.transaction((tx) => play(tx, script));
  }
}

export const settle = durable('Settle', async (ctx, script: Script) =>
  ctx.transaction('settle', (tx) => play(tx, script)).catch(sightsOf),
);

export function take(purse: GrainRef<Purse>, id: number, step: Step): Promise<Sight> {
  if (step.amount === undefined) return purse.look();
  return step.isSlow ? purse.appendSlowly(id, step.amount) : purse.append(id, step.amount);
}

export async function play(tx: Source, { id, steps, style, isDoomed }: Script): Promise<Sight[]> {
  const one = (step: Step): Promise<Sight> => take(tx.grain(Purse, step.key), id, step);
  let sights: Sight[] = [];
  if (style === 'parallel') sights = await Promise.all(steps.map(one));
  else if (style === 'serial') for (const step of steps) sights.push(await one(step));
  else sights = await tx.grain(Purse, (steps[0] as Step).key).relay(id, steps);
  if (isDoomed) throw new Error(DOOMED + JSON.stringify(sights));
  return sights;
}

/** What a doomed script has seen. Any other error is thrown on. */
export function sightsOf(error: unknown): Sight[] {
  const { message = '' } = error as Error;
  if (!message.startsWith(DOOMED)) throw error;
  const sights: [number, number | null, number][] = JSON.parse(message.slice(DOOMED.length));
  return sights.map(([length, last, cents]) => [length, last ?? undefined, cents]);
}
