// Plays one seed: a cluster under the audited load, a few faults, and then the checks.

import { hash } from 'node:crypto';
import { inspect } from 'node:util';
import { sleep } from '#core';
import { jobs } from '../checkers/app.js';
import { codeOf, labelOf } from '../checkers/history.js';
import { check, clear, drive, History } from '../checkers/index.js';
import type { Only } from '../checkers/operations.js';
import { type Node, type SiloNode, SimulatedCluster } from './cluster.js';
import { BURIAL_MS, buryLetters, checkChimes, chimeFrom } from './extras.js';
import { FAULTS, GRACEFUL_FAULTS } from './faults.js';
import { Machine, World } from './world.js';

export interface SeedResult {
  seed: number;
  violations: string[];
  /** The faults, each with its time and its victim. */
  faults: string[];
  operationCount: number;
  failedCount: number;
  simulatedMs: number;
  /** Of all that happened. It is the same each time that this seed runs on this code. */
  fingerprint: string;
}

/** Makes every fault of one kind, for a test that looks for what only that kind shows. */
export interface Focus {
  fault: string;
  isLong: boolean;
  /** The one kind of operation in the load. */
  only: Only;
}

const TIME_LIMIT_MS = 240_000;
const LETTERS_SHARE = 0.03;
const CRON_SHARE = 0.25;
/** Longer than the grace before an eviction. */
const LONG_FAULT_MS = 13_000;
const TRIPWIRE_PATIENCE_MS = 300;
const BUSY_MS = 350;
const DAY_MS = 86_400_000;
/** The errors that a silo logs only when it has a bug. */
const BUG_IN_LOG = /An activation failed|TypeError|RangeError/;

/** Seeds must be played one at a time. `trace` is given every fault and line of log. */
export function simulate(
  seed: number,
  trace?: (line: string) => void,
  focus?: Focus,
): Promise<SeedResult> {
  return new Simulation(seed, trace, focus).run();
}

class Simulation {
  readonly #seed: number;
  readonly #world: World;
  readonly #clock: Machine;
  /** It has only faults that must fail nothing. */
  readonly #isGraceful: boolean;
  readonly #hasLetters: boolean;
  readonly #cluster: SimulatedCluster;
  readonly #history = new History();
  readonly #violations: string[] = [];
  readonly #faults: string[] = [];
  /** The load is heavy around each fault, and light between them. */
  #busyUntil = BUSY_MS;
  readonly #trace: ((line: string) => void) | undefined;
  readonly #focus: Focus | undefined;

