// A whole cluster inside a test's process, on virtual time, with no server and no socket.

import { clearInterval, setInterval } from 'node:timers';
import { pino } from 'pino';
import {
  ALL_PARTITIONS,
  ClosedError,
  ConfigurationError,
  checkOptionNames,
  type DueEntry,
  type Duration,
  ignore,
  invalidOption,
  type Outcome,
  type Store,
  splitGrainId,
  toMilliseconds,
  toWholeNumber,
} from '#core';
import { clientSettings, type Environment, realRandom, type SiloRuntime } from '#runtime';
import { MemoryDatabase, openMemoryStore } from '#store-local';
import type { Client, Silo } from '#windrow';
import {
  assembleClient,
  assembleSilo,
  HOSTING_OPTION_NAMES,
  type HostingOptions,
  planSilo,
} from '#windrow/assemble';
import { VirtualClock, WatchedClock } from './clocks.js';
import { MemoryNetwork } from './memory-network.js';
import { Settler } from './settler.js';

export interface TestClusterOptions extends HostingOptions {
  /** How many silos to start. Default 1. */
  silos?: number | undefined;
  /** Where virtual time starts. Default: `Date.now()`. */
  now?: Date | number | undefined;
  /** Replay each durable job after every step. Default `true`. */
  alwaysReplay?: boolean | undefined;
}

interface Hosted {
  runtime: SiloRuntime;
  store: Store;
}

const CLUSTER = 'default';
const KEEP_ALIVE_MS = 2 ** 30;
const STOP_TIMEOUT_MS = 1_000;
const AFTER_EVERY_ID = '\u{10ffff}';
/** Each round wakes what the last one made due. */
const WAKE_ROUNDS_MAX = 100;

/**
 * Silos and a client in this process, with time that moves only in `advance`.
 *
 * @example
 * const cluster = await TestCluster.start({ grains: [Importer], silos: 3 });
 * await cluster.client.grain(Importer, 'a').start();
 * await cluster.advance('30d');
 * await cluster.stop();
 */
export class TestCluster {
  readonly #options: HostingOptions;
  readonly #alwaysReplay: boolean;
  readonly #systemClock = new WatchedClock();
  readonly #clock: VirtualClock;
  readonly #database = new MemoryDatabase(this.#systemClock);
  readonly #store = openMemoryStore(this.#database, CLUSTER);
  readonly #network = new MemoryNetwork((arrive) => this.#systemClock.defer(arrive));
  readonly #hosted = new Map<Silo, Hosted>();
  readonly #settler = new Settler(this.#systemClock, () => this.#runtimes());
  readonly #keepAlive = setInterval(ignore, KEEP_ALIVE_MS);
  #client: Client | undefined;
  #advancing: Promise<void> = Promise.resolve();
  #stopping: Promise<void> | undefined;

  private constructor(options: HostingOptions, now: number, alwaysReplay: boolean) {
    const logger = options.logger ?? pino({ name: 'windrow', level: 'warn' });
    // It goes by real time, so it would make a test's outcome depend on how fast that runs.
    this.#options = { rebalance: false, ...options, logger };
    this.#alwaysReplay = alwaysReplay;
    this.#clock = new VirtualClock(now, this.#systemClock);
  }

