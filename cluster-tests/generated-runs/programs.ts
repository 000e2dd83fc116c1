// Generates durable programs, and the grain and jobs that carry them out.
//
// A `forward` program catches nothing, so once it is mended and resumed it must do exactly what it
// would have done undisturbed. A `saga` shields its refunds, so it must never lose money.

import {
  CanceledError,
  type DurableContext,
  durable,
  Grain,
  grain,
  job,
  NonRetryableError,
  persistent,
  readOnly,
} from 'windrow';
import type { World } from '../simulation/world.js';

/** One play of a program. Its code reaches this by its key, as it would reach the world outside. */
export interface Play {
  readonly key: string;
  readonly program: Program;
  readonly down: Set<string>;
  /** A crash can leave a plain job's effect in doubt, so money then moves only by calls. */
  readonly mayCrash: boolean;
  /** Of records and plain jobs. Calls are in the `Book`. */
  readonly effects: [name: string, cents: number, host: unknown][];
  /** Each step that is asked for, and each effect, is a point at which to disturb it. */
  onPoint(): void;
  onEnd(): void;
  pause(ms: number): Promise<void>;
}

export interface Part {
  /** Gives how many effects it has had. */
  run(ctx: DurableContext, play: Play, path: string): Promise<number>;
  /** Of a forward part: the effects that the rules call for. */
  expects(path: string): string[];
}

export interface Program {
  mode: 'forward' | 'saga';
  root: Part;
  parts: Part[];
}

type PartInput = [play: string, part: number, path: string, next?: number, sum?: number];
type Deed = [play: string, name: string, cents: number, ms: number];

export const plays = new Map<string, Play>();
const playOf = (key: string): Play => plays.get(key) as Play;

function check(play: Play, name: string): void {
  play.onPoint();
  if (play.down.has(name.split(':')[0] as string)) throw new Error(`${name} is down.`);
}

function affect(play: Play, name: string, cents: number, host: unknown): number {
  check(play, name);
  play.effects.push([name, cents, host]);
  return 1;
}

@grain('Book')
export class Book extends Grain {
  @persistent entries: [name: string, cents: number][] = [];

  async post(name: string, cents: number, ms: number) {
    const play = playOf(this.ctx.key);
    if (ms > 0) await play.pause(ms);
    check(play, name);
    this.entries.push([name, cents]);
    return 1;
  }
  @readOnly read() {
    return this.entries;
  }
}

const work = (name: string, options: object) =>
  job(
    name,
    async (ctx, [key, deed, cents, ms]: Deed) => {
      await playOf(key).pause(ms);
      // Some give way to a cancel, and some go through.
      if (ms % 2 === 0) ctx.signal.throwIfAborted();
      return affect(playOf(key), deed, cents, ctx.services);
    },
    options,
  );
const plain = work('Work', {});
const limited = work('Limited', { concurrency: 8, rateLimit: { max: 50, per: 20 } });
const post = durable('Post', (ctx, [key, name, cents, ms]: Deed) =>
  ctx.grain(Book, key).post(name, cents, ms),
);

async function perform(
  ctx: DurableContext,
  [key, part, path, next, sum = 0]: PartInput,
): Promise<number> {
  const play = playOf(key);
  const count = sum + (await (play.program.parts[part] as Part).run(ctx, play, `${path}a`));
  return next === undefined ? count : ctx.continueAsNew([key, next, `${path}b`, undefined, count]);
}
const retry = { maxAttempts: 2, delay: 3 };
const child = durable('Child', perform);
const retried = durable('Retried', perform, { retry, queue: 'parts' });
const producer = durable('Producer', async function* (ctx, input: PartInput) {
  yield 0;
  yield await perform(ctx, input);
});

