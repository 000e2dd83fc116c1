// A run's history, as users see it: the stored entries, between one for its start and its end.

import { packRecord } from '#core';
import type { ExtensionClient } from '#runtime/extension';
import { Step } from '../history/step.js';
import { type Entry, Tag } from '../stored/entries.js';
import { HISTORY_ROWS, readLog } from '../stored/log.js';
import type { HistoryEntry } from '../types/run.js';
import { show } from '../values.js';
import type { Gateway } from './gateway.js';
import { toInfo } from './info.js';

type Body<T = HistoryEntry> = T extends unknown ? Omit<T, 'index' | 'at' | 'encoded'> : never;

const BARE_TYPES = {
  [Tag.cancel]: 'cancelRequested',
  [Tag.stop]: 'stopping',
  [Tag.tell]: 'stopped',
  [Tag.release]: 'released',
  [Tag.leave]: 'leftBehind',
} as const;

export async function readHistory(
  gateway: Gateway,
  givenId: string,
  from: number,
  limit: number,
): Promise<HistoryEntry[]> {
  const { client } = gateway;
  const [runId, run] = await gateway.read(givenId, true);
  const { job, input, status, result, error, finishedAt } = toInfo(client, runId, run);
  const [first, end] = run.history ?? [0, 0];
  const entries: HistoryEntry[] = [];
  const add = (index: number, at: number | Date, stored: unknown, body: Body): void => {
    if (index < from || index >= from + limit) return;
    const encoded = Buffer.from(packRecord(stored)).toString('base64');
    entries.push({ index, at: new Date(at), ...body, encoded });
  };

  const started = ['started', job, runId, run.input, run.headers, run.seen, run.earlier ?? null];
  add(0, run.createdAt, started, { type: 'started', job, runId, input });
  const [rows, start] = [gateway.rowsOf(runId), first + from - 1];
  for (const [entry, at] of await readLog(run.history, HISTORY_ROWS, rows, start, start + limit))
    add(at - first + 1, entry[1], entry, describe(client, entry, run.nonce));
  if (finishedAt)
    add(end - first + 1, finishedAt, ['ended', status], { type: 'ended', status, result, error });
  return entries;
}

function describe(client: ExtensionClient, entry: Entry, nonce: string | undefined): Body {
  switch (entry[0]) {
    case Tag.step: {
      const step = new Step(entry);
      const { id, kind, name, details: { value: raw } = {} } = step;
      const value = name === 'now' && kind === 'value' ? new Date(raw as number) : raw;
      const input = show(client, step.input);
      return { type: 'step', step: id, kind, name, input, value, runId: step.target(nonce) };
    }
    case Tag.result:
    case Tag.kept:
      if (entry[3]) return { type: 'failed', step: entry[2], error: show(client, entry[4]) };
      if (!entry[4]) return { type: 'completed', step: entry[2], value: undefined, isEmpty: true };
      return { type: 'completed', step: entry[2], value: show(client, entry[4]) };
    case Tag.event:
      return { type: 'event', name: entry[3], payload: show(client, entry[4]) };
    case Tag.failure: {
      const [, , attempt, error, redo] = entry;
      return { type: 'attemptFailed', attempt, error: show(client, error), redo };
    }
    case Tag.given:
    case Tag.reused:
      return { type: 'given', step: entry[2] };
    case Tag.again: {
      const [, , step, error, dueAt] = entry;
      return { type: 'retrying', step, error: show(client, error), until: new Date(dueAt) };
    }
    case Tag.joined:
      return { type: 'joined', step: entry[2], runId: entry[3] };
    case Tag.fork:
      return { type: 'forked', runId: entry[2] };
    case Tag.resume:
      return { type: 'resumed', redo: entry[2] };
    default:
      return { type: BARE_TYPES[entry[0]] };
  }
}
