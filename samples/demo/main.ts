// `npm start`: three silo processes under load, and one is killed. Exits with 0 only if nothing
// was lost. It runs on the embedded store, or on the one that WINDROW_STORE names.

import { randomUUID } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { ProcessCluster, type ProcessSilo } from 'windrow/testing';
import { type Beat, fibonacci, Metronome } from './app.js';
import { Load } from './load.js';

const BEAT_MS = 250;
const LINE_MS = 500;
const PATIENCE_MS = 90_000;
const FIBONACCI = { n: 12, answer: 144 };

const startedAt = performance.now();

function say(text: string): void {
  console.log(`${((performance.now() - startedAt) / 1_000).toFixed(1).padStart(5)} s  ${text}`);
}

function verdict(isRight: boolean, text: string): boolean {
  console.log(`  ${isRight ? 'ok   ' : 'WRONG'}  ${text}`);
  return isRight;
}

/** Prints a line on the load every so often, until `isOver` says so. */
async function watch(load: Load, isOver: (lines: number) => unknown): Promise<void> {
  for (let lines = 1; load.errors.length === 0; lines++) {
    const [before, since] = [load.acknowledged, performance.now()];
    await delay(LINE_MS);
    const rate = Math.round(((load.acknowledged - before) * 1_000) / (performance.now() - since));
    const held = load.waitingLongerThan(LINE_MS * 0.8);
    const note = held === 0 ? '' : `, ${held} waiting`;
    say(`${rate.toLocaleString('en').padStart(9)} durable transfers a second${note}`);
    if (await isOver(lines)) return;
  }
  throw load.errors[0];
}

/** Whether each time of the reminder's grid was one tick, or was counted as missed by the next. */
function isOnGrid(beats: Beat[]): boolean {
  return beats
    .slice(1)
    .every(({ dueAt, missed }, at) => dueAt === (beats[at] as Beat).dueAt + BEAT_MS * (missed + 1));
}

async function demonstrate(cluster: ProcessCluster): Promise<boolean> {
  const { client } = cluster;
  for (const { id, pid } of cluster.silos) say(`Silo ${id} is process ${pid}.`);
  const metronome = client.grain(Metronome, 'demo');
  await metronome.start(BEAT_MS);
  const load = new Load(client);
  await watch(load, (lines) => lines === 4);
  const run = await client.jobs.trigger(fibonacci, FIBONACCI.n);
  say(`Fibonacci(${FIBONACCI.n}) has started, as a tree of durable runs.`);
  await watch(load, () => true);

  const victim = (await cluster.siloOf(Metronome, 'demo')) as ProcessSilo;
  await cluster.kill(victim);
  const killedAt = performance.now();
  say(`kill -9 ${victim.pid}: silo ${victim.id} is gone, and the reminder's grain was on it.`);
  await watch(load, async () => (await client.admin.silos()).every(({ id }) => id !== victim.id));
  say('The others have declared it dead, and take over its grains.');
  await watch(
    load,
    (lines) => lines >= 3 && load.waitingLongerThan(performance.now() - killedAt) === 0,
  );
  await load.stop();
  const answer = await run.result();
  const beats = await metronome.stop();

  // The last transfers' messages may still be on their way.
  let wrong = await load.wrongAccounts();
  for (let tries = 0; wrong.length > 0 && tries < 100; tries++) {
    await delay(200);
    wrong = await load.wrongAccounts();
  }
  const { acknowledged, errors, books, longestWaitMs } = load;
  const laterCount = beats.filter(({ siloId }) => siloId !== victim.id).length;
  console.log();
  return [
    verdict(
      errors.length === 0,
      `${acknowledged.toLocaleString('en')} transfers, ${errors.length} failed; the slowest took ${Math.round(longestWaitMs)} ms`,
    ),
    verdict(
      wrong.length === 0,
      `${books.size - wrong.length} of ${books.size} accounts hold exactly what they should`,
    ),
    verdict(
      isOnGrid(beats) && laterCount > 0,
      `the reminder ticked ${beats.length} times, ${laterCount} of them after the kill; checked for repeats and gaps`,
    ),
    verdict(answer === FIBONACCI.answer, `Fibonacci(${FIBONACCI.n}) = ${answer}`),
  ].every(Boolean);
}

async function main(): Promise<boolean> {
  const store = process.env.WINDROW_STORE?.trim() || undefined;
  // A name of its own keeps the demo apart from whatever else is in the store.
  const name = `demo-${randomUUID().slice(0, 8)}`;
  const where =
    store === undefined ? 'the embedded store' : `WINDROW_STORE, as the cluster "${name}"`;
  say(`Starting three silos on ${where}.`);
  const module = new URL('./app.ts', import.meta.url);
  const cluster = await ProcessCluster.start({
    module,
    silos: 3,
    store,
    options: { cluster: name },
  });
  const giveUp = delay(PATIENCE_MS, undefined, { ref: false }).then(() => {
    throw new Error(`The demo did not finish in ${PATIENCE_MS / 1_000} s.`);
  });
  try {
    return await Promise.race([demonstrate(cluster), giveUp]);
  } finally {
    await cluster.stop();
  }
}

try {
  const isWhole = await main();
  console.log(isWhole ? '\nNothing was lost.' : '\nSomething was lost.');
  process.exitCode = isWhole ? 0 : 1;
} catch (error) {
  console.error(`\nThe demo failed: ${error instanceof Error ? error.message : error}`);
  process.exitCode = 1;
}
