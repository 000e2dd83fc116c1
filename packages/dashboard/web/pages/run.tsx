// One run: what it is doing, and what it has done.

import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { RUN } from '#jobs/names';
import type { Page, Run, RunSummary } from '../../src/wire.js';
import { count, duration, elapsedMs, plural } from '../format.js';
import { PERIOD_MS, Period, useLive } from '../live.js';
import { History } from '../parts/history.js';
import { Card, Empty, Facts, Header, Loaded } from '../parts/layout.js';
import { QueueLink, RunLink } from '../parts/links.js';
import { Logs } from '../parts/logs.js';
import { Quarantined } from '../parts/quarantine.js';
import { Timeline } from '../parts/timeline.js';
import { Failure, InlineValue, Progress, Status, Time, Value } from '../parts/values.js';
import { holdUpOf, StepList, waitText } from '../parts/waiting.js';
import { linkTo, type Route } from '../route.js';
import { Redo, RunActions } from './run-actions.js';

/** A run that has succeeded changes only if a child outlives it. */
const SUCCEEDED_PERIOD_MS = 5_000;
const CHILDREN_PERIOD_MS = 5_000;
const CHILDREN_NAMED = 3;

export function RunPage({ query: { id, cursor } }: Route): VNode {
  const periodMs = useRef(PERIOD_MS);
  const live = useLive<Run>('run', { id }, periodMs.current);
  periodMs.current = live.data?.status === 'succeeded' ? SUCCEEDED_PERIOD_MS : PERIOD_MS;
  return (
    <Period.Provider value={periodMs.current}>
      <Header title={live.data?.job ?? 'Run'} note={<code>{id}</code>}>
        {live.data && <RunActions run={live.data} />}
      </Header>
      <Loaded live={live}>
        {(run) => (
          <>
            <Summary run={run} />
            {run.isQuarantined && <Quarantined name={{ grain: RUN, key: run.id }} />}
            <Waiting run={run} />
            {run.steps > 0 && <FailedChildren id={run.id} />}
            <div class="columns">
              <Card title="Input">
                <Value value={run.input} />
              </Card>
              <Outcome run={run} />
            </div>
            <Timeline run={run} />
            <Logs id={run.id} />
            <History id={run.id} cursor={cursor} />
          </>
        )}
      </Loaded>
    </Period.Provider>
  );
}

function Summary({ run }: { run: Run }): VNode {
  const { startedAt, finishedAt } = run;
  return (
    <Facts
      facts={{
        Status: <Status status={run.status} />,
        Attempts: run.attempt,
        Progress: run.progress !== null && <Progress value={run.progress} />,
        Created: <Time at={run.createdAt} />,
        [finishedAt ? 'Took' : 'So far']: startedAt && duration(elapsedMs(startedAt, finishedAt)),
        Steps: run.isDurable && count(run.steps),
        Queue: run.queue && <QueueLink name={run.queue} />,
        Priority: run.priority !== 0 && run.priority,
        Parent: run.parentId && <RunLink id={run.parentId} />,
        Headers: Object.keys(run.headers).length > 0 && <InlineValue value={run.headers} />,
      }}
    />
  );
}

function Waiting({ run }: { run: Run }): VNode {
  const holdUp = holdUpOf(run);
  const steps = run.status === 'pending' ? [] : run.waitingFor;
  return (
    <>
      {(holdUp !== undefined || steps.length > 0) && (
        <section class="notice" data-status="suspended" aria-label="Waiting">
          {run.finishedAt === null ? holdUp : 'It has ended with these steps still open:'}
          <StepList steps={steps} textOf={waitText} />
        </section>
      )}
      {run.status === 'failed' && run.isDurable && (
        <section class="notice" data-status="pending" aria-label="Resuming">
          <Redo run={run} />
        </section>
      )}
      {run.stopped.length > 0 && (
        <section class="notice" data-status="stopped" aria-label="Stopped">
          The cancel stopped these steps: <StepList steps={run.stopped} />
        </section>
      )}
    </>
  );
}

function FailedChildren({ id }: { id: string }): VNode | null {
  const filter = { parentId: id, status: 'failed' };
  const { items = [], cursor } =
    useLive<Page<RunSummary>>('runs', filter, CHILDREN_PERIOD_MS).data ?? {};
  if (items.length === 0) return null;
  return (
    <section class="notice" data-status="failed" aria-label="Failed children">
      <a href={linkTo('runs', filter)}>
        {cursor ? 'At least ' : ''}
        {plural(items.length, 'child', 'children')} failed
      </a>
      <ul class="steps">
        {items.slice(0, CHILDREN_NAMED).map((child) => (
          <li key={child.id} class="line">
            <RunLink id={child.id} /> {child.job} <code>{child.input}</code>: {child.error}
          </li>
        ))}
        {items.length > CHILDREN_NAMED && <li class="note">and others</li>}
      </ul>
    </section>
  );
}

function Outcome({ run }: { run: Run }): VNode {
  if (run.error !== null) {
    const isCanceled = run.status === 'canceled';
    const title = run.finishedAt ? 'Error' : 'Error of the last attempt';
    return (
      <Card title={isCanceled ? 'Why it ended' : title}>
        <Failure error={run.error as Run['input']} />
      </Card>
    );
  }
  return (
    <Card title="Result">
      {run.status === 'succeeded' ? <Value value={run.result} /> : <Empty>No result yet.</Empty>}
    </Card>
  );
}
