// What is stale or partial is marked so, with the cause. These tests go last.

import { expect, onTestFinished, test } from 'vitest';
import { ProcessCluster } from 'windrow/testing';
import type { Overview } from '../../../packages/dashboard/src/wire.js';
import { Note } from '../../support/dashboard-app.js';
import {
  card,
  client,
  dashboard,
  open,
  reaches,
  redis,
  refresh,
  sees,
  silos,
  visit,
} from './rig.js';

async function samples() {
  const headers = { Authorization: `Bearer ${new URL(dashboard.url).searchParams.get('token')}` };
  const response = await fetch(new URL('/api/overview', dashboard.url), { headers });
  return ((await response.json()) as Overview).samples;
}

test('a frozen silo makes figures partial; killed, it has died, and a stopped one has left', async () => {
  const module = new URL('../../support/dashboard-app.ts', import.meta.url);
  const starting = ProcessCluster.start({ module, silos: 1, store: redis.url });
  const [stayer, leaver] = silos;
  const [processes] = await Promise.all([starting, leaver.stop()]);
  onTestFinished(() => processes.stop());
  const [frozen] = processes.silos;
  await client.admin.migrate(Note, 'stranded', frozen.id);
  const page = await open('overview');
  const eventsOf = (id: string) =>
    card(page, 'Joins and deaths').getByRole('listitem').filter({ hasText: id });
  await sees(eventsOf(frozen.id), 'joined');
  await sees(eventsOf(leaver.id), 'left');

  // All at once, since its peers evict a frozen silo after ten seconds.
  const [grain, grains] = await Promise.all([
    open('grain?grain=Note&key=stranded'),
    open('grains'),
  ]);
  await processes.freeze(frozen);
  await Promise.all([
    sees(page.getByRole('alert'), new RegExp(`No answer from .*${frozen.id}`)),
    sees(card(page, 'Calls a second'), 'partial'),
    reaches(grain, 'unresponsive'),
    sees(card(grains, 'Busiest activations'), new RegExp(`leaves out .*${frozen.id}`)),
  ]);

  await processes.kill(frozen);
  await sees(eventsOf(frozen.id), 'died');
  expect(await card(page, 'Silos').locator('tbody code').allInnerTexts()).toEqual([stayer.id]);
});

test('while Redis is stopped, every page says so, and the charts have a gap', async () => {
  await client.grain(Note, 'busy').write(1);
  const page = await open('grains');
  const busiest = card(page, 'Busiest activations');
  await busiest.getByRole('link').first().waitFor();
  await redis.kill();
  const stoppedAt = Date.now();
  const calls = Array.from({ length: 50 }, (_, n) => client.grain(Note, `held ${n}`).write(n));

  await sees(page.getByRole('alert'), /The store does not answer.* What is shown is from \d/);
  expect(await busiest.getByRole('link').count()).toBeGreaterThan(0);
  expect(
    await page.evaluate(`getComputedStyle(document.querySelector('main .card')).opacity`),
  ).toBe('0.55');
  await visit(page, 'queues');
  await sees(page, 'This cannot be read now');
  await visit(page, 'overview');
  await sees(card(page, 'Calls a second'), 'no data');

  const restartedAt = Date.now();
  await redis.restart();
  await Promise.all(calls);
  await page.getByRole('alert').first().waitFor({ state: 'detached' });
  const since = (await samples()).filter(({ at }) => at > stoppedAt && at <= restartedAt);
  // The first may have read the store just before it stopped.
  const during = since[0].missing === 'the store' ? since : since.slice(1);
  expect(during.length).toBeGreaterThan(0);
  for (const sample of during) expect(sample).toEqual({ at: sample.at, missing: 'the store' });
});

test("a page that has lost the dashboard's server says so", async () => {
  const page = await open('queues');
  await sees(page, 'mail');
  await page.route(/api/, (route) => route.abort());
  await refresh(page);
  await sees(page.getByRole('alert'), /server does not answer\. What is shown is from \d/);
});
