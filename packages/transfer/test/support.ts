// Clusters in memory, filled and read through the Store port.

import { MemoryDatabase, openMemoryStore } from '#store-local';
import { copyInto, type Place, type Transfer, toRenames } from '../src/index.js';
import type { Part, Snapshot } from '../src/snapshot.js';
import { openSource } from '../src/source.js';
import { fillTarget } from '../src/target.js';

export function transfer(rename = {}, rest: Partial<Transfer> = {}): Transfer {
  return { renames: toRenames(rename), signal: undefined, onProgress: undefined, ...rest };
}

/** Its clock can be moved on, which lets leases lapse at once. */
export function newPlace() {
  const clock = { aheadMs: 0, now: () => Date.now() + clock.aheadMs };
  const database = new MemoryDatabase(clock);
  return { ...placeIn(database), clock, database };
}

export function placeIn(database: MemoryDatabase): Place {
  return { store: openMemoryStore(database, 'default'), label: 'cluster' };
}

export function copy(from: Place, to: Place, how = transfer()) {
  return copyInto(async () => to, from, how);
}

export function snapshotOf(pages: Part[][], catalog = ['grain:Thing']): Snapshot {
  async function* each() {
    yield* pages;
  }
  return { catalog, pages: each() };
}

export function thing(key: string, text = key, rowCount = 0): Part {
  const keys = Array.from({ length: rowCount }, (_, at) => `${at}`.padStart(8, '0'));
  const rows = keys.map((row): [string, Uint8Array] => [row, Uint8Array.from(Buffer.from(text))]);
  const entries = [{ name: 'g/Thing/', key: text }];
  return [`Thing/${key}`, rows, [Uint8Array.from(Buffer.from(`\0${text}`)), entries, 2, 77]];
}

export async function placeWith(...parts: Part[]) {
  const place = newPlace();
  await fillTarget(place.store, place.label, snapshotOf([parts]), undefined);
  return place;
}

/** One part for each record, by id. */
export async function contentsOf({ store, label }: Place): Promise<Part[]> {
  const found = new Map<string, Part>();
  for await (const page of (await openSource(store, label, undefined)).pages) {
    for (const [id, rows, content] of page) {
      found.set(id, [id, [...(found.get(id)?.[1] ?? []), ...rows], content]);
    }
  }
  return [...found.values()].sort(([a], [b]) => (a < b ? -1 : 1));
}

export async function catalogOf({ store }: Place) {
  return (await store.membership.read()).roster?.catalog;
}
