// The decorators. Each serves both modes: its second argument is an object only in standard mode.

import {
  declarations,
  type FieldDeclaration,
  type MethodDeclaration,
  type Placement,
} from './declarations.js';
import { ConfigurationError } from './errors.js';
import type { Grain } from './grain.js';
import { checkName } from './ids.js';
import {
  checkOptionNames,
  type Duration,
  invalidOption,
  toMilliseconds,
  toWholeNumber,
} from './options.js';

export interface GrainOptions {
  /** Let calls overlap at their awaits. Default `false`. */
  reentrant?: boolean;
  /** Idle time before an activation is collected. Default: the silo's `collectAfter`. */
  collectAfter?: Duration;
  /** Where a new activation goes. Default `'hash'`. */
  placement?: Placement;
  /** Of the persistent fields' shape. Default 1. Older code never opens a newer record. */
  version?: number;
  /** Returns the fields of a record of version `from`, in today's shape. */
  // biome-ignore lint/suspicious/noExplicitAny: only the application knows its older shapes
  upgrade?(stored: any, from: number): object;
  /** Fields that were once stored, and were removed, not renamed. */
  retired?: readonly string[];
}

export interface PersistentOptions {
  /** The name that the field is stored under. Default: its own. */
  name?: string;
}

export interface FieldDecorator {
  <This>(value: undefined, context: ClassFieldDecoratorContext<This>): void;
  (prototype: object, name: string): void;
}

export interface MethodDecorator {
  <This>(method: unknown, context: ClassMethodDecoratorContext<This>): void;
  (prototype: object, name: string, descriptor: PropertyDescriptor): void;
}

const GRAIN_OPTION_NAMES = 'reentrant collectAfter placement version upgrade retired'.split(' ');
const PLACEMENTS: readonly Placement[] = ['hash', 'local', 'leastLoaded', 'stateless'];

/**
 * Declares a grain type. The name is stored with its state, so it must not change.
 *
 * @example \@grain('Account', { collectAfter: '5m' })
 */
export function grain(
  name: string,
  options: GrainOptions = {},
): (target: new () => Grain, context?: ClassDecoratorContext) => void {
  checkName(name, "The name in @grain('Name')");
  const what = `@grain('${name}')`;
  checkOptionNames(options, GRAIN_OPTION_NAMES, what);
  const { reentrant = false, collectAfter, placement = 'hash', version = 1, upgrade } = options;
  const { retired = [] } = options;
  if (!Array.isArray(retired) || retired.some((field) => typeof field !== 'string')) {
    throw invalidOption(`retired of ${what}`, "an array of fields' names", retired);
  }
  if (typeof reentrant !== 'boolean') {
    throw invalidOption(`reentrant of ${what}`, 'true or false', reentrant);
  }
  if (!PLACEMENTS.includes(placement)) {
    throw invalidOption(`placement of ${what}`, `one of ${PLACEMENTS.join(', ')}`, placement);
  }
  if (upgrade !== undefined && typeof upgrade !== 'function') {
    throw invalidOption(`upgrade of ${what}`, 'a function', upgrade);
  }
  const declaration = {
    name,
    reentrant,
    placement,
    upgrade,
    retired: [...retired],
    version: toWholeNumber(version, `version of ${what}`),
    collectAfterMs:
      collectAfter === undefined
        ? undefined
        : toMilliseconds(collectAfter, `collectAfter of ${what}`, 1),
  };
  return (target, context) => {
    declarations.grains.set(target, declaration);
    // A decorator above this one may replace the class.
    context?.addInitializer(function (this: object) {
      declarations.grains.set(this, declaration);
    });
  };
}

/**
 * The field is loaded before activation, and saved when a turn changes it, however deeply.
 *
 * @example \@persistent({ name: 'balance' }) funds = 0; // renamed, and stored as before
 */
export function persistent<This>(value: undefined, context: ClassFieldDecoratorContext<This>): void;
export function persistent(prototype: object, name: string): void;
export function persistent(options?: PersistentOptions): FieldDecorator;
export function persistent(first?: object, context?: FieldContext): FieldDecorator | undefined {
  if (context !== undefined) return void declarePersistent(first, context, undefined);
  checkOptionNames(first ?? {}, ['name'], '@persistent()');
  const name = (first as PersistentOptions | undefined)?.name;
  if (name !== undefined && (typeof name !== 'string' || name === '' || !name.isWellFormed())) {
    throw invalidOption('name of @persistent()', 'a non-empty string', name);
  }
  return (target: object | undefined, given: unknown) =>
    declarePersistent(target, given as FieldContext, name);
}

