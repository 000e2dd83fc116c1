// Plays one generated program on a simulated cluster of real silos: undisturbed, then with a cancel
// or a resume at each of its points and a fork at some, and then with a kill or a drain at each. It
// judges every play, and may then delete them all.

import { type Client, ClosedError, ConflictError, JobRunError, type RunHandle } from 'windrow';
import { replayHistory } from 'windrow/testing';
import { addressOf, ignore, sleep } from '#core';
import { unpackRun } from '../../packages/jobs/src/history/earlier.js';
import { isAtRest } from '../../packages/jobs/src/stored/record.js';
import { unpackEnvelope } from '../../packages/runtime/src/commit/envelope.js';
import { type SiloNode, SimulatedCluster } from '../simulation/cluster.js';
import { Machine, World } from '../simulation/world.js';
import { deleteAll, type Forked, forkAt, isFrom } from './operations.js';
import { Book, generate, hosting, type Play, type Program, plays, roots } from './programs.js';

type Action = 'none' | 'cancel' | 'resume' | 'fork';

export interface Report {
  cases: number;
  forks: number;
  /** How many plays ended in each status, which shows that the generator reaches them all. */
  ends: Record<string, number>;
  faults: string[];
}

const POINTS_MAX = 40;
const FORKS_MAX = 4;
const RESUMES_MAX = 40;
const HUNG_AFTER_MS = 600_000;

class Case implements Play {
  readonly effects: Play['effects'] = [];
  readonly down: Set<string>;
  points = 0;
  result: unknown;
  status = 'unfinished';
  /** The cancel was sent before the run was let past its last wait. */
  isCanceled = false;
  onEnd = ignore;
  forked: Forked | undefined;
  private isLate = false;
  private acting: Promise<unknown> | undefined;
  private readonly run: RunHandle;

  constructor(
    readonly key: string,
    readonly program: Program,
    readonly mayCrash: boolean,
    readonly pause: (ms: number) => Promise<void>,
    private readonly client: Client,
    down: string[],
    private readonly action: Action,
    private readonly at: number,
  ) {
    this.down = new Set(action === 'fork' && at % 2 === 0 ? [] : down);
    this.run = client.jobs.get(key);
    plays.set(key, this);
  }

  onPoint(): void {
    if (this.points++ !== this.at || this.action === 'none' || this.action === 'fork') return;
    this.acting = this.pause(0).then(() =>
      this.action === 'cancel' ? this.cancel() : this.resumeAll(),
    );
  }

  /** As an operator would: resumes all, mends and resumes, and gives a saga up, at last or at once. */
  async play(root: (typeof roots)[number]): Promise<void> {
    const ending = new Promise<void>((resolve) => {
      this.onEnd = resolve;
    });
    await this.client.jobs.trigger(root, this.key, { id: this.key });
    const sendEnd = async (): Promise<void> => {
      await this.acting;
      // A race's loser may have a shield open, and until it closes the run goes on.
      if (this.isCanceled) await this.pause(HUNG_AFTER_MS / 10);
      this.isLate = true;
      await this.run.send('end');
    };
    void ending.then(sendEnd).catch(refusal);
    void this.pause(this.at % 30)
      .then(() => Promise.all([0, 1].map(() => this.run.send('go', 0, { idempotencyKey: 'go' }))))
      .catch(refusal);
    for (let failures = 0; failures < RESUMES_MAX; failures++) {
      await this.awaitEnd(this.run);
      if (this.action === 'fork' && failures === 0 && (await this.fork())) break;
      if (this.status !== 'failed' || /left its history|unrecorded/.test(String(this.result)))
        break;
      if (failures > 0) this.down.clear();
      if (this.program.mode === 'saga' && this.at % 3 === 1) await this.cancel();
      else if (failures === 0) await this.resumeAll();
      else if (failures === 1 || this.program.mode === 'forward')
        await this.run.resume().catch(refusal);
      else await this.cancel();
    }
    await this.acting;
    if (this.status === 'failed') throw new Error(`${this.key} never ends: ${this.result}`);
  }

  private async awaitEnd(run: RunHandle): Promise<void> {
    try {
      this.result = await run.result();
      this.status = 'succeeded';
    } catch (error) {
      if (!(error instanceof JobRunError)) throw error;
      this.status = error.status;
      this.result = error.message;
    }
  }

