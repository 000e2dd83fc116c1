// Follows a run: read what is stored, and if there is nothing new, wait for the run to change.

import { invalidOption } from '#core';
import { isFinished } from '../names.js';
import { unpackEntry } from '../stored/entries.js';
import type { FeedItem } from '../stored/feed.js';
import { emptyLog, FEED_ROWS, HISTORY_ROWS, readLog } from '../stored/log.js';
import type { RunRecord } from '../stored/record.js';
import type { WatchEvent } from '../types/run.js';
import { FOREVER, type Gateway } from './gateway.js';
import { show } from './info.js';

const ENTRIES_PER_PAGE = 256;

function awaitChange(
  gateway: Gateway,
  runId: string,
  run: RunRecord,
  signal?: AbortSignal,
): Promise<unknown> {
  return gateway.call(runId, 'change', [run.revision], { timeoutMs: FOREVER, signal });
}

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
    const isOver = !follow || isFinished(run.status);
    if (isOver || events.length > 0) return { events, isOver };
    try {
      await awaitChange(gateway, runId, run, signal);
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
  const { status, attempt } = run;
  let position = from;
  let state = lastState;
  const addStatus = (): void => {
    if (state === status + attempt) return;
    state = status + attempt;
    const at = new Date(run.finishedAt ?? gateway.client.clock.now());
    events.push({ type: 'status', status, attempt, at, cursor: `${position}.${state}` });
  };
  if (!isFinished(status)) addStatus();
  const range = { from, to: FOREVER };
  await readLog(run.feed ?? emptyLog(), FEED_ROWS, gateway.rowsOf(runId), range, (stored, at) => {
    position = at + 1;
    const item = stored as FeedItem;
    const place = { at: new Date(item[0]), cursor: `${position}.${state}` };
    events.push(
      item.length === 2
        ? { type: 'progress', progress: show(gateway.client, item[1]), ...place }
        : { type: 'log', level: item[2], message: item[3], fields: JSON.parse(item[1]), ...place },
    );
  });
  addStatus();
  return events;
}

/** What a streaming job has yielded from this position of its history on. */
export async function pollItems(
  gateway: Gateway,
  givenId: string,
  from: number,
  signal: AbortSignal | undefined,
): Promise<{ items: Uint8Array[]; position: number; isOver: boolean }> {
  const items: Uint8Array[] = [];
  for (let position = from; ; ) {
    const [runId, run] = await gateway.read(givenId);
    const log = run.history ?? emptyLog();
    const range = { from: position, to: Math.min(log[1], position + ENTRIES_PER_PAGE) };
    await readLog(log, HISTORY_ROWS, gateway.rowsOf(runId), range, (item) => {
      const entry = unpackEntry(item);
      if (entry.type === 'step' && entry.kind === 'yield') items.push(entry.input as Uint8Array);
    });
    position = range.to;
    const isOver = position === log[1] && isFinished(run.status);
    if (isOver || items.length > 0) return { items, position, isOver };
    if (position === log[1]) await awaitChange(gateway, runId, run, signal);
  }
}
