import { expect, test } from 'vitest';
import { job } from 'windrow';
import { eventually, latch, range, setUp, untilAborted } from './support.js';

async function setUpBlocked() {
  const [began, gate] = [latch(), latch()];
  const order: number[] = [];
  const blocker = job('Blocker', (ctx) => {
    began.open();
    return Promise.race([gate.opened, untilAborted(ctx.signal)]);
  });
  const note = job('Note', (_ctx, n: number) => void order.push(n));
  const { cluster, jobs } = await setUp({ jobs: [blocker, note], jobConcurrency: 1 });
  await jobs.trigger(blocker);
  await began.opened;
  return { cluster, jobs, note, gate, order };
}

test('runs that wait in the store for a slot start by priority', async () => {
  const { cluster, jobs, note, order } = await setUpBlocked();
  for (const priority of [-5, 0, 1, -1, 9, 0, 3]) await jobs.trigger(note, priority, { priority });
  await cluster.silos[0]?.stop({ timeout: '200ms' });
  await cluster.addSilo();
  await eventually(() => order).toEqual([9, 3, 1, 0, 0, -1, -5]);
});

test('an urgent run overtakes more runs than fit in memory, and a lesser one none', async () => {
  const { jobs, note, gate, order } = await setUpBlocked();
  await jobs.trigger(note, -1, { priority: -1 });
  await jobs.triggerBatch(note, Array(4300).fill(0));
  await jobs.trigger(note, 5, { priority: 5 });
  gate.open();
  await eventually(() => order.length).toBe(4302);
  expect(order[0]).toBe(5);
  expect(order.indexOf(-1)).toBeGreaterThan(4096);
});

test('runs with a priority move to a silo that has a free slot', async () => {
  const { cluster, jobs, note, gate, order } = await setUpBlocked();
  for (const n of range(4)) await jobs.trigger(note, n, { priority: n - 1 });
  await cluster.addSilo();
  await eventually(() => order.toSorted()).toEqual(range(4));
  gate.open();
});
