// Runs, newest first, by job, status, tag and time.

import type { VNode } from 'preact';
import { STATUSES } from '#jobs/names';
import type { RunCounts } from '#windrow';
import type { Page, RunSummary } from '../../src/wire.js';
import { count, duration, elapsedMs } from '../format.js';
import { LIST_PERIOD_MS, useList, useLive } from '../live.js';
import { Action, type Post } from '../parts/actions.js';
import { BulkAction, Bulks } from '../parts/bulk.js';
import { countRuns } from '../parts/counts.js';
import {
  Choice,
  type Form,
  JsonField,
  onSubmitted,
  submitForm,
  TextField,
} from '../parts/fields.js';
import { Card, Header } from '../parts/layout.js';
import { Linked, RunLink, TagLinks } from '../parts/links.js';
import { PagedTable } from '../parts/pager.js';
import type { Column } from '../parts/table.js';
import { Progress, Status, Time } from '../parts/values.js';
import { waitingOf } from '../parts/waiting.js';
import { goTo, linkTo, type Route } from '../route.js';

const TAGS_HINT = 'tenant=a, plan=pro';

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
  return (
    <span class="note line" title={run.error ?? undefined}>
      {waitingOf(run) ?? (run.error ? <Linked text={run.error} /> : <code>{run.input}</code>)}{' '}
      <TagLinks tags={run.tags} />
    </span>
  );
}

export function RunsPage({
  query: { job, status, tags, parentId, from, to, cursor },
}: Route): VNode {
  const narrowing = { tags, parentId, from, to };
  const filter = { job, status, ...narrowing };
  const page = useList<Page<RunSummary>>('runs', { ...filter, cursor });
  const counts = useLive<RunCounts>('jobs', {}, LIST_PERIOD_MS).data;
  const jobs = Object.keys(counts ?? {});
  const isNarrowed = Object.values(narrowing).some(Boolean);
  const note = parentId && (
    <>
      Children of <RunLink id={parentId} />
    </>
  );
  return (
    <>
      <Header title="Runs" note={note}>
        <search>
          <form onSubmit={onSubmitted(({ id }) => id && goTo('run', { id }))}>
            <TextField label="Open a run by id" name="id" hint="Open a run by id" />
          </form>
        </search>
        {jobs.length > 0 && <Trigger jobs={jobs} initial={job} />}
      </Header>
      <form
        class="filters"
        aria-label="Filter"
        onSubmit={onSubmitted((form) => goTo('runs', { status, parentId, ...form }))}
      >
        <Choice
          label="Of job"
          name="job"
          hint="All jobs"
          options={jobs}
          initial={job}
          onChoose={submitForm}
        />
        <TextField label="With tags" name="tags" initial={tags} hint={TAGS_HINT} />
        <TextField label="Created from" name="from" initial={from} hint="2h, or 2027-01-31" />
        <TextField label="Created to" name="to" initial={to} hint="2027-01-31T09:00Z" />
        <button type="submit">Filter</button>
        {(job || isNarrowed) && <a href={linkTo('runs', { status })}>Clear</a>}
      </form>
      <header>
        <nav class="tabs statuses" aria-label="Status">
          {[undefined, ...STATUSES].map((tab) => (
            <a
              key={tab}
              href={linkTo('runs', { ...filter, status: tab })}
              aria-current={tab === status}
            >
              {tab ?? 'all'} {counts && !isNarrowed && <b>{count(countRuns(counts, job, tab))}</b>}
            </a>
          ))}
        </nav>
        <div class="row">
          {(status ?? 'failed') === 'failed' && <BulkAction action="resume" filter={filter} />}
          {status !== 'succeeded' && status !== 'canceled' && (
            <BulkAction action="cancel" filter={filter} />
          )}
        </div>
      </header>
      <Bulks />
      <Card>
        <PagedTable
          live={page}
          columns={COLUMNS}
          keyOf={(run) => run.id}
          empty={job || status || isNarrowed ? 'No run matches.' : 'No runs yet.'}
        />
      </Card>
    </>
  );
}

function Trigger({ jobs, initial }: { jobs: string[]; initial: string | undefined }): VNode {
  const trigger = async (post: Post, form: Form): Promise<void> =>
    goTo('run', await post('runs', { ...form, onlyIfNew: true }));
  return (
    <Action label="Trigger" tone="primary" perform={trigger}>
      <Choice label="Job" name="job" options={jobs} initial={initial} />
      <JsonField label="Input" name="input" hint="JSON, or nothing" />
      <TextField label="Tags" name="tags" hint={`Optional, such as ${TAGS_HINT}`} />
      <div class="columns">
        <TextField label="Run id" name="id" hint="Optional" />
        <TextField label="Delay" name="delay" hint="Optional, such as 30s" />
      </div>
    </Action>
  );
}
