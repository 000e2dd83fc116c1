// The parts of the load that only a simulation has: one takes minutes, and one a known calendar.

import { type Client, durable, type Job } from 'windrow';
import { type Clock, sleep } from '#core';
import { Account, Register } from '../checkers/app.js';
import type { History } from '../checkers/index.js';

/** A little longer than all the attempts of a message take. */
export const BURIAL_MS = 130_000;
const LETTERS_COUNT = 8;
const CHIME_SECONDS = [2, 3, 4, 5];
const CHIMES = 'chimes';

/** Makes transfers whose messages are refused until they are dead letters, for the load to redrive. */
export async function buryLetters(history: History, client: Client, clock: Clock): Promise<void> {
  for (let at = 0; at < LETTERS_COUNT; at++) {
    const [from, to] = [`payer/${at}`, `payee/${at % 2}`];
    history.accounts.add(from).add(to);
    await history.record('transfer', from, ({ id }) =>
      client.grain(Account, from).transfer({ id, from, to, amount: 7 }, BURIAL_MS),
    );
  }
  await sleep(clock, BURIAL_MS);
  history.letters.push(...(await client.admin.deadLetters()).map(({ id }) => id));
  const { length } = history.letters;
  if (length !== LETTERS_COUNT) history.violations.push(`messages: ${length} became dead letters`);
}

/** A job that is due at a few seconds of the minute that begins at `time`, and then next year. */
export function chimeFrom(time: number): Job {
  const at = new Date(time);
  const minute = [at.getUTCMinutes(), at.getUTCHours(), at.getUTCDate(), at.getUTCMonth() + 1];
  const cron = `${CHIME_SECONDS} ${minute.join(' ')} *`;
  return durable(
    'Chime',
    (ctx) => ctx.grain(Register, CHIMES).append(new Date(ctx.runId.slice(6)).getUTCSeconds()),
    { schedule: { cron, misfire: 'all' }, retention: { age: '5m' } },
  );
}

/** Each time has had one run, whatever was down when it was due. */
export async function checkChimes(client: Client): Promise<string[]> {
  const register = client.grain(Register, CHIMES);
  const heard = `${(await register.all()).sort()}`;
  await register.clear();
  return heard === `${CHIME_SECONDS}` ? [] : [`cron: the runs were of the seconds [${heard}]`];
}
