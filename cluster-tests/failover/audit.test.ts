// The audited load runs on silo processes through faults, and every promise must have been kept.

import { describe, test } from 'vitest';
import { AUDITED_APP, audit } from '../support/audit.js';
import { owned, startCluster, startOnRedis } from '../support/failover.js';
import { startRedisCluster } from '../support/redis-cluster.js';
import { startSentinel } from '../support/redis-sentinel.js';
import {
  BRIEF_FAULTS,
  ENDINGS,
  EVICTIONS,
  type Fault,
  ownFaults,
  Rig,
  type RiggedSilo,
  ROLLBACKS,
  STORE_CUTS,
} from '../support/rig.js';
import type { RigStoreKind } from '../support/rig-stores.js';

const module = AUDITED_APP;

describe.concurrent('the audited load', { timeout: 240_000 }, () => {
  test.for<[string, RigStoreKind, (rig: Rig) => Record<string, Fault>]>([
    [
      'cuts, and faults of Redis',
      'redis',
      (rig) => ({ ...BRIEF_FAULTS, ...STORE_CUTS, ...ownFaults(rig) }),
    ],
    ['kills and evictions', 'redis', () => ({ ...ENDINGS, ...EVICTIONS })],
    ['Redis going back in time', 'redis', () => ROLLBACKS],
    [
      'cuts, and faults of PostgreSQL',
      'postgres',
      (rig) => ({ ...BRIEF_FAULTS, ...STORE_CUTS, ...ownFaults(rig) }),
    ],
    [
      'a kill, an eviction, and PostgreSQL going back in time',
      'postgres',
      () => ({
        kill: ENDINGS['a silo is killed'],
        freeze: EVICTIONS['a silo is frozen past its eviction'],
        rollBack: ROLLBACKS['the store loses a second, and a silo dies with it'],
      }),
    ],
  ])('survives %s', async ([, kind, faultsOf], context) => {
    const rig = await owned(context, Rig.start(2, kind));
    const { violations } = await audit(
      rig.cluster,
      async (progress, history) => {
        for (const fault of Object.values(faultsOf(rig))) {
          await fault(rig, rig.silos[0] as RiggedSilo, history);
          await rig.untilWhole();
          await progress(20);
        }
      },
      { allowedCodes: ['OVERLOADED'] },
    );
    context.expect(violations).toEqual([]);
  });

  test('has no failed call or interrupted run in a rolling restart', async (context) => {
    const { cluster } = await startOnRedis(context, { module, silos: 3 });
    const { violations } = await audit(
      cluster,
      async (progress) => {
        for (const old of cluster.silos) {
          await cluster.stop(old);
          await cluster.addSilo();
          await progress();
        }
      },
      { isGraceful: true },
    );
    context.expect(violations).toEqual([]);
  });

  test("survives kill -9 of a Sentinel's primary, after a planned failover", async (context) => {
    const redis = await owned(context, startSentinel());
    const cluster = await startCluster(context, { module, store: redis.target });
    const { violations } = await audit(cluster, async (progress) => {
      await redis.failOver();
      await progress();
      await redis.killPrimary();
    });
    context.expect(violations).toEqual([]);
  });

  test('survives a live resharding of Redis Cluster, and kill -9 of a primary', async (context) => {
    const redis = await owned(context, startRedisCluster({ replicas: 1 }));
    const cluster = await startCluster(context, { module, store: redis.target });
    const { violations } = await audit(cluster, async (progress) => {
      await redis.reshard();
      await progress();
      // A primary's writes wait for a replica, so the killed one must return as that.
      await (await redis.killPrimary()).restart();
    });
    context.expect(violations).toEqual([]);
  });
});
