// A grain's persistent fields, and their snapshot: what they held at the last save. Commits are
// made from the snapshot, so none holds half a turn, and so is each new instance after an undo.

import { type FieldDeclaration, type GrainDeclaration, isPlainPrimitive, LimitError } from '#core';
import { type Collection, type CollectionHolder, stageRemoval } from './collection.js';
import { bind, checkPlain, collectionIn, dropUnused, loadCollection } from './collection-fields.js';
import { isHead } from './collection-rows.js';
import type { Collections } from './collections.js';
import { valueIn } from './defaults.js';
import type { Indexing } from './entries.js';
import { checkIndexable } from './index-keys.js';
import { areSame, type InitialValues, isSame } from './initial-values.js';
import type { StoredFields } from './stored-grain.js';
import { fieldsAsSeenBy, Upgraded } from './upgrade.js';

/** What the grains of one type share. */
export interface Shape {
  readonly declaration: GrainDeclaration;
  readonly fields: readonly FieldDeclaration[];
  readonly initialValues: InitialValues;
  readonly indexing: Indexing;
}

/** The user's object, and what binds the references in its fields. */
export interface FieldHolder extends CollectionHolder {
  readonly object: object;
  /** Set while a read is shown other values than the fields hold. This has the real ones. */
  readonly uncovered?: object | undefined;
}

const AN_OBJECT = Symbol();

export class Fields {
  /** Each is a primitive, an encoded value or a collection's head. */
  snapshot!: unknown[];
  readonly #shape: Shape;
  #holder: FieldHolder;
  #initial: unknown[];
  readonly #isConstant: boolean;
  /** False until a field changes, and again after `clearState()`. */
  #isStored = false;
  /** The snapshot has initial values that may vary, and that the store lacks. */
  #hasUnstored: boolean;
  /** Stored fields that this code does not declare. */
  #kept: StoredFields | undefined = undefined;

  constructor(shape: Shape, holder: FieldHolder) {
    this.#shape = shape;
    this.#holder = holder;
    const values = this.#bindAll();
    const live = (): [string, unknown][] =>
      shape.fields.map((it, at) => [it.name, isHead(values[at]) ? undefined : this.#get(it)]);
    const shared = shape.initialValues.share(values, live);
    this.snapshot = this.#initial = shared ?? values;
    this.#isConstant = shared !== undefined || values.length === 0;
    this.#hasUnstored = !this.#isConstant;
  }

  get isStored(): boolean {
    return this.#isStored;
  }

  /** Throws if a field cannot be stored. Stages what has changed in a map's objects. */
  read(): unknown[] {
    const { fields, declaration } = this.#shape;
    const sizeBytesMax = this.#holder.codec.limits.messageBytes;
    const values = new Array<unknown>(fields.length);
    let sizeBytes = 0;
    for (let at = 0; at < fields.length; at++) {
      const field = fields[at] as FieldDeclaration;
      const last = this.snapshot[at];
      if (isHead(last)) {
        if (field.isIndexed) checkIndexable(last, field.name);
        values[at] = this.#collection(field).takeHead();
        continue;
      }
      const live = this.#get(field);
      const value = this.#freeze(live, field.name);
      if (typeof value === 'object' && value !== null) {
        sizeBytes += (value as Uint8Array).length;
        if (field.isIndexed && !isSame(value, last)) checkIndexable(live, field.name);
      }
      values[at] = value;
    }
    if (sizeBytes <= sizeBytesMax) return values;
    throw new LimitError(
      `The state of this ${declaration.name} is ${sizeBytes} bytes, and the limit ` +
        `(limits.messageBytes) is ${sizeBytesMax}. Keep what grows in a StoredMap or a StoredLog.`,
    );
  }

  get indexing(): Indexing {
    return this.#shape.indexing;
  }

  /** As last saved. */
  storedValue(storedName: string): unknown {
    return this.#thaw(
      this.snapshot[this.#shape.fields.findIndex((it) => it.storedName === storedName)],
    );
  }

  liveValues(): unknown[] {
    return this.#shape.fields.map((field) => this.#get(field));
  }

  /** Costs nothing for their size, and tells nothing of changes inside objects. */
  readPrimitives(): unknown[] {
    return this.#shape.fields.map((field) => {
      const value = this.#get(field);
      return typeof value === 'object' && value !== null ? AN_OBJECT : value;
    });
  }

  /** Takes a snapshot. Returns whether there is something to commit. */
  take(wasCleared: boolean): boolean {
    const values = this.read();
    if (!wasCleared && areSame(values, this.snapshot)) return false;
    if (wasCleared) this.#kept = undefined;
    this.#isStored = !(wasCleared && areSame(values, this.#initial));
    this.#hasUnstored = !this.#isStored && !this.#isConstant;
    this.snapshot = values;
    return true;
  }

