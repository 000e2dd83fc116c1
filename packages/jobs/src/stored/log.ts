// An append-only list. Its newest items ride in the record; older ones are sealed into rows, each
// keyed by the position after its last item, so the first row past a position holds that position.

import { packRecord, type Row, type RowQuery, unpackRecord } from '#core';
import { sortable } from '../names.js';

/** `first` is the position of the oldest item that is kept, and `end` is after the newest. */
export type LogTail = [first: number, end: number, tailBytes: number, tail: unknown[]];

export type RowReader = (query: RowQuery) => Promise<Row[]>;

export const HISTORY_ROWS = 'h/';
export const FEED_ROWS = 'f/';

const ROWS_PER_READ_MAX = 256;

export function emptyLog(position = 0): LogTail {
  return [position, position, 0, []];
}

export function chunkKey(prefix: string, end: number): string {
  return prefix + sortable(end, 8);
}

export function pushItem(log: LogTail, item: unknown, sizeBytes: number): void {
  log[1]++;
  log[2] += sizeBytes;
  log[3].push(item);
}

/** Empties the tail into a row. */
export function seal(log: LogTail, prefix: string): Row {
  const row: Row = [chunkKey(prefix, log[1]), packRecord(log[3])];
  log[2] = 0;
  log[3] = [];
  return row;
}

export function hasSealedItems([first, end, , tail]: LogTail): boolean {
  return end - tail.length > first;
}

/** Visits the items at positions `from` up to `to`. Those whose rows are gone are passed over. */
export async function readLog(
  log: LogTail,
  prefix: string,
  readRows: RowReader,
  range: { from: number; to: number },
  visit: (item: unknown, position: number) => void,
  visitRow?: (key: string) => void,
): Promise<void> {
  const [first, end, , tail] = log;
  const sealedEnd = end - tail.length;
  let next = Math.max(range.from, first);
  const visitChunk = (items: unknown[], chunkEnd: number): void => {
    const start = chunkEnd - items.length;
    const stop = Math.min(chunkEnd, range.to);
    for (let at = Math.max(next, start); at < stop; at++) visit(items[at - start], at);
    next = Math.max(next, chunkEnd);
  };
  while (next < Math.min(sealedEnd, range.to)) {
    const rows = await readRows({
      from: chunkKey(prefix, next + 1),
      to: chunkKey(prefix, sealedEnd + 1),
      limit: Math.min(ROWS_PER_READ_MAX, Math.ceil((range.to - next) / 16) + 1),
    });
    if (rows.length === 0) break;
    for (const [key, value] of rows) {
      visitRow?.(key);
      visitChunk(unpackRecord(value) as unknown[], Number.parseInt(key.slice(prefix.length), 36));
    }
  }
  visitChunk(tail, end);
}
