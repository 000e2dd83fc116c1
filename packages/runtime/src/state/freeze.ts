// Freezes a value whose changes would no longer be saved, so that a change throws and is not lost.

import { backingOf, REFERENCE } from '#core';

const MAP_WRITERS = ['set', 'delete', 'clear'];
const SET_WRITERS = ['add', 'delete', 'clear'];
const DATE_WRITERS = Object.getOwnPropertyNames(Date.prototype).filter((it) =>
  it.startsWith('set'),
);
const REFUSAL: PropertyDescriptor = {
  value(): never {
    throw new TypeError('This value of a StoredMap or a StoredLog is frozen. Change a copy.');
  },
};

/** Calls `enter` for each object in a storable value, and goes inside if it returns true. */
export function visit(value: unknown, enter: (object: object) => boolean): void {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return;
  if (REFERENCE in value || backingOf(value) !== undefined || !enter(value)) return;
  if (value instanceof Map) for (const key of value.keys()) visit(key, enter);
  if (value instanceof Map || value instanceof Set || Array.isArray(value)) {
    for (const item of value.values()) visit(item, enter);
  } else for (const item of Object.values(value)) visit(item, enter);
}

/** `spared` are objects whose changes are saved elsewhere. Bytes cannot be frozen. */
export function freeze<Value>(value: Value, spared?: ReadonlySet<object>): Value {
  let seen: Set<object> | undefined;
  visit(value, (object) => {
    if (spared?.has(object) || object instanceof RegExp) return false;
    if (Object.isFrozen(object)) {
      // It may hold parts that are not, and a class's own encoding may hide a cycle.
      seen ??= new Set();
      return seen.size < seen.add(object).size;
    }
    if (Object.isExtensible(object)) {
      for (const name of writersOf(object)) Object.defineProperty(object, name, REFUSAL);
    }
    Object.freeze(object);
    return true;
  });
  return value;
}

function writersOf(object: object): readonly string[] {
  if (object instanceof Map) return MAP_WRITERS;
  if (object instanceof Set) return SET_WRITERS;
  return object instanceof Date ? DATE_WRITERS : [];
}
