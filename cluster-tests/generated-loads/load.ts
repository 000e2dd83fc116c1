// Makes a load from a seed: jobs with any mix of limits, and the triggers that they are given.

import {
  durable,
  Grain,
  grain,
  type Job,
  type JobContext,
  type JobOptions,
  job,
  RetryAfterError,
  type RunOptions,
} from 'windrow';
import type { World } from '../simulation/world.js';

export type KeyName = 'tenant' | 'region';

export interface Input extends Record<KeyName, string> {
  n: number;
  workMs: number;
  /** Its first try throws, and asks for the next after this long. */
  retryAfterMs?: number | undefined;
}

export interface Limit {
  max: number;
  /** Unset for a concurrency limit. */
  per?: number;
  key?: KeyName | undefined;
  jobs: string[];
}

export interface Trigger {
  job: string;
  input: Input;
  options: RunOptions;
  atMs: number;
  from: 'client' | 'grain' | 'job';
  followUp: 'nothing' | 'cancel' | 'startNow';
}

export interface Load {
  jobs: Job[];
  queues: { shared: { concurrency: number } };
  limits: Limit[];
  triggers: Trigger[];
}

/** A silo's services. It does the work of a run, and notes when. */
export interface Bench {
  work(job: string, runId: string, input: Input): Promise<number>;
}

export const LOAD_MS = 1500;
export const DEBOUNCED = 'Debounced';
export const SCHEDULED = 'Scheduled';
export const QUIET_MS = 60;

@grain('Sender')
export class Sender extends Grain {
  send(name: string, input: Input, options: RunOptions): string {
    return this.ctx.trigger(name, input, options);
  }
}

export const parent = durable(
  'Parent',
  async (ctx, [name, input, options]: [string, Input, RunOptions]) =>
    (await ctx.trigger(name, input, options)).id,
);

export function failFirst({ retryAfterMs }: Input, tries: number): void {
  if (tries === 1 && retryAfterMs !== undefined) throw new RetryAfterError(retryAfterMs);
}

function worker(name: string, isDurable: boolean, given: JobOptions<Input>): Job<Input> {
  const options = { ...given, retry: { maxAttempts: 9, delay: 10 } };
  const work = (ctx: JobContext, input: Input): Promise<number> =>
    (ctx.services as Bench).work(name, ctx.runId, input);
  if (!isDurable) return job(name, work, options);
  return durable(name, (ctx, input: Input) => ctx.record('work', () => work(ctx, input)), options);
}

export function generate(world: World): Load {
  const whole = (low: number, high: number): number => Math.floor(world.between(low, high + 1));
  const shared: Limit = { max: world.pick([1, 3, 100]), jobs: [] };
  const limits = [shared];
  const names = ['First', 'Second'];
  const jobs = names.map((name) => {
    const options: JobOptions<Input> = {};
    const add = (limit: Omit<Limit, 'jobs' | 'key'>): ((input: Input) => string) | undefined => {
      const key = world.pick(['tenant', 'tenant', 'region', undefined] as const);
      limits.push({ ...limit, key, jobs: [name] });
      return key && ((input) => input[key]);
    };
    const [limit, rate] = [whole(1, 3), { max: whole(1, 4), per: world.pick([40, 400]) }];
    if (world.chance(0.8)) options.concurrency = { limit, key: add({ max: limit }) };
    if (world.chance(0.7)) options.rateLimit = { ...rate, key: add(rate) };
    if (world.chance(0.5) && shared.jobs.push(name)) options.queue = 'shared';
    return worker(name, world.chance(0.3), options);
  });
  const keyCount = world.pick([2, 4, 30]);
  const triggers = Array.from({ length: 70 }, (_, n): Trigger => {
    const [tenant, region] = [`t${whole(1, keyCount)}`, `r${whole(1, 3)}`];
    const input = { n, tenant, region, workMs: world.pick([0, 5, 40]) };
    const from = world.pick(['client', 'client', 'grain', 'job'] as const);
    const common = { input, from, atMs: world.between(0, LOAD_MS), followUp: 'nothing' } as const;
    if (n % 3 === 0) {
      const options = { debounce: { key: `k${n % 2}`, for: QUIET_MS } };
      return { ...common, job: DEBOUNCED, input: { ...input, workMs: whole(0, 200) }, options };
    }
    const followUp = world.pick(['nothing', 'nothing', 'nothing', 'cancel', 'startNow'] as const);
    const options = {
      tags: { tenant, region, odd: `${n % 2}` },
      priority: world.pick([0, 0, 0, 1, -1]),
      delay: followUp === 'startNow' ? '1d' : undefined,
    };
    const retryAfterMs = followUp === 'nothing' && world.chance(0.2) ? whole(0, 300) : undefined;
    return {
      ...common,
      job: world.pick(names),
      input: { ...input, retryAfterMs },
      options,
      followUp,
    };
  });
  const others = [worker(DEBOUNCED, world.chance(0.3), {}), worker(SCHEDULED, false, {}), parent];
  const queues = { shared: { concurrency: shared.max } };
  return { jobs: [...jobs, ...others], queues, limits, triggers };
}
