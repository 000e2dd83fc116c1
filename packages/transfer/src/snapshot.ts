// A stopped cluster on its way from a store or a file to another: a stream of pages of bounded size.

import type { IndexEntry, Row } from '#core';

/** A page ends with the part that brings it to either limit. */
export const PAGE_PARTS_MAX = 500;
export const PAGE_BYTES_TARGET = 1024 * 1024;

const ROW_BYTES = 64;

export type Content = [body: Uint8Array, entries: IndexEntry[], deaths: number, wakeAt?: number];

/** A record is one or more parts, and its last has the content. A whole record may come again. */
export type Part = [id: string, rows: Row[], content?: Content];

export interface Snapshot {
  readonly catalog: readonly string[];
  /** It ends without an error only if all of it was whole. */
  readonly pages: AsyncIterable<Part[]>;
}

export function sizeOfPart([id, rows, content]: Part): number {
  let sizeBytes = id.length + (content?.[0].length ?? 0);
  for (const [key, value] of rows) sizeBytes += ROW_BYTES + key.length + value.length;
  for (const { name, key } of content?.[1] ?? []) sizeBytes += name.length + key.length;
  return sizeBytes;
}

/** Cuts items into groups that a store takes or gives at once. */
export function* groupsOf<Item>(
  items: Iterable<Item>,
  sizeOf: (item: Item) => number,
): Generator<Item[]> {
  let [group, sizeBytes] = [[] as Item[], 0];
  for (const item of items) {
    group.push(item);
    sizeBytes += sizeOf(item);
    if (group.length < PAGE_PARTS_MAX && sizeBytes < PAGE_BYTES_TARGET) continue;
    yield group;
    [group, sizeBytes] = [[], 0];
  }
  if (group.length > 0) yield group;
}
