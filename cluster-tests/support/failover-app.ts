// The grains and jobs that the silo processes of the failover tests host.

import { setTimeout as delay } from 'node:timers/promises';
import {
  durable,
  Grain,
  grain,
  type Job,
  job,
  persistent,
  type ReminderSchedule,
  readOnly,
  type Tick,
} from 'windrow';

function spin(durationMs: number): void {
  for (const end = performance.now() + durationMs; performance.now() < end; );
}

@grain('Counter')
export class Counter extends Grain {
  @persistent count = 0;

  add(amount = 1): number {
    this.count += amount;
    return this.count;
  }

  /** Suspends its whole process in mid-turn, and writes as soon as that is thawed. */
  freezeThenAdd(amount: number): number {
    process.kill(process.pid, 'SIGSTOP');
    return this.add(amount);
  }

  blockThenAdd(durationMs: number): number {
    spin(durationMs);
    return this.add();
  }

  addTo(key: string): Promise<number> {
    return this.ctx.grain(Counter, key).add();
  }

  @readOnly current(): number {
    return this.count;
  }
}

@grain('Alarm')
export class Alarm extends Grain {
  @persistent ticks: Tick[] = [];

  arm(schedule: ReminderSchedule): void {
    this.ctx.reminders.set('alarm', schedule);
  }

  override onReminder(_name: string, tick: Tick): void {
    this.ticks.push(tick);
  }

  @readOnly rung(): Tick[] {
    return this.ticks;
  }
}

/** Kills each silo on which its reminder fires, unless that silo has the mended code. */
@grain('Poison')
export class Poison extends Grain {
  @persistent hasFired = false;

  arm(): void {
    this.ctx.reminders.set('poison', { after: 500 });
  }

  override onReminder(): void {
    if (process.env.IS_MENDED === undefined) process.kill(process.pid, 'SIGKILL');
    this.hasFired = true;
  }

  @readOnly fired(): boolean {
    return this.hasFired;
  }
}

@grain('Worker')
export class Worker extends Grain {
  #made = 0;

  async serve(durationMs: number, _payload?: string): Promise<void> {
    await delay(durationMs);
  }

  compute(durationMs: number): void {
    spin(durationMs);
  }

  make(sizeBytes: number): Uint8Array {
    this.#made += 1;
    return new Uint8Array(sizeBytes);
  }

  async *flood(sizeBytes: number): AsyncGenerator<Uint8Array> {
    for (;;) yield this.make(sizeBytes);
  }

  made(): number {
    return this.#made;
  }
}

/** Each leaf counts itself, exactly once, and then waits for the test to open the gate. */
export const fibonacci: Job<number, number> = durable('Fibonacci', async (ctx, n: number) => {
  if (n >= 2) {
    const [a, b] = await Promise.all([ctx.run(fibonacci, n - 1), ctx.run(fibonacci, n - 2)]);
    return a + b;
  }
  await ctx.grain(Counter, 'leaves').add();
  while ((await ctx.grain(Counter, 'gate').current()) === 0) await ctx.sleep(500);
  return n;
});

/** It has one attempt, so an interruption fails it. */
export const nap = job('Nap', async (ctx, durationMs: number) => {
  await delay(durationMs, undefined, { signal: ctx.signal });
  return ctx.attempt;
});
