// A stored grain's fields as its class would find them, without activating it: upgraded, and with
// the initial values of those that the record lacks. Nothing is stored.

import {
  declarations,
  type FieldDeclaration,
  type GrainContext,
  type GrainDeclaration,
  IncompatibleError,
  persistentFieldsOf,
  type Services,
} from '#core';
import type { Caller } from '../client/caller.js';
import { makeReference } from '../client/reference.js';
import { grainLabel } from '../directory/call.js';
import { checkPlain, contentOf } from './collection-fields.js';
import { isHead } from './collection-rows.js';
import { Defaults, type KnownValues } from './defaults.js';
import { Indexing, shortDigest } from './entries.js';
import { indexKeyOf } from './index-keys.js';
import type { StoredGrain } from './stored-grain.js';
import { fieldsAsSeenBy, Upgraded } from './upgrade.js';

/** A value is `undefined`, and left out of the whole, if it is a collection's or is not known. */
export interface RestingFields {
  storedValue(storedName: string): unknown;
  /** By the fields' own names. */
  whole(): Record<string, unknown>;
}

const LEFT_OUT = Symbol();

export class RestingState {
  readonly declaration: GrainDeclaration;
  readonly fields: readonly FieldDeclaration[];
  readonly #caller: Caller;
  readonly #defaults: Defaults;
  /** Of any grain. It shows which fields are collections. */
  readonly #sample: KnownValues;

  constructor(type: new () => object, caller: Caller, services: Services = {} as Services) {
    const grain = (...[name, key, options]: Parameters<GrainContext['grain']>): never =>
      makeReference(caller, undefined, name, key, options, undefined) as never;
    this.declaration = declarations.grains.get(type) as GrainDeclaration;
    this.#caller = caller;
    this.#defaults = new Defaults(type, caller.roomyCodec, { services, log: caller.log, grain });
    this.#sample = this.#defaults.of('key');
    this.fields = [
      ...new Map(persistentFieldsOf(type.prototype).map((it) => [it.name, it])).values(),
    ];
  }

  indexing(): Indexing {
    const { name, version } = this.declaration;
    const initial = this.read('key', [version, null, null, null]);
    const names = this.fields.filter((it) => it.isIndexed).map((it) => it.storedName);
    const fields = names
      .sort()
      .map((it): [string, string] => [it, shortDigest([indexKeyOf(initial.storedValue(it))])]);
    return new Indexing(name, { version, fields });
  }

  /** Throws if the class could not open the record. */
  read(key: string, [version, stored]: StoredGrain): RestingFields {
    const { declaration } = this;
    const label = grainLabel(declaration.name, key);
    if (version > declaration.version) {
      throw new IncompatibleError(
        `${label} is stored at version ${version}, and this class is of version ` +
          `${declaration.version}. Use the newer class.`,
      );
    }
    const thaw = (value: unknown): unknown =>
      value instanceof Uint8Array ? this.#caller.roomyCodec.decode(value, this.#caller) : value;
    const found = stored ? fieldsAsSeenBy(this, stored, version, label, thaw) : new Map();
    const plain = (value: unknown): unknown =>
      value instanceof Upgraded ? value.value : thaw(value);
    const isOlder = version < declaration.version;
    for (const { name, storedName } of this.fields) {
      if (!found.has(storedName)) continue;
      const [value, kind] = [found.get(storedName), this.#sample.get(storedName)];
      if (typeof kind === 'string') {
        contentOf({ kind, name }, value, isOlder ? () => plain(value) : undefined, label);
      } else if (kind !== undefined) checkPlain(value, name, label);
    }
    let known: KnownValues | undefined;
    const valueFor = (storedName: string): unknown => {
      const value = found.get(storedName);
      if (typeof this.#sample.get(storedName) === 'string') return LEFT_OUT;
      if (isHead(value) || (value instanceof Upgraded && value.draft)) return LEFT_OUT;
      if (found.has(storedName)) return plain(value);
      known ??= this.#defaults.of(key);
      const initial = known.get(storedName);
      return initial === undefined ? LEFT_OUT : thaw(initial);
    };
    return {
      storedValue: (storedName) => [valueFor(storedName)].find((it) => it !== LEFT_OUT),
      whole: () =>
        Object.fromEntries(
          this.fields
            .map((it) => [it.name, valueFor(it.storedName)])
            .filter(([, it]) => it !== LEFT_OUT),
        ),
    };
  }
}
