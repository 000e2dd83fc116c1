// Transactions that meet a fault at each of their steps, and a checker that must miss no mechanism.

import { afterEach, expect, test, vi } from 'vitest';
import {
  type Client,
  durable,
  Grain,
  grain,
  indexed,
  persistent,
  readOnly,
  StoredLog,
} from 'windrow';
import { ALL_PARTITIONS, addressOf, ignore } from '#core';
import { Lock } from '../../packages/runtime/src/activation/lock.js';
import { unpackEnvelope } from '../../packages/runtime/src/commit/envelope.js';
import { Annex, unpackAnnex } from '../../packages/runtime/src/record/annex.js';
import { Mailbox } from '../../packages/runtime/src/turns/mailbox.js';
import type { Node, SiloNode, SimulatedCluster } from './cluster.js';
import { type Focus, simulate } from './simulate.js';
import { stage } from './stage.js';

afterEach(() => vi.restoreAllMocks());

const events: string[] = [];

@grain('Box')
class Box extends Grain {
  @persistent @indexed count = 0;
  @persistent log = new StoredLog<string>();
  @persistent heard = 0;

  put() {
    this.count += 1;
    this.log.append('put');
    this.ctx.send(Box, this.ctx.key).hear();
    this.ctx.reminders.set('ring', { after: 1 });
  }
  hear() {
    this.heard += 1;
  }
  override onReminder() {
    this.hear();
  }
  override onDeactivate(reason: string) {
    events.push(`${this.ctx.key} ${reason}`);
  }
  @readOnly async all() {
    return `${this.count} ${(await this.log.list()).length} ${this.heard}`;
  }
}

const [NOTHING, ONCE] = ['0 0 0', '1 1 2'];
/** Of each transaction: one on the first silo, and two on the second, which decides if it has no key. */
const boxesOf = (id: number) => [`${id}a`, `${id}b`, `${id}c`];
const fill = async (tx: Pick<Client, 'grain'>, id: number) => {
  for (const key of boxesOf(id)) await tx.grain(Box, key).put();
};
const filling = durable('Fill', (ctx, id: number) => ctx.transaction('fill', (tx) => fill(tx, id)));

async function setUp(cluster: SimulatedCluster, count: number) {
  cluster.hosting = { grains: [Box], jobs: [filling], jobConcurrency: 256, rebalance: false };
  cluster.fabric.latencyMs = 1;
  const silos = [await cluster.addSilo(), await cluster.addSilo(), await cluster.addSilo()];
  const [caller, { client }] = [await cluster.addClient(), await cluster.addClient()];
  const ids = [...Array(count).keys()];
  const place = async (key: string, at: number) => {
    await client.admin.migrate(Box, key, silos[Math.min(at, 1)]?.client.id as string);
    await caller.client.grain(Box, key).all();
  };
  await Promise.all(ids.flatMap((id) => boxesOf(id).map(place)));
  const keys = ids.flatMap(boxesOf);
  const annexes = async () => {
    const records = await cluster.store.readRecords(keys.map((key) => addressOf('Box', key)));
    return records.map((record) => unpackAnnex(unpackEnvelope(record?.body).annex));
  };
  const read = (id: number, timeout = 30_000) =>
    Promise.all(boxesOf(id).map((key) => client.grain(Box, key, { timeout }).all()));
  return { silos, caller, client, ids, annexes, read };
}

const COUNT = 56;
/** No more than one message takes, and in all more than one transaction does. */
const GAP_MS = 1;
const FROZEN_MS = 14_000;

