// Everyday state, and what a turn or a page costs beside much data.

import {
  check,
  closedLoop,
  type Figures,
  forEach,
  type Parameters,
  range,
  sum,
} from '../harness/load.js';
import { Counter } from './app.js';
import { type Bed, startBed } from './bed.js';
import { Cart, Ledger, Member, twoCalls as twoCallsJob } from './records-app.js';

const FILL_COUNT = 10_000;

async function fillLedger({ client }: Bed, size: number): Promise<void> {
  for (let left = size; left > 0; left -= FILL_COUNT) {
    await client.grain(Ledger, 'a').fill(Math.min(left, FILL_COUNT));
  }
}

/** The median time of one operation after another. */
async function loneUs(
  parameters: Parameters,
  work: (i: number) => Promise<unknown>,
): Promise<number> {
  return Number((await closedLoop({ ...parameters, inFlight: 1 }, work)).medianMs) * 1000;
}

export async function cart(parameters: Parameters): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  let count = 0;
  const add = (i: number): Promise<unknown> =>
    client.grain(Cart, `k${i % parameters.size}`).add(count++);
  const figures = await closedLoop(parameters, add, measure);
  let stored = 0;
  for await (const { state } of client.grains.list(Cart))
    stored += sum(state.lines.map((it) => it.quantity));
  check(stored === count, 'the stored quantities');
  return figures;
}

export async function keyedIncrement(parameters: Parameters): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  const counts = range(parameters.size).map(() => 0);
  const call = async (i: number): Promise<void> => {
    const at = i % counts.length;
    const expected = (counts[at] as number) + 1;
    counts[at] = expected;
    const counter = client.grain(Counter, `k${at}`, { idempotencyKey: `order-${i}` });
    check((await counter.increment()) === expected, 'the count');
  };
  return closedLoop(parameters, call, measure);
}

export async function twoCalls(parameters: Parameters): Promise<Figures> {
  const { client, measure } = await startBed(parameters);
  const run = async (i: number): Promise<void> =>
    check((await client.jobs.run(twoCallsJob, i)) === 0, 'the result');
  return closedLoop(parameters, run, measure);
}

export async function append(parameters: Parameters): Promise<Figures> {
  const bed = await startBed(parameters);
  const { size } = parameters;
  await fillLedger(bed, size);
  const ledger = bed.client.grain(Ledger, 'a');
  const call = async (i: number): Promise<void> =>
    check((await ledger.append(i)) === size + i, 'the position');
  return closedLoop(parameters, call, bed.measure);
}

/** Each is timed alone, so that the smaller log stays small while it is read and activated. */
export async function logCosts(parameters: Parameters): Promise<Figures> {
  const bed = await startBed(parameters, 1, ['--expose-gc']);
  const { client, silo } = bed;
  const { size } = parameters;
  const ledger = client.grain(Ledger, 'a');
  await fillLedger(bed, size);
  const readUs = await loneUs(parameters, async () =>
    check((await ledger.latest())[19]?.[0] === size - 20, 'the last entries'),
  );
  const activationUs = await loneUs(parameters, async () => {
    await client.admin.deactivate(Ledger, 'a');
    check((await ledger.size()) === size, 'the length');
  });
  const writeUs = await loneUs(parameters, async (i) =>
    check((await ledger.append(i)) === size + i, 'the position'),
  );
  return { readUs, activationUs, writeUs, heapBytes: await silo.ask('heapBytes') };
}

export async function reminderCosts(parameters: Parameters): Promise<Figures> {
  const { client } = await startBed(parameters);
  const ledger = client.grain(Ledger, 'a');
  await ledger.remind(0, parameters.size);
  return { writeUs: await loneUs(parameters, (i) => ledger.remind(i % parameters.size, 1)) };
}

/** Pages of 100, from all over the list and the index. */
export async function pageCosts(parameters: Parameters): Promise<Figures> {
  const { client } = await startBed(parameters);
  const { size } = parameters;
  const keyOf = (i: number): string => `${i}`.padStart(7, '0');
  await forEach(size, (i) => client.grain(Member, keyOf(i)).set(size - i), 1024);
  const somewhere = (i: number): number => (i * 7919) % (size - 100);
  const readUs = await loneUs(parameters, async (i) => {
    const prefix = keyOf(somewhere(i)).slice(0, -2);
    check((await client.grains.page(Member, { prefix })).items.length === 100, 'the page');
  });
  const queryUs = await loneUs(parameters, async (i) => {
    const { items } = await client.grains.page(Member, { where: { score: { gt: somewhere(i) } } });
    check(items[99]?.state.score === somewhere(i) + 100, 'the page');
  });
  return { readUs, queryUs };
}
