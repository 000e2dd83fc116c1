// Tells whether a key or an id was used again with the same value.

import { hash } from 'node:crypto';
import type { Codec } from './codec/index.js';
import { REFERENCE } from './reference.js';

/** In the catalog: the number of the import that renamed a type, its old name, and its new one. */
const RENAMED = /^renamed:(\d+)\/(.+)\/(.+)$/s;

export function digest(data: string | Uint8Array): string {
  return hash('sha256', data, 'base64url').slice(0, 27);
}

/** The same value, whatever the order of its objects' keys. */
export function withSortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (typeof value !== 'object' || value === null) return value;
  if (Object.getPrototypeOf(value) !== Object.prototype) return value;
  const entries = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(entries.map(([name, field]) => [name, withSortedKeys(field)]));
}

/** Gives the catalog, with a note of these renames for `isFormerDigest`. */
export function noteRenames(catalog: string[], renames: ReadonlyMap<string, string>): string[] {
  const round = renamesIn(catalog).length + 1;
  return [...catalog, ...[...renames].map(([from, to]) => `renamed:${round}/${from}/${to}`)];
}

/**
 * Whether this was the value's digest before grain types were renamed. A rename cannot mend a digest,
 * since the value is not stored with it, and a reference in the value has its type's name.
 */
export function isFormerDigest(
  stored: string,
  encoded: Uint8Array,
  codec: Codec,
  catalog: Iterable<string>,
): boolean {
  let bytes = encoded;
  return renamesIn(catalog).some((oldNames) => {
    const bindReference = (type: string, key: string): object =>
      Object.create(null, { [REFERENCE]: { value: { type: oldNames.get(type) ?? type, key } } });
    bytes = codec.encode(withSortedKeys(codec.decode(bytes, { bindReference })), 'value', 1);
    return digest(bytes) === stored;
  });
}

/** For each import that renamed types, latest first: their old names by their new. */
function renamesIn(catalog: Iterable<string>): Map<string, string>[] {
  const rounds: Map<string, string>[] = [];
  for (const name of catalog) {
    const [, round, from = '', to = ''] = RENAMED.exec(name) ?? [];
    if (round) rounds[+round - 1] = (rounds[+round - 1] ?? new Map()).set(to, from);
  }
  return rounds.reverse();
}