  /** Someone may now see the initial values. Returns whether there is something to commit. */
  show(): boolean {
    if (!this.#hasUnstored) return false;
    this.#hasUnstored = false;
    this.#isStored = true;
    return true;
  }

  /** Values that may vary are drawn again, from a spare instance, so that no id is given twice. */
  clear(makeSpare: () => FieldHolder, collections: () => Collections): void {
    if (!this.#isConstant) this.#initial = new Fields(this.#shape, makeSpare()).#initial;
    this.#shape.fields.forEach((field, at) => {
      if (isHead(this.#initial[at])) this.#collection(field).empty(collections());
    });
    for (const head of this.#kept?.filter(isHead) ?? []) stageRemoval(collections(), head);
    this.#assignAll(this.#initial);
  }

  /** Gives a new instance the values last saved. */
  attach(holder: FieldHolder): void {
    const saved = this.snapshot;
    this.#holder = holder;
    try {
      const own = this.#bindAll();
      this.#assignAll(saved, (at) => !isSame(own[at], saved[at]));
    } finally {
      this.snapshot = saved;
    }
  }

  /** What an upgrade moves into a collection, or leaves out, is staged in `collections`. */
  load(stored: StoredFields, version: number, label: string, collections: () => Collections): void {
    const { fields, declaration } = this.#shape;
    const isOlder = version < declaration.version;
    const found = fieldsAsSeenBy(this.#shape, stored, version, label, (it) => this.#thaw(it));
    const isFound = fields.map(({ storedName }) => found.has(storedName));
    this.snapshot = fields.map((field, at) => {
      const value = found.get(field.storedName);
      if (!found.delete(field.storedName)) return this.#initial[at];
      if (isHead(this.#initial[at])) {
        const plain = (): unknown => (value instanceof Upgraded ? value.value : this.#thaw(value));
        const collection = this.#collection(field);
        return loadCollection(collection, value, collections, isOlder ? plain : undefined, label);
      }
      checkPlain(value, field.name, label);
      return this.#storedForm(value, field.storedName);
    });
    this.#assignAll(this.snapshot, (at) => isFound[at] === true && !isHead(this.snapshot[at]));
    if (found.size > 0)
      this.#kept = [...found].flatMap(([name, it]) => [name, this.#storedForm(it, name)]);
    if (isOlder) dropUnused(stored, [...this.snapshot, ...(this.#kept ?? [])], collections);
    this.#isStored = true;
    this.#hasUnstored &&= isFound.includes(false);
  }

  pack(): StoredFields | null {
    if (!this.#isStored) return null;
    const stored: StoredFields = this.#kept === undefined ? [] : [...this.#kept];
    const { fields } = this.#shape;
    for (let at = 0; at < fields.length; at++) {
      stored.push((fields[at] as FieldDeclaration).storedName, this.snapshot[at]);
    }
    return stored;
  }

  #storedForm(found: unknown, name: string): unknown {
    if (!(found instanceof Upgraded)) return found;
    const { draft, value } = found;
    return draft?.added.length === 0 ? draft.head : this.#freeze(value, name);
  }

  #collection(field: FieldDeclaration): Collection {
    return collectionIn(this.#get(field), this.#holder, field.name);
  }

  /** Ties the holder's collections to it. Gives what its fields hold, as they would be stored. */
  #bindAll(): unknown[] {
    this.snapshot = this.#shape.fields.map((it) => bind(this.#get(it), this.#holder, it.name));
    return this.read();
  }

  #get(field: FieldDeclaration): unknown {
    const { object, uncovered = object } = this.#holder;
    return valueIn(field.access ? object : uncovered, field);
  }

  #assignAll(values: unknown[], isWanted: (at: number) => boolean = () => true): void {
    const { object } = this.#holder;
    this.#shape.fields.forEach((field, at) => {
      const value = values[at];
      if (!isWanted(at)) return;
      if (isHead(value)) this.#collection(field).load(value);
      else if (field.access) field.access.set(object, this.#thaw(value));
      else (object as Record<string, unknown>)[field.name] = this.#thaw(value);
    });
  }

  #freeze(value: unknown, name: string): unknown {
    return isPlainPrimitive(value) ? value : this.#holder.codec.encode(value, name);
  }

  #thaw(value: unknown): unknown {
    return value instanceof Uint8Array ? this.#holder.codec.decode(value, this.#holder) : value;
  }
}
