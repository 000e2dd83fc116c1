// Samples the memory of the silos and the size of the store, and judges whether it is flat.

import type { Rig, RiggedSilo } from '../support/rig.js';

export interface Sample {
  atMs: number;
  /** Since the soak began. */
  operationCount: number;
  /** After a full collection, heap and buffers, in the one silo that is never ended. */
  elderBytes: number;
  /** The same, for the largest of the others. */
  othersBytes: number;
  /** Of all that is stored, but for `markerBytes`. */
  storeBytes: number;
  /** What the grains that take keyed calls have stored. A key is remembered for 24 hours. */
  markerBytes: number;
}

export const MIB = 1024 * 1024;

/** Finished runs are kept for five minutes, so the store fills until then. */
const RETENTION_MS = 5 * 60_000;
const SETTLED_AT_MS = RETENTION_MS + 30_000;
const SAMPLES_MIN = 4;
const GROWTH_MAX = 1.2;
const MARKER_ID = /^(Account|Register)\/.*\/(account|register)\/[\d.]+$/;

export async function sample(
  { silos, store }: Rig,
  when: Pick<Sample, 'atMs' | 'operationCount'>,
): Promise<Sample> {
  const sizeOf = async ({ process }: RiggedSilo): Promise<number> => {
    const { heapUsed, arrayBuffers } = await process.memory();
    return heapUsed + arrayBuffers;
  };
  const [elderBytes = 0, ...others] = await Promise.all(silos.map(sizeOf));
  const found = {
    ...when,
    elderBytes,
    othersBytes: Math.max(...others),
    storeBytes: 0,
    markerBytes: 0,
  };
  for (const [id, bytes] of await store.sizes()) {
    found[MARKER_ID.test(id) ? 'markerBytes' : 'storeBytes'] += bytes;
  }
  return found;
}

/** Compares the two halves of the samples that were taken after the store had settled. */
export function judge(
  samples: Sample[],
  measure: (sample: Sample) => number,
  show: (value: number) => string,
): { text: string; isGrowing: boolean } {
  const values = samples.filter(({ atMs }) => atMs >= SETTLED_AT_MS).map(measure);
  if (values.length < SAMPLES_MIN) {
    return { text: 'too short to tell, as runs are kept for five minutes', isGrowing: false };
  }
  const half = Math.floor(values.length / 2);
  const [early, late] = [mean(values.slice(0, half)), mean(values.slice(-half))];
  const isGrowing = late > early * GROWTH_MAX;
  return {
    text: `${isGrowing ? 'GROWING' : 'flat'} (${show(early)}, then ${show(late)})`,
    isGrowing,
  };
}

/** What the store holds follows the load, and that follows the faults and the machine. */
export function bytesPerRecentOperation(samples: Sample[], at: Sample): number {
  const since = at.atMs - RETENTION_MS;
  const before = samples.findLast(({ atMs }) => atMs <= since) ?? { atMs: 0, operationCount: 0 };
  const after = samples.find(({ atMs }) => atMs > since) as Sample;
  const share = (since - before.atMs) / (after.atMs - before.atMs);
  const expiredCount =
    before.operationCount + share * (after.operationCount - before.operationCount);
  return at.storeBytes / (at.operationCount - expiredCount);
}

export function inMib(bytes: number): string {
  return `${(bytes / MIB).toFixed(1)} MiB`;
}

function mean(values: number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}
