// Reads a record's fields as a class must see them: through its `upgrade` if the record is older,
// and never if they look renamed.

import {
  BACKING,
  type Backing,
  backingOf,
  type CollectionKind,
  declarations,
  type FieldDeclaration,
  type GrainDeclaration,
  IncompatibleError,
  StoredLog,
  StoredMap,
  ValidationError,
} from '#core';
import { EMPTY_HEADS, type Head, isHead } from './collection-rows.js';
import { mapFields, type StoredFields } from './stored-grain.js';

/** A collection as `upgrade` sees it: it can be passed on, and added to. */
export class Draft implements Backing {
  readonly kind: CollectionKind;
  head: Head;
  /** A log's values, or a map's entries. */
  readonly added: unknown[] = [];

  constructor(kind: CollectionKind) {
    this.kind = kind;
    this.head = EMPTY_HEADS[kind];
  }

  set(key: unknown, value: unknown): void {
    this.added.push([key, value]);
  }

  append(value: unknown): number {
    return this.head[3] + this.added.push(value) - 1;
  }
}

/** A value that an upgrade gave, and that is not yet in its stored form. */
export class Upgraded {
  constructor(readonly value: unknown) {}

  get draft(): Draft | undefined {
    const backing = backingOf(this.value);
    return backing instanceof Draft ? backing : undefined;
  }
}

/** By stored name. Each is in its stored form, or is `Upgraded`. */
export function fieldsAsSeenBy(
  { declaration, fields }: { declaration: GrainDeclaration; fields: readonly FieldDeclaration[] },
  stored: StoredFields,
  version: number,
  label: string,
  thaw: (value: unknown) => unknown,
): Map<string, unknown> {
  const found = mapFields(stored, (value) => value);
  if (version < declaration.version) {
    return declaration.upgrade ? upgrade(declaration, found, version, thaw) : found;
  }
  const lacking = fields.map(({ storedName }) => storedName).filter((name) => !found.has(name));
  if (lacking.length === 0) return found;
  const isUnknown = (name: string): boolean =>
    !declaration.retired.includes(name) && !fields.some(({ storedName }) => storedName === name);
  const unknown = [...found.keys()].filter(isUnknown);
  if (unknown.length > 0) throw renameError(label, unknown, lacking);
  return found;
}

function upgrade(
  { upgrade, name }: GrainDeclaration,
  found: Map<string, unknown>,
  from: number,
  thaw: (value: unknown) => unknown,
): Map<string, unknown> {
  let upgraded: unknown;
  declarations.makeDraft = (kind) => new Draft(kind);
  try {
    const old = [...found].map(([key, it]) => [key, isHead(it) ? collectionOf(it) : thaw(it)]);
    upgraded = upgrade?.(Object.fromEntries(old), from);
  } finally {
    declarations.makeDraft = undefined;
  }
  if (typeof upgraded !== 'object' || upgraded === null || upgraded instanceof Promise) {
    throw new ValidationError(`upgrade of "${name}" must return the fields, as an object.`);
  }
  return new Map(Object.entries(upgraded).map(([key, value]) => [key, new Upgraded(value)]));
}

function collectionOf(head: Head): object {
  const collection = head[0] === 'map' ? new StoredMap() : new StoredLog();
  (collection[BACKING] as Draft).head = head;
  return collection;
}

function renameError(label: string, unknown: string[], lacking: string[]): IncompatibleError {
  return new IncompatibleError(
    `${label} is stored with ${unknown.join(', ')}, which its class does not declare, and without ` +
      `${lacking.join(', ')}. If a field was renamed, keep its stored name with ` +
      `@persistent({ name: '${unknown[0]}' }), or raise the version and give an upgrade. If one ` +
      `was removed, say so: @grain(name, { retired: ['${unknown[0]}'] }). Nothing was changed.`,
  );
}
