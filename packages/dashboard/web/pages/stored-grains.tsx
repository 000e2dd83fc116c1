// Finds a type's stored grains, by the start of their keys or by an index. It activates none.

import type { VNode } from 'preact';
import type { Grains, Page, StoredGrain } from '../../src/wire.js';
import { useList } from '../live.js';
import { Choice, onSubmitted, submitForm, TextField } from '../parts/fields.js';
import { Card } from '../parts/layout.js';
import { GrainLink } from '../parts/links.js';
import { PagedTable } from '../parts/pager.js';
import { InlineValue } from '../parts/values.js';
import { linkTo, type Route, route } from '../route.js';

export function GrainSearch({ types }: { types: Grains['types'] }): VNode {
  const { type, prefix, where } = route.use().query;
  const { indexes = [] } = types.find(({ name }) => name === (type ?? name)) ?? {};
  // Only the first keystroke is a step for Back.
  const find = (form: Route['query']): void => {
    const query = form.type === (type ?? form.type) ? form : { ...form, where: undefined };
    location[type ? 'replace' : 'assign'](linkTo('grains', query));
  };
  return (
    <search>
      <form class="filters" onSubmit={onSubmitted(find)}>
        <Choice
          label="Grain type"
          name="type"
          options={types.map(({ name }) => name)}
          initial={type}
          onChoose={submitForm}
        />
        <TextField label="Key starts with" name="prefix" initial={prefix} onType={submitForm} />
        {indexes.length > 0 && (
          <TextField
            label={`Where (${indexes.join(', ')})`}
            name="where"
            initial={where}
            hint={`${indexes[0]}>=5`}
          />
        )}
        <button type="submit">Find</button>
        {type && <a href={linkTo('grains')}>Clear</a>}
      </form>
    </search>
  );
}

export function StoredGrains({ grain }: { grain: string }): VNode {
  const { prefix, where, cursor } = route.use().query;
  const live = useList<Page<StoredGrain>>('grains/stored', { grain, prefix, where, cursor });
  const none = (
    <>
      No stored grain matches.{' '}
      {where && 'What looks like a number, a boolean or a time is text only in double quotes.'}
      {prefix && !where && (
        <>
          Open <GrainLink of={{ grain, key: prefix }} />
        </>
      )}
    </>
  );
  return (
    <Card title="Stored grains">
      <PagedTable
        live={live}
        keyOf={({ key }) => key}
        empty={none}
        columns={[
          ['Grain', ({ key }) => <GrainLink of={{ grain, key }} />],
          ['State', ({ state }) => <InlineValue value={state} />, 'wide'],
          ['Version', ({ version }) => version, 'number'],
        ]}
      />
    </Card>
  );
}
