// A run's log lines. Each poll asks only for what came after the last.

import type { VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import type { WatchEvent } from '../../src/wire.js';
import { request, withQuery } from '../api.js';
import { clockTime, count, valueText } from '../format.js';
import { usePolled } from '../live.js';
import { Card, Empty, Footnote, Loaded } from './layout.js';

/** A run keeps a few more than this, of its log lines and progress reports together. */
const LINES_MAX = 1_000;

type Line = Extract<WatchEvent, { type: 'log' }>;

interface Feed {
  lines: Line[];
  /** Of lines and progress reports. */
  seenCount: number;
  after: string | undefined;
}

export function Logs({ id }: { id: string }): VNode {
  const feed = usePolled<Feed>(id, async (last) => {
    const events = await request<WatchEvent[]>(withQuery('run/events', { id, after: last?.after }));
    const lines = [...(last?.lines ?? []), ...events.filter((event) => event.type === 'log')];
    const seenCount =
      (last?.seenCount ?? 0) + events.filter(({ type }) => type !== 'status').length;
    return {
      lines: lines.slice(-LINES_MAX),
      seenCount,
      after: events.at(-1)?.cursor ?? last?.after,
    };
  });
  return (
    <Card title="Logs">
      <Loaded live={feed}>
        {({ lines, seenCount }) => (
          <>
            {lines.length > 0 ? <Lines lines={lines} /> : <Empty>No lines.</Empty>}
            {seenCount > LINES_MAX && (
              <Footnote>
                Only the latest {count(LINES_MAX)} lines and progress reports are shown. The silos'
                logs have earlier lines.
              </Footnote>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}

/** Follows the end, unless the reader has scrolled up. */
function Lines({ lines }: { lines: Line[] }): VNode {
  const list = useRef<HTMLOListElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) list.current?.scrollTo(0, list.current.scrollHeight);
  }, [lines.at(-1)]);
  return (
    <ol
      ref={list}
      class="logs"
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        isAtEnd.current = scrollHeight - scrollTop - clientHeight < 8;
      }}
    >
      {lines.map(({ cursor, at, level, message, fields }) => (
        <li key={cursor}>
          <span class="note">{clockTime(at, true)}</span>
          <span data-status={level}>{level}</span>
          <span>
            {message} <span class="note">{fieldsText(fields)}</span>
          </span>
        </li>
      ))}
    </ol>
  );
}

/** The default logger's name is on every line, and says nothing. */
function fieldsText(fields: Line['fields']): string {
  return Object.entries(fields)
    .filter(([name, value]) => name !== 'name' || value !== 'windrow')
    .map(([name, value]) => `${name}=${valueText(value, 0)}`)
    .join(' ');
}
