// The idempotency keys of events. A history knows those of its own generation. When it is dropped
// they go into rows, by the week, and stay for at least a whole one. A rerun or a fork is given them,
// since its input holds what those events did.

import { sortable } from '../names.js';
import type { StoredRun } from './stored-run.js';

const WEEK_MS = 7 * 24 * 3600_000;
const NOTHING = Uint8Array.of(0);

function rowOf({ clock }: StoredRun, weeksFromNow: number, token = ''): string {
  return `e/${sortable(Math.max(0, Math.floor(clock.now() / WEEK_MS) + weeksFromNow), 6)}${token}`;
}

/** Only a history that does not start at 0 follows an earlier generation. */
export function mayKeepEventKeys({ record }: StoredRun): boolean {
  return !!record.history?.[0] || record.origin !== undefined;
}

export function keepEventKeys(stored: StoredRun, tokens: string[]): void {
  if (tokens.length === 0) return;
  const { rows } = stored.activation;
  rows.drop(['e/', rowOf(stored, -1)]);
  for (const token of tokens) rows.put(rowOf(stored, 0, token), NOTHING);
}

/** The coming week counts too, since the last silo's clock may have been ahead. */
export async function hasKeptEventKey(stored: StoredRun, token: string): Promise<boolean> {
  const reads = [-1, 0, 1].map((week) => stored.activation.rows.get(rowOf(stored, week, token)));
  return (await Promise.all(reads)).some((row) => row !== undefined);
}

export async function readKeptEventKeys(stored: StoredRun): Promise<string[]> {
  if (!mayKeepEventKeys(stored)) return [];
  const from = rowOf(stored, -1);
  const rows = await stored.activation.rows.list({ from, to: 'e0', limit: 2 ** 30 });
  return rows.map(([key]) => key.slice(from.length));
}
