// What the decorators have recorded. It lives on the global object, so that classes decorated by
// one copy of the package can be hosted by another.

import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Backing, CollectionKind } from './collections.js';
import type { GrainContext } from './context.js';

export type Placement = 'hash' | 'local' | 'leastLoaded' | 'stateless';

export interface GrainDeclaration {
  name: string;
  reentrant: boolean;
  collectAfterMs: number | undefined;
  placement: Placement;
  version: number;
  upgrade: ((stored: Record<string, unknown>, from: number) => object) | undefined;
  retired: readonly string[];
}

/** A `@background` method as it was written. */
export type BackgroundBody = (...args: unknown[]) => unknown;

export interface MethodDeclaration {
  background?: BackgroundBody;
  readOnly?: boolean;
  interleave?: boolean;
  timeoutMs?: number;
  /** Set if it is exposed: one for each argument. */
  schemas?: readonly StandardSchemaV1[];
}

export interface FieldDeclaration {
  name: string;
  storedName: string;
  isIndexed?: boolean;
  /** Set for a `#private` field, which its name cannot reach. */
  access?: { get(instance: object): unknown; set(instance: object, value: unknown): void };
}

interface Declarations {
  grains: WeakMap<object, GrainDeclaration>;
  /** For compilers whose standard decorators get no metadata object. */
  methodsByFunction: WeakMap<object, MethodDeclaration>;
  /** By the class's prototype, or in standard mode by its metadata object. */
  methodsByOwner: WeakMap<object, Map<string, MethodDeclaration>>;
  fieldsByPrototype: WeakMap<object, Set<FieldDeclaration>>;
  /** The names of the `@indexed` fields. Both are also kept by metadata object. */
  indexedByPrototype: WeakMap<object, Set<string>>;
  /** Set only while the runtime constructs a grain. */
  contextForConstructor: GrainContext | undefined;
  grainInConstructor?: object | undefined;
  /** Set only while an `upgrade` runs. */
  makeDraft?: ((kind: CollectionKind) => Backing) | undefined;
}

const KEY: unique symbol = Symbol.for('windrow.declarations');
const shared = globalThis as { [KEY]?: Declarations };
shared[KEY] ??= {
  grains: new WeakMap(),
  methodsByFunction: new WeakMap(),
  methodsByOwner: new WeakMap(),
  fieldsByPrototype: new WeakMap(),
  indexedByPrototype: new WeakMap(),
  contextForConstructor: undefined,
};

export const declarations: Declarations = shared[KEY];

// Compilers give decorators a metadata object only if this symbol exists, and Node lacks it.
const symbols = Symbol as { metadata?: symbol };
symbols.metadata ??= Symbol.for('Symbol.metadata');

/**
 * `prototypes` runs from a class up to the one that has the method. All are asked, since a class
 * decorator may have moved the metadata to a subclass.
 */
export function methodDeclarationOf(prototypes: object[], name: string): MethodDeclaration {
  const { methodsByFunction, methodsByOwner } = declarations;
  const prototype = prototypes.at(-1) as object;
  const metadata = prototypes.map(metadataOf);
  const found = [prototype, ...metadata].map((owner) => methodsByOwner.get(owner)?.get(name));
  return Object.assign({}, methodsByFunction.get(Reflect.get(prototype, name)), ...found);
}

/** What standard decorators were given for this very class, if anything. */
export function metadataOf(prototype: object): object {
  return Object.getOwnPropertyDescriptor(prototype.constructor, symbols.metadata as symbol)?.value;
}

/** From `prototype` up to, but not including, `Object.prototype`. */
export function prototypeChain(prototype: object): object[] {
  const parent: object | null = Object.getPrototypeOf(prototype);
  return parent === null ? [] : [prototype, ...prototypeChain(parent)];
}

/** If the compiler gives decorators no metadata object, it is empty until an instance is made. */
export function persistentFieldsOf(prototype: object): FieldDeclaration[] {
  const indexed = indexedFieldsOf(prototype);
  return declaredBy(prototype, declarations.fieldsByPrototype).map((field) => ({
    ...field,
    isIndexed: indexed.includes(field.name),
  }));
}

export function indexedFieldsOf(prototype: object): string[] {
  return declaredBy(prototype, declarations.indexedByPrototype);
}

function declaredBy<Item>(prototype: object, byOwner: WeakMap<object, Set<Item>>): Item[] {
  const owners = prototypeChain(prototype)
    .reverse()
    .flatMap((each) => [metadataOf(each), each]);
  return [...new Set(owners.flatMap((owner) => [...(byOwner.get(owner) ?? [])]))];
}
