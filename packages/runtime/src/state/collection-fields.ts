// Ties the collections in an instance's fields to their grain, and loads them from a record.

import {
  BACKING,
  type Backing,
  backingOf,
  type CollectionKind,
  ConfigurationError,
  IncompatibleError,
  SerializationError,
} from '#core';
import { Collection, type CollectionHolder, stageRemoval } from './collection.js';
import { EMPTY_HEADS, type Head, isHead } from './collection-rows.js';
import type { Collections } from './collections.js';
import { LogBacking } from './log-backing.js';
import { MapBacking } from './map-backing.js';
import { Upgraded } from './upgrade.js';

type Entries = unknown[] | Map<unknown, unknown>;

const CLASS_NAMES = { map: 'StoredMap', log: 'StoredLog' } as const;

/** Gives the head that it starts with, if the field's initial value is a collection. */
export function bind(value: unknown, holder: CollectionHolder, name: string): Head | undefined {
  const unbound = backingOf(value);
  if (unbound === undefined) return undefined;
  if (unbound instanceof Collection) {
    throw new ConfigurationError(
      `${name} starts as a ${CLASS_NAMES[unbound.kind]} that another field has. Give each its own.`,
    );
  }
  const head = EMPTY_HEADS[unbound.kind];
  const Kind = unbound.kind === 'map' ? MapBacking : LogBacking;
  (value as { [BACKING]: Backing })[BACKING] = new Kind(holder, name, head);
  return head;
}

/** Throws if the field no longer holds the collection that it started with. */
export function collectionIn(value: unknown, holder: object, name: string): Collection {
  const backing = backingOf(value);
  if (backing instanceof Collection && backing.holder === holder && backing.name === name) {
    return backing;
  }
  throw new SerializationError(
    `${name} is a collection, and cannot be assigned. Empty it with clear() or trim().`,
  );
}

/**
 * Gives the head that the store has for it. What a record of an older version held in an array or a
 * `Map` is staged. `plain` gives that value.
 */
export function loadCollection(
  collection: Collection,
  found: unknown,
  collections: () => Collections,
  plain: (() => unknown) | undefined,
  label: string,
): Head {
  const [head, entries] = contentOf(collection, found, plain, label);
  collection.load(head);
  if (('size' in entries ? entries.size : entries.length) > 0)
    collection.fill(collections(), entries);
  return head;
}

/** Its stored head, and what is yet to be put in it. Throws if what was found is of another kind. */
export function contentOf(
  { kind, name }: { kind: CollectionKind; name: string },
  found: unknown,
  plain: (() => unknown) | undefined,
  label: string,
): [head: Head, entries: Entries] {
  const draft = found instanceof Upgraded ? found.draft : undefined;
  const head = draft?.head ?? (isHead(found) ? found : EMPTY_HEADS[kind]);
  const value = draft?.added ?? (isHead(found) ? [] : plain && (plain() ?? new Map()));
  const isFit =
    draft ||
    isHead(found) ||
    (value instanceof Map
      ? kind === 'map' || value.size === 0
      : kind === 'log' && Array.isArray(value));
  if (head[0] !== kind || !isFit) {
    const what = kind === 'log' ? 'an array' : 'a Map';
    throw new IncompatibleError(
      `${label} is stored with ${name} as something other than a ${CLASS_NAMES[kind]}. Raise the ` +
        `version, and if it is not ${what}, give an upgrade that makes one. Nothing was changed.`,
    );
  }
  return [head, value as Entries];
}

/** Throws if a collection was found for a plain field. */
export function checkPlain(found: unknown, name: string, label: string): void {
  if (!isHead(found) && !(found instanceof Upgraded && found.draft)) return;
  throw new IncompatibleError(
    `${label} is stored with ${name} as a collection, and its class has a plain field. ` +
      'Declare it as it was, or give the plain field another name. Nothing was changed.',
  );
}

/** Gives up the rows of the stored collections that an upgrade has left out. */
export function dropUnused(
  stored: unknown[],
  used: unknown[],
  collections: () => Collections,
): void {
  const ids = used.filter(isHead).flatMap(([, id]) => id || []);
  if (new Set(ids).size < ids.length) {
    throw new ConfigurationError('An upgrade has put one collection in two fields.');
  }
  for (const head of stored.filter(isHead)) {
    if (!ids.includes(head[1])) stageRemoval(collections(), head);
  }
}
