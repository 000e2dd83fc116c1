// Asks a durable run's queries. That replays its code on a silo, so nothing is asked until a press.

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Json } from '../../src/display.js';
import { type Query, request, withQuery } from '../api.js';
import { clockTime } from '../format.js';
import type { Live } from '../live.js';
import { Choice, onSubmitted, TextField } from './fields.js';
import { Card, Empty, Footnote, Problem } from './layout.js';
import { Value } from './values.js';

function useAsked<Data>(path: string): [Live<Data>, (query: Query) => Promise<void>] {
  const [asked, setAsked] = useState<Live<Data>>({});
  const ask = (query: Query): Promise<void> =>
    request<Data>(withQuery(path, query)).then(
      (data) => setAsked({ data, at: Date.now() }),
      (error: Error) => setAsked({ error: error.message }),
    );
  return [asked, ask];
}

export function Queries({ id }: { id: string }): VNode {
  const [names, askNames] = useAsked<string[]>('run/queries');
  const [answer, ask] = useAsked<{ name: string; value: Json }>('run/query');
  return (
    <Card title="Queries">
      {names.data?.length === 0 && <Empty>This run has given no query to ctx.onQuery().</Empty>}
      {names.data?.length ? (
        <form class="filters" onSubmit={onSubmitted((form) => ask({ id, ...form }))}>
          <Choice label="Query" name="name" options={names.data} />
          <TextField label="Arguments" name="argsJson" hint='A JSON array, such as ["a", 1]' />
          <button type="submit">Ask</button>
        </form>
      ) : (
        <div class="filters">
          <button type="button" onClick={() => askNames({ id })}>
            List its queries
          </button>
        </div>
      )}
      <Problem message={names.error ?? answer.error} />
      {answer.data && <Value value={answer.data.value} />}
      {answer.data && (
        <Footnote>
          The answer to “{answer.data.name}” at {clockTime(answer.at ?? 0)}.
        </Footnote>
      )}
    </Card>
  );
}
