// Subscriptions, and background work that goes on by itself. `size` says how many there are.

import { once } from 'node:events';
import {
  check,
  type Figures,
  forEach,
  type Parameters,
  range,
  type Work,
} from '../harness/load.js';
import * as app from './app.js';
import { addSilo, startBed } from './bed.js';

const CHANGES = 200;
const ENTRIES_PER_CALL = 500;

/** Each change is made when all have seen the last. `count` is of the values that arrive. */
export async function watchers(parameters: Parameters, areAlike = true): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  const watches = range(parameters.size).map((i) =>
    client.watch(app.Counter, 'k', { headers: { user: areAlike ? '' : `${i}` } }).read(),
  );
  const allSee = async (count: number): Promise<void> => {
    const seen = await Promise.all(watches.map((watch) => watch.next()));
    check(
      seen.every(({ value }) => value === count),
      'every listener sees the change',
    );
  };
  const change = async (): Promise<Work> => {
    for (const _ of range(CHANGES)) await allSee(await client.grain(app.Counter, 'k').increment());
    return { count: CHANGES * watches.length };
  };
  await allSee(0);
  await change();
  return measure(change);
}

export function distinctWatchers(parameters: Parameters): Promise<Figures> {
  return watchers(parameters, false);
}

/** One follower reads entries of 100 characters as they are appended, or else afterwards. */
export async function follower(parameters: Parameters, isLive = true): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  const append = async (key: string, count: number): Promise<void> => {
    const journal = client.grain(app.Journal, key);
    await forEach(count / ENTRIES_PER_CALL, () => journal.append(ENTRIES_PER_CALL), 2);
  };
  const read = async (key: string, count: number): Promise<Work> => {
    let next = 0;
    for await (const [position, line] of client.follow(app.Journal, key).lines()) {
      check(position === next && Number(line) === next, 'the order');
      if (++next === count) break;
    }
    return { count };
  };
  const both = async (key: string, count: number): Promise<Work> =>
    (await Promise.all([read(key, count), append(key, count)]))[0];
  await both('warm', 10_000);
  if (!isLive) await append('k', parameters.size);
  return measure(() => (isLive ? both : read)('k', parameters.size));
}

export function lateFollower(parameters: Parameters): Promise<Figures> {
  return follower(parameters, false);
}

/** From the end of their silo until all are at work on another, with no client left to prompt them. */
export async function workRecovery(parameters: Parameters, isKilled = true): Promise<Figures> {
  const { client, store, silo, silos, measure } = await startBed(parameters);
  const { size } = parameters;
  await forEach(size, (i) => client.grain(app.Journal, `${i}`).stayAtWork());
  await silo.ask('take', size);
  await client.close();
  const survivor = await addSilo(store);
  silos.push(survivor);
  const { totalMs = 0 } = await measure(async () => {
    if (!isKilled) await silo.ask('stop');
    else if (silo.child.kill('SIGKILL')) await once(silo.child, 'exit');
    return survivor.ask('take', size);
  });
  return { totalMs };
}

export function workHandover(parameters: Parameters): Promise<Figures> {
  return workRecovery(parameters, false);
}
