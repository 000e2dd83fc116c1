// Grains' reminders, soonest first.

import type { VNode } from 'preact';
import type { Grain, Page, Reminder } from '../../src/wire.js';
import { plural, scheduleText } from '../format.js';
import { useList } from '../live.js';
import { Card, Header } from '../parts/layout.js';
import { GrainLink } from '../parts/links.js';
import { PagedTable } from '../parts/pager.js';
import type { Column } from '../parts/table.js';
import { dueStatus, InlineFailure, InlineValue, Status, Time } from '../parts/values.js';
import type { Route } from '../route.js';

export const REMINDER_COLUMNS: Column<Grain['reminders'][number]>[] = [
  ['Reminder', (reminder) => <span class="id">{reminder.name}</span>],
  ['Schedule', (reminder) => scheduleText(reminder.schedule)],
  [
    'Status',
    ({ failure, nextAt }) => <Status status={failure ? 'failing' : dueStatus(nextAt, 'set')} />,
  ],
  ['Data and error', detailOf, 'wide'],
  ['Due', (reminder) => <Time at={reminder.nextAt} />, 'number'],
];

function detailOf({ schedule: { data = null }, failure }: Grain['reminders'][number]): VNode {
  return (
    <>
      {data !== null && <InlineValue value={data} />}
      {failure && <div class="note">{plural(failure.attempts, 'attempt')} failed in a row</div>}
      {failure && <InlineFailure error={failure.error} />}
    </>
  );
}

export function RemindersPage({ query: { cursor } }: Route): VNode {
  const live = useList<Page<Reminder>>('reminders', { cursor });
  return (
    <>
      <Header title="Reminders" note="Soonest first." />
      <Card>
        <PagedTable<Reminder>
          live={live}
          columns={[['Grain', (row) => <GrainLink of={row} />], ...REMINDER_COLUMNS]}
          keyOf={({ grain, key, name }) => [grain, key, name]}
          empty="No reminders are set."
        />
      </Card>
    </>
  );
}
