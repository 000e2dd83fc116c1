// What the decorators have recorded. It lives on the global object, so that classes decorated by
// one copy of the package can be hosted by another.

import type { GrainContext } from './context.js';

export type Placement = 'hash' | 'local' | 'leastLoaded' | 'stateless';

export interface GrainDeclaration {
  name: string;
  reentrant: boolean;
  collectAfterMs: number | undefined;
  placement: Placement;
  version: number;
  upgrade: ((stored: Record<string, unknown>, from: number) => object) | undefined;
}

export interface MethodDeclaration {
  readOnly?: boolean;
  interleave?: boolean;
  timeoutMs?: number;
}

export interface FieldDeclaration {
  name: string;
  /** Set for a `#private` field, which its name cannot reach. */
  access?: { get(instance: object): unknown; set(instance: object, value: unknown): void };
}

interface Declarations {
  grains: WeakMap<object, GrainDeclaration>;
  /** Standard decorators are not told the class, so until an instance is made this is all. */
  methodsByFunction: WeakMap<object, MethodDeclaration>;
  methodsByPrototype: WeakMap<object, Map<string, MethodDeclaration>>;
  fieldsByPrototype: WeakMap<object, Set<FieldDeclaration>>;
  /** Set only while the runtime constructs a grain. */
  contextForConstructor: GrainContext | undefined;
}

const KEY: unique symbol = Symbol.for('windrow.declarations');
const shared = globalThis as { [KEY]?: Declarations };
shared[KEY] ??= {
  grains: new WeakMap(),
  methodsByFunction: new WeakMap(),
  methodsByPrototype: new WeakMap(),
  fieldsByPrototype: new WeakMap(),
  contextForConstructor: undefined,
};

export const declarations: Declarations = shared[KEY];

/** From `prototype` up to, but not including, `Object.prototype`. */
export function prototypeChain(prototype: object): object[] {
  const parent: object | null = Object.getPrototypeOf(prototype);
  return parent === null ? [] : [prototype, ...prototypeChain(parent)];
}

/** Complete once an instance of the class has been made. */
export function persistentFieldsOf(prototype: object): FieldDeclaration[] {
  return prototypeChain(prototype)
    .reverse()
    .flatMap((each) => [...(declarations.fieldsByPrototype.get(each) ?? [])]);
}
