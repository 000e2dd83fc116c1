// Plays one seed: callers, watchers, followers and background work on one grain, among faults.

import { type Interceptor, LogGapError } from 'windrow';
import { ignore, sleep } from '#core';
import type { History } from '../checkers/index.js';
import type { SimulatedCluster } from '../simulation/cluster.js';
import { FAULTS } from '../simulation/faults.js';
import { stage } from '../simulation/stage.js';
import { Machine } from '../simulation/world.js';
import { Board, OpenBoard, type Stagehand, type Step } from './grains.js';
import { Model } from './model.js';

const PLAY_MS = 3_000;
const CATCH_UP_MS = 120_000;
const FAULT_NAMES = 'drain kill killAndLandLate freeze cutPeers cutStore loseStoreReplies isolate';
const COMMON_STEPS: Step[] = ['change', 'change', 'change', 'pause', 'pause', 'save', 'throw'];

export interface Tally {
  values: number;
  entries: number;
  gaps: number;
  works: number;
}

/** Gives what the model found wrong. */
export async function playSeed(seed: number, tally: Tally): Promise<string[]> {
  const model = new Model();
  await stage((cluster) => new Play(cluster, model, tally).run(), ignore, 2 * CATCH_UP_MS, seed);
  return model.faults;
}

class Play {
  readonly #clock: Machine;
  readonly #type: typeof Board;
  readonly #rareSteps: Step[];
  readonly #readers = new Map<string, { isUpToDate(): boolean }>();
  #isOver = false;
  #lastNumber = 0;

  constructor(
    readonly cluster: SimulatedCluster,
    readonly model: Model,
    readonly tally: Tally,
  ) {
    const { world } = cluster;
    this.#clock = new Machine(world, 'play');
    this.#type = world.pick([Board, OpenBoard]);
    this.#rareSteps = (['trim', 'clear', 'stop'] as const).filter(() => world.chance(0.3));
    model.mayLoseWork = this.#rareSteps.some((step) => step !== 'trim');
  }

  async run(): Promise<void> {
    const { cluster, model } = this;
    await this.#setUp();
    const loops = [this.#call, this.#call, this.#call, this.#startWork, this.#upset].map((act) =>
      this.#repeat(act),
    );
    for (const method of ['look', 'lookDeep', 'lookNow'] as const) void this.#watch(method);
    for (const _ of [1, 2]) void this.#follow();
    await sleep(this.#clock, PLAY_MS);
    this.#isOver = true;
    await Promise.all(loops);
    const behind = () => [...this.#readers].filter(([, reader]) => !reader.isUpToDate());
    const until = cluster.world.time + CATCH_UP_MS;
    while ((model.last.work !== undefined || behind().length > 0) && cluster.world.time < until) {
      await sleep(this.#clock, 100);
    }
    for (const [name] of behind()) model.faults.push(`${name} never caught up.`);
    model.check(model.last.work === undefined, 'The work never ended.');
    this.tally.works += model.last.done.length;
  }

  async #setUp(): Promise<void> {
    const { cluster, model } = this;
    const { world, store } = cluster;
    const services: Stagehand = {
      pause: () => this.#pause(30),
      chance: (probability) => !this.#isOver && world.chance(probability),
      nextStamp: () => ++this.#lastNumber,
      report: (fault) => model.faults.push(fault),
    };
    const dawdle: Interceptor = async (_, next) => {
      if (world.chance(0.3)) await this.#pause(3);
      return next().finally(() => world.chance(0.3) && this.#pause(3));
    };
    const interceptors = world.chance(0.3) ? [dawdle] : [];
    cluster.hosting = { grains: [Board, OpenBoard], jobs: [], services, interceptors };
    const apply = store.apply.bind(store);
    store.apply = async (batch) => {
      const outcomes = await apply(batch);
      for (const [at, it] of batch.operations.entries()) {
        if (it.kind === 'commit' && it.id.endsWith('Board/a') && outcomes[at] === 'done')
          model.onCommit(it);
      }
      return outcomes;
    };
    for (const _ of [1, 2]) await Promise.all([cluster.addSilo(), cluster.addClient()]);
  }

  get #client() {
    return this.cluster.world.pick(this.cluster.clients).client;
  }

  async #repeat(act: () => Promise<unknown>): Promise<void> {
    while (!this.#isOver) await this.#pause(60).then(act);
  }

  readonly #call = (): Promise<unknown> => {
    const { world } = this.cluster;
    const idempotencyKey = world.chance(0.3) ? world.token(8) : undefined;
    if (world.chance(0.1)) return this.#transact();
    const board = this.#client.grain(this.#type, 'a', { idempotencyKey });
    return board[world.chance(0.2) ? 'playNow' : 'play'](this.#steps(0.03)).catch(ignore);
  };

  #transact(): Promise<unknown> {
    const keys = this.cluster.world.pick([['a'], ['a', 'other']]);
    const steps = this.#steps(0).filter((step) => step !== 'save');
    const transaction = this.#client.transaction(async (tx) => {
      for (const key of keys) await tx.grain(this.#type, key).play(steps);
    });
    return transaction.catch(ignore);
  }

