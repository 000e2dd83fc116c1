// Moves through a list. The page's cursor is in the address, and the browser's history keeps those of
// the pages before it.

import type { VNode } from 'preact';
import type { Page } from '../../src/wire.js';
import type { Live } from '../live.js';
import { goTo, route } from '../route.js';
import { Loaded } from './layout.js';
import { Table, type TableProps } from './table.js';

export function PagedTable<Row>(
  props: Omit<TableProps<Row>, 'rows'> & { live: Live<Page<Row>> },
): VNode {
  const { cursor } = route.use().query;
  const emptyText = (next: string | null): TableProps<Row>['empty'] => {
    if (next !== null) return 'None in this stretch of the list. Next looks further.';
    return cursor === undefined ? props.empty : 'There are no more.';
  };
  return (
    <>
      <Loaded live={props.live}>
        {(page) => <Table {...props} rows={page.items} empty={emptyText(page.cursor)} />}
      </Loaded>
      <Pager next={props.live.data?.cursor ?? null} />
    </>
  );
}

function Pager({ next }: { next: string | null }): VNode | null {
  const { page, query } = route.use();
  const { cursor } = query;
  if (cursor === undefined && next === null) return null;
  const number = cursor === undefined ? 1 : Number(query.page) || 2;
  const trail: (string | undefined)[] = history.state?.trail ?? [];
  const turn = (to: string | undefined, toNumber: number, toTrail: typeof trail): void => {
    goTo(page, { ...query, cursor: to, page: to && String(toNumber) });
    history.replaceState({ trail: toTrail }, '');
  };
  return (
    <div class="pager">
      <span class="note">Page {number}</span>
      <button
        type="button"
        disabled={cursor === undefined}
        onClick={() => turn(trail.at(-1), number - 1, trail.slice(0, -1))}
      >
        {number > 2 && trail.length === 0 ? 'First' : 'Previous'}
      </button>
      <button
        type="button"
        disabled={next === null}
        onClick={() => next && turn(next, number + 1, [...trail, cursor])}
      >
        Next
      </button>
    </div>
  );
}
