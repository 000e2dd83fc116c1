// Silos and clients on real sockets, the real clock and the embedded store.

import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import {
  ClosedError,
  connect,
  Grain,
  grain,
  persistent,
  type SiloOptions,
  startSilo,
  type Tick,
} from 'windrow';
import { Actor, failureOf, gate, range, script } from './support.js';

const logger = pino({ level: 'silent' });

async function temporaryStore() {
  const folder = await mkdtemp(join(tmpdir(), 'windrow-hosting-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  return `file:${folder}`;
}

async function siloOn(store: string | undefined, options: SiloOptions = {}) {
  const silo = await startSilo({ store, logger, grains: [Actor], ...options });
  onTestFinished(() => silo.stop({ timeout: 100 }));
  return silo;
}

test('a client reaches the silos, and close() fails only what still waits', async () => {
  const store = await temporaryStore();
  const silos = [await siloOn(store), await siloOn(store)];
  const client = await connect({ store, logger });
  expect((await client.admin.silos()).map(({ id }) => id)).toEqual(silos.map(({ id }) => id));
  const counts = await Promise.all(range(100).map(() => client.grain<Actor>('Actor', 'a').add()));
  expect(counts).toEqual(range(100).map((at) => at + 1));
  const { wait, reached, open } = gate();
  const waiting = failureOf(client.grain(Actor, 'a').run(script(wait)));
  await reached;
  await client.close();
  open();
  expect(await waiting).toBeInstanceOf(ClosedError);
  expect(await silos[0]?.grain(Actor, 'a').add()).toBe(101);
});

test('clusters share a store and nothing else, and state outlives them', async () => {
  const store = await temporaryStore();
  const [red, blue] = [await siloOn(store, { cluster: 'red' }), await siloOn(store)];
  await red.grain(Actor, 'a').add(5);
  expect([await blue.grain(Actor, 'a').add(), (await blue.admin.silos()).length]).toEqual([1, 1]);
  await red.stop();
  const again = await siloOn(store, { cluster: 'red' });
  expect(again.id).not.toBe(red.id);
  expect(await again.grain(Actor, 'a').add()).toBe(6);
});

test('in production the store must be named, which WINDROW_STORE does', async () => {
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('NODE_ENV', 'production').stubEnv('WINDROW_STORE', undefined);
  await expect(startSilo()).rejects.toThrow('the store must be named');
  vi.stubEnv('WINDROW_STORE', await temporaryStore());
  expect(await (await siloOn(undefined)).grain(Actor, 'a').add()).toBe(1);
});

test('a port that is taken is refused, by its number', async () => {
  const store = await temporaryStore();
  const [info] = await (await siloOn(store)).admin.silos();
  const port = Number(info?.address.split(':').at(-1));
  const error = await failureOf(siloOn(store, { port }));
  expect([error.code, error.message]).toEqual([
    'CONFIGURATION',
    expect.stringContaining(`${port}`),
  ]);
});

test('real ticks are never early, wake a collected grain, and a far one stays quiet', async () => {
  const ticks: [string, Tick][] = [];
  const onReminder = (_: Actor, name: string, tick: Tick) => ticks.push([name, tick]);
  const silo = await siloOn(await temporaryStore(), { collectAfter: 50, services: { onReminder } });
  await silo.grain(Actor, 'a').run(
    script(({ ctx }) => {
      ctx.reminders.set('far', { after: '400d' });
      ctx.reminders.set('hourly', { after: 0, every: '1h' });
      ctx.reminders.set('soon', { after: 500 });
    }),
  );
  await expect
    .poll(() => ticks.map(([name]) => name), { timeout: 10_000 })
    .toEqual(['hourly', 'soon']);
  for (const [, { firedAt, dueAt }] of ticks) expect(+firedAt).toBeGreaterThanOrEqual(+dueAt);
  expect(silo.stats().activationsStarted).toBeGreaterThan(1);
});

test('a #private field can be persistent, and other names are free for the class', async () => {
  @grain('Safe')
  class Safe extends Grain {
    @persistent #secret = 0;
    key = 'own';
    save() {
      return [this.key, ++this.#secret];
    }
  }
  const silo = await siloOn(await temporaryStore(), { grains: [Safe] });
  await silo.grain(Safe, 'a').save();
  await silo.admin.deactivate(Safe, 'a');
  expect(await silo.grain(Safe, 'a').save()).toEqual(['own', 2]);
});
