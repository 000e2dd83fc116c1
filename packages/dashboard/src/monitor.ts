// Samples the cluster for as long as the dashboard runs. Every browser shares the one record.
// What could not be read is recorded as missing, and never as zero.

import { setTimeout as delay } from 'node:timers/promises';
import { maskText, messageOf } from '#core';
import type { Admin, SiloInfo, SiloStats } from '#windrow';
import { type Interval, perSecond, type Reading, sampleOf } from './rates.js';
import { SiloLog } from './silo-log.js';
import type { Health, Overview, Sample, Silo } from './wire.js';

const SAMPLE_PERIOD_MS = 2_000;
/** A quarter of an hour. */
const SAMPLES_MAX = 450;

export class Monitor {
  health: Health = { outage: null, silent: [] };
  readonly #admin: Admin;
  readonly #samples: Sample[] = [];
  readonly #log = new SiloLog();
  #silos: Silo[] = [];
  #readings = new Map<string, Reading>();
  /** When the sample that is under way was asked for. */
  #askedAt: number | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(admin: Admin) {
    this.#admin = admin;
  }

  get overview(): Overview {
    const problem = this.health.outage?.cause ?? null;
    return { samples: this.#samples, silos: this.#silos, events: this.#log.events, problem };
  }

  /** Resolves after the first sample, or once that is overdue. */
  start(): Promise<void> {
    this.#timer = setInterval(() => this.#tick(), SAMPLE_PERIOD_MS).unref();
    return Promise.race([this.#tick(), delay(SAMPLE_PERIOD_MS, undefined, { ref: false })]);
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  /** A read rides out an outage for many seconds, so one that is late is the first sign. */
  async #tick(): Promise<void> {
    if (this.#askedAt !== undefined) {
      this.#noteOutage(this.#askedAt, this.health.outage?.cause ?? 'The store does not answer.');
      return;
    }
    this.#askedAt = Date.now();
    try {
      this.#note(await this.#admin.silos(), await this.#admin.stats());
    } catch (error) {
      this.#noteOutage(this.#askedAt, maskText(messageOf(error)));
    }
    this.#askedAt = undefined;
  }

  #noteOutage(askedAt: number, cause: string): void {
    this.health = { outage: { since: this.health.outage?.since ?? askedAt, cause }, silent: [] };
    // Or what is done after the outage would be spread over it.
    this.#readings.clear();
    this.#add({ at: Date.now(), missing: 'the store' });
  }

  #note(silos: SiloInfo[], answers: SiloStats[]): void {
    const at = Date.now();
    const intervals = new Map<string, Interval>();
    for (const stats of answers) {
      const reading = { at, stats };
      intervals.set(stats.id, [this.#readings.get(stats.id) ?? reading, reading]);
    }
    const silent = silentAmong(silos, answers);
    if (this.#readings.size > 0 || answers.length === 0) {
      const isBlind = answers.length === 0 && silent.length > 0;
      const sample = isBlind ? { at } : sampleOf(at, [...intervals.values()]);
      this.#add({ ...sample, missing: silent.join(', ') || null });
    }
    this.#readings = new Map(
      silos.flatMap(({ id }) => {
        const reading = intervals.get(id)?.[1] ?? this.#readings.get(id);
        return reading ? [[id, reading]] : [];
      }),
    );
    this.#log.note(at, silos, answers);
    this.#silos = silos.map((silo) => describe(silo, intervals.get(silo.id)));
    this.health = { outage: null, silent };
  }

  #add(sample: Sample): void {
    if (this.#samples.push(sample) > SAMPLES_MAX) this.#samples.shift();
  }
}

export function silentAmong(silos: SiloInfo[], answers: SiloStats[]): string[] {
  return silos.map(({ id }) => id).filter((id) => !answers.some((stats) => stats.id === id));
}

function describe(silo: SiloInfo, interval: Interval | undefined): Silo {
  const load = interval && {
    callsPerSecond: perSecond([interval], (stats) => stats.calls),
    heapPressure: interval[1].stats.heapPressure,
    rebalanced: interval[1].stats.rebalanced,
    attemptsRunning: interval[1].stats.jobs.attemptsRunning ?? 0,
  };
  return { ...silo, startedAt: silo.startedAt.toISOString(), load: load ?? null };
}
