// The grains and jobs that the dashboard's tests look at.

import { durable, Grain, grain, job, persistent } from 'windrow';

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

  override onReminder() {}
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

export const jobs = [echo, mailer, flaky, prepare, approval, fanOut];
