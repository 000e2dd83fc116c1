// Named queues, their limits, and pausing them.

import type { VNode } from 'preact';
import type { Queue } from '../../src/wire.js';
import { count, duration } from '../format.js';
import { useLive } from '../live.js';
import { Action } from '../parts/actions.js';
import { Card, Header, Loaded } from '../parts/layout.js';
import { type Column, Table } from '../parts/table.js';
import { Status } from '../parts/values.js';
import { linkTo } from '../route.js';

const COLUMNS: Column<Queue>[] = [
  ['Queue', (queue) => queue.name],
  ['Status', (queue) => <Status status={queue.paused ? 'paused' : 'active'} />],
  ['Jobs', jobsOf, 'wide'],
  ['Limits', (queue) => <span class="note">{limitsText(queue)}</span>],
  ['Waiting', (queue) => count(queue.waiting), 'number'],
  ['Running', (queue) => count(queue.running), 'number'],
  [
    'Actions',
    ({ name, paused }) => (
      <Action
        label={paused ? 'Resume' : 'Pause'}
        perform={(post) => post(paused ? 'queue/resume' : 'queue/pause', { name })}
      />
    ),
    'actions',
  ],
];

function jobsOf({ jobs }: Queue): VNode[] {
  return jobs.map((job, index) => (
    <span key={job}>
      {index > 0 && ', '}
      <a href={linkTo('runs', { job, status: 'pending' })} title="Its pending runs">
        {job}
      </a>
    </span>
  ));
}

function limitsText({ concurrency, rateLimit }: Queue): string {
  const limits = [
    concurrency && `${count(concurrency)} at once`,
    rateLimit && `${count(rateLimit.max)} in ${duration(rateLimit.per)}`,
  ];
  return limits.filter(Boolean).join(', ') || 'No limit';
}

export function QueuesPage(): VNode {
  const live = useLive<Queue[]>('queues');
  return (
    <>
      <Header title="Queues" note="A paused queue starts no attempts. Running ones go on." />
      <Card>
        <Loaded live={live}>
          {(queues) => (
            <Table
              rows={queues}
              columns={COLUMNS}
              keyOf={(queue) => queue.name}
              empty="No job names a queue."
            />
          )}
        </Loaded>
      </Card>
    </>
  );
}
