// The index entries of a user's grain. These names are part of the stored format.
//
// A stored grain has one entry that lists it, whose name says by which *layout* its other entries
// were made. So an index is whole just when the lists of all layouts that lack it are empty, and
// nothing has to be known of which silos have come and gone.

import { digest, type IndexEntry } from '#core';
import { indexKeyOf } from './index-keys.js';

/** A class with no index has none, whatever its version. */
export interface Layout {
  version: number;
  /** Its indexed fields. A record that lacks one is indexed by its initial value. */
  fields: [storedName: string, initialDigest: string][];
}

export const NO_ENTRIES: readonly IndexEntry[] = [];

const CAPABILITY = 'layout:';
const DIGEST_LENGTH = 8;

export function shortDigest(value: unknown): string {
  return digest(JSON.stringify(value)).slice(0, DIGEST_LENGTH);
}

export function listName(type: string, layout: Layout | undefined): string {
  return `g/${type}/${layout ? shortDigest(layout) : ''}`;
}

export function fieldIndexName(type: string, version: number, storedName: string): string {
  return `f/${type}/${shortDigest([version, storedName])}`;
}

/** The layouts of a type that these capabilities name: a silo's own, or the catalog's. */
export function layoutsIn(capabilities: Iterable<string>, type: string): Layout[] {
  const prefix = `${CAPABILITY}${type}/`;
  return [...capabilities].flatMap((it) =>
    it.startsWith(prefix) ? JSON.parse(it.slice(prefix.length)) : [],
  );
}

/** How one class makes its grains' entries. */
export class Indexing {
  readonly layout: Layout | undefined;
  /** What its silo must advertise. */
  readonly capabilities: string[];
  readonly listName: string;
  readonly #listing: readonly IndexEntry[];
  readonly #indexes: [storedName: string, indexName: string][];

  constructor(type: string, layout?: Layout) {
    this.layout = layout;
    this.capabilities = layout ? [`${CAPABILITY}${type}/${JSON.stringify(layout)}`] : [];
    this.listName = listName(type, layout);
    this.#listing = [{ name: this.listName, key: '' }];
    this.#indexes = (layout?.fields ?? []).map(([name]) => [
      name,
      fieldIndexName(type, layout?.version ?? 0, name),
    ]);
  }

  entriesOf(state: { storedValue(storedName: string): unknown }): readonly IndexEntry[] {
    if (this.layout === undefined) return this.#listing;
    const entries = [...this.#listing];
    for (const [storedName, name] of this.#indexes) {
      const key = indexKeyOf(state.storedValue(storedName));
      if (key !== undefined) entries.push({ name, key });
    }
    return entries;
  }
}

export function areSameEntries(a: readonly IndexEntry[], b: readonly IndexEntry[]): boolean {
  return (
    a === b ||
    (a.length === b.length && a.every((it, at) => it.name === b[at]?.name && it.key === b[at]?.key))
  );
}
