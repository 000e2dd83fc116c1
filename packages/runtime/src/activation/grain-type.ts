// A grain class as a silo hosts it: which methods callers may reach, and how each is scheduled.

import {
  type BackgroundBody,
  ConfigurationError,
  declarations,
  type FieldDeclaration,
  type GrainDeclaration,
  indexedFieldsOf,
  invalidOption,
  type MethodDeclaration,
  methodDeclarationOf,
  persistentFieldsOf,
  prototypeChain,
  type Services,
} from '#core';
import type { Caller } from '../client/caller.js';
import { isAsyncGenerator } from '../client/reference.js';
import type { HostedType, MethodTraits } from '../membership/view.js';
import { Indexing } from '../state/entries.js';
import type { Shape } from '../state/fields.js';
import { InitialValues } from '../state/initial-values.js';
import { RestingState } from '../state/resting-state.js';
import { DEEP_CHECKS } from '../turns/read-check.js';
import { Mode, type ReadHistory } from '../turns/turn.js';

const INDEXES_MAX = 32;

type Hook = 'onActivate' | 'onDeactivate' | 'onReminder';
const UNREACHABLE: readonly string[] = ['ctx', 'then', 'onActivate', 'onDeactivate', 'onReminder'];

/** A grain, as the runtime calls it. */
export type GrainObject = Record<string, (...args: unknown[]) => unknown>;

export interface Method {
  readonly name: string;
  readonly mode: Mode;
  /** Set if it is `@readOnly`. */
  readonly reads: ReadHistory | undefined;
  readonly traits: MethodTraits;
  /** Set if it is exposed. */
  readonly schemas: MethodDeclaration['schemas'];
}

export class GrainType implements Shape {
  readonly declaration: GrainDeclaration;
  readonly name: string;
  /** How a turn with no decorator is scheduled. */
  readonly mode: Mode;
  readonly methods = new Map<string, Method>();
  /** Of each `@background` method, also one that is overridden by a plain method. */
  readonly backgroundBodies = new Map<string, BackgroundBody>();
  /** Known once the first instance is made. */
  fields: readonly FieldDeclaration[] = [];
  readonly initialValues: InitialValues;
  indexing: Indexing;
  /** The methods whose undo has been logged. */
  readonly undone = new Set<string>();
  tracksTurns: boolean;
  #hasInstances = false;
  readonly #class: new () => object;
  /** The class's own prototypes, without that of `Grain`. */
  readonly #prototypes: object[];

