// A table. Where it lacks room, each row becomes a block whose cells carry their titles.

import type { ComponentChildren, VNode } from 'preact';
import { Empty } from './layout.js';

/** A column's `kind` is its cells' class. */
export type Column<Row> = [
  title: string,
  cell: (row: Row) => ComponentChildren,
  kind?: 'number' | 'wide' | 'actions',
];

export interface TableProps<Row> {
  rows: Row[];
  columns: Column<Row>[];
  keyOf: (row: Row) => unknown;
  empty?: ComponentChildren;
}

export function Table<Row>({ rows, columns, keyOf, empty }: TableProps<Row>): VNode {
  if (rows.length === 0) return <Empty>{empty}</Empty>;
  return (
    <div class="scroll">
      <table>
        <thead>
          <tr>
            {columns.map(([title, , kind]) => (
              <th key={title} scope="col" class={kind}>
                <span>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={JSON.stringify(keyOf(row))}>
              {columns.map(([title, cell, kind]) => (
                <td key={title} class={kind} data-title={title}>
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
