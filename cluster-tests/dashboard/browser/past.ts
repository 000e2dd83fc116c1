// What takes minutes to come about. A silo whose clock races makes it, a day before the tests.

import { addressOf } from '#core';
import { type AppClock, realClock, realRandom } from '#runtime';
import { openRedisStore } from '#store-redis';
import type { SiloOptions } from '#windrow';
import { assembleSilo, planSilo } from '#windrow/assemble';
import {
  bareRelease,
  type Claimed,
  claimOnce,
} from '../../../packages/runtime/src/record/claim.js';
import { QUARANTINE_AT_DEATHS } from '../../../packages/runtime/src/record/probation.js';
import { MemoryNetwork } from '../../../packages/testing/src/memory-network.js';
import { flaky, Note } from '../../support/dashboard-app.js';
import { waitUntil } from '../../support/redis-process.js';

const PACE = 200;
const DAY_MS = 86_400_000;
const RECEIVERS = ['inbox', 'bin', 'first', 'second', 'third', 'raced'];

export const OLD_FAILURES = 20;

function racingClock(): AppClock {
  const [startedAt, origin] = [realClock.monotonic(), Date.now() - DAY_MS];
  const monotonic = () => Math.floor((realClock.monotonic() - startedAt) * PACE);
  const now = () => origin + monotonic();
  return {
    ...{ now, sureNow: now, monotonic, isVirtual: false, doubtMs: 0, compare() {} },
    defer: (callback) => realClock.defer(callback),
    after: (delayMs, callback) => realClock.after(delayMs / PACE, callback),
  };
}

/** Leaves dead letters to `RECEIVERS`, a dead tick, failed runs, and Note/sick in quarantine. */
export async function livePast(url: string, options: SiloOptions): Promise<void> {
  const plan = planSilo(options);
  const store = await openRedisStore(url, { cluster: 'default', log: plan.settings.log });
  const { silo, runtime } = await assembleSilo(plan, {
    store,
    network: new MemoryNetwork((arrive) => realClock.defer(arrive)),
    clock: racingClock(),
    systemClock: realClock,
    random: realRandom,
    heapPressure: () => 0,
    recoveryDelayMs: 0,
    close: () => store.close(),
  });
  const note = (key: string) => silo.grain(Note, key);
  const lockAll = (isLocked: boolean) =>
    Promise.all([...RECEIVERS, 'clock'].map((key) => note(key).lock(isLocked)));

  await lockAll(true);
  await note('clock').remind('wind me', '1s');
  await Promise.all(RECEIVERS.map((key) => note('outbox').mail(key, `<b>${key}</b>`)));
  await silo.jobs.runBatch(flaky, Array(OLD_FAILURES).fill('old')).catch(() => {});

  const sick = addressOf('Note', 'sick');
  await note('sick').write('kept');
  await silo.admin.deactivate(Note, 'sick');
  const claimed = (await claimOnce(runtime.parts, sick)) as Claimed;
  await runtime.parts.commits.apply(bareRelease(sick, claimed, { deaths: QUARANTINE_AT_DEATHS }));
  await note('sick')
    .write('refused')
    .catch(() => {});

  await waitUntil('all attempts are spent', async () => {
    return (await silo.admin.deadLetters()).length > RECEIVERS.length;
  });
  await lockAll(false);
  await silo.stop();
}