  constructor(candidate: unknown) {
    const declaration = typeof candidate === 'function' && declarations.grains.get(candidate);
    if (!declaration) {
      throw invalidOption('Each of grains', "a class marked @grain('Name')", candidate);
    }
    this.#class = candidate as new () => object;
    const chain = prototypeChain(this.#class.prototype);
    if (chain.length < 2 || !Object.hasOwn(chain.at(-1) as object, 'ctx')) {
      throw new ConfigurationError(`The grain "${declaration.name}" must extend Grain.`);
    }
    this.declaration = declaration;
    this.name = declaration.name;
    this.mode = declaration.reentrant ? Mode.reentrant : Mode.exclusive;
    this.#prototypes = chain.slice(0, -1);
    // It may run a task of its own, whose first save() must not pass for that of some turn.
    this.tracksTurns = this.#prototypes.some((each) => Object.hasOwn(each, 'onDeactivate'));
    this.initialValues = new InitialValues(this.#class.prototype);
    this.indexing = new Indexing(this.name);
    this.#checkIndexes();
    this.#findMethods();
    this.#checkStateless(persistentFieldsOf(this.#class.prototype));
  }

  get isStateless(): boolean {
    return this.declaration.placement === 'stateless';
  }

  hasHook(hook: Hook, object: GrainObject): boolean {
    return (
      Object.hasOwn(object, hook) || this.#prototypes.some((each) => Object.hasOwn(each, hook))
    );
  }

  /** Reads its stored grains without activating them. */
  resting(caller: Caller, services: Services): RestingState {
    return new RestingState(this.#class, caller, services);
  }

  /** Call before it is hosted. A class that has indexes is constructed, for their initial values. */
  prepareIndexes(caller: Caller, services: Services): void {
    if (indexedFieldsOf(this.#class.prototype).length === 0) return;
    this.indexing = this.resting(caller, services).indexing();
  }

  describe(): HostedType {
    const { name, placement, version } = this.declaration;
    const methods = [...this.methods.values()];
    return { name, placement, version, methods: methods.map((each) => [each.name, each.traits]) };
  }

  construct(context: NonNullable<typeof declarations.contextForConstructor>): GrainObject {
    declarations.contextForConstructor = context;
    try {
      const object = this.initialValues.construct(this.#class) as GrainObject;
      if (!this.#hasInstances) this.#learnFromFirstInstance();
      return object;
    } finally {
      declarations.contextForConstructor = declarations.grainInConstructor = undefined;
    }
  }

  #learnFromFirstInstance(): void {
    const all = persistentFieldsOf(this.#class.prototype);
    const fields = [...new Map(all.map((field) => [field.name, field])).values()];
    const clash = all.find((field) => field.access !== undefined && !fields.includes(field));
    if (clash !== undefined) {
      throw new ConfigurationError(
        `The grain "${this.name}" and its base class both persist ${clash.name}. Rename one.`,
      );
    }
    const names = fields.map(({ storedName }) => storedName);
    const twice = names.find((name, at) => names.indexOf(name) < at);
    if (twice !== undefined) {
      throw new ConfigurationError(`The grain "${this.name}" stores two fields as ${twice}.`);
    }
    this.#checkStateless(fields);
    this.fields = fields;
    this.#hasInstances = true;
  }

  #checkIndexes(): void {
    const { prototype } = this.#class;
    const [indexed, fields] = [indexedFieldsOf(prototype), persistentFieldsOf(prototype)];
    const unstored = indexed.find((name) => !fields.some((field) => field.name === name));
    if (unstored !== undefined) {
      throw new ConfigurationError(
        `${unstored} of "${this.name}" is @indexed, so it must be @persistent.`,
      );
    }
    if (indexed.length <= INDEXES_MAX) return;
    throw new ConfigurationError(
      `The grain "${this.name}" may have ${INDEXES_MAX} @indexed fields.`,
    );
  }

  #checkStateless([field]: FieldDeclaration[]): void {
    if (!this.isStateless || field === undefined) return;
    throw new ConfigurationError(
      `The grain "${this.name}" is stateless, so ${field.name} cannot be @persistent.`,
    );
  }

  #findMethods(): void {
    const seen = new Set(UNREACHABLE);
    for (const prototype of this.#prototypes) {
      for (const name of Object.getOwnPropertyNames(prototype)) {
        const body: unknown = Object.getOwnPropertyDescriptor(prototype, name)?.value;
        if (typeof body === 'function') this.#findBackground(prototype, name);
        if (seen.has(name) || name in Object.prototype) continue;
        seen.add(name);
        if (typeof body === 'function') this.methods.set(name, this.#method(prototype, name, body));
      }
    }
  }

  #findBackground(prototype: object, name: string): void {
    const { background, readOnly } = this.#declarationOf(prototype, name);
    if (background === undefined || this.backgroundBodies.has(name)) return;
    const cause =
      (readOnly && 'it is @readOnly') ||
      (this.isStateless && 'the grain is stateless') ||
      (UNREACHABLE.includes(name) && 'it is a hook');
    if (cause)
      throw new ConfigurationError(`${this.name}.${name} cannot be @background, as ${cause}.`);
    this.backgroundBodies.set(name, background);
  }

  #declarationOf(prototype: object, name: string): MethodDeclaration {
    const upToOwner = this.#prototypes.slice(0, this.#prototypes.indexOf(prototype) + 1);
    return methodDeclarationOf(upToOwner, name);
  }

  #method(prototype: object, name: string, body: object): Method {
    const declared = this.#declarationOf(prototype, name);
    const traits: MethodTraits = {};
    if (declared.readOnly) traits.isReadOnly = true;
    if (isAsyncGenerator(body)) traits.isStream = true;
    if (declared.timeoutMs !== undefined) traits.timeoutMs = declared.timeoutMs;
    const plainMode = declared.readOnly ? Mode.reader : this.mode;
    const mode = declared.interleave ? Mode.interleave : plainMode;
    const reads = declared.readOnly ? { deepChecksLeft: DEEP_CHECKS } : undefined;
    return { name, mode, reads, traits, schemas: declared.schemas };
  }
}

export function grainTypesOf(classes: unknown): GrainType[] {
  if (!Array.isArray(classes)) throw invalidOption('grains', 'an array of grain classes', classes);
  const types = [...new Set(classes)].map((each) => new GrainType(each));
  const twin = types.find((type, at) => types.findIndex(({ name }) => name === type.name) < at);
  if (twin === undefined) return types;
  throw new ConfigurationError(
    `Two grain classes have the name "${twin.name}". Give each its own in @grain().`,
  );
}
