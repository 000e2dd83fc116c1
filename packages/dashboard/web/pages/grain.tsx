// One grain: its silo, and what is stored for it. Looking does not activate it.

import type { VNode } from 'preact';
import type { Grain, Silo } from '../../src/wire.js';
import { useLive } from '../live.js';
import { Action } from '../parts/actions.js';
import { Choice } from '../parts/fields.js';
import { Card, Empty, Facts, Header, Loaded } from '../parts/layout.js';
import { Quarantined } from '../parts/quarantine.js';
import { Table } from '../parts/table.js';
import { Status, Value } from '../parts/values.js';
import type { Route } from '../route.js';
import { REMINDER_COLUMNS } from './reminders.js';

export function GrainPage({ query: { grain = '', key = '' } }: Route): VNode {
  const name = { grain, key };
  const live = useLive<Grain>('grain', name);
  const { siloId, status } = live.data ?? {};
  const targets = (useLive<Omit<Silo, 'load'>[]>('silos').data ?? [])
    .filter((silo) => silo.status === 'active' && silo.grains.includes(grain) && silo.id !== siloId)
    .map((silo) => silo.id);
  return (
    <>
      <Header title={grain} note={<code>{key}</code>}>
        {(status === 'active' || status === 'inactive') && targets.length > 0 && (
          <Action
            label="Migrate"
            perform={(post, form) => post('grain/migrate', { ...name, ...form })}
          >
            <Choice label="To silo" name="siloId" options={targets} />
          </Action>
        )}
        {status === 'active' && (
          <Action label="Deactivate" perform={(post) => post('grain/deactivate', name)} />
        )}
      </Header>
      <Loaded live={live}>
        {({ status, version, state, reminders }) => (
          <>
            <Facts
              facts={{
                Status: <Status status={status} />,
                Silo: siloId && <code>{siloId}</code>,
                Version: version,
              }}
            />
            {status === 'quarantined' && <Quarantined name={name} />}
            {status === 'unresponsive' && (
              <p class="notice" data-status="unresponsive">
                Its silo has lost its lease. Calls wait until it is back, or a peer takes over.
              </p>
            )}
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