  constructor(seed: number, trace: ((line: string) => void) | undefined, focus?: Focus) {
    const effects = new Set<string>();
    let aloneCount = 0;
    this.#seed = seed;
    this.#trace = trace;
    this.#focus = focus;
    this.#world = new World(seed);
    this.#isGraceful = !focus && this.#world.chance(0.2);
    this.#hasLetters = this.#world.chance(LETTERS_SHARE);
    this.#clock = new Machine(this.#world, 'driver');
    this.#cluster = new SimulatedCluster(this.#world, {
      level: trace === undefined ? 'error' : 'debug',
      onLog: ({ name }, line) => {
        trace?.(this.#stamped(`${name} ${line.trim()}`));
        if (BUG_IN_LOG.test(line)) this.#violations.push(`log: ${line.trim()}`);
      },
      onAlone: (change) => {
        aloneCount += change;
        // A silo that was cut off may still be running an attempt whose permit has lapsed.
        if (aloneCount > 1 && this.#isGraceful) this.#violations.push('limits: two ran at once');
      },
      onEffect: (name) => {
        if (effects.has(name) && !this.#history.hasGoneBack)
          this.#violations.push(`once: the one-attempt job ${name} ran twice`);
        effects.add(name);
      },
    });
  }

  async run(): Promise<SeedResult> {
    const [world, { operations }] = [this.#world, this.#history];
    const onError = (error: unknown): void => {
      this.#violations.push(`uncaught: ${(error as Error)?.stack ?? error}`);
    };
    let isOver = false;
    const end = (): void => {
      isOver = true;
    };
    process.on('unhandledRejection', onError);
    world.at(0, () => void this.#play().catch(onError).finally(end));
    world.at(TIME_LIMIT_MS + (this.#hasLetters ? BURIAL_MS : 0), () => {
      const pending = operations.filter(({ outcome }) => outcome === 'pending').map(labelOf);
      this.#violations.push(`ends: out of time, waiting for ${pending.join(', ') || 'the faults'}`);
      end();
    });
    await world.runUntil(() => isOver, onError);
    for (const silo of [...this.#cluster.silos]) this.#cluster.kill(silo, true);
    await new Promise((resolve) => setImmediate(resolve));
    process.off('unhandledRejection', onError);
    const story = [world.eventCount, world.fraction(), this.#faults, operations];
    return {
      seed: this.#seed,
      violations: this.#violations,
      faults: this.#faults,
      operationCount: operations.length,
      failedCount: this.#history.failed.length,
      simulatedMs: Math.round(world.time),
      fingerprint: hash('sha256', JSON.stringify(story)).slice(0, 16),
    };
  }

  async #play(): Promise<void> {
    const [world, cluster, clock, history] = [
      this.#world,
      this.#cluster,
      this.#clock,
      this.#history,
    ];
    const isGraceful = this.#isGraceful;
    const hasLongFault = this.#focus?.isLong ?? (!isGraceful && world.chance(0.25));
    cluster.fabric.latencyMs = world.pick([0.2, 1, 4]);
    cluster.fabric.spikeShare = isGraceful ? 0 : world.pick([0, 0.002, 0.02]);
    const hasCron = world.chance(CRON_SHARE);
    if (hasCron) cluster.hosting = { jobs: [...jobs, chimeFrom(world.now())] };
    await Promise.all(Array.from({ length: world.pick([2, 2, 3]) }, () => cluster.addSilo()));
    const { client } = await cluster.addClient();
    if (this.#hasLetters) await buryLetters(history, client, clock);

    // A silo's own calls end with it, so a seed that allows no failure makes none of those.
    const callers = (): Node[] => (isGraceful ? cluster.clients : cluster.nodes);
    let isDone = false;
    const driving = drive({
      clients: () => callers().flatMap((node) => (node.machine.isFrozen ? [] : [node.client])),
      isDone: () => isDone,
      gapMs: () => (world.time < this.#busyUntil ? 12 : hasLongFault ? 200 : 70),
      // On the worst network, 200 transactions on five purses take longer than their timeout.
      inFlightMax: this.#focus?.only === 'transactions' ? 20 : 200,
      prefix: 'a',
      only: this.#focus?.only,
      history,
      clock,
      random: world,
    });
    await this.#causeFaults(isGraceful, hasLongFault);
    isDone = true;
    await driving;
    for (const operation of hasLongFault ? [] : history.failed) {
      if (codeOf(operation.error) !== 'CALL_TIMEOUT') continue;
      this.#violations.push(`ends: ${labelOf(operation)} timed out, though every fault was short`);
    }

    // A record of the newer code cannot be opened while its only silos are down.
    const allowedCodes = cluster.isUpgraded && !isGraceful ? ['INCOMPATIBLE'] : [];
    const options = { store: cluster.store, clock, isGraceful, allowedCodes };
    this.#violations.push(...(await check(history, client, options)));
    if (hasCron) this.#violations.push(...(await checkChimes(client)));
    if (this.#violations.length > 0 || !world.chance(0.25)) return;
    await clear(history, client);
    await this.#checkLeaks();
  }

  /** Each seed draws from a few kinds, so that two of a kind often meet. */
  async #causeFaults(isGraceful: boolean, hasLongFault: boolean): Promise<void> {
    const [world, cluster, clock, history] = [
      this.#world,
      this.#cluster,
      this.#clock,
      this.#history,
    ];
    const names = Object.keys(isGraceful ? GRACEFUL_FAULTS : FAULTS);
    const kinds = [world.pick(names), world.pick(names), world.pick(names)];
    const healing: unknown[] = [];
    const count = Math.floor(world.between(1, 6));
    for (let at = 0; at < count; at++) {
      if (world.chance(0.5)) await sleep(clock, world.between(0, 1_200));
      this.#busyUntil = world.time + BUSY_MS;
      await sleep(clock, world.between(at === 0 ? 150 : 0, BUSY_MS));
      const victim = world.pick(cluster.silos.filter(({ isLeaving }) => !isLeaving || !isGraceful));
      if (victim === undefined) continue;
      if (world.chance(0.6)) await this.#nextWriteOf(victim);
      if (victim.machine.isDead || (victim.isLeaving && isGraceful)) continue;
      const isLong = hasLongFault && (at === 0 || world.chance(0.2));
      const durationMs = Math.round(isLong ? LONG_FAULT_MS : world.between(10, 1_500));
      const name = this.#focus?.fault ?? world.pick(isLong ? LONG_KINDS : kinds);
      this.#faults.push(this.#stamped(`${name} ${victim.machine.name} ${durationMs} ms`));
      this.#trace?.(this.#faults.at(-1) as string);
      healing.push(FAULTS[name]?.({ cluster, history, clock, victim, durationMs, isGraceful }));
      if (isLong && world.chance(0.5)) await sleep(clock, world.between(9_000, LONG_FAULT_MS));
    }
    await Promise.all(healing);
    await sleep(clock, 300);
  }

  /** Faults are most telling while a write is under way. */
  #nextWriteOf({ machine }: SiloNode): Promise<void> {
    return new Promise((resolve) => {
      machine.tripwire = resolve;
      this.#clock.after(TRIPWIRE_PATIENCE_MS, resolve);
    });
  }

  /** Once markers and runs have had their time, the store holds nothing of the load. */
  async #checkLeaks(): Promise<void> {
    const { database } = this.#cluster;
    // A silo whose clock is far off would not follow the leaps below.
    for (const { machine } of this.#cluster.nodes) machine.skewMs = 0;
    // A claim that lands after its silo has ended and been swept stays until another silo leaves.
    if (this.#faults.some((fault) => /kill|losePower|drain|deploy|rollBack/.test(fault))) {
      await this.#cluster.drain(await this.#cluster.addSilo(), 1_000);
    }
    const left = (): string[] =>
      database.keys().filter((key) => /^[rwdi]/.test(key) && !KEPT.test(key));
    for (let round = 0; round < 40 && left().length > 0; round++) {
      this.#world.leapMs += 2 * DAY_MS;
      // Timers run on the monotonic clock, which has not leapt.
      for (const { runtime } of this.#cluster.silos) {
        for (const record of runtime.records.all()) record.onAlarm();
      }
      // Uneven, or a chore could always meet the lapse of the lease that each leap causes.
      await sleep(this.#clock, this.#world.between(400, 700));
    }
    for (const key of left().slice(0, 5)) {
      const value = inspect(database.mapOf('default').get(key), {
        breakLength: Infinity,
        depth: 0,
      });
      this.#violations.push(`leak: ${JSON.stringify(key)} holds ${value}`);
    }
  }

  #stamped(line: string): string {
    return `${this.#world.time.toFixed(1).padStart(8)} ${line}`;
  }
}

const LONG_KINDS = ['freeze', 'isolate', 'isolate', 'partition', 'cutStore', 'losePower'];
/** A queue's record says whether it is paused, and a schedule's when it is next due. */
const KEPT = /\$(queue|schedule)\//;