test.each([
  ['caller', 'killed'],
  ['caller', 'frozen'],
  ['participant', 'killed'],
  ['participant', 'frozen'],
  ['decider', 'killed'],
  ['decider', 'frozen'],
  ["keys' silo", 'killed'],
  ["keys' silo", 'frozen'],
])('a %s that is %s at each step leaves all or nothing, and no lock or intent', (role, fault) =>
  stage(async (cluster, wait) => {
    const { silos, caller, client, ids, annexes, read } = await setUp(cluster, 3 * COUNT);
    const { world } = cluster;
    const told = new Map<number, unknown>();
    const ways = [
      (id: number) => caller.client.transaction((tx) => fill(tx, id)),
      (id: number) => caller.client.transaction((tx) => fill(tx, id), { idempotencyKey: `${id}` }),
      (id: number) => caller.client.jobs.run(filling, id, { id: `${id}` }),
    ];
    // Each starts a little after the last of its kind, so the fault finds one at every step.
    for (const id of ids) {
      const start = () =>
        ways[id % 3]?.(id).then(
          () => told.set(id, 'ok'),
          (error) => told.set(id, error.code),
        );
      world.at(world.time + Math.floor(id / 3) * GAP_MS, start);
    }
    await wait(COUNT * GAP_MS);
    const before = await annexes();
    expect([told.get(0), told.get(1), told.get(2), told.get(3 * COUNT - 3)]).toEqual([
      'ok',
      'ok',
      'ok',
      undefined,
    ]);
    expect(before.some(([, intent]) => intent) && before.some(([notes]) => notes.length)).toBe(
      true,
    );

    const victim = [caller, ...silos][
      ['caller', 'participant', 'decider', "keys' silo"].indexOf(role)
    ] as Node;
    if (fault === 'frozen') victim.machine.freeze(FROZEN_MS);
    else if (victim !== caller) cluster.kill(victim as SiloNode, true);
    else {
      victim.machine.isDead = true;
      cluster.fabric.reset(victim.machine, true);
    }
    // A caller holds no grain for more than a few seconds.
    if (victim === caller) await Promise.all(ids.map((id) => read(id, 4_000)));
    await wait(fault === 'frozen' ? FROZEN_MS + 3_000 : 9_000);

    // Before any call wakes a grain.
    expect((await annexes()).filter((annex) => annex.flat().length > 0)).toEqual([]);
    const until = world.now() + 60_000;
    expect(await cluster.store.readDue({ partitions: ALL_PARTITIONS, until, limit: 9 })).toEqual(
      [],
    );
    for (const silo of cluster.silos) expect(silo.client.stats().transactions.locked).toBe(0);
    const listed = await client.grains.page(Box, { where: { count: 1 }, limit: 1_000 });
    const found = await Promise.all(ids.map((id) => read(id)));
    const isDead = victim === caller && fault === 'killed';
    for (const [id, boxes] of found.entries()) {
      const mayBeLost = isDead
        ? told.get(id) !== 'ok'
        : id % 3 === 0 && told.get(id) === 'OUTCOME_UNKNOWN';
      if (!mayBeLost) expect([id, told.get(id)]).toEqual([id, 'ok']);
      expect(mayBeLost ? [ONCE, NOTHING] : [ONCE]).toContain(boxes[0]);
      expect(boxes).toEqual(Array(3).fill(boxes[0]));
    }
    expect(listed.items.length).toBe(found.flat().filter((box) => box === ONCE).length);
  }),
);

test('a grain that has prepared serves nothing until it knows, and its abort is an undo', () =>
  stage(async (cluster, wait) => {
    const { silos, caller, client, annexes, read } = await setUp(cluster, 1);
    const [first, second] = silos as [SiloNode, SiloNode];
    events.length = 0;
    cluster.fabric.block(first.machine, second.machine, 8_000);
    caller.client.transaction((tx) => fill(tx, 0), { timeout: 500 }).catch(ignore);
    // The votes are lost, but the way there is open.
    await wait(6_000);
    const { state, lock } = await client.admin.inspect(Box, '0a');
    expect([state, lock?.isPrepared, (await annexes())[0]?.length]).toEqual([undefined, true, 2]);
    await expect(read(0, 500)).rejects.toMatchObject({ code: 'CALL_TIMEOUT' });
    expect(await read(0)).toEqual(Array(3).fill(NOTHING));
    expect(events.toSorted()).toEqual(['0a undo', '0b undo', '0c undo']);
  }));