type FieldContext = ClassFieldDecoratorContext<object> | string;

function declarePersistent(
  target: object | undefined,
  context: FieldContext,
  storedName: string | undefined,
): void {
  const name = fieldNameOf('@persistent', target, context);
  if (typeof context !== 'object') {
    declareField(target as object, { name, storedName: storedName ?? name });
    return;
  }
  const field: FieldDeclaration = { name, storedName: storedName ?? name };
  if (context.private) field.access = context.access;
  context.addInitializer(function (this: object) {
    declareField(Object.getPrototypeOf(this), field);
  });
  if (context.metadata) declareField(context.metadata, field);
}

/**
 * Lets `client.grains.list` find grains by this persistent field. The index commits with the turn.
 *
 * @example \@persistent \@indexed cents = 0;
 */
export const indexed: FieldDecorator = (target: object | undefined, context: unknown): void => {
  const given = context as FieldContext;
  const name = fieldNameOf('@indexed', target, given);
  const owner = typeof given === 'object' ? given.metadata : target;
  if (owner === undefined) {
    throw new ConfigurationError(
      '@indexed needs a compiler that gives decorators metadata, such as TypeScript 5.2 or newer.',
    );
  }
  const { indexedByPrototype } = declarations;
  indexedByPrototype.set(owner, new Set(indexedByPrototype.get(owner)).add(name));
};

function fieldNameOf(label: string, target: object | undefined, context: FieldContext): string {
  const isStandard = typeof context === 'object';
  const name = isStandard ? context.name : context;
  const isField = isStandard
    ? context.kind === 'field' && !context.static
    : typeof target === 'object' && !Object.hasOwn(target, context);
  if (isField && typeof name === 'string') return name;
  throw new ConfigurationError(`${label} is for instance fields, and ${String(name)} is not.`);
}

/** The method overlaps other read-only calls, saves nothing, and is retried through a failover. */
export const readOnly: MethodDecorator = methodDecorator('@readOnly', { readOnly: true });

/** The method runs at once, whatever else is running, and blocks nothing. */
export const interleave: MethodDecorator = methodDecorator('@interleave', { interleave: true });

/** How long callers wait for this method, in place of `callTimeout`. */
export function timeout(duration: Duration): MethodDecorator {
  return methodDecorator('@timeout', { timeoutMs: toMilliseconds(duration, '@timeout()', 1) });
}

function declareField(prototype: object, field: FieldDeclaration): void {
  const fields = declarations.fieldsByPrototype.get(prototype);
  if (fields === undefined) declarations.fieldsByPrototype.set(prototype, new Set([field]));
  else fields.add(field);
}

function declareMethod(owner: object, name: string, declared: MethodDeclaration): void {
  const methods = declarations.methodsByOwner.get(owner) ?? new Map();
  declarations.methodsByOwner.set(owner, methods);
  methods.set(name, { ...methods.get(name), ...declared });
}

export function methodDecorator(label: string, declared: MethodDeclaration): MethodDecorator {
  return (
    target: unknown,
    context: ClassMethodDecoratorContext | string,
    descriptor?: PropertyDescriptor,
  ): void => {
    const isStandard = typeof context === 'object';
    const name = isStandard ? context.name : context;
    const isMethod = isStandard
      ? context.kind === 'method' && !context.static && !context.private
      : typeof target === 'object' && typeof descriptor?.value === 'function';
    if (!isMethod || typeof name !== 'string') {
      throw new ConfigurationError(`${label} is for public methods, and ${String(name)} is not.`);
    }
    if (isStandard) declareStandardMethod(target as object, name, context, declared);
    else declareMethod(target as object, name, declared);
  };
}

function declareStandardMethod(
  method: object,
  name: string,
  context: ClassMethodDecoratorContext,
  declared: MethodDeclaration,
): void {
  const { methodsByFunction } = declarations;
  methodsByFunction.set(method, { ...methodsByFunction.get(method), ...declared });
  // Another decorator may wrap the function, so the class's metadata object is the surer key.
  if (context.metadata) declareMethod(context.metadata, name, declared);
}
