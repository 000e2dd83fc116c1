// Subscriptions and background work, through the faults that take simulated time.

import { expect, test } from 'vitest';
import { background, Grain, grain, persistent, readOnly, StoredLog } from 'windrow';
import type { SiloNode, SimulatedCluster } from './cluster.js';
import { stage } from './stage.js';

let [evaluations, starts] = [0, 0];

@grain('Tape')
class Tape extends Grain {
  @persistent marks = new StoredLog<string>();

  mark(text: string) {
    this.marks.append(text);
  }
  trim(before: number) {
    this.marks.trim(before);
  }
  @readOnly length() {
    evaluations += 1;
    return this.marks.length;
  }
  @background async waitForEver() {
    starts += 1;
    await new Promise(() => {});
  }
}

async function begin(cluster: SimulatedCluster) {
  cluster.hosting = { grains: [Tape], jobs: [] };
  const [silo, node] = [await cluster.addSilo(), await cluster.addClient()];
  return { silo, node, client: node.client, tape: silo.client.grain(Tape, 'a') };
}

function collect<Item>(source: AsyncIterable<Item>) {
  const seen: Item[] = [];
  const read = async () => {
    for await (const item of source) seen.push(item);
  };
  return { seen, ended: read().catch((error: unknown) => error) };
}

test('a grain pushes to a subscriber whose own messages do not arrive', () =>
  stage(async (cluster, wait) => {
    const { silo, node, client, tape } = await begin(cluster);
    const watched = collect(client.watch(Tape, 'a').length());
    const followed = collect(client.follow(Tape, 'a').marks());
    await wait(500);
    cluster.fabric.block(node.machine, silo.machine, 10_000);
    for (let count = 0; count < 100; count++) await tape.mark('x').then(() => wait(10));
    await wait(500);
    expect(followed.seen).toHaveLength(100);
    expect(watched.seen).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
    await wait(12_000);
    expect(watched.seen.slice(8)).toEqual([100]);
  }));

test('a frozen subscriber is let go, and goes on when it wakes', () =>
  stage(async (cluster, wait) => {
    const { silo, node, client, tape } = await begin(cluster);
    const watched = collect(client.watch(Tape, 'a').length());
    const followed = collect(client.follow(Tape, 'a').marks());
    await wait(500);
    node.machine.freeze(60_000);
    evaluations = 0;
    for (let count = 0; count < 400; count++) await tape.mark('x');
    expect(evaluations).toBeLessThan(10);
    await wait(30_000);
    expect(silo.runtime.records.find('Tape', 'a')?.isCollectable).toBe(true);
    await wait(35_000);
    expect(watched.seen.at(-1)).toBe(400);
    expect(followed.seen.map(([position]) => position)).toEqual([...Array(400).keys()]);
  }));

test('a trim that lands during a read fails a follower that has a position, and no other', () =>
  stage(async (cluster, wait) => {
    const { client, tape } = await begin(cluster);
    for (const text of 'abc') await tape.mark(text);
    const readRows = cluster.store.readRows.bind(cluster.store);
    cluster.store.readRows = (...read) => tape.trim(2).then(() => readRows(...read));
    const logs = client.follow(Tape, 'a');
    const [placed, fresh] = [collect(logs.marks({ after: 0 })), collect(logs.marks())];
    await wait(1_000);
    expect([placed.seen, fresh.seen]).toEqual([[], [[2, 'c']]]);
    expect(await placed.ended).toMatchObject({ code: 'LOG_GAP' });
  }));

test('a follow fails if the store goes back, though the log grows past it again', () =>
  stage(async (cluster, wait) => {
    const { node, client, tape } = await begin(cluster);
    const watched = collect(client.watch(Tape, 'a').length());
    const followed = collect(client.follow(Tape, 'a').marks());
    await tape.mark('kept');
    const restore = cluster.past.backUp();
    await tape.mark('lost');
    await wait(500);
    node.machine.freeze(10_000);
    restore();
    for (const { connection } of cluster.nodes) connection.cut(10, 'both');
    await wait(5_000);
    for (const text of ['new', 'newer']) await tape.mark(text);
    expect(await followed.ended).toMatchObject({ code: 'LOG_GAP' });
    expect(followed.seen.map(([, text]) => text)).toEqual(['kept', 'lost']);
    await wait(5_000);
    expect(watched.seen.at(-1)).toBe(3);
  }));

test('background work that never saves is not quarantined for kills that are far apart', () =>
  stage(
    async (cluster, wait) => {
      const { client } = await begin(cluster);
      await client.grain(Tape, 'a').waitForEver();
      for (let kills = 0; kills < 6; kills++) {
        await wait(65_000);
        const victim = cluster.silos[0] as SiloNode;
        await cluster.addSilo();
        cluster.kill(victim, false);
        await wait(2_000);
        expect(starts).toBe(kills + 2);
      }
    },
    undefined,
    500_000,
  ));
