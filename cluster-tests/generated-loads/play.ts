// Plays one generated load on a simulated cluster, with kills, drains, cut connections and a pause.

import type { Client, RunFilter, RunHandle, RunInfo } from 'windrow';
import { ignore, sleep } from '#core';
import { type SiloNode, SimulatedCluster } from '../simulation/cluster.js';
import { Machine, World } from '../simulation/world.js';
import {
  type Bench,
  DEBOUNCED,
  failFirst,
  generate,
  LOAD_MS,
  parent,
  SCHEDULED,
  Sender,
  type Trigger,
} from './load.js';
import { judge, type Seen, type Sent, type Span } from './model.js';

const HUNG_AFTER_MS = 600_000;
/** By then the cluster has got over any fault. */
const RECOVERY_MS = 20_000;
/** What ended so shortly before a kill may not have been stored. */
const UNSTORED_MS = 100;

class Play {
  readonly faults: string[] = [];
  readonly cluster: SimulatedCluster;
  private readonly clock: Machine;
  private readonly load;
  private readonly seen: Seen = { spans: [], sent: [], excuses: [] };
  private readonly spansOn = new Map<SiloNode, Span[]>();

  constructor(private readonly world: World) {
    const onLog = (_: unknown, line: string): void => void this.faults.push(`logged ${line}`);
    const observer = { level: 'error', onLog, onEffect: ignore, onAlone: ignore };
    this.cluster = new SimulatedCluster(world, observer);
    this.clock = new Machine(world, 'test');
    this.load = generate(world);
  }

  async play(): Promise<void> {
    const { world, cluster, load, seen } = this;
    for (let count = world.pick([1, 2, 3]); count > 0; count--) await this.addSilo();
    const { client } = await cluster.addClient();
    const input = { n: -1, tenant: '', region: '', workMs: 1300 };
    const schedule = { cron: '* * * * * *', overlap: 'skip', misfire: 'all', input } as const;
    await client.jobs.schedules.set('tick', SCHEDULED, schedule);
    const sending = Promise.all(load.triggers.map((trigger) => this.send(client, trigger)));
    await Promise.all([this.disturb(), this.pauseQueue(client), sending]);
    seen.sent = await sending;
    await client.jobs.schedules.delete('tick');
    this.faults.push(...judge(load, seen));
    await this.checkLists(client);
    await this.checkNothingIsLeft();
  }

  private pause(ms: number): Promise<void> {
    return sleep(this.clock, ms);
  }

  private async addSilo(): Promise<void> {
    const { clock, cluster, load, seen } = this;
    const own: Span[] = [];
    let node: SiloNode | undefined;
    const services: Bench = {
      work: async (job, runId, input) => {
        const span = { job, runId, input, from: clock.now(), to: clock.now() + input.workMs };
        if (!node?.machine.isDead && own.push(span)) seen.spans.push(span);
        const tries = seen.spans.filter((it) => it.runId === runId).length;
        await this.pause(input.workMs);
        failFirst(input, tries);
        return input.n;
      },
    };
    const { jobs, queues } = load;
    cluster.hosting = { jobs, queues, grains: [Sender], jobConcurrency: 256, services };
    node = await cluster.addSilo();
    this.spansOn.set(node, own);
  }

  private async send(client: Client, trigger: Trigger): Promise<Sent> {
    const { job, input, options, from, followUp } = trigger;
    await this.pause(trigger.atMs);
    const sentAt = this.clock.now();
    let run: RunHandle;
    if (from === 'client') run = await client.jobs.trigger(job, input, options);
    else if (from === 'job')
      run = client.jobs.get(await client.jobs.run(parent, [job, input, options]));
    else {
      const sender = client.grain(Sender, input.region, { idempotencyKey: `${input.n}` });
      run = client.jobs.get(await sender.send(job, input, options));
      await run.info();
    }
    if (followUp !== 'nothing') await this.pause(this.world.between(0, 100));
    if (followUp !== 'nothing') await run[followUp]();
    const knownAt = this.clock.now();
    await run.result().catch(ignore);
    return { ...trigger, sentAt, knownAt, info: await run.info() };
  }

