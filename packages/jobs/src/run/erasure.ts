// Erases a run that is at rest. One commit turns its record into a marker, which stops a late start,
// and leaves only the rows that name its children. It is at work until those are erased too.

import { backoffMs, ignore, sleep } from '#core';
import { broodsOf, Step } from '../history/step.js';
import {
  BROOD_ROWS,
  BROOD_ROWS_END,
  type Brood,
  broodOf,
  broodRowsFrom,
  childrenIn,
  inParts,
  readBroods,
  toBroodRow,
} from '../stored/broods.js';
import { type Entry, Tag } from '../stored/entries.js';
import { RunFields } from '../stored/record.js';
import { encode } from '../values.js';
import { callsOf, forgetCalls } from './called.js';
import type { StoredRun } from './stored-run.js';

const REVIEW_AFTER_MS = 24 * 3600_000;
const OUTBOX_LOOK_MS = 20;
const OUTBOX_LOOKS_MAX = 250;

function keep(stored: StoredRun, broods: Brood[]): void {
  for (const brood of broods)
    stored.activation.rows.add(...toBroodRow(brood, stored.clock.now(), stored.gateway.ids.next()));
}

function allBroodsOf(stored: StoredRun, steps: Step[]): Brood[] {
  const { nonce = '' } = stored.record;
  const calls = inParts(callsOf(stored, steps)).map((part): Brood => [nonce, [], part]);
  return [...broodsOf(steps, nonce), ...calls];
}

/** For a generation that ends. Older rows are looked at in turn, so they don't outlast their runs. */
export function keepBroods(stored: StoredRun, steps: Step[]): void {
  const broods = allBroodsOf(stored, steps);
  if (broods.length === 0) return;
  keep(stored, broods);
  const { activation, clock, gateway, record } = stored;
  const to = broodRowsFrom(clock.now() - REVIEW_AFTER_MS);
  const review = async (): Promise<void> => {
    for (const row of await activation.rows.list({
      from: BROOD_ROWS,
      to,
      limit: broods.length + 2,
    })) {
      const brood = broodOf(row);
      const runIds = (await childrenIn(brood, gateway)).map(([runId]) => runId);
      // A delete may be going through the rows.
      if (record.life.phase.tag === 'over') return;
      activation.rows.delete(row[0]);
      const calls = brood[2]?.filter(([, , , , until]) => until > clock.now()) ?? [];
      if (runIds.length + calls.length > 0) keep(stored, [[brood[0], runIds, calls]]);
    }
  };
  if (record.createdAt < clock.now() - REVIEW_AFTER_MS) review().catch(ignore);
}

/** It goes by the stored entries, which for a plain job have the children of every attempt. */
export function leaveMarker(stored: StoredRun, entries: Entry[]): void {
  const { record, activation, clock, codec, silo } = stored;
  const { job, parent, revision, history } = record;
  const at = Math.floor(clock.now());
  // Messages that it has sent are still delivered.
  const ranges = [
    ['!', BROOD_ROWS],
    [BROOD_ROWS_END, 'm/'],
    ['m0', '~'],
  ] as const;
  for (const [from, to] of ranges) activation.rows.drop([from, to]);
  const steps = entries.flatMap((entry) => (entry[0] === Tag.step ? new Step(entry) : []));
  keep(stored, allBroodsOf(stored, steps));
  const hasMore = history !== undefined || activation.hasUnsentMessages;
  const marker: Partial<RunFields> = {
    job,
    parent,
    revision,
    createdAt: at,
    input: encode(codec, undefined, 'input'),
    life: { phase: { tag: 'over', to: 'canceled', at }, attempt: 0, forgiven: 0 },
    deletion: hasMore ? 'begun' : 'done',
  };
  Object.assign(record, new RunFields(), marker);
  stored.touch();
  silo.news.noteEnded(job);
}

/** Settles once all is erased, or the record has closed. */
export async function finishErasing(stored: StoredRun<'deletion'>): Promise<void> {
  const { activation, host } = stored;
  await stored.durable();
  for (let failures = 1; activation.isOpen; failures++) {
    try {
      return await eraseRest(stored);
    } catch (err) {
      if (activation.isOpen)
        stored.warn({ err }, 'The children of a deleted run are not yet erased');
      await sleep(host.systemClock, backoffMs(failures, 50, 5000));
    }
  }
}

async function eraseRest(stored: StoredRun<'deletion'>): Promise<void> {
  const { activation, host, gateway } = stored;
  for await (const brood of readBroods((query) => activation.rows.list(query))) {
    const children = await childrenIn(brood, gateway);
    await Promise.all(children.map(([runId]) => gateway.hold(runId, 'delete', [brood[0]])));
    await forgetCalls(stored, brood[2] ?? []);
  }
  // One of them may carry its result.
  for (let looks = 0; activation.hasUnsentMessages && looks < OUTBOX_LOOKS_MAX; looks++)
    await sleep(host.systemClock, OUTBOX_LOOK_MS);
  activation.rows.drop([BROOD_ROWS, BROOD_ROWS_END]);
  stored.set('deletion', 'done');
  stored.driver.advance();
}
