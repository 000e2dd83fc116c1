// Grains' reminders, soonest first.

import type { VNode } from 'preact';
import type { Grain, Page, Reminder } from '../../src/wire.js';
import { useLive } from '../api.js';
import { scheduleText } from '../format.js';
import { Card, type Column, Header, Loaded, Pager, Table, usePaging } from '../parts/layout.js';
import { GrainLink, InlineValue, Time } from '../parts/values.js';

const STILL_TO_SEARCH =
  'Thousands of runs and grains wake before any reminder. Next looks further.';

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

export function RemindersPage(): VNode {
  const paging = usePaging();
  const live = useLive<Page<Reminder>>('reminders', { cursor: paging.cursor });
  return (
    <>
      <Header title="Reminders" note="By when each grain is next due." />
      <Card>
        <Loaded live={live}>
          {({ items, cursor }) => (
            <>
              <Table<Reminder>
                rows={items}
                columns={[['Grain', (row) => <GrainLink of={row} />], ...REMINDER_COLUMNS]}
                keyOf={({ grain, key, name }) => [grain, key, name]}
                empty={
                  cursor ? STILL_TO_SEARCH : `No ${paging.cursor ? 'more ' : ''}reminders are set.`
                }
              />
              <Pager paging={paging} next={cursor} />
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}
