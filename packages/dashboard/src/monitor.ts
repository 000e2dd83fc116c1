// Samples the cluster for as long as the dashboard runs. Every browser shares the one record.

import { messageOf } from '#core';
import type { Admin, SiloInfo } from '#windrow';
import { type Interval, perSecond, type Reading, sampleOf } from './rates.js';
import type { Overview, Silo, SiloEvent } from './wire.js';

const SAMPLE_PERIOD_MS = 2_000;
/** A quarter of an hour. */
const SAMPLES_MAX = 450;
const EVENTS_MAX = 50;

export class Monitor {
  readonly overview: Overview = { samples: [], silos: [], events: [], problem: null };
  readonly #admin: Admin;
  #readings = new Map<string, Reading>();
  #timer: NodeJS.Timeout | undefined;
  #isStopped = false;

  constructor(admin: Admin) {
    this.#admin = admin;
  }

  /** Resolves after the first sample, whether or not it succeeds. */
  async start(): Promise<void> {
    try {
      await this.#sample();
      this.overview.problem = null;
    } catch (error) {
      this.overview.problem = messageOf(error);
    }
    if (!this.#isStopped) this.#timer = setTimeout(() => this.start(), SAMPLE_PERIOD_MS).unref();
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  async #sample(): Promise<void> {
    const at = Date.now();
    const [silos, answers] = await Promise.all([this.#admin.silos(), this.#admin.stats()]);
    const intervals = new Map<string, Interval>();
    for (const stats of answers) {
      const reading = { at, stats };
      intervals.set(stats.id, [this.#readings.get(stats.id) ?? reading, reading]);
    }
    const { samples } = this.overview;
    const hasBaseline = this.#readings.size > 0 || silos.length === 0;
    if (hasBaseline && samples.push(sampleOf(at, [...intervals.values()])) > SAMPLES_MAX) {
      samples.shift();
    }
    this.#readings = new Map(
      silos.flatMap(({ id }) => {
        const reading = intervals.get(id)?.[1] ?? this.#readings.get(id);
        return reading ? [[id, reading]] : [];
      }),
    );
    this.#noteChanges(at, silos);
    this.#noteDeaths(new Set(answers.flatMap(({ evicted }) => evicted)));
    this.overview.silos = silos.map((silo) => describe(silo, intervals.get(silo.id)));
  }

  /** A peer may tell of an eviction a sample after the silo went. */
  #noteDeaths(evicted: Set<string>): void {
    for (const event of this.overview.events) {
      if (event.kind === 'left' && evicted.has(event.siloId)) event.kind = 'died';
    }
  }

  #noteChanges(at: number, silos: SiloInfo[]): void {
    const before = new Set(this.overview.silos.map(({ id }) => id));
    const events: SiloEvent[] = [];
    for (const { id, startedAt } of silos) {
      if (!before.delete(id)) events.push({ at: startedAt.getTime(), siloId: id, kind: 'joined' });
    }
    for (const siloId of before) events.push({ at, siloId, kind: 'left' });
    this.overview.events = [...events, ...this.overview.events]
      .sort((a, b) => b.at - a.at)
      .slice(0, EVENTS_MAX);
  }
}

function describe(silo: SiloInfo, interval: Interval | undefined): Silo {
  const load = interval && {
    callsPerSecond: perSecond([interval], (stats) => stats.calls),
    heapPressure: interval[1].stats.heapPressure,
    attemptsRunning: interval[1].stats.jobs.attemptsRunning ?? 0,
  };
  return { ...silo, startedAt: silo.startedAt.toISOString(), load: load ?? null };
}
