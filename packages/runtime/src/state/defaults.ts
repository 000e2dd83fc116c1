// What a class's fields would start as, for a record that lacks some and is not being activated.
// It takes two instances, at different times and with different luck, and a `ctx` that does nothing.
// A value on which they differ is not known, since the grain will draw its own.

import {
  backingOf,
  type Codec,
  type CollectionKind,
  declarations,
  type FieldDeclaration,
  type GrainContext,
  ignore,
  persistentFieldsOf,
} from '#core';
import { isSame, withDraws } from './initial-values.js';

/** Changes every part of a date, from its year to its millisecond. */
const TIME_SHIFT_MS = 400 * 86_400_000 + 13 * 3_661_001;

/** By stored name: an encoded value, or a collection's kind. It leaves out those not known. */
export type KnownValues = ReadonlyMap<string, Uint8Array | CollectionKind>;

export class Defaults {
  readonly #class: new () => object;
  readonly #codec: Codec;
  readonly #context: Partial<GrainContext>;
  /** Set if they do not depend on the key. */
  #shared: KnownValues | undefined;

  constructor(type: new () => object, codec: Codec, context: Partial<GrainContext>) {
    this.#class = type;
    this.#codec = codec;
    this.#context = context;
  }

  of(key: string): KnownValues {
    if (this.#shared !== undefined) return this.#shared;
    let usesKey = false;
    const readKey = (): string => {
      usesKey = true;
      return key;
    };
    const known = new Map<string, Uint8Array | CollectionKind>();
    try {
      const construct = (): object => this.#construct(readKey);
      const one = withDraws(Number, (real) => real / 1024, construct);
      const other = withDraws(
        (real) => real + TIME_SHIFT_MS,
        (real) => (1023 + real) / 1024,
        construct,
      );
      for (const field of persistentFieldsOf(this.#class.prototype)) {
        const encoded = (object: object): Uint8Array =>
          this.#codec.encode(valueIn(object, field), field.name);
        const kind = backingOf(valueIn(one, field))?.kind;
        if (kind) known.set(field.storedName, kind);
        else if (isSame(encoded(one), encoded(other))) known.set(field.storedName, encoded(one));
      }
    } catch {
      // Its constructor needs what only an activation has.
    }
    if (!usesKey) this.#shared = known;
    return known;
  }

  #construct(readKey: () => string): object {
    const context = {
      ...this.#context,
      get key(): string {
        return readKey();
      },
      now: () => new Date(),
      timer: () => ({ cancel: ignore }),
      background: () => false,
    };
    declarations.contextForConstructor = context as unknown as GrainContext;
    try {
      return new this.#class();
    } finally {
      declarations.contextForConstructor = declarations.grainInConstructor = undefined;
    }
  }
}

export function valueIn(object: object, { name, access }: FieldDeclaration): unknown {
  return access ? access.get(object) : (object as Record<string, unknown>)[name];
}
