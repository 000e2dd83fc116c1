// Silo processes on one store, each with a proxy before its port and another on its way to the
// store, and the faults that can be dealt to them. Each fault is over when its promise resolves.

import { setTimeout as delay } from 'node:timers/promises';
import { pino } from 'pino';
import { ProcessCluster, type ProcessSilo } from 'windrow/testing';
import type { History } from '../checkers/index.js';
import { AUDITED_APP } from './audit.js';
import { startProxy, type TestProxy } from './proxy.js';
import { freePort, LOOPBACK, waitUntil } from './redis-process.js';
import { RIG_STORES, type RigStore, type RigStoreKind } from './rig-stores.js';

export interface RiggedSilo {
  process: ProcessSilo;
  fromPeers: TestProxy;
  toStore: TestProxy;
}

/** How long a passing fault lasts: longer than a lease, and shorter than the grace. */
export const HOLD_MS = 2_000;

export class Rig {
  readonly store: RigStore;
  readonly cluster: ProcessCluster;
  /** Oldest first. */
  readonly silos: RiggedSilo[] = [];
  readonly #proxies = new Set<TestProxy>();

  private constructor(store: RigStore, cluster: ProcessCluster) {
    this.store = store;
    this.cluster = cluster;
  }

  static async start(siloCount: number, kind: RigStoreKind = 'redis'): Promise<Rig> {
    const store: RigStore = await RIG_STORES[kind]();
    const cluster = await ProcessCluster.start({
      module: AUDITED_APP,
      silos: 0,
      store: store.target,
      options: { collectAfter: '20s' },
      clientOptions: { logger: pino({ level: 'silent' }) },
    });
    const rig = new Rig(store, cluster);
    await Promise.all(Array.from({ length: siloCount }, () => rig.#add()));
    return rig;
  }

  /** Ends a silo, and then starts another. */
  async replace(
    silo: RiggedSilo,
    how: 'kill' | 'stop',
    meanwhile?: () => Promise<void>,
  ): Promise<void> {
    await Promise.all([this.cluster[how](silo.process), meanwhile?.()]);
    this.silos.splice(this.silos.indexOf(silo), 1);
    for (const proxy of [silo.fromPeers, silo.toStore]) {
      this.#proxies.delete(proxy);
      await proxy.stop();
    }
    await this.#add();
  }

  untilEvicted({ process: { id } }: RiggedSilo): Promise<void> {
    return waitUntil(`silo ${id} is evicted`, async () => {
      return (await this.cluster.client.admin.silos()).every((member) => member.id !== id);
    });
  }

  untilWhole(): Promise<void> {
    return waitUntil('every silo is active, and no other is a member', async () => {
      const members = await this.cluster.client.admin.silos();
      return members.length === this.silos.length && members.every((it) => it.status === 'active');
    });
  }

  async stop(): Promise<void> {
    await this.cluster.stop();
    await Promise.all([...this.#proxies, this.store].map((each) => each.stop()));
  }

  async #add(): Promise<void> {
    const port = await freePort();
    const [fromPeers, toStore] = [await startProxy(port), await startProxy(this.store.server.port)];
    this.#proxies.add(fromPeers).add(toStore);
    const advertise = `${LOOPBACK}:${fromPeers.port}`;
    const store = this.store.targetVia(toStore);
    const process = await this.cluster.addSilo({ options: { port, advertise, store } });
    this.silos.push({ process, fromPeers, toStore });
  }
}

export type Fault = (rig: Rig, silo: RiggedSilo, history: History) => Promise<unknown>;

async function hold(
  begin: () => unknown,
  end: () => unknown,
  until = (): Promise<void> => delay(HOLD_MS),
): Promise<void> {
  await begin();
  await until();
  await end();
}

/** These end a silo's process. */
export const ENDINGS = {
  'a silo is killed': (rig, silo) => rig.replace(silo, 'kill'),
  'a silo is stopped': (rig, silo) => rig.replace(silo, 'stop'),
} satisfies Record<string, Fault>;

export const BRIEF_FAULTS = {
  'a silo is frozen': ({ cluster }, { process }) =>
    hold(
      () => cluster.freeze(process),
      () => cluster.thaw(process),
    ),
  "a silo's port is silent": (_rig, { fromPeers }) => hold(fromPeers.stall, fromPeers.heal),
  "a silo's port resets connections": (_rig, { fromPeers }) => hold(fromPeers.cut, fromPeers.heal),
  'the store is killed and restarted': ({ store: { server } }) => hold(server.kill, server.restart),
  'the store is frozen': ({ store: { server } }) => hold(server.freeze, server.thaw),
} satisfies Record<string, Fault>;

/** These need the proxy between a silo and the store, as does the second of `EVICTIONS`. */
export const STORE_CUTS = {
  'a silo is cut off from the store': (_rig, { toStore }) => hold(toStore.cut, toStore.heal),
  "the store's replies are lost": (_rig, { toStore }) => hold(toStore.dropReplies, toStore.heal),
} satisfies Record<string, Fault>;

/** Those that only the rig's kind of store can have. */
export function ownFaults({ store }: Rig): Record<string, Fault> {
  return Object.fromEntries(
    Object.entries(store.faults).map(([name, deal]) => [name, () => deal(hold)]),
  );
}

/** Resolves once every silo has joined a new epoch. */
async function rollBack(rig: Rig, victim?: RiggedSilo): Promise<void> {
  const { admin } = rig.cluster.client;
  const epochsOf = async (): Promise<(string | undefined)[]> =>
    (await admin.silos()).map(({ id }) => id.split('-')[0]);
  const [before] = await epochsOf();
  const restore = await rig.store.server.backUp();
  await delay(1_000);
  await (victim ? rig.replace(victim, 'kill', restore) : restore());
  await waitUntil('a new epoch begins', async () => (await epochsOf()).some((it) => it !== before));
  await rig.untilWhole();
}

export const ROLLBACKS = {
  'the store loses a second': (rig, _silo, history) => history.goBack(() => rollBack(rig)),
  'the store loses a second, and a silo dies with it': (rig, _silo, history) =>
    history.goBack(() => rollBack(rig, rig.silos.at(-1))),
} satisfies Record<string, Fault>;

export const EVICTIONS = {
  'a silo is frozen past its eviction': (rig, silo) =>
    hold(
      () => rig.cluster.freeze(silo.process),
      () => rig.cluster.thaw(silo.process),
      () => rig.untilEvicted(silo),
    ),
  'a silo hears nothing from the store past its eviction': (rig, silo) =>
    hold(silo.toStore.stall, silo.toStore.heal, () => rig.untilEvicted(silo)),
} satisfies Record<string, Fault>;

/** Every fault that this store is promised to survive. */
export function faultsFor(rig: Rig, kind: RigStoreKind): Record<string, Fault> {
  const common = { ...ENDINGS, ...BRIEF_FAULTS, ...ownFaults(rig) };
  if (kind !== 'redis-cluster') return { ...common, ...STORE_CUTS, ...EVICTIONS, ...ROLLBACKS };
  // One primary that goes back alone may leave the rest inconsistent.
  const frozen = 'a silo is frozen past its eviction';
  return { ...common, [frozen]: EVICTIONS[frozen] };
}
