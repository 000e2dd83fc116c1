import { expect, test } from 'vitest';
import { type Client, Grain, grain, interleave, persistent, readOnly } from 'windrow';
import { ignore } from '#core';
import type { SimulatedCluster } from './cluster.js';
import { stage } from './stage.js';

type Wait = (ms: number) => Promise<void>;
let moves: string[] = [];

@grain('Tally')
class Tally extends Grain {
  @persistent count = 0;
  @persistent text = '';

  add() {
    return ++this.count;
  }
  fill(length: number) {
    this.text = 'x'.repeat(length);
  }
  startTimer() {
    this.ctx.timer({ after: '1h' }, ignore);
  }
  startWork() {
    this.ctx.background('work', () => new Promise(ignore));
  }
  @interleave @readOnly async *watch() {
    yield 1;
  }
  @interleave @readOnly async linger() {
    await (this.ctx.services as { pause: Wait }).pause(50_000);
  }
  override onDeactivate(reason: string) {
    if (reason === 'migration') moves.push(this.ctx.key);
  }
}

@grain('Pinned', { placement: 'local' })
class Pinned extends Tally {}

function keysOf(count: number) {
  return Array.from({ length: count }, (_, at) => `k${at}`);
}

async function begin(cluster: SimulatedCluster, options = {}) {
  moves = [];
  cluster.hosting = { grains: [Tally, Pinned], ...options };
  const first = await cluster.addSilo();
  return { first, client: (await cluster.addClient()).client };
}

/** Makes calls at a steady rate. Each must be answered, with the next number of its grain. */
function load(client: Client, wait: Wait, perSecond: number, pick: () => [typeof Tally, string]) {
  const counts = new Map<string, number>();
  const calls: Promise<unknown>[] = [];
  const wrong: unknown[] = [];
  let isOver = false;
  const loop = (async () => {
    for (; !isOver; await wait(20)) {
      for (let left = perSecond / 50; left > 0; left--) {
        const [type, key] = pick();
        const expected = (counts.get(key) ?? 0) + 1;
        counts.set(key, expected);
        const check = (found: unknown) => found === expected || wrong.push(found);
        calls.push(client.grain(type, key, { timeout: '1s' }).add().then(check, check));
      }
    }
  })();
  return async () => {
    isOver = true;
    await loop;
    await Promise.all(calls);
    expect(wrong).toEqual([]);
  };
}

async function sharesOver(cluster: SimulatedCluster, wait: Wait, durationMs: number) {
  const read = () => cluster.silos.map(({ client }) => client.stats().calls);
  const before = read();
  await wait(durationMs);
  const calls = read().map((count, at) => count - (before[at] as number));
  return calls.map((count) => (count * calls.length) / calls.reduce((a, b) => a + b));
}

test.each([
  ['12 grains', 12, 500, 1],
  ['60 grains, lightly called', 60, 100, 1],
  ['300 grains, some of them hot', 300, 1_000, 3],
  ['3,000 grains', 3_000, 1_000, 1],
])('from one silo to three, %s are spread within 30 s, and then stay', (_name, count, rate, skew) =>
  stage(async (cluster, wait) => {
    const { client } = await begin(cluster);
    const keys = keysOf(count);
    await Promise.all(keys.map((key) => client.grain(Tally, key).fill(0)));
    const pick = () => keys[Math.floor(count * cluster.world.fraction() ** skew)] as string;
    const end = load(client, wait, rate, () => [Tally, pick()]);
    await wait(3_000);
    await Promise.all([cluster.addSilo(), cluster.addSilo()]);
    await wait(30_000);
    expect(Math.max(...(await sharesOver(cluster, wait, 10_000)))).toBeLessThan(1.25);
    const moveCount = moves.length;
    await wait(30_000);
    expect(moves).toHaveLength(moveCount);
    expect(new Set(moves).size).toBe(moveCount);
    const counted = (await client.admin.stats()).reduce((sum, it) => sum + it.rebalanced, 0);
    expect(counted).toBe(moveCount);
    await end();
  }),
);

test('large grains that no one calls are spread too', () =>
  stage(async (cluster, wait) => {
    const { client } = await begin(cluster);
    for (const key of keysOf(30)) await client.grain(Tally, key).fill(200_000);
    await Promise.all([cluster.addSilo(), cluster.addSilo()]);
    await wait(30_000);
    expect(cluster.silos.map((silo) => silo.client.stats().activations.Tally)).toEqual([
      10, 10, 10,
    ]);
  }));

test('grains with work under way, and local ones, stay and are answered', () =>
  stage(async (cluster, wait) => {
    const { client } = await begin(cluster);
    await client.grain(Tally, 'timer').startTimer();
    await client.grain(Tally, 'work').startWork();
    await client.grain(Tally, 'stream').watch().next();
    await client.grain(Pinned, 'local').fill(0);
    await client.grain(Tally, 'free').fill(0);
    const lingering = client.grain(Tally, 'slow', { timeout: '1m' }).linger();
    const pick = () => cluster.world.pick(['timer', 'work', 'stream', 'slow', 'local', 'free']);
    const end = load(client, wait, 500, () => {
      const key = pick();
      return [key === 'local' ? Pinned : Tally, key];
    });
    await wait(100);
    await Promise.all([cluster.addSilo(), cluster.addSilo()]);
    await lingering;
    await end();
    expect(moves).toEqual(['free']);
  }));

test('with rebalance off, grains stay where they are', () =>
  stage(async (cluster, wait) => {
    const { client } = await begin(cluster, { rebalance: false });
    const end = load(client, wait, 500, () => [Tally, cluster.world.pick(keysOf(12))]);
    await wait(1_000);
    await cluster.addSilo();
    expect(await sharesOver(cluster, wait, 20_000)).toEqual([2, 0]);
    await end();
  }));