async function whole(ctx: DurableContext, key: string): Promise<number> {
  const play = playOf(key);
  let count = -1;
  // It assigns, which neither the run nor a later query may see.
  ctx.onQuery('count', () => count++);
  count = await play.program.root.run(ctx, play, '');
  play.onEnd();
  await ctx.waitFor('end');
  await ctx.grain(Book, key).post('late:', 0, 0);
  return count;
}
export const roots = [durable('Root', whole), durable('RetriedRoot', whole, { retry })] as const;

export const hosting = {
  grains: [Book],
  jobs: [plain, limited, post, child, retried, producer, ...roots],
  queues: { parts: { concurrency: 16 } },
};

function isCancel(error: unknown): boolean {
  return (
    error instanceof CanceledError ||
    (error instanceof AggregateError && error.errors.some(isCancel))
  );
}

const total = (counts: number[]): number => counts.reduce((sum, count) => sum + count, 0);

export function generate(world: World, mode: Program['mode']): Program {
  const parts: Part[] = [];
  const pick = (count: number): number => Math.floor(world.fraction() * count);
  const make = (depth: number): Part => {
    const choices =
      depth <= 0
        ? leaves(mode, pick)
        : nodes(mode, pick, make(depth - 1), make(depth - 1 - pick(2)), parts);
    const { run, expects } = world.pick(choices);
    const part: Part = {
      expects,
      run(ctx, play, path) {
        if (!ctx.isReplaying) play.onPoint();
        return run(ctx, play, path);
      },
    };
    parts.push(part);
    return part;
  };
  return { mode, parts, root: make(1 + pick(3)) };
}

function part(run: Part['run'], expects: Part['expects'] = () => []): Part {
  return { run, expects };
}

function leaves(mode: Program['mode'], pick: (count: number) => number): Part[] {
  const [to, ms, way] = [`to${pick(4)}`, pick(12), pick(mode === 'saga' ? 5 : 4)];
  const call = (ctx: DurableContext, { key }: Play, name: string, cents: number) =>
    ctx.grain(Book, key).post(name, cents, 0);
  const move = (ctx: DurableContext, play: Play, name: string, cents: number): Promise<number> => {
    if (way === 0) return call(ctx, play, name, cents);
    if (way === 4 && name.startsWith('to'))
      return ctx.grain(Book, play.key, { timeout: 8 }).post(name, cents, ms);
    return ctx.run(way === 1 || play.mayCrash ? post : way === 2 ? plain : limited, [
      play.key,
      name,
      cents,
      ms,
    ]);
  };
  const transfer = part(
    async (ctx, play, path) =>
      (await call(ctx, play, `from:${path}`, -1)) + (await move(ctx, play, `${to}:${path}`, 1)),
    (path) => [`from:${path}`, `${to}:${path}`],
  );
  const saga = part(async (ctx, play, path) => {
    await call(ctx, play, `from:${path}`, -1);
    try {
      await ctx.sleep(ms);
      return await move(ctx, play, `${to}:${path}`, 1);
    } catch (error) {
      await ctx.shield(() => move(ctx, play, `from:refund${path}`, 1));
      throw error;
    }
  });
  const one: Part['expects'] = (path) => [`${to}:${path}`];
  return [
    ...Array(4).fill(mode === 'saga' ? saga : transfer),
    part((ctx) => ctx.sleep(ms).then(() => 0)),
    part((ctx) => ctx.sleepUntil(+ctx.now() + ms).then(() => 0)),
    part((ctx) => ctx.waitFor('go', { timeout: ms }).then(() => 0)),
    part((ctx, play, path) => {
      ctx.uuid();
      return ctx.record(
        `r${path}`,
        () => affect(play, `${to}:${path}`, 0, ctx.services),
        way < 2 ? { retry } : {},
      );
    }, one),
    part((ctx, play, path) => ctx.run(limited, [play.key, `${to}:${path}`, 0, ms]), one),
  ];
}

