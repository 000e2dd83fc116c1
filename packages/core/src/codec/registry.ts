// The classes that a value keeps: those marked `@serializable`, and the known classes of errors.

import { types } from 'node:util';
import { RetryAfterError } from '../backoff.js';
import { errorClasses, WindrowError } from '../errors.js';

const ownErrors = { ...errorClasses, RetryAfterError };

/** How the instances of a class become values that can be copied, and back. */
export interface Coding<Instance extends object = object, Data = unknown> {
  /** Gives any value that can be copied. Equal instances must give equal values. */
  encode(instance: Instance): Data;
  decode(data: Data): Instance;
  /** Reads an instance that was stored, as its fields, before the class had `encode`. */
  fromFields?(fields: Record<string, unknown>): Instance;
}

export interface Mark {
  readonly name: string;
  readonly type: new () => object;
  readonly prototype: object;
  readonly className: string;
  readonly coding: Coding | undefined;
  /** What a copy of its fields would lose, such as "the private field #lines". */
  readonly hidden: string | undefined;
}

interface Registry {
  readonly byName: Map<string, Mark>;
  readonly byPrototype: WeakMap<object, Mark>;
  /** The error that each likeness was made from, which alone has the private fields. */
  readonly originals: WeakMap<object, object>;
}

// On globalThis, so that two copies of the package know the same classes.
const KEY = Symbol.for('windrow.marks');
const holder = globalThis as { [KEY]?: Registry };
holder[KEY] ??= { byName: new Map(), byPrototype: new WeakMap(), originals: new WeakMap() };
const registry: Registry = holder[KEY];

export function addMark(mark: Mark): void {
  registry.byName.set(mark.name, mark);
  registry.byPrototype.set(mark.prototype, mark);
}

export function markOf(prototype: object): Mark | undefined {
  return registry.byPrototype.get(prototype);
}

export function markNamed(name: string): Mark | undefined {
  return registry.byName.get(name);
}

export function noteLikeness(likeness: object, error: object): void {
  registry.originals.set(likeness, originalOf(error));
}

export function originalOf(error: object): object {
  return registry.originals.get(error) ?? error;
}

/** Errors are left out, since they can be read without their class. */
export function markedNames(): string[] {
  return [...registry.byName].flatMap(([name, { prototype }]) => (isError(prototype) ? [] : name));
}

const builtInErrors = [
  Error,
  AggregateError,
  DOMException,
  EvalError,
  RangeError,
  ReferenceError,
  SyntaxError,
  TypeError,
  URIError,
];

export const errorPrototypes: ReadonlyMap<string, object> = new Map<string, object>([
  ...builtInErrors.map((type): [string, object] => [type.name, type.prototype]),
  ...Object.entries(ownErrors).map(([name, type]): [string, object] => [name, type.prototype]),
]);

export function isError(value: unknown): value is Error {
  return value instanceof Error || types.isNativeError(value);
}

/** The nearest known class of an error, and the nearest `@serializable` one. */
export function classifyError(error: Error): { known: string; mark: Mark | undefined } {
  if (error instanceof DOMException) return { known: 'DOMException', mark: undefined };
  const isOurs = error instanceof WindrowError;
  let mark: Mark | undefined;
  for (let link = Object.getPrototypeOf(error); link !== null; link = Object.getPrototypeOf(link)) {
    mark ??= markOf(link);
    // By name, to know the classes of another realm or another copy of the package.
    const name: string = Object.getOwnPropertyDescriptor(link, 'name')?.value;
    if (errorPrototypes.has(name) && (isOurs || !Object.hasOwn(ownErrors, name))) {
      return { known: name, mark };
    }
  }
  return { known: 'Error', mark };
}

/** What an error keeps beside its enumerable fields. */
export function hiddenErrorFields(error: Error): string[] {
  // Zod hides its `issues`.
  const own = ['cause', 'errors', 'issues'].filter((name) => Object.hasOwn(error, name));
  return ['name', 'message', 'stack', ...own].filter(
    (name) => !Object.prototype.propertyIsEnumerable.call(error, name),
  );
}
