// Durable messages whose attempts are spent, newest first.

import type { VNode } from 'preact';
import type { RunCounts } from '#windrow';
import type { DeadLetter, Page } from '../../src/wire.js';
import { count } from '../format.js';
import { useList, useLive } from '../live.js';
import { Action, type Post } from '../parts/actions.js';
import { countRuns } from '../parts/counts.js';
import { Card, Header } from '../parts/layout.js';
import { GrainLink } from '../parts/links.js';
import { PagedTable } from '../parts/pager.js';
import type { Column } from '../parts/table.js';
import { InlineFailure, InlineValue, Time } from '../parts/values.js';
import { linkTo, type Route } from '../route.js';

const COLUMNS: Column<DeadLetter>[] = [
  [
    'Message',
    (letter) => (
      <>
        <GrainLink of={letter} /> <code>{letter.method}()</code>
        <div class="note">
          from <GrainLink of={letter.from} />
        </div>
      </>
    ),
  ],
  [
    'Arguments and error',
    ({ args, error }) => (
      <>
        <InlineValue value={args} />
        <InlineFailure error={error} />
      </>
    ),
    'wide',
  ],
  ['Failed', (letter) => <Time at={letter.failedAt} />, 'number'],
  ['Actions', actionsOf, 'actions'],
];

function actionsOf({ id, grain, key, method }: DeadLetter): VNode {
  const name = `${method}() to ${grain}/${key}`;
  const redrive = async (post: Post): Promise<string> => {
    await post('dead-letter/redrive', { id });
    return `Sent ${name} again.`;
  };
  return (
    <div class="row">
      <Action label="Redrive" perform={redrive} />
      <Action label="Discard" tone="danger" perform={(post) => post('dead-letter/discard', { id })}>
        <p>Deletes {name} for good. It will never be delivered.</p>
      </Action>
    </div>
  );
}

export function DeadLettersPage({ query: { cursor } }: Route): VNode {
  const live = useList<Page<DeadLetter> & { total: number }>('dead-letters', { cursor });
  const failedRuns = countRuns(useLive<RunCounts>('jobs').data ?? {}, undefined, 'failed');
  const total = live.data?.total ? `: ${count(live.data.total)}` : '.';
  return (
    <>
      <Header title="Dead letters" note={`Durable messages whose attempts are spent${total}`}>
        {failedRuns > 0 && (
          <a href={linkTo('runs', { status: 'failed' })}>Failed runs: {count(failedRuns)}</a>
        )}
      </Header>
      <Card>
        <PagedTable live={live} columns={COLUMNS} keyOf={({ id }) => id} empty="No dead letters." />
      </Card>
    </>
  );
}
