// Puts a random mix of operations through a cluster, and records what it was told.

import type { Client } from 'windrow';
import { type Clock, type Random, sleep } from '#core';
import { realClock, realRandom } from '#runtime';
import { History } from './history.js';
import { type Only, Operations } from './operations.js';

export interface DriveOptions {
  /** Asked again for each operation, so that the set may change. */
  clients(): readonly Client[];
  /** No operation starts once this is true. */
  isDone(): boolean;
  /** The mean time between the starts of operations. Default 5. */
  gapMs?: number | (() => number);
  /** Default 64. */
  inFlightMax?: number;
  /** Leads every key and run id, so that audits can share a cluster. Default: a random one. */
  prefix?: string;
  /** Pass one to watch it grow. */
  history?: History;
  only?: Only | undefined;
  clock?: Clock;
  random?: Random;
}

/** Resolves when `isDone()` holds and every operation has ended. */
export async function drive(options: DriveOptions): Promise<History> {
  const { isDone, clients, gapMs = 5, inFlightMax = 64, history = new History() } = options;
  const { clock = realClock, random = realRandom, prefix = random.token(6) } = options;
  const operations = new Operations(history, clients, clock, random, prefix);
  const inFlight = new Set<Promise<unknown>>();
  while (!isDone()) {
    if (inFlight.size < inFlightMax && clients().length > 0) {
      const work: Promise<unknown> = operations
        .startOne(options.only)
        .then(() => inFlight.delete(work));
      inFlight.add(work);
    }
    // Half come close behind another, so that they overlap.
    const meanMs = typeof gapMs === 'number' ? gapMs : gapMs();
    await sleep(clock, (random.fraction() < 0.5 ? 1 : 4 * meanMs) * random.fraction());
  }
  while (history.letters.length > 0) inFlight.add(operations.redrive());
  await Promise.all(inFlight);
  return history;
}
