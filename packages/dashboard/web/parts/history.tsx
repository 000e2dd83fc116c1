// A page of a run's history, one row for each entry.

import type { ComponentChildren, VNode } from 'preact';
import type { Json } from '../../src/display.js';
import type { HistoryEntry, Page, Run } from '../../src/wire.js';
import { clockTime, isPresent } from '../format.js';
import { useLive } from '../live.js';
import { goTo, linkTo } from '../route.js';
import { Action, type Post } from './actions.js';
import { Card } from './layout.js';
import { RunLink } from './links.js';
import { PagedTable } from './pager.js';
import { outcomeOf, type StepEntry, stepLabel } from './steps.js';
import type { Column } from './table.js';
import { InlineFailure, InlineValue } from './values.js';

export function History({ run, cursor }: { run: Run; cursor: string | undefined }): VNode {
  const { id } = run;
  const forking: Column<HistoryEntry> = [
    'Actions',
    (entry) => entry.type === 'step' && <Fork id={id} step={entry} />,
    'actions',
  ];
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
          ...(run.isDurable && run.finishedAt ? [forking] : []),
        ]}
      />
    </Card>
  );
}

function Fork({ id, step }: { id: string; step: StepEntry }): VNode {
  const fork = async (post: Post): Promise<void> =>
    goTo('run', await post('run/fork', { id, from: step.index }));
  return (
    <Action label="Fork" perform={fork}>
      <p>
        Starts a new run with the history before entry {step.index}. It does{' '}
        <b>{stepLabel(step)}</b> and every later step again, with their effects. This run can then
        no longer be resumed.
      </p>
    </Action>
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
    case 'forked':
      return 'Forked from';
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
  if (entry.type === 'joined' || entry.type === 'forked') return <RunLink id={entry.runId} />;
  if (entry.type === 'step' && entry.kind === 'sleep') return null;
  const shown = [value, input, payload, result].find(isPresent);
  return shown !== undefined && <InlineValue value={shown} />;
}
