// Follows a run: read what is stored, and if there is nothing new, wait for the run to change.

import { invalidOption } from '#core';
import { FEED_ROWS, readLog } from '../stored/log.js';
import { endOf, finishedAtOf, type RunRecord, statusOf } from '../stored/record.js';
import type { WatchEvent } from '../types/run.js';
import { show } from '../values.js';
import type { Gateway } from './gateway.js';

export async function pollEvents(
  gateway: Gateway,
  givenId: string,
  cursor: string | undefined,
  follow: boolean,
  signal: AbortSignal | undefined,
): Promise<{ events: WatchEvent[]; isOver: boolean }> {
  const parts = /^(\d+)\.(\w*)$/.exec(cursor ?? '0.');
  if (!parts) throw invalidOption('"after" of watch()', 'the cursor of an event', cursor);
  for (;;) {
    const [runId, run] = await gateway.read(givenId);
    const events = await eventsSince(gateway, runId, run, Number(parts[1]), parts[2] as string);
    const isOver = !follow || endOf(run.life) !== undefined;
    if (isOver || events.length > 0) return { events, isOver };
    try {
      await gateway.hold(runId, 'change', [run.revision], signal);
    } catch (error) {
      if (!signal?.aborted) throw error;
      return { events, isOver: true };
    }
  }
}

/** A cursor is a position in the feed, and the status and attempt that were last reported. */
async function eventsSince(
  gateway: Gateway,
  runId: string,
  run: RunRecord,
  from: number,
  lastState: string,
): Promise<WatchEvent[]> {
  const events: WatchEvent[] = [];
  const [status, { attempt }] = [statusOf(run), run.life];
  let [position, state] = [from, lastState];
  const addStatus = (): void => {
    if (state === status + attempt) return;
    state = status + attempt;
    const at = new Date(finishedAtOf(run) ?? gateway.client.clock.now());
    events.push({ type: 'status', status, attempt, at, cursor: `${position}.${state}` });
  };
  if (!endOf(run.life)) addStatus();
  for (const [item, at] of await readLog(run.feed, FEED_ROWS, gateway.rowsOf(runId), from)) {
    position = at + 1;
    const place = { at: new Date(item[0]), cursor: `${position}.${state}` };
    events.push(
      item.length === 2
        ? { type: 'progress', progress: show(gateway.client, item[1]), ...place }
        : { type: 'log', level: item[2], message: item[3], fields: JSON.parse(item[1]), ...place },
    );
  }
  addStatus();
  return events;
}
