// The cluster at a glance: runs by status, charts, and the silos.

import type { VNode } from 'preact';
import { STATUSES } from '#jobs/names';
import type { RunCounts } from '#windrow';
import type { Overview, Sample, Silo, SiloEvent } from '../../src/wire.js';
import { count, duration, rate } from '../format.js';
import { useLive } from '../live.js';
import { Chart } from '../parts/chart.js';
import { countRuns } from '../parts/counts.js';
import { Card, Empty, Header, Loaded } from '../parts/layout.js';
import { type Column, Table } from '../parts/table.js';
import { Meter, Status, Time } from '../parts/values.js';
import { linkTo } from '../route.js';

const SILO_COLUMNS: Column<Silo>[] = [
  ['Silo', ({ id, address }) => <code title={address}>{id}</code>],
  [
    'Status',
    ({ status, load }) => <Status status={status === 'active' && !load ? 'silent' : status} />,
  ],
  ['Activations', (silo) => count(silo.activations), 'number'],
  ['Calls/s', ({ load }) => load && rate(load.callsPerSecond), 'number'],
  ['Attempts', ({ load }) => load && count(load.attemptsRunning), 'number'],
  [
    'Rebalanced',
    ({ load }) =>
      load && (
        <span title="Grains that it has moved to its peers, to even out the load">
          {count(load.rebalanced)}
        </span>
      ),
    'number',
  ],
  ['Heap', ({ load }) => load && <Meter share={load.heapPressure} label="Heap in use" />, 'number'],
  ['Started', (silo) => <Time at={silo.startedAt} />, 'number'],
];

export function OverviewPage(): VNode {
  const overview = useLive<Overview>('overview');
  const counts = useLive<RunCounts>('jobs');
  return (
    <>
      <Header title="Overview" note="Retained runs, and up to 15 minutes of activity." />
      <Loaded live={counts}>
        {(byJob) => (
          <div class="card tiles">
            {STATUSES.map((status) => (
              <a key={status} href={linkTo('runs', { status })}>
                <Status status={status} />
                <b>{count(countRuns(byJob, undefined, status))}</b>
              </a>
            ))}
          </div>
        )}
      </Loaded>
      <Loaded live={overview}>
        {({ samples, silos, events }) => (
          <>
            <Charts samples={samples} />
            <div class="columns uneven">
              <Card title="Silos">
                <Table
                  rows={silos}
                  columns={SILO_COLUMNS}
                  keyOf={(silo) => silo.id}
                  empty="No silo is running. Start one with “windrow silo APP”."
                />
              </Card>
              <Card title="Joins and deaths">
                <Events events={events} />
              </Card>
            </div>
          </>
        )}
      </Loaded>
    </>
  );
}

function Charts({ samples }: { samples: Sample[] }): VNode {
  return (
    <div class="columns">
      <Chart
        title="Calls a second"
        samples={samples}
        format={rate}
        lines={[
          ['all', 'callsPerSecond', 'main'],
          ['failed', 'failedCallsPerSecond', 'bad'],
        ]}
      />
      <Chart
        title="Call latency"
        samples={samples}
        format={duration}
        lines={[
          ['median', 'latencyMedianMs', 'main'],
          ['p99', 'latency99Ms', 'warning'],
        ]}
      />
      <Chart
        title="Runs a second"
        samples={samples}
        format={rate}
        lines={[
          ['succeeded', 'succeededRunsPerSecond', 'main'],
          ['failed', 'failedRunsPerSecond', 'bad'],
        ]}
      />
      <Chart
        title="Reminder lateness"
        samples={samples}
        format={duration}
        lines={[
          ['median', 'latenessMedianMs', 'main'],
          ['p99', 'lateness99Ms', 'warning'],
        ]}
      />
    </div>
  );
}

function Events({ events }: { events: SiloEvent[] }): VNode {
  if (events.length === 0) return <Empty>None yet.</Empty>;
  return (
    <ul class="events">
      {events.map(({ at, siloId, kind }) => (
        <li key={`${at} ${siloId}`}>
          <Status status={kind} />
          <code>{siloId}</code>
          <Time at={at} />
        </li>
      ))}
    </ul>
  );
}
