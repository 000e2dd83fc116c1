// Writes to grains on every silo without pause, to time how long a fault keeps any from answering.

import { setTimeout as delay } from 'node:timers/promises';
import type { Client } from 'windrow';
import { Counter } from '../support/failover-app.js';

const PROBED_GRAINS = 24;
const PAUSE_MS = 50;

/** Grains stay where they are, so a young silo would otherwise have none to probe. */
export function probeOn(client: Client, siloId: string): Promise<void> {
  return client.admin.migrate(Counter, 'probe-0', siloId);
}

/** The longest time that any grain went without acknowledging a write, during and after `fault`. */
export async function longestSilenceMs(
  client: Client,
  fault: () => Promise<unknown>,
): Promise<number> {
  let [longestMs, isOver] = [0, false];
  const probe = async (_: unknown, index: number): Promise<void> => {
    const counter = client.grain(Counter, `probe-${index}`);
    for (let isLast = false; !isLast; await delay(PAUSE_MS)) {
      isLast = isOver;
      const since = performance.now();
      while (!(await counter.add().catch(() => false))) {
        if (performance.now() - since > 60_000) throw new Error('A grain was silent for a minute.');
        await delay(PAUSE_MS);
      }
      longestMs = Math.max(longestMs, performance.now() - since);
    }
  };
  const probes = Array.from({ length: PROBED_GRAINS }, probe);
  await Promise.all([
    ...probes,
    fault().finally(() => {
      isOver = true;
    }),
  ]);
  return longestMs;
}
