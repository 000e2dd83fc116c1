// Durable messages whose attempts are spent, newest first.

import type { VNode } from 'preact';
import type { RunCounts } from '#windrow';
import type { DeadLetter, Page } from '../../src/wire.js';
import { act, useLive } from '../api.js';
import { count, errorText } from '../format.js';
import { Action } from '../parts/actions.js';
import { countRuns } from '../parts/counts.js';
import { Card, type Column, Header, Loaded, Pager, Table, usePaging } from '../parts/layout.js';
import { GrainLink, InlineValue, Time } from '../parts/values.js';
import { linkTo } from '../route.js';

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
        <details data-status="failed">
          <summary>{errorText(error)}</summary>
        </details>
      </>
    ),
    'wide',
  ],
  ['Failed', (letter) => <Time at={letter.failedAt} />, 'number'],
  [
    'Actions',
    ({ id }) => (
      <div class="row">
        <Action label="Redrive" perform={() => act('dead-letter/redrive', { id })} />
        <Action label="Discard" tone="danger" perform={() => act('dead-letter/discard', { id })}>
          <p>Deletes this message for good. It will never be delivered.</p>
        </Action>
      </div>
    ),
    'actions',
  ],
];

export function DeadLettersPage(): VNode {
  const paging = usePaging();
  const query = { cursor: paging.cursor };
  const live = useLive<Page<DeadLetter> & { total: number }>('dead-letters', query);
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
        <Loaded live={live}>
          {({ items, cursor }) => (
            <>
              <Table
                rows={items}
                columns={COLUMNS}
                keyOf={({ id }) => id}
                empty="No dead letters."
              />
              <Pager paging={paging} next={cursor} />
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}
