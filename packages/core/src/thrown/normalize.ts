// Makes whatever users' code threw safe to log, show, trace and copy. An ordinary error is left as
// it is. Anything else is read once into a likeness that has no getter, proxy or cycle.

import { inspect, types } from 'node:util';
import { builtInName } from '../codec/exotic.js';
import { defineField } from '../codec/format.js';
import { describe } from '../codec/refusal.js';
import { hiddenErrorFields, isError, markOf, noteLikeness } from '../codec/registry.js';
import { summarize } from '../codec/salvage.js';
import { messageOf } from '../message-of.js';
import { REFERENCE } from '../reference.js';
import {
  HOOKS,
  hazardsOf,
  isDomException,
  isOrdinaryError,
  type Key,
  READ_NAMES,
  TEXT_NAMES,
} from './hazards.js';

const DEPTH_MAX = 100;
const PARTS_MAX = 250_000;
const UNREADABLE = '[unreadable]';

/**
 * Call it once, where a user's error enters Windrow. It never throws, and neither does reading,
 * logging or copying what it gives, which is never null or undefined.
 */
export function normalizeThrown(thrown: unknown): unknown {
  if (thrown === undefined || thrown === null) return standIn('Error', `${thrown} was thrown.`);
  try {
    if (isOrdinaryError(thrown)) return thrown;
  } catch {
    // Its likeness will say which part cannot be read.
  }
  try {
    return new Likeness().ofThrown(thrown);
  } catch {
    return summarize(thrown);
  }
}

/** An error with no frames, since ours would only mislead. */
function standIn(name: string, message: string): Error {
  const error = new Error(message);
  defineField(error, 'name', name, false);
  error.stack = `${name}: ${message}`;
  return error;
}

function read(object: object, key: Key | number): unknown {
  try {
    return Reflect.get(object, key);
  } catch {
    return UNREADABLE;
  }
}

function note(value: unknown, why = 'not copied'): string {
  return `[${describe(value)}, ${why}]`;
}

class Likeness {
  private readonly ancestors = new Set<object>();
  private partsLeft = PARTS_MAX;

  ofThrown(thrown: unknown): unknown {
    const likeness = this.of(thrown);
    if (typeof thrown !== 'object' || thrown === null || typeof likeness === 'object') {
      return likeness;
    }
    // Some libraries throw instances of classes that do not extend Error.
    const message = read(thrown, 'message');
    if (typeof message !== 'string' || message === UNREADABLE) return likeness;
    const error = standIn(String(thrown.constructor?.name), message);
    this.ancestors.add(thrown);
    return this.withFields(error, thrown);
  }

  private of(value: unknown): unknown {
    this.partsLeft -= 1;
    if (typeof value === 'function' || typeof value === 'symbol') return note(value);
    if (typeof value !== 'object' || value === null) return value;
    if (this.ancestors.has(value)) return '[a cycle]';
    if (this.ancestors.size >= DEPTH_MAX || this.partsLeft < 0) return note(value, 'too large');
    this.ancestors.add(value);
    try {
      return this.ofObject(value);
    } finally {
      this.ancestors.delete(value);
    }
  }

  private ofPart(value: unknown): unknown {
    try {
      return this.of(value);
    } catch {
      return UNREADABLE;
    }
  }

  private ofObject(value: object): unknown {
    const prototype: object | null = Object.getPrototypeOf(value);
    if (prototype === null && !types.isNativeError(value)) return this.withFields({}, value);
    if (prototype === Object.prototype) return this.withFields({}, value);
    if (prototype === null || isError(value)) return this.ofError(value, prototype);
    if (REFERENCE in value) return tried(value);
    const mark = markOf(prototype);
    if (mark?.coding !== undefined) return tried(mark.coding.decode(mark.coding.encode(value)));
    if (mark !== undefined) return tried(this.withFields(Object.create(prototype), value));
    const name = builtInName(prototype);
    if (name === 'Object') return this.withFields({}, value);
    if (name === 'Array' && Array.isArray(value)) return this.ofArray(value);
    if (name === 'Set' && types.isSet(value)) return new Set(this.ofArray([...value.keys()]));
    if (name === 'Map' && types.isMap(value)) {
      const entries = this.ofArray([...value.entries()]);
      return new Map(entries.filter((entry) => Array.isArray(entry)) as [unknown, unknown][]);
    }
    if (name === 'Buffer') return Buffer.from(value as Buffer);
    const isFlat = types.isDate(value) || types.isRegExp(value) || types.isArrayBuffer(value);
    if (name !== undefined && (isFlat || ArrayBuffer.isView(value))) return structuredClone(value);
    return note(value);
  }

  private ofArray(array: readonly unknown[]): unknown[] {
    const items: unknown[] = [];
    const { length } = array;
    for (let index = 0; index < length; index++) {
      if (this.partsLeft < 0) return items.concat(`[${length - index} more]`);
      items[index] = this.ofPart(read(array, index));
      if (items[index] === undefined && !(index in array)) delete items[index];
    }
    return items;
  }

  private withFields(copy: object, source: object): object {
    for (const name of Object.keys(source)) {
      // With a field of this name, an object cannot be turned into text.
      if (name === 'toString') continue;
      const isText = copy instanceof Error && TEXT_NAMES.includes(name);
      defineField(copy, name, isText ? this.text(source, name) : this.ofPart(read(source, name)));
      if (this.partsLeft < 0 && this.ancestors.size > 1) break;
    }
    return copy;
  }

  private text(error: object, name: Key): string {
    const value = this.ofPart(read(error, name));
    return value === undefined || value === null ? '' : messageOf(value);
  }

  private ofError(error: object, prototype: object | null): Error {
    const name = this.text(error, 'name') || 'Error';
    const message = this.text(error, 'message');
    const stack = read(error, 'stack');
    const copy = isDomException(error) ? new DOMException(message, name) : new Error();
    // Before the prototype changes, so that no getter of the class runs to make this stack.
    delete copy.stack;
    const hazards = isDomException(error) ? undefined : hazardsOf(prototype);
    if (hazards !== undefined) Object.setPrototypeOf(copy, prototype);
    noteLikeness(copy, error);

    const hidden = new Set([...hiddenErrorFields(error as Error), ...(hazards ?? [])]);
    for (const key of hidden) {
      if (TEXT_NAMES.includes(key) || isOwnField(error, key)) continue;
      const value = HOOKS.includes(key) ? undefined : this.ofPart(read(error, key));
      defineField(copy, key, key === 'toString' ? Error.prototype.toString : value, false);
    }
    this.withFields(copy, error);
    const hasStack = typeof stack === 'string' && stack !== UNREADABLE;
    const texts = { name, message, stack: hasStack ? stack : `${name}: ${message}` };
    for (const [key, text] of Object.entries(texts)) {
      defineField(copy, key, text, isOwnField(copy, key));
    }
    return copy;
  }
}

function isOwnField(object: object, key: Key): boolean {
  return !HOOKS.includes(key) && Object.prototype.propertyIsEnumerable.call(object, key);
}

/** An instance keeps its class's code, so that code is tried now. Throws if it does. */
function tried(instance: object): object {
  for (const name of READ_NAMES) Reflect.get(instance, name);
  // A logger writes to whatever has a message.
  const hasMessage = typeof Reflect.get(instance, 'message') === 'string';
  if (hasMessage && !Object.isExtensible(instance)) throw new TypeError('It is frozen.');
  String(instance);
  inspect(instance);
  return instance;
}
