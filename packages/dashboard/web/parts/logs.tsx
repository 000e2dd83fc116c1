// A run's log lines. Each poll asks only for what came after the last.

import type { VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import type { WatchEvent } from '../../src/wire.js';
import { request, usePolled, withQuery } from '../api.js';
import { clockTime, valueText } from '../format.js';
import { Card, Empty, Loaded } from './layout.js';

const LINES_MAX = 1_000;

type Line = Extract<WatchEvent, { type: 'log' }>;

interface Feed {
  lines: Line[];
  after: string | undefined;
}

export function Logs({ id }: { id: string }): VNode {
  const feed = usePolled<Feed>(id, async (last) => {
    const events = await request<WatchEvent[]>(withQuery('run/events', { id, after: last?.after }));
    const lines = [...(last?.lines ?? []), ...events.filter((event) => event.type === 'log')];
    return { lines: lines.slice(-LINES_MAX), after: events.at(-1)?.cursor ?? last?.after };
  });
  return (
    <Card title="Logs">
      <Loaded live={feed}>
        {({ lines }) =>
          lines.length > 0 ? <Lines lines={lines} /> : <Empty>Nothing was logged.</Empty>
        }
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
