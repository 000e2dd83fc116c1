// Makes instances of marked classes by their own functions. What those throw fails that one value.

import { SerializationError } from '../errors.js';
import { messageOf } from '../message-of.js';
import { defineField } from './format.js';
import { describe } from './refusal.js';
import { type Mark, markNamed } from './registry.js';

export function requireMark(name: string): Mark {
  const mark = markNamed(name);
  if (mark !== undefined) return mark;
  throw new SerializationError(
    `A value holds an instance of the class marked @serializable(${JSON.stringify(name)}), which ` +
      'this process does not know. Import the module that declares it, and not only its type.',
  );
}

export function decodeInstance(mark: Mark, data: unknown): object {
  const { coding } = mark;
  if (coding !== undefined) return make(mark, 'its decode()', () => coding.decode(data));
  throw unreadable(mark, 'it was written by encode(), and the class has no decode() here.');
}

/** An instance that was stored as its fields, before its class had `encode`. */
export function instanceFromFields(mark: Mark, fields: object): object {
  const { coding, hidden, prototype, type } = mark;
  if (coding?.fromFields !== undefined) {
    return make(mark, 'its fromFields()', () => coding.fromFields?.(fields as never));
  }
  const how = 'it was stored before the class had encode(). Add fromFields(): its constructor';
  return make(mark, how, () => {
    const bare = withFields(Object.create(prototype), fields);
    // Only the constructor can give an instance its private fields.
    return hidden === undefined && isEncodable(mark, bare) ? bare : withFields(new type(), fields);
  });
}

function withFields(instance: object, fields: object): object {
  for (const [name, value] of Object.entries(fields)) defineField(instance, name, value);
  return instance;
}

/** A minifier can hide private fields from `findPrivateField`, but `encode` then trips on them. */
function isEncodable({ coding }: Mark, instance: object): boolean {
  try {
    coding?.encode(instance);
    return true;
  } catch {
    return false;
  }
}

function make(mark: Mark, how: string, create: () => unknown): object {
  let made: unknown;
  try {
    made = create();
  } catch (cause) {
    throw unreadable(mark, `${how} threw: ${messageOf(cause)}`, { cause });
  }
  if (Object.prototype.isPrototypeOf.call(mark.prototype, made as object)) return made as object;
  const given = made === undefined || made === null ? made : describe(made);
  throw unreadable(mark, `${how} gave ${given}, and not an instance of ${mark.className}.`);
}

function unreadable({ name }: Mark, why: string, options?: ErrorOptions): SerializationError {
  const message = `An instance of the class marked @serializable('${name}') cannot be read: ${why}`;
  return new SerializationError(message, options);
}
