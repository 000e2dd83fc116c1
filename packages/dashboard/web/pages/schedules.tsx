// Jobs' schedules: those in the code, and those that were set at run time.

import type { VNode } from 'preact';
import type { Page, Schedule } from '../../src/wire.js';
import { isPresent, scheduleText } from '../format.js';
import { useList } from '../live.js';
import { Action } from '../parts/actions.js';
import { Card, Header } from '../parts/layout.js';
import { TagLinks } from '../parts/links.js';
import { PagedTable } from '../parts/pager.js';
import type { Column } from '../parts/table.js';
import { dueStatus, InlineValue, Status, Time } from '../parts/values.js';
import { linkTo, type Route } from '../route.js';

const COLUMNS: Column<Schedule>[] = [
  ['Schedule', nameOf],
  ['Status', ({ nextAt }) => <Status status={nextAt ? dueStatus(nextAt, 'active') : 'paused'} />],
  ['Times and input', detailOf, 'wide'],
  ['Next', ({ nextAt }) => nextAt && <Time at={nextAt} />, 'number'],
  ['Actions', actionsOf, 'actions'],
];

function nameOf({ id, job, lastRunId }: Schedule): VNode {
  return (
    <>
      <span class="id" title={id}>
        {id}
      </span>
      <div>
        <a href={linkTo('runs', { job })}>{job}</a>
        {lastRunId && ' · '}
        {lastRunId && <a href={linkTo('run', { id: lastRunId })}>last run</a>}
      </div>
    </>
  );
}

function detailOf(schedule: Schedule): VNode {
  const { input, tags, overlap, isDeclared } = schedule;
  return (
    <>
      <div>
        {scheduleText(schedule)}
        <span class="note">
          {overlap === 'skip' && ', never two at once'}
          {isDeclared && ', in the code'}
        </span>
      </div>
      {isPresent(input) && <InlineValue value={input} />} <TagLinks tags={tags} />
    </>
  );
}

function actionsOf({ id, paused, isDeclared }: Schedule): VNode {
  const [label, path] = paused ? ['Resume', 'schedule/resume'] : ['Pause', 'schedule/pause'];
  return (
    <div class="row">
      <Action label={label} perform={(post) => post(path, { id })} />
      {!isDeclared && (
        <Action label="Delete" tone="danger" perform={(post) => post('schedule/delete', { id })}>
          <p>Deletes the schedule “{id}”. Runs that it has started go on.</p>
        </Action>
      )}
    </div>
  );
}

export function SchedulesPage({ query: { cursor } }: Route): VNode {
  const live = useList<Page<Schedule>>('schedules', { cursor });
  return (
    <>
      <Header title="Schedules" note="The times that pass while one is paused have no runs." />
      <Card>
        <PagedTable live={live} columns={COLUMNS} keyOf={({ id }) => id} empty="No schedules." />
      </Card>
    </>
  );
}
