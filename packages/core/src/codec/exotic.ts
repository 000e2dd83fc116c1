// Turns each kind of value that is not plain data into its tagged form (see format.ts).

import { types } from 'node:util';
import { messageOf } from '../message-of.js';
import { type GrainIdentity, REFERENCE } from '../reference.js';
import { Tag, typedArrayClasses } from './format.js';
import { mapStep, Refusal } from './refusal.js';
import {
  classifyError,
  hiddenErrorFields,
  isError,
  type Mark,
  markOf,
  originalOf,
} from './registry.js';
import { wouldLose } from './serializable.js';
import type { Walk } from './walk.js';

export function copyText(walk: Walk, text: string): unknown {
  walk.count(text.length * 2);
  return walk.tagged(Tag.text, Buffer.from(text, 'utf16le'));
}

export function copyBigInt(walk: Walk, value: bigint): unknown {
  if (BigInt.asIntN(64, value) === value) {
    walk.count(9);
    return value;
  }
  const isNegative = value < 0n;
  const digits = (isNegative ? -value : value).toString(16);
  return walk.tagged(Tag.bigint, isNegative, walk.copy(digits, 0));
}

export function copyExotic(
  walk: Walk,
  value: object,
  prototype: object | null,
  levels: number,
): unknown {
  const identity = (value as { [REFERENCE]?: GrainIdentity })[REFERENCE];
  if (identity !== undefined) {
    return walk.tagged(Tag.reference, walk.copy(identity.type, 0), walk.copy(identity.key, 0));
  }
  if (prototype === null) {
    const fields = copyFields(walk, value, Object.keys(value), walk.enter(levels));
    return walk.tagged(Tag.bareObject, fields);
  }
  if (isError(value)) return copyError(walk, value, walk.enter(levels));
  const mark = markOf(prototype);
  if (mark?.coding !== undefined) return copyEncoded(walk, mark, value, walk.enter(levels));
  if (mark !== undefined) {
    const fields = copyFields(walk, value, Object.keys(value), walk.enter(levels));
    return walk.tagged(Tag.instance, walk.copy(mark.name, 0), fields);
  }
  return copyBuiltIn(walk, value, builtInName(prototype), levels);
}

/** The subclasses of `Date` that Vitest's and Jest's fake timers put in its place. */
const FAKE_DATES: readonly string[] = ['ClockDate', 'MockDate'];

/** The name of a class that is built in, here or in another realm. A subclass has none. */
export function builtInName(prototype: object): string | undefined {
  if (prototype === Buffer.prototype) return 'Buffer';
  const type: unknown = prototype.constructor;
  if (typeof type !== 'function' || type.prototype !== prototype) return undefined;
  if (FAKE_DATES.includes(type.name) && prototype instanceof Date) return 'Date';
  const isBuiltIn =
    type === (globalThis as Record<string, unknown>)[type.name] ||
    Function.prototype.toString.call(type).endsWith('{ [native code] }');
  return isBuiltIn ? type.name : undefined;
}

function copyBuiltIn(walk: Walk, value: object, name: string | undefined, levels: number): unknown {
  if (name === 'Date' && types.isDate(value)) {
    return walk.tagged(Tag.date, walk.copy(value.getTime(), 0));
  }
  if (name === 'Map' && types.isMap(value)) return copyMap(walk, value, walk.enter(levels));
  if (name === 'Set' && types.isSet(value)) return copySet(walk, value, walk.enter(levels));
  if (name === 'RegExp' && types.isRegExp(value)) {
    return walk.tagged(Tag.regExp, walk.copy(value.source, 0), walk.copy(value.flags, 0));
  }
  if (name === 'ArrayBuffer' && types.isArrayBuffer(value)) {
    return copyBytes(walk, name, new Uint8Array(value));
  }
  if (name !== undefined && ArrayBuffer.isView(value)) {
    if (name === 'Buffer' || typedArrayClasses.has(name)) return copyBytes(walk, name, value);
  }
  if (name === 'Array' && Array.isArray(value)) return walk.copyArray(value, levels);
  if (name === 'Object') return walk.copyObject(value, levels);
  throw new Refusal('unstorable', value);
}

function copyBytes(walk: Walk, name: string, view: ArrayBufferView): unknown {
  walk.count(name.length + view.byteLength);
  return walk.tagged(Tag.bytes, name, Buffer.from(view.buffer, view.byteOffset, view.byteLength));
}

function copyFields(walk: Walk, object: object, names: string[], levels: number): unknown[] {
  const fields: unknown[] = [];
  for (const name of names) {
    try {
      fields.push(walk.copy(name, 0), walk.copy((object as Record<string, unknown>)[name], levels));
    } catch (thrown) {
      throw Refusal.within(thrown, object, name);
    }
  }
  return fields;
}

function copyEncoded(walk: Walk, mark: Mark, instance: object, levels: number): unknown[] {
  let data: unknown;
  try {
    data = mark.coding?.encode(instance);
  } catch (cause) {
    const why = `encode() of @serializable('${mark.name}') threw: ${messageOf(cause)}`;
    throw new Refusal('class', { why, cause });
  }
  try {
    return walk.tagged(Tag.encoded, walk.copy(mark.name, 0), walk.copy(data, levels));
  } catch (thrown) {
    throw Refusal.within(thrown, instance, { text: '.encode()' });
  }
}

function copyError(walk: Walk, error: Error, levels: number): unknown {
  const { known, mark } = classifyError(error);
  const tree = walk.tagged(
    Tag.error,
    walk.copy(known, 0),
    walk.copy(mark?.name ?? null, 0),
    copyFields(walk, error, hiddenErrorFields(error), levels),
    copyFields(walk, error, Object.keys(error), levels),
  );
  if (mark?.coding === undefined) {
    if (mark?.hidden === undefined || walk.isOfThrown) return tree;
    throw new Refusal('class', { why: wouldLose(mark) });
  }
  const { sizeBytes } = walk;
  try {
    return [...copyEncoded(walk, mark, originalOf(error), levels), tree];
  } catch (thrown) {
    // A thrown error reaches the caller, if need be without what `encode` would have kept.
    if (!walk.isOfThrown) throw thrown;
    walk.sizeBytes = sizeBytes;
    return tree;
  }
}

function copyMap(walk: Walk, map: ReadonlyMap<unknown, unknown>, levels: number): unknown {
  const entries: unknown[] = [];
  for (const [key, value] of map) {
    try {
      entries.push(walk.copy(key, levels));
      entries.push(walk.copy(value, levels));
    } catch (thrown) {
      const index = entries.length >> 1;
      const isInKey = entries.length % 2 === 0;
      const step = isInKey ? { text: `.keys()[${index}]` } : mapStep(key, index);
      throw Refusal.within(thrown, map, step);
    }
  }
  return walk.tagged(Tag.map, entries);
}

function copySet(walk: Walk, set: ReadonlySet<unknown>, levels: number): unknown {
  const members: unknown[] = [];
  try {
    for (const member of set) members.push(walk.copy(member, levels));
  } catch (thrown) {
    throw Refusal.within(thrown, set, { text: `.values()[${members.length}]` });
  }
  return walk.tagged(Tag.set, members);
}
