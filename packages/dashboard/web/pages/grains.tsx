// Grain types, the busiest activations, and any grain or run in quarantine.

import type { VNode } from 'preact';
import type { Grains } from '../../src/wire.js';
import { act, useLive } from '../api.js';
import { count } from '../format.js';
import { Action, Choice, onSubmitted } from '../parts/actions.js';
import { Card, type Column, Header, Loaded, Table } from '../parts/layout.js';
import { GrainLink } from '../parts/values.js';
import { goTo } from '../route.js';

/** To find the busiest, each silo walks its activations. */
const PERIOD_MS = 3_000;

const TYPE_COLUMNS: Column<Grains['types'][number]>[] = [
  ['Type', (type) => type.name],
  [
    'Methods',
    ({ methods }) => (
      <span class="note line" title={methods.join(', ')}>
        {methods.join(', ')}
      </span>
    ),
    'wide',
  ],
  ['Active', (type) => count(type.activations), 'number'],
];

const BUSIEST_COLUMNS: Column<Grains['busiest'][number]>[] = [
  ['Grain', (row) => <GrainLink of={row} />, 'wide'],
  ['Silo', (row) => <code class="note">{row.siloId}</code>],
  ['Calls', (row) => count(row.calls), 'number'],
];

const QUARANTINE_COLUMNS: Column<Grains['quarantined'][number]>[] = [
  ['Grain or run', (name) => <GrainLink of={name} />, 'wide'],
  [
    'Actions',
    (name) => (
      <Action label="Release" perform={() => act('grain/unquarantine', name)}>
        <p>Silos kept dying while they hosted this. Release it once the cause is mended.</p>
      </Action>
    ),
    'actions',
  ],
];

export function GrainsPage(): VNode {
  const live = useLive<Grains>('grains', {}, PERIOD_MS);
  const names = live.data?.types.map((type) => type.name) ?? [];
  return (
    <>
      <Header title="Grains">
        {names.length > 0 && (
          <search>
            <form class="row" onSubmit={onSubmitted((name) => goTo('grain', name))}>
              <Choice label="Grain type" name="grain" options={names} />
              <input name="key" aria-label="Key" placeholder="Key" required />
              <button type="submit">Open</button>
            </form>
          </search>
        )}
      </Header>
      <Loaded live={live}>
        {({ types, busiest, quarantined }) => (
          <>
            {quarantined.length > 0 && (
              <Card title="In quarantine">
                <Table
                  rows={quarantined}
                  columns={QUARANTINE_COLUMNS}
                  keyOf={(it) => it}
                  empty=""
                />
              </Card>
            )}
            <Card title="Types">
              <Table
                rows={types}
                columns={TYPE_COLUMNS}
                keyOf={(type) => type.name}
                empty="No silo of this cluster has hosted a grain type."
              />
            </Card>
            <Card title="Busiest activations">
              <Table
                rows={busiest}
                columns={BUSIEST_COLUMNS}
                keyOf={({ grain, key, siloId }) => [grain, key, siloId]}
                empty="No grain is active."
              />
            </Card>
          </>
        )}
      </Loaded>
    </>
  );
}