  static async start(options: TestClusterOptions = {}): Promise<TestCluster> {
    const names = [...HOSTING_OPTION_NAMES, 'silos', 'now', 'alwaysReplay'];
    checkOptionNames(options, names, 'TestCluster.start()');
    const { silos = 1, now = Date.now(), alwaysReplay = true, ...hosting } = options;
    const siloCount = toWholeNumber(silos, 'silos', 0);
    const startAt = now instanceof Date ? now.getTime() : now;
    if (!Number.isSafeInteger(startAt) || startAt < 0)
      throw invalidOption('now', 'a Date, from 1970 on', now);
    if (typeof alwaysReplay !== 'boolean')
      throw invalidOption('alwaysReplay', 'true or false', alwaysReplay);
    const cluster = new TestCluster(hosting, startAt, alwaysReplay);
    try {
      for (let count = 0; count < siloCount; count++) await cluster.addSilo();
      const settings = clientSettings(cluster.#options);
      cluster.#client = await assembleClient(settings, cluster.#environment(ignore));
    } catch (error) {
      await cluster.stop();
      throw error;
    }
    return cluster;
  }

  /** A client that is no silo, and so outlives any of them. */
  get client(): Client {
    return this.#client as Client;
  }

  /** The silos that are running, oldest first. */
  get silos(): Silo[] {
    return [...this.#hosted.keys()];
  }

  /** The virtual time, which grains and jobs see as `ctx.now()`. */
  now(): Date {
    return new Date(this.#clock.now());
  }

  /** Starts a silo with the cluster's options, and these in place of those of the same name. */
  async addSilo(options: HostingOptions = {}): Promise<Silo> {
    this.#checkRunning();
    checkOptionNames(options, HOSTING_OPTION_NAMES, 'addSilo()');
    const plan = planSilo({ ...this.#options, ...options }, this.#alwaysReplay);
    let started: Silo | undefined;
    const environment = this.#environment(() => this.#hosted.delete(started as Silo));
    const { silo, runtime } = await assembleSilo(plan, environment);
    started = silo;
    this.#hosted.set(silo, { runtime, store: environment.store });
    await this.#refreshViews();
    return silo;
  }

  /** Ends a silo as a crash would. The others have taken over its work when this resolves. */
  async kill(silo: Silo | undefined): Promise<void> {
    const hosted = this.#hosted.get(silo as Silo);
    if (hosted === undefined) {
      throw new ConfigurationError('kill() takes a silo that is running: one of cluster.silos.');
    }
    const { runtime, store } = hosted;
    const member = runtime.parts.tracker.view.member(runtime.id);
    await Promise.all([store.close(), runtime.kill()]);
    if (member !== undefined) await this.#store.membership.leave(member);
    await this.settle();
  }

  /** Moves virtual time on, stopping at each time when something is due until that is done. */
  async advance(duration: Duration): Promise<void> {
    const durationMs = toMilliseconds(duration, 'The duration of advance()');
    this.#checkRunning();
    this.#advancing = this.#advancing.catch(ignore).then(() => this.#advance(durationMs));
    await this.#advancing;
  }

  /**
   * Waits until all that needs no time to pass is done: one-way calls, messages, runs and whatever
   * is due. A turn or an attempt that waits a second for something else is left waiting.
   */
  async settle(): Promise<void> {
    await this.#refreshViews();
    await Promise.all(this.#runtimes().map(({ backfill }) => backfill.runIfDue()));
    await this.#finishDue();
  }

  /** Stops the silos, giving running work a second to end, and lets the process exit. */
  stop(): Promise<void> {
    this.#stopping ??= this.#stop();
    return this.#stopping;
  }

  async #stop(): Promise<void> {
    await Promise.all(this.#runtimes().map((runtime) => runtime.stop(STOP_TIMEOUT_MS)));
    await this.#client?.close();
    clearInterval(this.#keepAlive);
  }

  async #advance(durationMs: number): Promise<void> {
    const until = this.#clock.now() + durationMs;
    await this.settle();
    while (this.#clock.now() < until && this.#stopping === undefined) {
      const after = { at: this.#clock.now(), id: AFTER_EVERY_ID };
      const query = { partitions: ALL_PARTITIONS, until, after, limit: 1 };
      const [stored] = await this.#store.readDue(query);
      this.#clock.moveTo(Math.min(until, this.#clock.nextAt, stored?.at ?? Infinity));
      await this.#finishDue();
    }
    const extensions = this.#runtimes().flatMap((runtime) => [...runtime.extensions.values()]);
    await Promise.all(extensions.map((extension) => extension.housekeep?.()));
    await this.#finishDue();
  }

  /** Work in progress is always due, so this ends when waking changes nothing. */
  async #finishDue(): Promise<void> {
    let woken = new Set<string>();
    await this.#settler.settle();
    for (let round = 0; round < WAKE_ROUNDS_MAX; round++) {
      const query = { partitions: ALL_PARTITIONS, until: this.#clock.now(), limit: Infinity };
      const due = (await this.#store.readDue(query)).filter((entry) => !this.#isActive(entry));
      if (due.every(({ id }) => woken.has(id))) return;
      woken = new Set(due.map(({ id }) => id));
      await Promise.all(this.#runtimes().map(({ poller }) => poller.wakeDue().catch(ignore)));
      await this.#settler.settle();
    }
  }

  /** An active grain wakes by its own alarm. */
  #isActive({ id }: DueEntry): boolean {
    const { type, key } = splitGrainId(id);
    return this.#runtimes().some(({ records }) => records.find(type, key));
  }

  async #refreshViews(): Promise<void> {
    if (this.#stopping !== undefined) return;
    const refreshes = this.#runtimes().map(({ parts }) => parts.tracker.refresh());
    await Promise.allSettled([...refreshes, this.#client?.admin.silos()]);
  }

  #runtimes(): SiloRuntime[] {
    return [...this.#hosted.values()].map(({ runtime }) => runtime);
  }

  #checkRunning(): void {
    if (this.#stopping !== undefined) throw new ClosedError('This TestCluster has stopped.');
    // Fake timers mark what they have replaced.
    if ('clock' in process.nextTick || 'clock' in queueMicrotask) {
      throw new ConfigurationError(
        'A TestCluster cannot run while nextTick or queueMicrotask is faked. Give Jest ' +
          "doNotFake: ['nextTick', 'queueMicrotask'], or leave them out of Vitest's toFake.",
      );
    }
  }

  #environment(onClose: () => void): Environment {
    const store = openMemoryStore(this.#database, CLUSTER);
    const apply = store.apply.bind(store);
    store.apply = async (batch) => {
      if (batch.operations.some(({ kind }) => kind === 'commit')) this.#settler.noteCommit();
      return (await apply(batch)).map(withoutBlame);
    };
    return {
      store,
      network: this.#network,
      clock: this.#clock,
      systemClock: this.#systemClock,
      random: realRandom,
      heapPressure: () => 0,
      recoveryDelayMs: 0,
      checksEveryRead: true,
      onLifecycle: this.#settler.onLifecycle,
      close: (): Promise<void> => {
        onClose();
        return store.close();
      },
    };
  }
}

/** Only the test kills silos, however often, so no grain is held back or quarantined for it. */
function withoutBlame(outcome: Outcome): Outcome {
  return typeof outcome === 'object' && outcome.claimed ? { ...outcome, deaths: 0 } : outcome;
}
