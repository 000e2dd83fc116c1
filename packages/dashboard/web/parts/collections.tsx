// A grain's maps and logs, a page of one at a time.

import type { VNode } from 'preact';
import type { GrainName } from '#windrow';
import type { Entry, Grain, Page } from '../../src/wire.js';
import { plural, valueText } from '../format.js';
import { useList } from '../live.js';
import { goTo, linkTo, route } from '../route.js';
import { Choice, onSubmitted, submitForm, TextField } from './fields.js';
import { Card } from './layout.js';
import { PagedTable } from './pager.js';
import { InlineValue } from './values.js';

type Collection = Grain['collections'][number];

const DESCENDING = 'descending';

export function Collections({ name, all }: { name: GrainName; all: Collection[] }): VNode {
  const { field: chosen, prefix, from, order, cursor } = route.use().query;
  const { name: field, kind } = all.find((it) => it.name === chosen) ?? (all[0] as Collection);
  const reverse = order === DESCENDING ? 'true' : undefined;
  const live = useList<Page<Entry>>('grain/entries', {
    ...name,
    field,
    prefix,
    from,
    reverse,
    cursor,
  });
  return (
    <Card title="Collections">
      <nav class="tabs" aria-label="Collection">
        {all.map((it) => (
          <a
            key={it.name}
            href={linkTo('grain', { ...name, field: it.name })}
            aria-current={it.name === field}
          >
            <code>{it.name}</code>{' '}
            <b>{it.kind === 'log' ? plural(it.length - it.first, 'entry', 'entries') : 'map'}</b>
          </a>
        ))}
      </nav>
      <form
        key={field}
        class="filters"
        onSubmit={onSubmitted((form) => goTo('grain', { ...name, field, ...form }))}
      >
        {kind === 'map' ? (
          <TextField label="Key starts with" name="prefix" initial={prefix} />
        ) : (
          <TextField label="From position" name="from" initial={from} />
        )}
        <Choice
          label="Order"
          name="order"
          hint="ascending"
          options={[DESCENDING]}
          initial={order}
          onChoose={submitForm}
        />
        <button type="submit">Show</button>
      </form>
      <PagedTable
        live={live}
        keyOf={([key]) => key}
        empty="No entries."
        columns={[
          [
            kind === 'map' ? 'Key' : 'Position',
            ([key]) => (
              <span class="id note" title={`${key}`}>
                {valueText(key)}
              </span>
            ),
          ],
          ['Value', ([, value]) => <InlineValue value={value} />, 'wide'],
        ]}
      />
    </Card>
  );
}
