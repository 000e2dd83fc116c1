// One run: what it is doing, and what it has done.

import type { VNode } from 'preact';
import { useRef } from 'preact/hooks';
import { RUN } from '#jobs/names';
import type { Page, Run, RunSummary } from '../../src/wire.js';
import { count, duration, elapsedMs, plural } from '../format.js';
import { PERIOD_MS, Period, useLive } from '../live.js';
import { History } from '../parts/history.js';
import { Card, Empty, Facts, Header, Loaded } from '../parts/layout.js';
import { QueueLink, RunLink, TagLinks } from '../parts/links.js';
import { Logs } from '../parts/logs.js';
import { Quarantined } from '../parts/quarantine.js';
import { Queries } from '../parts/queries.js';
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
            {run.failedChildren > 0 && <FailedChildren run={run} />}
            {(run.origin || run.successors.length > 0) && <Succession run={run} />}
            <div class="columns">
              <Card title="Input">
                <Value value={run.input} />
              </Card>
              <Outcome run={run} />
            </div>
            <Timeline run={run} />
            {run.isDurable && run.attempt > 0 && <Queries id={run.id} />}
            <Logs id={run.id} />
            <History run={run} cursor={cursor} />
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
        Tags: Object.keys(run.tags).length > 0 && <TagLinks tags={run.tags} />,
        User: run.userId,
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
      {run.isGivenUp && (
        <p class="notice" data-status="stopped">
          It has been given up, and cannot be resumed.
        </p>
      )}
      {run.status === 'failed' && run.isDurable && !run.isGivenUp && (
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

function FailedChildren({ run }: { run: Run }): VNode {
  const filter = { parentId: run.id, status: 'failed' };
  const { items = [] } = useLive<Page<RunSummary>>('runs', filter, CHILDREN_PERIOD_MS).data ?? {};
  return (
    <section class="notice" data-status="failed" aria-label="Failed children">
      <a href={linkTo('runs', filter)}>{plural(run.failedChildren, 'child', 'children')} failed</a>
      {run.failedChildren > CHILDREN_NAMED && '. The newest:'}
      <ul>
        {items.slice(0, CHILDREN_NAMED).map((child) => (
          <li key={child.id} class="line">
            <RunLink id={child.id} /> {child.job} <code>{child.input}</code>: {child.error}
          </li>
        ))}
      </ul>
    </section>
  );
}

function Succession({ run: { origin, successors } }: { run: Run }): VNode {
  const fromText = (from: number | null): string => (from === null ? '' : ` at entry ${from}`);
  return (
    <ul class="notice" data-status="info" aria-label="Reruns and forks">
      {origin && (
        <li>
          A {origin.kind} of <RunLink id={origin.runId} />
          {fromText(origin.from)}
        </li>
      )}
      {successors.map(({ runId, kind, from }) => (
        <li key={runId}>
          Has a {kind}
          {fromText(from)}: <RunLink id={runId} />
        </li>
      ))}
    </ul>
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
