// The grains and jobs that are measured. They use only the public API.

import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import {
  background,
  durable,
  Grain,
  grain,
  type Job,
  job,
  persistent,
  readOnly,
  StoredLog,
  type Tick,
} from 'windrow';
import { epochMs, range, sum, tally } from '../harness/load.js';
import { recordGrains, twoCalls } from './records-app.js';
import { Account } from './transfers-app.js';

export { tally };

@grain('Echo')
export class Echo extends Grain {
  echo(value: { i: number; text: string }): { i: number; text: string } {
    return value;
  }

  async relay(key: string, i: number): Promise<number> {
    return (await this.ctx.grain(Echo, key).echo({ i, text: 'hello' })).i;
  }

  async *count(length: number): AsyncGenerator<number> {
    for (let i = 0; i < length; i++) yield i;
  }
}

@grain('Counter')
export class Counter extends Grain {
  @persistent count = 0;

  increment(): number {
    return ++this.count;
  }

  @readOnly read(): number {
    return this.count;
  }

  refuse(hasChanged: boolean): void {
    if (hasChanged) this.count += 1;
    throw new Error('Refused.');
  }

  post(key: string, i: number): void {
    this.ctx.send(Counter, key).receive(i);
  }

  receive(i: number): void {
    this.count += 1;
    tally.note(i);
  }
}

@grain('Till', { reentrant: true })
export class Till extends Grain {
  @persistent count = 0;

  async charge(isDeclined: boolean): Promise<void> {
    await delay(20);
    if (isDeclined) throw new Error('Declined.');
    this.count += 1;
  }
}

@grain('Document')
export class Document extends Grain {
  @persistent text = '';

  write(text: string): number {
    this.text = text;
    return text.length;
  }
}

@grain('Journal')
export class Journal extends Grain {
  @persistent lines = new StoredLog<string>();

  append(count: number): void {
    for (let i = 0; i < count; i++) this.lines.append(`${this.lines.length}`.padStart(100, '0'));
  }

  @background async stayAtWork(): Promise<void> {
    tally.note(Number(this.ctx.key));
    await once(this.ctx.signal, 'abort');
  }
}

@grain('Alarm')
export class Alarm extends Grain {
  arm(at: number): void {
    this.ctx.reminders.set('ring', { at: new Date(at) });
    this.ctx.deactivate();
  }

  override onReminder(_name: string, { dueAt }: Tick): void {
    tally.note(Number(this.ctx.key), epochMs() - dueAt.getTime());
  }
}

function noted(_ctx: unknown, i: number): number {
  tally.note(i);
  return i + 1;
}

export const leaf = job('Leaf', async (_ctx, i: number) => i + 1);
export const noop = job('Noop', noted);
export const queued = job('Queued', noted, { queue: 'limited', concurrency: 64 });
export const limited = job('Limited', async (_ctx, i: number) => i + 1, { concurrency: 64 });

export const byTenant = job(
  'ByTenant',
  async (_ctx, { i, workMs }: { i: number; tenant: string; workMs: number }) => {
    if (workMs > 0) await delay(workMs);
    return i + 1;
  },
  {
    queue: 'tenants',
    // More than the silo has slots, so that tenants must take turns for those.
    concurrency: { limit: 1000, key: ({ tenant }) => tenant },
    rateLimit: { max: 1_000_000, per: '1h', key: ({ tenant }) => tenant },
  },
);

export const steps = durable('Steps', async (ctx, input: { from: number; count: number }) => {
  let value = input.from;
  for (let i = 0; i < input.count; i++) value = await ctx.record(`step${i}`, () => value + 1);
  return value;
});

export const threeChildren = durable('ThreeChildren', async (ctx, i: number) =>
  ctx.run(leaf, await ctx.run(leaf, await ctx.run(leaf, i))),
);

export const fib: Job<number, number> = durable(
  'Fibonacci',
  async (ctx, n: number): Promise<number> =>
    n < 2 ? n : (await ctx.run(fib, n - 1)) + (await ctx.run(fib, n - 2)),
);

export const fanOut = durable('FanOut', async (ctx, count: number) =>
  sum(await ctx.runBatch(leaf, range(count))),
);

/** Takes `count` steps, and adds the payload of an event to their number. */
export const waiter = durable('Waiter', async (ctx, count: number) => {
  let value = 0;
  for (let i = 0; i < count; i++) value = await ctx.record('step', () => value + 1);
  return value + (await ctx.waitFor<number>('go'));
});

/** Is in the middle of a step for as long as it is in that process, with no timer to wake it. */
export const busy = durable('Busy', async (ctx, input: { i: number; stuckOn: number }) =>
  ctx.record('work', async () => {
    tally.note(input.i);
    if (process.pid === input.stuckOn) await new Promise(() => {});
    return input.i + 1;
  }),
);

export const app = {
  grains: [...recordGrains, Account, Echo, Counter, Till, Document, Journal, Alarm],
  jobs: [
    twoCalls,
    leaf,
    noop,
    queued,
    limited,
    byTenant,
    steps,
    threeChildren,
    fib,
    fanOut,
    waiter,
    busy,
  ],
};
