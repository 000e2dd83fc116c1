import { expect, onTestFinished, test } from 'vitest';
import { QuarantinedError } from 'windrow';
import { ProcessCluster } from 'windrow/testing';
import { Crasher } from './apps/crasher.js';
import { startRedis } from './support/redis.js';

test('a retried call stops killing silos, although its grain has nothing stored', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const module = new URL('./apps/crasher.ts', import.meta.url);
  const cluster = await ProcessCluster.start({ module, silos: 1, store: redis.url });
  onTestFinished(() => cluster.stop());
  const crasher = cluster.client.grain(Crasher, 'a', { idempotencyKey: 'k', timeout: '2m' });
  const ended = crasher.crash().catch((error) => error);
  // The sweep of empty records may take the first deaths off the count.
  for (let deaths = 0; deaths < 10; deaths++) {
    const outcome = await Promise.race([ended, cluster.silos[0]?.exited]);
    if (outcome instanceof Error) break;
    // It may die before it has said that it has joined.
    await cluster.addSilo().catch(() => undefined);
  }
  expect(await cluster.client.admin.quarantined()).toEqual([{ grain: 'Crasher', key: 'a' }]);
  expect(await ended).toBeInstanceOf(QuarantinedError);
}, 120_000);