  readonly #startWork = async (): Promise<unknown> => {
    const board = this.#client.grain(this.#type, 'a');
    await this.#pause(200);
    const heedsSignal = this.cluster.world.chance(0.5);
    return board.work(++this.#lastNumber, this.#steps(0), heedsSignal).catch(ignore);
  };

  readonly #upset = async (): Promise<unknown> => {
    const { cluster } = this;
    const { world } = cluster;
    await this.#pause(1_200);
    const { admin } = this.#client;
    const ownerId = await admin.locate(this.#type, 'a').catch(ignore);
    const anySilo = world.pick(cluster.silos);
    const victim = cluster.silos.find(({ client }) => client.id === ownerId) ?? anySilo;
    if (world.chance(0.4)) return admin.migrate(this.#type, 'a', anySilo.client.id).catch(ignore);
    const durationMs = world.pick([50, 500, 500, 12_000]);
    const scene = { cluster, victim, durationMs, clock: this.#clock, isGraceful: false };
    return FAULTS[world.pick(FAULT_NAMES.split(' '))]?.({ ...scene, history: {} as History });
  };

  async #watch(method: 'look' | 'lookDeep' | 'lookNow'): Promise<void> {
    const watcher = this.model.watcher(method);
    this.#readers.set(method, watcher);
    await this.#read(this.#client.watch(this.#type, 'a')[method](), (sight) => {
      watcher.see(sight);
      this.tally.values += 1;
    }).catch((error) => this.model.faults.push(`${method} failed: ${error}`));
  }

  async #follow(): Promise<void> {
    const name = `Follower ${++this.#lastNumber}`;
    const follower = this.model.follower(name);
    this.#readers.set(name, follower);
    const error = await this.#read(this.#client.follow(this.#type, 'a').entries(), (entry) => {
      follower.see(entry);
      this.tally.entries += 1;
    }).catch((thrown: unknown) => thrown);
    this.#readers.delete(name);
    if (!(error instanceof LogGapError)) return this.model.check(false, `${name} failed: ${error}`);
    follower.onGap();
    this.tally.gaps += 1;
    return this.#follow();
  }

  async #read<Item>(items: AsyncIterable<Item>, see: (item: Item) => void): Promise<void> {
    const { world } = this.cluster;
    const slowness = world.pick([0, 0, 0.1]);
    for await (const item of items) {
      see(item);
      if (world.chance(slowness)) await this.#pause(500);
    }
  }

  #steps(rareChance: number): Step[] {
    const { world } = this.cluster;
    const step = (): Step =>
      (world.chance(rareChance) && world.pick(this.#rareSteps)) || world.pick(COMMON_STEPS);
    return Array.from({ length: Math.ceil(world.between(0, 5)) }, step);
  }

  #pause(mostMs: number): Promise<void> {
    return sleep(this.#clock, this.cluster.world.between(0, mostMs));
  }
}
