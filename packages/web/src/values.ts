// Values on their way to a gateway, which takes plain data only, and on their way back.

import { errorClasses, InternalError, LimitError, SerializationError } from '#core/errors';
import { type Kind, NESTING_MAX, type WireError } from './protocol.js';

/** Throws for what JSON would silently change. A field that is `undefined` is left out. */
export function checkPlain(value: unknown, label: string): void {
  const path: string[] = [];
  const odd = findOdd(value, NESTING_MAX, path);
  if (odd === undefined) return;
  throw new SerializationError(
    `${[label, ...path.reverse()].join('.')} is ${odd}. A web caller sends plain data only: ` +
      'strings, finite numbers, booleans, null, arrays and plain objects.',
  );
}

function findOdd(value: unknown, levels: number, path: string[]): string | undefined {
  const type = typeof value;
  if (type === 'string' || type === 'boolean' || value === null) return undefined;
  if (type === 'number') return Number.isFinite(value) ? undefined : String(value);
  if (type !== 'object') return value === undefined ? 'undefined' : `a ${type}`;
  if (levels === 0) throw new LimitError(`A value is nested over ${NESTING_MAX} levels deep.`);
  const isArray = Array.isArray(value);
  const prototype: object | null = Object.getPrototypeOf(value);
  // Two steps from the end, and not `Object.prototype` itself, to allow for other realms.
  if (!isArray && prototype !== null && Object.getPrototypeOf(prototype) !== null) {
    return `an instance of ${prototype.constructor?.name}`;
  }
  for (const name of isArray ? value.keys() : Object.keys(value as object)) {
    const field = (value as Record<string, unknown>)[name];
    const odd = field === undefined && !isArray ? undefined : findOdd(field, levels - 1, path);
    if (odd === undefined) continue;
    path.push(String(name));
    return odd;
  }
  return undefined;
}

export function parseLine(line: string): unknown[] {
  const message = JSON.parse(line);
  return line.includes('{"$":') ? (revive(message) as unknown[]) : message;
}

export function toError({ name, message, cause, ...fields }: WireError): Error {
  const type = Object.hasOwn(errorClasses, name) ? errorClasses[name] : InternalError;
  const options = cause === undefined ? fields : { ...fields, cause: toError(cause) };
  return new (type as unknown as ErrorConstructor)(message, options as ErrorOptions);
}

const REVIVERS: Record<Kind, (form: never) => unknown> = {
  undefined: () => undefined,
  number: Number,
  bigint: BigInt,
  date: (time: string | null) => new Date(time ?? Number.NaN),
  bytes: (text: string) => Uint8Array.from(atob(text), (each) => each.charCodeAt(0)),
  map: (entries: [unknown, unknown][]) => new Map(entries),
  set: (members: unknown[]) => new Set(members),
  regExp: ([source, flags]: [string, string]) => new RegExp(source, flags),
  error: toError,
  object: Object.fromEntries,
};

function revive(value: unknown): unknown {
  if (typeof value !== 'object' || value === null) return value;
  const fields = value as Record<string, unknown>;
  for (const name of Object.keys(fields)) fields[name] = revive(fields[name]);
  return Object.hasOwn(fields, '$') ? REVIVERS[fields.$ as Kind](fields.v as never) : value;
}
