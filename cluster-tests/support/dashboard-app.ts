// The grains and jobs that the dashboard's tests look at.

import { once } from 'node:events';
import {
  background,
  durable,
  Grain,
  grain,
  indexed,
  type Job,
  JobRunError,
  job,
  persistent,
  StoredLog,
  StoredMap,
} from 'windrow';

@grain('Note')
export class Note extends Grain {
  @persistent text: unknown = '';
  @persistent isLocked = false;

  write(text: unknown) {
    if (this.isLocked) throw new Error(`Locked against ${text}`);
    this.text = text;
  }

  lock(isLocked: boolean) {
    this.isLocked = isLocked;
  }

  mail(key: string, text: string) {
    this.ctx.send(Note, key).write(text);
  }

  remind(name: string, after: string) {
    this.ctx.reminders.set(name, { after, data: name });
  }

  @background async ponder(_subject: string) {
    await once(this.ctx.signal, 'abort');
  }

  repeat(name: string) {
    this.ctx.reminders.set(name, { after: 0, every: '1h' });
  }

  override onReminder(name: string) {
    if (this.isLocked) throw new Error(`Locked against ${name}`);
  }
}

@grain('Ledger')
export class Ledger extends Grain {
  @persistent @indexed cents = 0;
  @persistent entries = new StoredLog<number>();
  @persistent positions = new StoredMap<string, number>();

  post(...amounts: number[]) {
    for (const cents of amounts) {
      this.cents += cents;
      this.positions.set(`entry ${this.entries.length}`, this.entries.append(cents));
    }
  }
}

export const echo = job('Echo', async (ctx, input: unknown) => {
  if (typeof input === 'string') ctx.log.info({ input }, input);
  return input;
});

export const mailer = job('Mailer', async () => 'sent', { queue: 'mail' });

export const flaky = job('Flaky', async (ctx, message: string) => {
  if (ctx.attempt === 1) throw new Error(message, { cause: new RangeError('the root') });
  return 'mended';
});

export const prepare = durable('Prepare', (ctx, amount: number) => ctx.run(echo, amount * 2));

export const approval = durable('Approval', async (ctx, { amount }: { amount: number }) => {
  ctx.log.info('asking for approval');
  const total = await ctx.run(prepare, amount);
  ctx.progress({ done: 1, total: 2 });
  const verdict = await ctx.waitFor('verdict');
  ctx.log.info('got the verdict');
  return { total, verdict };
});

export const fanOut = durable('FanOut', async (ctx, count: number) => {
  await ctx.runBatch(echo, Array(count).keys());
});

export const picky = job('Picky', async (_ctx, isBad: boolean) => {
  if (isBad) throw new Error(`Refused ${'very_'.repeat(60)}firmly`);
});

export const sift = durable('Sift', async (ctx, { size, bad }: { size: number; bad: number[] }) => {
  await ctx.runBatch(
    picky,
    Array.from({ length: size }, (_, index) => bad.includes(index)),
  );
});

export const fibonacci: Job<number, number> = durable('Fibonacci', async (ctx, n: number) => {
  if (n < 2) return n;
  const [a, b] = await Promise.all([ctx.run(fibonacci, n - 1), ctx.run(fibonacci, n - 2)]);
  return a + b;
});

/** Gives the payloads of these events, one after another. */
export const listener = durable('Listener', async (ctx, events: string[]) => {
  const payloads: unknown[] = [];
  ctx.onQuery('heard', (from: number = 0) => payloads.slice(from));
  for (const event of events) payloads.push(await ctx.waitFor(event, { timeout: '1d' }));
  return payloads;
});

export const guardian = durable('Guardian', (ctx, size: number) =>
  Promise.all(Array.from({ length: size }, () => ctx.run(listener, ['never']))).catch((error) => {
    if (error instanceof JobRunError) return 'went on without them';
    throw error;
  }),
);

export const impatient = durable('Impatient', async (ctx) => {
  await ctx.waitFor('soon', { timeout: 1 });
  await Promise.all([ctx.waitFor('never'), ctx.run(listener, ['never'])]);
});

export const verbose = durable('Verbose', async (ctx) => {
  for (let line = 0; line < 1_100; line++) ctx.log.info(`line ${line}`);
  await Promise.all(
    Array.from({ length: 250 }, (_, step) => ctx.record(`step ${step}`, () => step)),
  );
  await Promise.all(Array.from({ length: 20 }, (_, event) => ctx.waitFor(`event ${event}`)));
});

export const jobs = [
  ...[echo, mailer, flaky, prepare, approval, fanOut],
  ...[picky, sift, fibonacci, listener, guardian, impatient, verbose],
];

export const grains = [Note, Ledger];