  private async disturb(): Promise<void> {
    const { world, cluster, clock } = this;
    for (let count = world.pick([0, 1, 2, 3]); count > 0; count--) {
      await this.pause(world.between(0, LOAD_MS / 2));
      const [victim, fault] = [
        world.pick(cluster.silos),
        world.pick(['kill', 'kill', 'drain', 'cut']),
      ];
      this.seen.excuses.push([clock.now(), clock.now() + RECOVERY_MS]);
      if (fault === 'cut') cluster.fabric.reset(world.pick(cluster.nodes).machine, true);
      else await Promise.all([this.addSilo(), this.end(victim, fault === 'drain')]);
    }
  }

  private async end(victim: SiloNode, isGraceful: boolean): Promise<void> {
    const { world, cluster, clock } = this;
    if (isGraceful) return cluster.drain(victim, RECOVERY_MS / 2);
    // Just as a write of its own leaves or lands, where the most is in doubt.
    const tripped = new Promise<void>((resolve) => {
      victim.machine.tripwire = resolve;
    });
    await Promise.race([tripped, this.pause(50)]);
    cluster.kill(victim, world.chance(0.5));
    for (const span of this.spansOn.get(victim) ?? []) {
      span.wasCutOff = span.to > clock.now() - UNSTORED_MS;
      span.to = Math.min(span.to, clock.now());
    }
  }

  private async pauseQueue({ jobs }: Client): Promise<void> {
    if (!this.world.chance(0.4)) return;
    await this.pause(this.world.between(0, LOAD_MS));
    const from = this.clock.now();
    await jobs.queue('shared').pause();
    await this.pause(this.world.pick([100, 3000]));
    await jobs.queue('shared').resume();
    this.seen.excuses.push([from, this.clock.now()]);
  }

  private async checkLists({ jobs }: Client): Promise<void> {
    const { world, seen } = this;
    const check = async (filter: RunFilter, matches: (sent: Sent) => boolean): Promise<void> => {
      const listed: RunInfo[] = [];
      for await (const run of jobs.list(filter)) listed.push(run);
      const expected = new Set(seen.sent.filter(matches).map(({ info }) => info.id));
      if (listed.length !== expected.size || !listed.every(({ id }) => expected.has(id)))
        this.faults.push(`${JSON.stringify(filter)} lists ${listed.length} of ${expected.size}`);
    };
    await check({ job: DEBOUNCED }, ({ job }) => job === DEBOUNCED);
    for (const status of ['succeeded', 'canceled', 'pending'] as const) {
      const all = Object.entries(world.pick(seen.sent).options.tags ?? { odd: '1' });
      const tags = all.slice(0, world.pick([1, 2, 3]));
      const hasTags = ({ options }: Sent): boolean =>
        tags.every(([name, value]) => options.tags?.[name] === value);
      await check(
        { tags: Object.fromEntries(tags), status },
        (it) => hasTags(it) && it.info.status === status,
      );
    }
  }

  /** No row of a queue, and no record of a key. */
  private async checkNothingIsLeft(): Promise<void> {
    const left = (): string[] =>
      this.cluster.database
        .keys()
        .filter((key) => /^(w..\$queue|r\$debounce|r\$schedule)/s.test(key));
    const until = this.world.time + RECOVERY_MS;
    while (left().length > 0 && this.world.time < until) await this.pause(500);
    if (left().length > 0) this.faults.push(`left ${JSON.stringify(left().slice(0, 5))}`);
  }
}

/** Gives its faults. A seed always plays out the same way. */
export async function playSeed(seed: number): Promise<string[]> {
  const world = new World(seed);
  const play = new Play(world);
  const onError = (error: unknown): void =>
    void play.faults.push(`threw ${(error as Error).stack}`);
  let isOver = false;
  world.at(0, async () => {
    await play.play().catch(onError);
    isOver = true;
  });
  await world.runUntil(() => isOver || world.time > HUNG_AFTER_MS, onError);
  if (!isOver) play.faults.push('it hangs');
  for (const silo of [...play.cluster.silos]) play.cluster.kill(silo, true);
  return play.faults;
}

/** Prints each faulty seed and a summary, and gives how many there were. */
export async function playLoads(from: number, count: number): Promise<number> {
  const faulty: number[] = [];
  for (let seed = from; seed < from + count; seed++) {
    const [first] = await playSeed(seed);
    if (first !== undefined && faulty.push(seed)) console.log(`The load of seed ${seed}: ${first}`);
  }
  console.log(`${count} loads, ${faulty.length} faulty.`);
  return faulty.length;
}
