// Three silo processes on one store, under the audited load and random faults. It goes in rounds:
// some faults, then a check of every promise, then a sample of memory.

import { randomInt } from 'node:crypto';
import type { History } from '../checkers/index.js';
import { audit, type Progress } from '../support/audit.js';
import { ENDINGS, type Fault, faultsFor, HOLD_MS, Rig, type RiggedSilo } from '../support/rig.js';
import type { RigStoreKind } from '../support/rig-stores.js';
import { bytesPerRecentOperation, inMib, judge, type Sample, sample } from './memory.js';
import { longestSilenceMs, probeOn } from './probe.js';

const ROUND_MS = 20_000;
const GAP_MS = 5;

class Soak {
  readonly silencesMs = new Map<string, number[]>();
  readonly #rig: Rig;
  readonly #faults: Record<string, Fault>;
  #deck: string[] = [];

  constructor(rig: Rig, kind: RigStoreKind) {
    this.#rig = rig;
    this.#faults = faultsFor(rig, kind);
  }

  /** Resolves to the names of the faults. Each comes once before any comes again. */
  async disturb(progress: Progress, history: History): Promise<string[]> {
    const rig = this.#rig;
    const names: string[] = [];
    for (const endsAt = performance.now() + ROUND_MS; performance.now() < endsAt; ) {
      if (this.#deck.length === 0) this.#deck = Object.keys(this.#faults);
      const [name] = this.#deck.splice(randomInt(this.#deck.length), 1) as [string];
      // The oldest silo's process lives throughout, so that a leak has time to show.
      const silo = rig.silos[randomInt(name in ENDINGS ? 1 : 0, rig.silos.length)] as RiggedSilo;
      await probeOn(rig.cluster.client, silo.process.id);
      const silenceMs = await longestSilenceMs(rig.cluster.client, async () => {
        await this.#faults[name]?.(rig, silo, history);
        await rig.untilWhole();
      });
      this.silencesMs.set(name, [...(this.silencesMs.get(name) ?? []), silenceMs]);
      names.push(name);
      await progress(200);
    }
    return names;
  }
}

/** Resolves to whether every promise was kept, with no growth in memory. */
export async function soakProcesses(lengthMs: number, kind: RigStoreKind): Promise<boolean> {
  const rig = await Rig.start(3, kind);
  const soak = new Soak(rig, kind);
  const samples: Sample[] = [];
  const startedAt = performance.now();
  let [operationCount, failedCount] = [0, 0];
  try {
    while (performance.now() - startedAt < lengthMs) {
      const { history, violations } = await audit(
        rig.cluster,
        async (progress, history) =>
          console.log(`Faults: ${(await soak.disturb(progress, history)).join('; ')}`),
        { gapMs: GAP_MS, allowedCodes: ['OVERLOADED'] },
      );
      if (violations.length > 0) throw new Error(violations.slice(0, 20).join('\n'));
      operationCount += history.operations.length;
      failedCount += history.failed.length;
      const taken = await sample(rig, { atMs: performance.now() - startedAt, operationCount });
      samples.push(taken);
      console.log(
        `${Math.round(taken.atMs / 1_000)} s: ${operationCount} operations, ${failedCount} failed ` +
          `as allowed, no violation. Oldest silo ${inMib(taken.elderBytes)}, others up to ` +
          `${inMib(taken.othersBytes)}, the store ${inMib(taken.storeBytes)} and ` +
          `${inMib(taken.markerBytes)} of idempotency keys.`,
      );
    }
  } catch (error) {
    for (const { process } of rig.silos) console.error(process.logs.slice(-40).join('\n'));
    console.error('The soak failed.', error);
    return false;
  } finally {
    await rig.stop();
  }
  return report(soak.silencesMs, samples);
}

function report(silencesMs: Map<string, number[]>, samples: Sample[]): boolean {
  console.log(`\nThe longest that a grain took no write. A passing fault lasts ${HOLD_MS} ms.`);
  const rows = [...silencesMs].map(([fault, all]) => {
    const sorted = all.map(Math.round).sort((a, b) => a - b);
    return [
      fault,
      { times: all.length, medianMs: sorted[all.length >> 1], worstMs: sorted.at(-1) },
    ];
  });
  console.table(Object.fromEntries(rows));
  const silo = judge(samples, ({ elderBytes }) => elderBytes, inMib);
  const store = judge(
    samples,
    (each) => bytesPerRecentOperation(samples, each),
    (bytes) => `${Math.round(bytes)} bytes`,
  );
  console.log(`The oldest silo's memory: ${silo.text}.`);
  console.log(`The store's size for each operation of the last five minutes: ${store.text}.`);
  console.log('That leaves out idempotency keys, which are kept for 24 hours.');
  return !silo.isGrowing && !store.isGrowing;
}
