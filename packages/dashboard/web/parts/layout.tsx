// The pieces that pages are laid out with.

import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Live } from '../api.js';

interface Parent {
  children?: ComponentChildren;
}

export function Header(props: Parent & { title: string; note?: ComponentChildren }): VNode {
  useEffect(() => {
    document.title = `${props.title} · Windrow`;
  }, [props.title]);
  return (
    <header>
      <div>
        <h1>{props.title}</h1>
        {props.note && <p class="note">{props.note}</p>}
      </div>
      <div class="row">{props.children}</div>
    </header>
  );
}

export function Card({ title, children }: Parent & { title?: string }): VNode {
  return (
    <section class="card" aria-label={title}>
      {title && <h2>{title}</h2>}
      {children}
    </section>
  );
}

export function Empty({ children }: Parent): VNode {
  return <p class="empty">{children}</p>;
}

export function Problem({ message }: { message: string | null | undefined }): VNode | null {
  return message ? (
    <p class="problem" role="alert">
      {message}
    </p>
  ) : null;
}

/** Shows the last good answer, under the reason if it is no longer fresh. */
export function Loaded<Data>(props: {
  live: Live<Data>;
  children: (data: Data) => ComponentChildren;
}): VNode {
  const { data, error } = props.live;
  return (
    <>
      <Problem message={error && (data ? `${error} What is shown may be out of date.` : error)} />
      {data === undefined ? !error && <p class="empty loading">Loading…</p> : props.children(data)}
    </>
  );
}

export function Facts({ facts }: { facts: Record<string, ComponentChildren> }): VNode {
  return (
    <dl class="card facts">
      {Object.entries(facts)
        .filter(([, value]) => value !== null && value !== undefined && value !== false)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

/** A column's `kind` is its cells' class. */
export type Column<Row> = [
  title: string,
  cell: (row: Row) => ComponentChildren,
  kind?: 'number' | 'wide' | 'actions',
];

export function Table<Row>(props: {
  rows: Row[];
  columns: Column<Row>[];
  keyOf: (row: Row) => unknown;
  empty: ComponentChildren;
}): VNode {
  if (props.rows.length === 0) return <Empty>{props.empty}</Empty>;
  return (
    <div class="scroll">
      <table>
        <thead>
          <tr>
            {props.columns.map(([title, , kind]) => (
              <th key={title} scope="col" class={kind}>
                <span>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {props.rows.map((row) => (
            <tr key={JSON.stringify(props.keyOf(row))}>
              {props.columns.map(([title, cell, kind]) => (
                <td key={title} class={kind}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

export interface Paging {
  cursor: string | undefined;
  /** The cursors of the pages passed, this one's last. */
  trail: string[];
  setTrail: (trail: string[]) => void;
}

/** Goes back to the first page when `filter` changes. */
export function usePaging(filter = ''): Paging {
  const [state, setState] = useState({ filter, trail: [] as string[] });
  const trail = state.filter === filter ? state.trail : [];
  return { cursor: trail.at(-1), trail, setTrail: (next) => setState({ filter, trail: next }) };
}

export function Pager({ paging, next }: { paging: Paging; next: string | null }): VNode | null {
  const { trail, setTrail } = paging;
  if (trail.length === 0 && next === null) return null;
  return (
    <div class="pager">
      <span class="note">Page {trail.length + 1}</span>
      <button type="button" disabled={!trail.length} onClick={() => setTrail(trail.slice(0, -1))}>
        Previous
      </button>
      <button type="button" disabled={!next} onClick={() => next && setTrail([...trail, next])}>
        Next
      </button>
    </div>
  );
}
