// Grains' reminders, soonest first.

import type { VNode } from 'preact';
import type { Grain, Page, Reminder } from '../../src/wire.js';
import { scheduleText } from '../format.js';
import { useList } from '../live.js';
import { Card, Header } from '../parts/layout.js';
import { GrainLink } from '../parts/links.js';
import { PagedTable } from '../parts/pager.js';
import type { Column } from '../parts/table.js';
import { InlineValue, Time } from '../parts/values.js';
import type { Route } from '../route.js';

export const REMINDER_COLUMNS: Column<Grain['reminders'][number]>[] = [
  ['Reminder', (reminder) => <span class="id">{reminder.name}</span>],
  ['Schedule', (reminder) => scheduleText(reminder.schedule)],
  [
    'Data',
    ({ schedule: { data = null } }) => data !== null && <InlineValue value={data} />,
    'wide',
  ],
  ['Due', (reminder) => <Time at={reminder.nextAt} />, 'number'],
];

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
