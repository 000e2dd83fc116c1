// A page of a run's history, one row for each entry.

import type { ComponentChildren, VNode } from 'preact';
import type { Json } from '../../src/display.js';
import type { HistoryEntry, Page } from '../../src/wire.js';
import { clockTime, fieldsOf } from '../format.js';
import { useLive } from '../live.js';
import { linkTo } from '../route.js';
import { Card } from './layout.js';
import { RunLink } from './links.js';
import { PagedTable } from './pager.js';
import { outcomeOf, type StepEntry, stepLabel } from './steps.js';
import { InlineFailure, InlineValue } from './values.js';

export function History({ id, cursor }: { id: string; cursor: string | undefined }): VNode {
  const live = useLive<Page<HistoryEntry>>('run/history', { id, cursor });
  const asked = live.data?.items.filter((entry) => entry.type === 'step') ?? [];
  const steps = new Map(asked.map((step) => [step.step, step]));
  return (
    <Card title="History">
      <PagedTable
        live={live}
        keyOf={(entry) => entry.index}
        columns={[
          ['#', ({ index }) => <span class="note">{index}</span>, 'number'],
          ['Time', timeOf],
          ['Entry', (entry) => titleOf(entry, steps)],
          ['Value', detailOf, 'wide'],
        ]}
      />
    </Card>
  );
}

function timeOf({ at }: HistoryEntry): VNode {
  return (
    <code class="note" title={at}>
      {clockTime(at, true)}
    </code>
  );
}

function titleOf(entry: HistoryEntry, steps: Map<number, StepEntry>): ComponentChildren {
  switch (entry.type) {
    case 'started':
      return 'Started';
    case 'step': {
      const { runId: id } = entry;
      return id ? <a href={linkTo('run', { id })}>{stepLabel(entry)}</a> : stepLabel(entry);
    }
    case 'event':
      return `Received “${entry.name}”`;
    case 'cancelRequested':
      return 'Asked to cancel';
    case 'stopping':
      return 'Asked its steps to stop';
    case 'stopped':
      return 'Rejected its open steps';
    case 'released':
      return 'Started its held steps';
    case 'leftBehind':
      return 'Left steps behind';
    case 'resumed':
      return 'Resumed';
    case 'attemptFailed':
      return <span data-status="failed">Attempt {entry.attempt} failed</span>;
    case 'ended':
      return <span data-status={entry.status}>Ended: {entry.status}</span>;
    default: {
      const step = steps.get(entry.step);
      const isEnd = entry.type === 'completed' || entry.type === 'failed';
      const status = isEnd ? outcomeOf(entry, step) : entry.type;
      return (
        <>
          <span class="note">{step ? stepLabel(step) : `step ${entry.step}`}</span>{' '}
          <span data-status={status}>{status}</span>
        </>
      );
    }
  }
}

function detailOf(entry: HistoryEntry): ComponentChildren {
  const { input, value, payload, result, error } = entry as Record<string, Json | undefined>;
  if (isPresent(error)) return <InlineFailure error={error} />;
  if (entry.type === 'joined') return <RunLink id={entry.runId} />;
  if (entry.type === 'step' && entry.kind === 'sleep') return null;
  const shown = [value, input, payload, result].find(isPresent);
  return shown !== undefined && <InlineValue value={shown} />;
}

function isPresent(value: Json | undefined): value is Json {
  return value !== undefined && fieldsOf(value).$undefined === undefined;
}
