// One grain: its silo, and what is stored for it. Looking does not activate it.

import type { VNode } from 'preact';
import type { GrainName } from '#windrow';
import type { Grain, Silo } from '../../src/wire.js';
import { count } from '../format.js';
import { useLive } from '../live.js';
import { Action, type Post } from '../parts/actions.js';
import { Collections } from '../parts/collections.js';
import { Choice } from '../parts/fields.js';
import { Card, Empty, Facts, Footnote, Header, Loaded } from '../parts/layout.js';
import { GrainLink, RunLink } from '../parts/links.js';
import { Quarantined } from '../parts/quarantine.js';
import { type Column, Table } from '../parts/table.js';
import { InlineValue, Status, Time, Value } from '../parts/values.js';
import { linkTo, type Route } from '../route.js';
import { REMINDER_COLUMNS } from './reminders.js';

const BACKGROUND_COLUMNS: Column<NonNullable<Grain['background']>[number]>[] = [
  ['Method', ({ method }) => <code>{method}()</code>],
  ['Status', ({ throws }) => <Status status={throws > 0 ? 'failing' : 'running'} />],
  ['Arguments', ({ args }) => <InlineValue value={args} />, 'wide'],
  ['Throws since its last save', ({ throws }) => throws, 'number'],
  ['Starts again', ({ retryAt }) => retryAt && <Time at={retryAt} />, 'number'],
];

export function GrainPage({ query: { grain = '', key = '' } }: Route): VNode {
  const name = { grain, key };
  const live = useLive<Grain>('grain', name);
  return (
    <>
      <Header title={grain} note={<code>{key}</code>}>
        {live.data && <GrainActions name={name} info={live.data} />}
      </Header>
      <Loaded live={live}>{(info) => <Details name={name} info={info} />}</Loaded>
    </>
  );
}

function Details({ name, info }: { name: GrainName; info: Grain }): VNode {
  const { status, siloId, version, state, collections, background, reminders, reminderCount } =
    info;
  return (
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
      {info.lock && <Lock lock={info.lock} />}
      <Card title="State">
        {state ? (
          <Value value={state} />
        ) : (
          <Empty>
            Nothing is stored under this key.{' '}
            <a href={linkTo('grains', { type: name.grain, prefix: name.key })}>
              Find the keys that start with it
            </a>
          </Empty>
        )}
      </Card>
      {collections.length > 0 && <Collections name={name} all={collections} />}
      {background && (
        <Card title="Background work">
          <Table rows={background} columns={BACKGROUND_COLUMNS} keyOf={({ method }) => method} />
        </Card>
      )}
      <Card title="Reminders">
        <Table
          rows={reminders}
          columns={REMINDER_COLUMNS}
          keyOf={(reminder) => reminder.name}
          empty="No reminders are set."
        />
        {reminderCount > reminders.length && (
          <Footnote>
            These are the soonest {reminders.length} of {count(reminderCount)}.
          </Footnote>
        )}
      </Card>
    </>
  );
}

function Lock({ lock }: { lock: NonNullable<Grain['lock']> }): VNode {
  const { transaction, startedBy: by, startedAt, isPrepared, waiting } = lock;
  const starter = by && ('runId' in by ? <RunLink id={by.runId} /> : <GrainLink of={by} />);
  return (
    <section class="notice" data-status="pending" aria-label="Lock">
      Locked by the transaction <code>{transaction}</code>, which {starter ?? 'a client'} began{' '}
      <Time at={startedAt} />. {isPrepared && 'It has prepared, and waits for the outcome. '}
      {waiting > 0 && `Waiting behind it: ${count(waiting)}. `}
      What is stored has none of its changes.
    </section>
  );
}

function GrainActions({ name, info }: { name: GrainName; info: Grain }): VNode {
  const { status, siloId, state, reminderCount } = info;
  const targets = (useLive<Omit<Silo, 'load'>[]>('silos').data ?? [])
    .filter((it) => it.status === 'active' && it.grains.includes(name.grain) && it.id !== siloId)
    .map((silo) => silo.id);
  const erase = async (post: Post): Promise<string> => {
    await post('grain/delete', name);
    return `${name.grain}/${name.key} was deleted.`;
  };
  return (
    <>
      {(status === 'active' || status === 'inactive') && targets.length > 0 && (
        <Action label="Migrate" perform={(post, to) => post('grain/migrate', { ...name, ...to })}>
          <Choice label="To silo" name="siloId" options={targets} />
        </Action>
      )}
      {status === 'active' && (
        <Action label="Deactivate" perform={(post) => post('grain/deactivate', name)} />
      )}
      {(state !== null || reminderCount > 0 || info.background) && (
        <Action label="Delete" tone="danger" perform={erase}>
          <p>
            Erases the state, collections, reminders and dead letters of{' '}
            <b>
              {name.grain}/{name.key}
            </b>{' '}
            for good.
          </p>
        </Action>
      )}
    </>
  );
}