function nodes(
  mode: Program['mode'],
  pick: (count: number) => number,
  a: Part,
  b: Part,
  parts: Part[],
): Part[] {
  const [to, kind, cancelable] = [`to${pick(4)}`, pick(2) ? child : retried, pick(6) > 0];
  const [first, second] = [parts.indexOf(a), parts.indexOf(b)];
  const both = (...[ctx, play, path]: Parameters<Part['run']>) => [
    a.run(ctx, play, `${path}a`),
    b.run(ctx, play, `${path}b`),
  ];
  const pair = ({ key }: Play, path: string): PartInput[] => [
    [key, first, path],
    [key, second, `${path}b`],
  ];
  const ofA: Part['expects'] = (path) => a.expects(`${path}a`);
  const ofBoth: Part['expects'] = (path) => [...ofA(path), ...b.expects(`${path}b`)];
  const ofPair: Part['expects'] = (path) => [...ofA(path), ...b.expects(`${path}ba`)];
  const forward = [
    part(
      async (ctx, play, path) =>
        (await a.run(ctx, play, `${path}a`)) + (await b.run(ctx, play, `${path}b`)),
      ofBoth,
    ),
    part(async (...args) => total(await Promise.all(both(...args))), ofBoth),
    part(
      async (ctx, play, path) => {
        const early = ctx.record(`r${path}`, () => affect(play, `${to}:${path}`, 0, ctx.services));
        return (await a.run(ctx, play, `${path}a`)) + (await early);
      },
      (path) => [`${to}:${path}`, ...ofA(path)],
    ),
    part(
      async (ctx, play, path) => {
        let [sum, round] = [0, 0];
        for await (const count of ctx.stream(producer, [play.key, first, path]))
          sum += count + (await b.run(ctx, play, path + round++));
        return sum;
      },
      (path) => [...ofA(path), ...b.expects(`${path}0`), ...b.expects(`${path}1`)],
    ),
    part(async (ctx, { key }, path) => {
      const id = `${key}/${path}`;
      await ctx.run(producer, [key, first, path], { id });
      let sum = 0;
      for await (const [position, count] of ctx.get<void, number>(id).stream({ after: 0 }))
        sum += position * count;
      return sum;
    }, ofA),
    part((ctx, { key }, path) => ctx.run(kind, [key, first, path], { cancelable }), ofA),
    part((ctx, { key }, path) => ctx.run(kind, [key, first, path], { dedupe: key + path }), ofA),
    part((ctx, { key }, path) => ctx.run(kind, [key, first, path, second]), ofPair),
    part(async (ctx, play, path) => total(await ctx.runBatch(kind, pair(play, path))), ofPair),
    part(async (ctx, play, path) => {
      let sum = 0;
      for await (const count of ctx.streamBatch(kind, pair(play, path)))
        sum += await ctx.sleep(2).then(() => count);
      return sum;
    }, ofPair),
  ];
  if (mode === 'forward') return forward;
  return [
    ...forward,
    part((...args) => Promise.race(both(...args))),
    part((...args) => Promise.any(both(...args))),
    part((ctx, play, path) => ctx.shield(() => a.run(ctx, play, `${path}a`))),
    part((ctx, play, path) =>
      a
        .run(ctx, play, `${path}a`)
        .catch((error) => (isCancel(error) ? Promise.reject(error) : b.run(ctx, play, `${path}b`))),
    ),
    part(async (...args) => {
      const errors = (await Promise.allSettled(both(...args))).flatMap((it) =>
        'reason' in it ? [it.reason] : [],
      );
      if (errors.length > 0)
        throw errors.some(isCancel)
          ? new AggregateError(errors)
          : new NonRetryableError('Some failed.');
      return 0;
    }),
    part(async (ctx, play, path) => {
      const book = ctx.grain(Book, play.key);
      await book.post(`hold:${path}`, 1, 0);
      try {
        return await a.run(ctx, play, `${path}a`);
      } finally {
        await ctx.shield(() => book.post(`hold:-${path}`, -1, 0));
      }
    }),
  ];
}
