// Resuming or canceling all runs that match a filter: the count, the confirmation and the progress.

import type { VNode } from 'preact';
import type { Bulk } from '../../src/wire.js';
import { type Query, request } from '../api.js';
import { count, plural } from '../format.js';
import { useLive } from '../live.js';
import { Action, type Question } from './actions.js';
import { ForceField } from './fields.js';
import { Problem } from './layout.js';
import { Linked, RunLink } from './links.js';
import { Meter, Status } from './values.js';

const VERBS = { resume: 'Resume', cancel: 'Cancel' };

const FILTER_WORDS = {
  tags: 'with tags',
  parentId: 'children of',
  from: 'created from',
  to: 'created to',
};

/** The boxes may show what was typed since the filter was set. */
function describe(filter: Query): string {
  const parts = Object.entries(FILTER_WORDS).flatMap(([name, words]) =>
    filter[name] ? `${words} ${filter[name]}` : [],
  );
  return parts.length > 0 ? `Only those ${parts.join('; ')}.` : 'Of any tags and any time.';
}

export function BulkAction({ action, filter }: { action: Bulk['action']; filter: Query }): VNode {
  const prepare = async (): Promise<Question> => {
    const { id, total, jobs } = await request<Bulk>('bulks', { action, ...filter });
    const which = filter.status ?? (action === 'resume' ? 'failed' : 'unfinished');
    const scope = <p class="note">{describe(filter)}</p>;
    if (total === 0)
      return {
        children: (
          <>
            <p>No {which} run matches.</p>
            {scope}
          </>
        ),
      };
    return {
      children: (
        <>
          <p>
            {VERBS[action]} <b>{plural(total, `${which} run`)}</b>?
          </p>
          {scope}
          <p class="note">{jobs.map(([job, size]) => `${count(size)} of ${job}`).join(', ')}</p>
          <p>
            {action === 'resume'
              ? 'Each gets a new set of attempts. A child is resumed through its failed parent.'
              : 'Each is canceled for good, with its children.'}
          </p>
          {action === 'cancel' && <ForceField />}
        </>
      ),
      perform: (post, { force }) => post('bulk/start', { id, force: force !== undefined }),
    };
  };
  const tone = action === 'cancel' ? 'danger' : undefined;
  return (
    <Action label={`${VERBS[action]} all`} tone={tone} prepare={prepare}>
      <p class="note">Counting the runs that match…</p>
    </Action>
  );
}

export function Bulks(): VNode {
  const { data = [] } = useLive<Bulk[]>('bulks');
  return (
    <>
      {data.map((bulk) => (
        <BulkProgress key={bulk.id} bulk={bulk} />
      ))}
    </>
  );
}

function BulkProgress({ bulk }: { bulk: Bulk }): VNode {
  const { id, action, status, total, exceptions, problem } = bulk;
  const outcomes = Object.entries(bulk.outcomes);
  const doneCount = outcomes.reduce((sum, [, size]) => sum + size, 0);
  const title = `${VERBS[action]} ${plural(total, 'run')}`;
  const [label, path] = status === 'running' ? ['Stop', 'bulk/stop'] : ['Dismiss', 'bulk/forget'];
  return (
    <section class="card bulk" aria-label={title}>
      <header>
        <b>{title}</b>
        <Status status={status} />
        <Meter share={doneCount / total} label="Progress" />
        <span class="note">
          {outcomes.map(([outcome, size]) => `${count(size)} ${outcome}`).join(', ')}
          {status === 'stopped' && `; ${count(total - doneCount)} untouched`}
        </span>
        <Action label={label} perform={(post) => post(path, { id })} />
      </header>
      <Problem message={problem} />
      {exceptions.length > 0 && (
        <details>
          <summary>Why, for the first {plural(exceptions.length, 'exception')}</summary>
          <ul>
            {exceptions.map((exception) => (
              <li key={exception.id}>
                <RunLink id={exception.id} /> {exception.outcome}:{' '}
                <Linked text={exception.reason} />
              </li>
            ))}
          </ul>
        </details>
      )}
    </section>
  );
}