  /** A fork that has taken a failure along is given up. */
  private async fork(): Promise<boolean> {
    this.down.clear();
    this.forked = await forkAt(this.run, ((this.at * 0.618) % 1) ** 0.7);
    const run = this.forked?.run;
    if (!run) return false;
    await run.send('end').catch(refusal);
    await this.awaitEnd(run);
    if (/left its history|unrecorded/.test(String(this.result)))
      throw new Error(`${this.key}: ${this.result}`);
    while (this.status === 'failed') await run.cancel().then(() => this.awaitEnd(run));
    return true;
  }

  async judge(root: (typeof roots)[number], isDead: (host: unknown) => boolean): Promise<string[]> {
    const entries = await this.client.grain(Book, this.key).read();
    // A crash may cut off a record or a plain job after its effect, and then it is done again.
    const outside = this.effects.filter(
      ([name, , host], at) =>
        !isDead(host) || !this.effects.slice(at + 1).some(([other]) => other === name),
    );
    const effects = [...entries, ...outside];
    const names = effects.map(([name]) => name).sort();
    const expected = [...this.program.root.expects(''), 'late:'].sort();
    const isForward =
      this.program.mode === 'forward' && !this.isCanceled && this.action !== 'cancel';
    const run = this.forked?.run ?? this.run;
    const isRepeated = (name: string, at: number): boolean =>
      name === names[at + 1] &&
      (!this.forked || name === names[at + 2] || this.forked.shared.some((it) => isFrom(it, name)));
    const hasDoneAll =
      String([...new Set(names)]) === String(expected) && this.result === expected.length - 1;
    const isQueried = this.at % 4 === 1 && this.status === 'succeeded';
    const answers = isQueried ? [await run.query('count'), await run.query('count')] : [];
    const history = this.at % 16 === 2 ? await run.history() : [];
    const mismatch =
      this.at % 16 === 2 && (await replayHistory(root, history).catch((error) => error));
    return Object.entries({
      'an effect was repeated': names.some(isRepeated),
      'a keyed event came twice':
        history.filter((it) => it.type === 'event' && it.name === 'go').length > 1,
      [`queries gave ${answers}`]: answers.some((it) => it !== this.result),
      'money was lost':
        this.program.mode === 'saga' &&
        !this.forked &&
        effects.reduce((sum, [, cents]) => sum + cents, 0) !== 0,
      'a cancel was lost':
        this.isCanceled && (names.includes('late:') || this.status !== 'canceled'),
      'it did not do what it had to':
        isForward &&
        !hasDoneAll &&
        !(this.forked && this.at % 2 === 1 && this.status === 'canceled'),
      [`its history does not replay: ${mismatch}`]: mismatch,
    }).flatMap(([fault, isSo]) =>
      isSo ? `${this.key}: ${fault} (${this.status}, ${this.result}; ${names})` : [],
    );
  }

  private async cancel(): Promise<void> {
    this.isCanceled ||= !this.isLate;
    await this.run.cancel();
  }

  /** Children first. */
  private async resumeAll(id = this.key): Promise<void> {
    const { jobs } = this.client;
    for await (const child of jobs.list({ parentId: id, status: 'failed' }))
      await this.resumeAll(child.id);
    await jobs.get(id).resume().catch(refusal);
  }
}

function refusal(error: unknown): void {
  if (!(error instanceof ConflictError || error instanceof ClosedError)) throw error;
}

