// What goes wrong. Each fault resolves once it has healed.

import { type Batch, ignore, siloIdOf, sleep } from '#core';
import { Account, Purse, registerType, Ticker } from '../checkers/app.js';
import type { History } from '../checkers/index.js';
import type { Node, SiloNode, SimulatedCluster } from './cluster.js';
import type { Machine } from './world.js';

export interface Scene {
  cluster: SimulatedCluster;
  history: History;
  /** Never frozen, skewed or cut off. */
  clock: Machine;
  /** The silo that it happens to, or near. */
  victim: SiloNode;
  durationMs: number;
  isGraceful: boolean;
}

/** A silo that has not heard of a loss answers reads for this long. */
const LEASE_MS = 1_100;

type Fault = (scene: Scene) => unknown;

/** These must fail no call and interrupt no run. */
export const GRACEFUL_FAULTS: Record<string, Fault> = {
  async drain({ cluster, victim, isGraceful }) {
    victim.isLeaving = true;
    const starting = cluster.addSilo();
    if (cluster.world.chance(0.5)) await starting;
    const timeoutMs = isGraceful ? 30_000 : cluster.world.pick([0, 10, 30_000]);
    await Promise.all([starting, cluster.drain(victim, timeoutMs)]);
  },

  async deploy({ cluster }) {
    if (cluster.isUpgraded) return;
    cluster.isUpgraded = true;
    for (;;) {
      const old = cluster.silos.find((silo) => !silo.isUpgraded && !silo.isLeaving);
      if (old === undefined) return;
      old.isLeaving = true;
      await cluster.addSilo();
      await cluster.drain(old, 30_000);
    }
  },

  fillHeap: (scene) => fill(scene, scene.victim.machine),

  async migrate({ cluster, history }) {
    const { world } = cluster;
    const { admin } = world.pick(cluster.clients).client;
    const grains = [
      ...[...history.registers].map((key) => [registerType(key), key] as const),
      ...[...history.accounts].map((key) => [Account, key] as const),
      ...[...history.purses].map((key) => [Purse, key] as const),
      ...[...history.tickers].slice(-2).map((key) => [Ticker, key] as const),
    ];
    const move = async ([type, key]: (typeof grains)[number]): Promise<void> => {
      // A record of the newer code cannot move to a silo that has the older.
      const to = world.pick(cluster.silos.filter((silo) => silo.isUpgraded === cluster.isUpgraded));
      if (to === undefined || world.chance(0.3)) await admin.deactivate(type, key);
      else await admin.migrate(type, key, to.client.id);
    };
    await Promise.all(grains.map((each) => move(each).catch(ignore)));
  },
};

