// A grain's persistent fields, and their snapshot: what they held when a turn last ended. Commits
// are made from the snapshot, so none holds half a turn. A primitive is kept as it is, and any
// other value as its encoding.

import {
  type Codec,
  type FieldDeclaration,
  IncompatibleError,
  isPlainPrimitive,
  LimitError,
  type ReferenceBinder,
  ValidationError,
} from '#core';
import type { Cell } from '../cell/cell.js';
import type { GrainType } from './grain-type.js';

/** Names and snapshot values, in turn. */
export type StoredFields = unknown[];

export interface FieldsOwner extends ReferenceBinder {
  readonly cell: Cell;
  readonly type: GrainType;
  readonly instance: object;
}

export class Fields {
  snapshot: unknown[];
  /** False until a turn changes a field, and again after `clearState()`. */
  isStored = false;
  readonly #owner: FieldsOwner;
  readonly #initial: unknown[];
  /** Stored fields that this code does not declare. */
  #kept: StoredFields | undefined = undefined;

  constructor(owner: FieldsOwner) {
    this.#owner = owner;
    const values = this.read();
    owner.type.initialValues ??= values;
    const shared = owner.type.initialValues;
    this.snapshot = this.#initial = areSame(values, shared) ? shared : values;
  }

  get #declared(): FieldDeclaration[] {
    return this.#owner.type.fields as FieldDeclaration[];
  }

  /** Throws if a field cannot be stored. */
  read(): unknown[] {
    const { instance, cell } = this.#owner;
    const declared = this.#declared;
    const values = new Array<unknown>(declared.length);
    let sizeBytes = 0;
    for (let at = 0; at < declared.length; at++) {
      const { name, access } = declared[at] as FieldDeclaration;
      const live = access ? access.get(instance) : (instance as Record<string, unknown>)[name];
      const value = freeze(cell.host.codec, live, name);
      if (typeof value === 'object' && value !== null) sizeBytes += (value as Uint8Array).length;
      values[at] = value;
    }
    const limit = cell.host.settings.limits.messageBytes;
    if (sizeBytes <= limit) return values;
    throw new LimitError(
      `The state of ${cell.label} is ${sizeBytes} bytes, and the limit (limits.messageBytes) ` +
        `is ${limit}. Spread it over more grains.`,
    );
  }

  /** Takes a snapshot. Returns whether it differs from the last. */
  take(wasCleared: boolean): boolean {
    const values = this.read();
    if (wasCleared) {
      this.#kept = undefined;
      this.isStored = !areSame(values, this.#initial);
    } else if (areSame(values, this.snapshot)) return false;
    else this.isStored = true;
    this.snapshot = values;
    return true;
  }

  /** Puts back each field that has left the snapshot. */
  revert(): void {
    const { instance, cell } = this.#owner;
    this.#declared.forEach((field, at) => {
      const saved = this.snapshot[at];
      try {
        const live = field.access ? field.access.get(instance) : Reflect.get(instance, field.name);
        if (isSame(freeze(cell.host.codec, live, field.name), saved)) return;
      } catch {
        // A value that cannot be stored is what must be put back.
      }
      this.#assign(field, this.#thaw(saved));
    });
  }

  clear(): void {
    this.#declared.forEach((field, at) => {
      this.#assign(field, this.#thaw(this.#initial[at]));
    });
  }

  load(stored: StoredFields, version: number): void {
    const { type } = this.#owner;
    const current = version < type.declaration.version ? this.#upgrade(stored, version) : stored;
    const snapshot = [...this.#initial];
    for (let at = 0; at < current.length; at += 2) {
      const index = this.#declared.findIndex(({ name }) => name === current[at]);
      if (index < 0) this.#kept = [...(this.#kept ?? []), current[at], current[at + 1]];
      else {
        snapshot[index] = current[at + 1];
        this.#assign(this.#declared[index] as FieldDeclaration, this.#thaw(current[at + 1]));
      }
    }
    this.snapshot = snapshot;
    this.isStored = true;
  }

  save(): StoredFields | null {
    if (!this.isStored) return null;
    const stored: StoredFields = this.#kept === undefined ? [] : [...this.#kept];
    const declared = this.#declared;
    for (let at = 0; at < declared.length; at++) {
      stored.push((declared[at] as FieldDeclaration).name, this.snapshot[at]);
    }
    return stored;
  }

  #upgrade(stored: StoredFields, from: number): StoredFields {
    const { type, cell } = this.#owner;
    const { upgrade } = type.declaration;
    if (upgrade === undefined) return stored;
    const upgraded: unknown = upgrade(
      thawFields(stored, (value) => this.#thaw(value)),
      from,
    );
    if (typeof upgraded !== 'object' || upgraded === null || upgraded instanceof Promise) {
      throw new ValidationError(`upgrade of "${type.name}" must return the fields, as an object.`);
    }
    return Object.entries(upgraded).flatMap(([name, value]) => [
      name,
      freeze(cell.host.codec, value, name),
    ]);
  }

  #thaw(value: unknown): unknown {
    if (!(value instanceof Uint8Array)) return value;
    return this.#owner.cell.host.caller.roomyCodec.decode(value, this.#owner);
  }

  #assign({ name, access }: FieldDeclaration, value: unknown): void {
    if (access) access.set(this.#owner.instance, value);
    else (this.#owner.instance as Record<string, unknown>)[name] = value;
  }
}

export function thawFields(
  stored: StoredFields,
  thaw: (value: unknown) => unknown,
): Record<string, unknown> {
  if (stored.length % 2 !== 0) throw new IncompatibleError('A stored record is damaged.');
  const names = stored.filter((_, at) => at % 2 === 0);
  return Object.fromEntries(names.map((name, at) => [name, thaw(stored[at * 2 + 1])]));
}

function freeze(codec: Codec, value: unknown, name: string): unknown {
  return isPlainPrimitive(value) ? value : codec.encode(value, name);
}

function isSame(a: unknown, b: unknown): boolean {
  if (Object.is(a, b)) return true;
  return a instanceof Uint8Array && b instanceof Uint8Array && Buffer.compare(a, b) === 0;
}

export function areSame(a: unknown[], b: unknown[]): boolean {
  for (let at = 0; at < a.length; at++) if (!isSame(a[at], b[at])) return false;
  return a.length === b.length;
}