export async function playSeed(seed: number): Promise<Report> {
  const world = new World(seed);
  const report: Report = { cases: 0, forks: 0, ends: {}, faults: [] };
  const onLog = (_: unknown, line: string): void => void report.faults.push(`logged ${line}`);
  const cluster = new SimulatedCluster(world, {
    level: 'error',
    onLog,
    onEffect: ignore,
    onAlone: ignore,
  });
  const clock = new Machine(world, 'test');
  const pause = (ms: number): Promise<void> => sleep(clock, ms);
  const program = generate(world, seed % 3 === 0 ? 'forward' : 'saga');
  const down = [4, 6].map((count) => `to${Math.floor(world.fraction() * count)}`);
  const root = world.pick(roots);
  const all: Case[] = [];
  const hosts = new Map<SiloNode, object>();
  const addSilo = async (): Promise<void> => {
    const services = {};
    cluster.hosting = { ...hosting, services };
    hosts.set(await cluster.addSilo(), services);
  };

  async function rest(): Promise<void> {
    for (let pauseMs = 20; (await unsettled(cluster)).length > 0; pauseMs *= 2)
      await pause(pauseMs);
  }

  async function playAll(): Promise<void> {
    await addSilo();
    if (world.chance(0.3)) await addSilo();
    const { client } = await cluster.addClient();
    const play = async (action: Action, at: number, mayCrash = false): Promise<Case> => {
      const key = `${action}@${at}${mayCrash ? '!' : ''}`;
      const one = new Case(key, program, mayCrash, pause, client, down, action, at);
      all.push(one);
      await one.play(root);
      return one;
    };
    const since = world.time;
    const points = Array.from(
      { length: Math.min(POINTS_MAX, (await play('none', 0)).points + 1) },
      (_, at) => at,
    );
    const tookMs = Math.min(world.time - since, 500);
    await Promise.all(points.flatMap((at) => [play('cancel', at), play('resume', at)]));
    await Promise.all(points.slice(0, FORKS_MAX).map((at) => play('fork', at + 1)));
    await rest();

    // They start one after another, so that one fault finds each at another point.
    const staggered = points.map((at) =>
      pause((tookMs * at) / points.length).then(() =>
        play(world.pick(['none', 'none', 'cancel'] as const), at, true),
      ),
    );
    await pause(tookMs);
    const victim = world.pick(cluster.silos);
    const leaving = world.chance(0.5)
      ? cluster.kill(victim, world.chance(0.5))
      : cluster.drain(victim, world.pick([1, 5000]));
    await Promise.all([leaving, addSilo(), ...staggered]);

    await rest();
    const isDead = (host: unknown): boolean => host === hosts.get(victim);
    report.faults.push(...(await Promise.all(all.map((one) => one.judge(root, isDead)))).flat());
    if (seed % 5 === 0)
      report.faults.push(
        ...(await deleteAll(client.jobs)).map((id) => `${id} outlasted its delete`),
      );
  }

  let isOver = false;
  const onError = (error: unknown): void =>
    void report.faults.push(`threw ${(error as Error).stack}`);
  world.at(
    0,
    () =>
      void playAll()
        .catch(onError)
        .then(() => {
          isOver = true;
        }),
  );
  await world.runUntil(() => isOver || world.time > HUNG_AFTER_MS, onError);
  if (!isOver)
    report.faults.push(`it hangs: ${JSON.stringify((await unsettled(cluster)).slice(0, 3))}`);
  for (const silo of [...cluster.silos]) cluster.kill(silo, true);
  for (const { status } of all) report.ends[status] = (report.ends[status] ?? 0) + 1;
  report.forks = all.filter((one) => one.forked).length;
  report.cases = all.length;
  return report;
}

/** Runs that could still do something, or that wait for someone to resume them. */
async function unsettled({ database, store }: SimulatedCluster): Promise<object[]> {
  const keys = database.keys().filter((key) => key.startsWith('r$run/'));
  const records = await store.readRecords(
    keys.map((key) => addressOf('$run', key.slice('r$run/'.length))),
  );
  return records.flatMap((record, at) => {
    const { content } = unpackEnvelope(record?.body);
    const run = content && unpackRun(content);
    return run && !isAtRest(run)
      ? [{ key: keys[at], ...run, history: undefined, input: undefined, outcome: undefined }]
      : [];
  });
}

/** Prints each faulty seed and a summary, and gives how many there were. */
export async function playSeeds(from: number, count: number): Promise<number> {
  const since = performance.now();
  const ends: Report['ends'] = {};
  let [cases, forks, faultyCount] = [0, 0, 0];
  for (let seed = from; seed < from + count; seed++) {
    const report = await playSeed(seed);
    cases += report.cases;
    forks += report.forks;
    for (const [status, plays] of Object.entries(report.ends))
      ends[status] = (ends[status] ?? 0) + plays;
    if (report.faults.length === 0) continue;
    faultyCount++;
    console.log(`Seed ${seed} has ${report.faults.length} faults. First: ${report.faults[0]}`);
  }
  const seconds = Math.round((performance.now() - since) / 1000);
  console.log(
    `${count} programs, ${cases} cases, ${forks} forks, ${faultyCount} faulty programs, in ${seconds} s.`,
    ends,
  );
  return faultyCount;
}