export const FAULTS: Record<string, Fault> = {
  ...GRACEFUL_FAULTS,

  kill,

  /** Its last writes are delayed, and each lands just after another silo has claimed its record. */
  async killAndLandLate(scene) {
    const { store, past } = scene.cluster;
    const { life } = past;
    const apply = store.apply.bind(store);
    const delayed = new Set<Batch>();
    store.apply = (batch) => {
      if (siloIdOf(batch.writer) === scene.victim.client.id) {
        delayed.add(batch);
        return new Promise(ignore);
      }
      const outcomes = apply(batch);
      const claimed = batch.operations.flatMap(({ kind, id }) => (kind === 'claim' ? id : []));
      for (const late of delayed) {
        if (!late.operations.some(({ id }) => claimed.includes(id))) continue;
        delayed.delete(late);
        void outcomes.then(() => past.life === life && apply(late));
      }
      return outcomes;
    };
    await sleep(scene.clock, 100);
    if (!scene.victim.machine.isDead) await kill(scene);
  },

  /** A crash that no peer hears of. */
  async losePower(scene) {
    const { cluster, victim } = scene;
    for (const { machine } of cluster.nodes) blockBoth(scene, victim.machine, machine);
    cluster.kill(victim, true);
    await Promise.all([cluster.addSilo(), wait(scene)]);
  },

  freeze(scene) {
    scene.victim.machine.freeze(scene.durationMs);
    return wait(scene);
  },

  freezeStore(scene) {
    scene.cluster.server.freeze(scene.durationMs);
    return wait(scene);
  },

  fillStore: (scene) => fill(scene, scene.cluster.server),

  cutPeers(scene) {
    scene.cluster.fabric.reset(anyNode(scene).machine, true);
  },

  loseStoreReplies({ cluster, victim }) {
    victim.connection.cut(cluster.world.between(1, 30), 'data');
  },

  cutStore(scene) {
    const lines = scene.cluster.world.pick(['data', 'leases', 'both'] as const);
    anyNode(scene).connection.cut(scene.durationMs, lines);
    return wait(scene);
  },

  restartStore(scene) {
    scene.cluster.past.life += 1;
    for (const { connection } of scene.cluster.nodes) connection.cut(scene.durationMs, 'both');
    return wait(scene);
  },

  rollBackStore: (scene) => scene.history.goBack(() => rollBack(scene)),

  /** Between the victim and some others, the store among them, one way or both. */
  partition(scene) {
    const { cluster, victim, durationMs } = scene;
    const { world, fabric } = cluster;
    for (const other of [cluster.server, ...cluster.nodes.map(({ machine }) => machine)]) {
      if (world.chance(0.5)) fabric.block(victim.machine, other, durationMs);
      if (world.chance(0.5)) fabric.block(other, victim.machine, durationMs);
    }
    return wait(scene);
  },

  /** The victim goes on serving its own callers, while the others evict it. */
  isolate(scene) {
    const { cluster, victim } = scene;
    blockBoth(scene, victim.machine, cluster.server);
    const others = cluster.world.chance(0.7) ? cluster.nodes : cluster.silos;
    for (const { machine } of others) blockBoth(scene, victim.machine, machine);
    return wait(scene);
  },

  /** For a while, or for good. */
  async jumpClock(scene) {
    const { world } = scene.cluster;
    const { machine } = anyNode(scene);
    machine.skewMs = world.pick([-1, 1]) * world.pick([60_000, 3_600_000, 8 * 86_400_000]);
    await wait(scene);
    if (world.chance(0.5)) machine.skewMs = 0;
  },

  skew(scene) {
    anyNode(scene).machine.skewMs = Math.round(scene.cluster.world.between(-2_000, 2_000));
  },
};

async function kill({ cluster, victim, clock }: Scene): Promise<void> {
  const { world } = cluster;
  cluster.kill(victim, world.chance(0.5));
  await sleep(clock, world.between(0, 1_500));
  await cluster.addSilo(world.chance(0.5) ? victim.machine.name : undefined);
}

/** The victim may die with the store, and leave only its peers to know what was lost. */
async function rollBack(scene: Scene): Promise<void> {
  const { cluster, victim, clock, durationMs } = scene;
  const { world } = cluster;
  const restore = cluster.past.backUp();
  await sleep(clock, world.pick([1, 3, 10, 30, durationMs]));
  restore();
  for (const { connection } of cluster.nodes) connection.cut(world.between(1, 300), 'both');
  await Promise.all([
    world.chance(0.4) && !victim.machine.isDead && kill(scene),
    sleep(clock, LEASE_MS),
  ]);
}

function anyNode({ cluster, victim }: Scene): Node {
  return cluster.world.chance(0.7) ? victim : cluster.world.pick(cluster.clients);
}

function blockBoth({ cluster, durationMs }: Scene, one: Machine, other: Machine): void {
  cluster.fabric.block(one, other, durationMs);
  cluster.fabric.block(other, one, durationMs);
}

async function fill(scene: Scene, machine: Machine): Promise<void> {
  machine.heapPressure = 1;
  await wait(scene);
  machine.heapPressure = 0;
}

function wait({ clock, durationMs }: Scene): Promise<void> {
  return sleep(clock, durationMs);
}
