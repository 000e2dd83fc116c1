// All that the command prints goes through here, so that users' text cannot steer a terminal.

import { once } from 'node:events';
import { inspect } from 'node:util';
import stringWidth from 'string-width';
import { maskErrorsAndHeaders } from '#core';
import { toDisplayJson } from '#dashboard/display';
import { errorText } from './failure.js';

/** Control characters, line separators, and the marks that reverse the direction of text. */
const HARMFUL = /[\p{Cc}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const BRIEF_LENGTH_MAX = 80;

/** The escapes are JSON's, so JSON text keeps its meaning. */
export function harmless(text: string): string {
  return text.replace(HARMFUL, (character) =>
    character === '\n' ? '\\n' : `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

export function printLine(text: string): void {
  process.stdout.write(`${harmless(text)}\n`);
}

/** For people, on standard error, which leaves standard output to the result. */
export function printNote(text: string): void {
  process.stderr.write(`${harmless(text)}\n`);
}

export function printJson(value: unknown): void {
  printLine(JSON.stringify(toDisplayJson(value)));
}

/** A result, whole. */
export function printValue(value: unknown, asJson: boolean | undefined): void {
  if (asJson) printJson(value);
  else if (value !== undefined) {
    const text = typeof value === 'string' ? value : inspectWhole(value, 100);
    for (const line of text.split('\n')) printLine(line);
  }
}

/** A value on one line. */
export function textOf(value: unknown): string {
  if (value === undefined) return '';
  if (value instanceof Date && !Number.isNaN(value.getTime())) return value.toISOString();
  if (value instanceof Error) return errorText(value);
  return typeof value === 'string' ? value : inspectWhole(value, Infinity);
}

/** For a cell that may be long. Names, keys and ids are never cut, since people copy them. */
export function brief(value: unknown): string {
  const text = textOf(value);
  if (text.length <= BRIEF_LENGTH_MAX) return text;
  return `${text.slice(0, BRIEF_LENGTH_MAX - 1).toWellFormed()}…`;
}

export function printRows(rows: readonly (readonly unknown[])[]): void {
  const cells = rows.map((row) => row.map((value) => harmless(textOf(value))));
  const widths = (cells[0] ?? []).map((_, column) =>
    cells.reduce((widest, row) => Math.max(widest, stringWidth(row[column] ?? '')), 0),
  );
  const pad = (cell: string, column: number): string =>
    cell + ' '.repeat((widths[column] ?? 0) - stringWidth(cell));
  for (const row of cells) printLine(row.map(pad).join('  ').trimEnd());
}

/** By heading. */
export type Columns<Item> = Record<string, (item: Item) => unknown>;

export function printTable<Item>(items: readonly Item[], columns: Columns<Item>): void {
  const readers = Object.values(columns);
  printRows([Object.keys(columns), ...items.map((item) => readers.map((read) => read(item)))]);
}

/** One page of a list. As JSON it is `{ items, cursor }`, with a null cursor on the last page. */
export function printPage<Item>(
  { items, cursor }: { items: readonly Item[]; cursor?: string | undefined },
  noun: string,
  columns: Columns<Item>,
  asJson: boolean | undefined,
): void {
  if (asJson) {
    printJson({ items, cursor });
    return;
  }
  if (items.length > 0) printTable(items, columns);
  else if (cursor === undefined) printNote(`No ${noun}.`);
  if (cursor !== undefined) printNote(`There are more. Add: --cursor ${cursor}`);
}

function inspectWhole(value: unknown, breakLength: number): string {
  const compact = breakLength === Infinity ? true : 3;
  const whole = { depth: null, maxArrayLength: null, maxStringLength: null };
  return inspect(maskErrorsAndHeaders(value), { ...whole, breakLength, compact });
}

/** Asks for an item only when the last has been taken, and leaves when the reader has gone. */
export async function printStream(
  items: AsyncIterable<unknown>,
  asJson: boolean | undefined,
): Promise<void> {
  let hasReader = true;
  const onError = (): void => {
    hasReader = false;
  };
  process.stdout.once('error', onError);
  for await (const item of items) {
    printValue(item, asJson);
    if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain').catch(onError);
    if (!hasReader) break;
  }
}