test('a transaction that outlasts the lease of its locks keeps them, and a drain ends that', () =>
  stage(async (cluster, wait) => {
    const { silos, caller, read } = await setUp(cluster, 2);
    let attempts = 0;
    const slowly = (id: number) =>
      caller.client.transaction(async (tx) => {
        attempts += 1;
        await fill(tx, id);
        await wait(8_000);
      });
    await slowly(0);
    expect(attempts).toBe(1);
    const again = slowly(1);
    await wait(100);
    const { time } = cluster.world;
    await cluster.drain(silos[0] as SiloNode, 30_000);
    expect(cluster.world.time - time).toBeLessThan(4_000);
    await again;
    await wait(100);
    expect([attempts, await read(0), await read(1)]).toEqual([
      3,
      ...Array(2).fill(Array(3).fill(ONCE)),
    ]);
  }));

test('a decision that rides behind an intent which the store puts off goes again after it', () =>
  stage(async (cluster) => {
    const { caller, client } = await setUp(cluster, 1);
    const apply = cluster.store.apply.bind(cluster.store);
    const spy = vi.spyOn(cluster.store, 'apply').mockImplementation(async (batch) => {
      if (!batch.operations.some((it) => it.kind === 'commit' && it.isConditional))
        return apply(batch);
      expect(batch.operations.map(({ id }) => id)).toEqual(['Box/0b', 'Box/0c']);
      spy.mockRestore();
      return ['full', 'refused'];
    });
    await caller.client.transaction(async (tx) => {
      for (const key of ['0b', '0c']) await tx.grain(Box, key).put();
    });
    expect(vi.isMockFunction(cluster.store.apply)).toBe(false);
    for (const key of ['0b', '0c']) expect(await client.grain(Box, key).all()).toMatch(/^1 1/);
  }));

test('an old transaction waits out one younger holder, and not each of hundreds', () =>
  stage(async (cluster, wait) => {
    const { caller, client, ids } = await setUp(cluster, 100);
    const { world } = cluster;
    let tookMs = 0;
    const audit = client.transaction(async (tx) => {
      await tx.grain(Box, '0a').all();
      await wait(100);
      const { time } = world;
      for (const id of ids) await tx.grain(Box, `${id}b`).all();
      tookMs = world.time - time;
    });
    await wait(20);
    // Each holds a grain that the audit will need, and waits for it on another silo.
    const blocked = ids.map((id) =>
      caller.client.transaction(async (tx) => {
        for (const key of [`${id}b`, '0a']) await tx.grain(Box, key).all();
      }),
    );
    await Promise.all([audit, ...blocked]);
    expect(tookMs).toBeLessThan(ids.length * 15);
  }));

const SABOTAGE: Record<string, () => unknown> = {
  /** Other turns run beside a transaction's. */
  lock() {
    const { count } = Mailbox.prototype;
    vi.spyOn(Mailbox.prototype, 'count').mockImplementation(function (this: Mailbox, turn, step) {
      if (turn.notes?.lock) turn.phase = step === 1 ? 'running' : 'ended';
      else count.call(this, turn, step);
    });
  },
  /** A grain votes with its changes in memory alone. */
  prepare() {
    const { release } = Lock.prototype;
    const voted = new WeakSet<Lock>();
    vi.spyOn(Lock.prototype, 'prepare').mockImplementation(function (this: Lock, _, waiter) {
      voted.add(this);
      waiter.onDurable();
    });
    vi.spyOn(Lock.prototype, 'release').mockImplementation(function (this: Lock) {
      if (voted.has(this) && this.turn.isRunning) this.save();
      release.call(this);
    });
  },
  /** The decision is told, and is not stored. */
  decision: () => vi.spyOn(Annex.prototype, 'add').mockImplementation(ignore),
};

// Only a silo that dies shows what was not stored.
const KILLS: Focus = { fault: 'kill', isLong: false, only: 'transactions' };

test('transactions alone, through kills, break no promise', async () => {
  for (let seed = 1; seed <= 5; seed++)
    expect((await simulate(seed, undefined, KILLS)).violations).toEqual([]);
});

test.each(Object.entries(SABOTAGE))(
  'transactions without their %s are caught',
  async (_, takeOut) => {
    takeOut();
    for (let seed = 1; seed <= 100; seed++) {
      const { violations } = await simulate(seed, undefined, KILLS);
      vi.clearAllMocks();
      if (violations.some((violation) => /^(serializable|atomic|audit):/.test(violation))) return;
    }
    expect.unreachable('No seed noticed.');
  },
);
