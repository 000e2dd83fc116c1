// Runs, newest first, by job and status.

import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import { STATUSES } from '#jobs/names';
import type { RunCounts } from '#windrow';
import type { Page, RunSummary } from '../../src/wire.js';
import { act, type Live, request, useLive, usePolled, withQuery } from '../api.js';
import { count, duration, elapsedMs } from '../format.js';
import { Action, Choice, JsonField, onSubmitted, parseJson } from '../parts/actions.js';
import { countRuns } from '../parts/counts.js';
import { Card, type Column, Header, Loaded, Pager, Table, usePaging } from '../parts/layout.js';
import { Progress, RunLink, Status, Time } from '../parts/values.js';
import { waitingText } from '../parts/waiting.js';
import { goTo, linkTo, type Route } from '../route.js';

/** Slower than a run's own page, so that rows stay still long enough to be read. */
const LIST_PERIOD_MS = 2_000;
const HOLD_MS = 3_000;

const COLUMNS: Column<RunSummary>[] = [
  ['Run', (run) => <RunLink id={run.id} />],
  ['Job', (run) => run.job],
  ['Status', (run) => <Status status={run.status} />],
  ['Detail', detailOf, 'wide'],
  ['Attempts', (run) => run.attempt, 'number'],
  ['Took', (run) => run.startedAt && duration(elapsedMs(run.startedAt, run.finishedAt)), 'number'],
  ['Created', (run) => <Time at={run.createdAt} />, 'number'],
];

function detailOf(run: RunSummary): VNode {
  if (run.status === 'running' && run.progress !== null) return <Progress value={run.progress} />;
  const text = waitingText(run) ?? run.error ?? '';
  return (
    <span class="note line" title={text}>
      {text}
    </span>
  );
}

/** New runs push the others down, so the list holds still while someone is choosing a row. */
function useSteadyList(url: string): Live<Page<RunSummary>> {
  const heldUntil = useRef(0);
  useEffect(() => {
    const listening = new AbortController();
    const hold = ({ target }: Event): void => {
      if ((target as Element).closest('tbody')) heldUntil.current = performance.now() + HOLD_MS;
    };
    for (const type of ['pointermove', 'focusin']) {
      document.body.addEventListener(type, hold, { signal: listening.signal });
    }
    return () => listening.abort();
  }, []);
  const load = async (last: Page<RunSummary> | undefined): Promise<Page<RunSummary>> => {
    const page = await request<Page<RunSummary>>(url);
    return last && performance.now() < heldUntil.current ? last : page;
  };
  return usePolled(url, load, LIST_PERIOD_MS);
}

export function RunsPage({ query: { job, status, parentId } }: Route): VNode {
  const filter = { job, status, parentId };
  const paging = usePaging(JSON.stringify(filter));
  const query = { ...filter, cursor: paging.cursor };
  const page = useSteadyList(withQuery('runs', query));
  const counts = useLive<RunCounts>('jobs', {}, LIST_PERIOD_MS).data;
  const jobs = Object.keys(counts ?? {});
  const note = parentId && (
    <>
      Children of <RunLink id={parentId} />
    </>
  );
  return (
    <>
      <Header title="Runs" note={note}>
        <search>
          <form onSubmit={onSubmitted(({ id }) => goTo('run', { id }))}>
            <input
              name="id"
              aria-label="Open a run by id"
              placeholder="Open a run by id"
              required
            />
          </form>
        </search>
        {jobs.length > 0 && <Trigger jobs={jobs} initial={job} />}
      </Header>
      <div class="filters">
        <nav class="tabs" aria-label="Status">
          {[undefined, ...STATUSES].map((tab) => (
            <a
              key={tab}
              href={linkTo('runs', { ...filter, status: tab })}
              aria-current={tab === status}
              title={tab === 'failed' ? 'Dead-lettered: their attempts are spent' : undefined}
            >
              {tab ?? 'all'} {counts && !parentId && <b>{count(countRuns(counts, job, tab))}</b>}
            </a>
          ))}
        </nav>
        <select
          aria-label="Filter by job"
          value={job ?? ''}
          onChange={(event) => goTo('runs', { ...filter, job: event.currentTarget.value })}
        >
          <option value="">All jobs</option>
          {jobs.map((name) => (
            <option key={name} value={name}>
              {name}
            </option>
          ))}
        </select>
      </div>
      <Card>
        <Loaded live={page}>
          {({ items, cursor }) => (
            <>
              <Table
                rows={items}
                columns={COLUMNS}
                keyOf={(run) => run.id}
                empty={job || status || parentId ? 'No run matches.' : 'No runs yet.'}
              />
              <Pager paging={paging} next={cursor} />
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}

function Trigger({ jobs, initial }: { jobs: string[]; initial: string | undefined }): VNode {
  const trigger = async ({ input, ...rest }: Route['query']): Promise<void> => {
    goTo('run', await act<{ id: string }>('runs', { ...rest, input: parseJson(input, 'Input') }));
  };
  return (
    <Action label="Trigger" tone="primary" perform={trigger}>
      <Choice label="Job" name="job" options={jobs} initial={initial} />
      <JsonField label="Input" name="input" />
      <div class="columns">
        <label>
          Run id
          <input name="id" placeholder="Optional" />
        </label>
        <label>
          Delay
          <input name="delay" placeholder="Optional, such as 30s" />
        </label>
      </div>
    </Action>
  );
}
