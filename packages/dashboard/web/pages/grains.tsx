// Grain types, the busiest activations, and any grain or run in quarantine.

import type { VNode } from 'preact';
import type { Grains } from '../../src/wire.js';
import { count } from '../format.js';
import { useLive } from '../live.js';
import { Card, Footnote, Header, Loaded } from '../parts/layout.js';
import { GrainLink } from '../parts/links.js';
import { Release } from '../parts/quarantine.js';
import { type Column, Table } from '../parts/table.js';
import { linkTo, type Route } from '../route.js';
import { GrainSearch, StoredGrains } from './stored-grains.js';

/** To find the busiest, each silo walks its activations. */
const PERIOD_MS = 3_000;
const QUARANTINED_LISTED = 1_000;

const TYPE_COLUMNS: Column<Grains['types'][number]>[] = [
  ['Type', ({ name }) => <a href={linkTo('grains', { type: name })}>{name}</a>],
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
  ['Actions', (name) => <Release name={name} />, 'actions'],
];

export function GrainsPage({ query: { type } }: Route): VNode {
  const live = useLive<Grains>('grains', {}, PERIOD_MS);
  const types = live.data?.types ?? [];
  return (
    <>
      <Header title="Grains" />
      {types.length > 0 && <GrainSearch types={types} />}
      {type ? <StoredGrains grain={type} /> : <Loaded live={live}>{summaryOf}</Loaded>}
    </>
  );
}

function summaryOf({ types, busiest, quarantined, silent }: Grains): VNode {
  return (
    <>
      {quarantined.length > 0 && (
        <Card title="In quarantine">
          <Table rows={quarantined} columns={QUARANTINE_COLUMNS} keyOf={(it) => it} />
          {quarantined.length >= QUARANTINED_LISTED && (
            <Footnote>Only the first {count(QUARANTINED_LISTED)} are listed.</Footnote>
          )}
        </Card>
      )}
      <Card title="Types">
        <Table
          rows={types}
          columns={TYPE_COLUMNS}
          keyOf={(type) => type.name}
          empty="No silo of this cluster has hosted a grain type."
        />
        <LeftOut silent={silent} />
      </Card>
      <Card title="Busiest activations">
        <Table
          rows={busiest}
          columns={BUSIEST_COLUMNS}
          keyOf={({ grain, key, siloId }) => [grain, key, siloId]}
          empty={silent.length > 0 ? 'Not known.' : 'No grain is active.'}
        />
        <LeftOut silent={silent} />
      </Card>
    </>
  );
}

function LeftOut({ silent }: { silent: string[] }): VNode | null {
  if (silent.length === 0) return null;
  return <Footnote>Partial: it leaves out {silent.join(', ')}, which did not answer.</Footnote>;
}
