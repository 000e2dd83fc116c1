// One grain: its silo, and what is stored for it. Looking does not activate it.

import type { VNode } from 'preact';
import type { Grain, Silo } from '../../src/wire.js';
import { act, useLive } from '../api.js';
import { Action, Choice } from '../parts/actions.js';
import { Card, Empty, Facts, Header, Loaded, Table } from '../parts/layout.js';
import { Status, Value } from '../parts/values.js';
import type { Route } from '../route.js';
import { REMINDER_COLUMNS } from './reminders.js';

export function GrainPage({ query: { grain = '', key } }: Route): VNode {
  const name = { grain, key };
  const live = useLive<Grain>('grain', name);
  const siloId = live.data?.siloId;
  const targets = (useLive<Omit<Silo, 'load'>[]>('silos').data ?? [])
    .filter((silo) => silo.status === 'active' && silo.grains.includes(grain) && silo.id !== siloId)
    .map((silo) => silo.id);
  return (
    <>
      <Header title={grain} note={<code>{key}</code>}>
        {siloId && targets.length > 0 && (
          <Action label="Migrate" perform={(form) => act('grain/migrate', { ...name, ...form })}>
            <Choice label="To silo" name="siloId" options={targets} />
          </Action>
        )}
        {siloId && <Action label="Deactivate" perform={() => act('grain/deactivate', name)} />}
      </Header>
      <Loaded live={live}>
        {({ version, state, reminders }) => (
          <>
            <Facts
              facts={{
                Status: <Status status={siloId ? 'active' : 'inactive'} />,
                Silo: siloId && <code>{siloId}</code>,
                Version: version,
              }}
            />
            <Card title="State">
              {state ? <Value value={state} /> : <Empty>Nothing is stored.</Empty>}
            </Card>
            <Card title="Reminders">
              <Table
                rows={reminders}
                columns={REMINDER_COLUMNS}
                keyOf={(reminder) => reminder.name}
                empty="No reminders are set."
              />
            </Card>
          </>
        )}
      </Loaded>
    </>
  );
}
