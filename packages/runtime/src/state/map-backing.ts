// The work of a `StoredMap`. An object that a writer has got or set is held: there is one for each
// key, and each save compares it as it does a field, until no turn that has it is running.

import { Collection } from './collection.js';
import { type Head, mapRowSuffix, rowPrefix } from './collection-rows.js';
import type { Collections, Held, Keeper } from './collections.js';
import { freeze } from './freeze.js';
import { Gaps } from './gaps.js';
import { isSame } from './initial-values.js';

export class MapBacking extends Collection {
  /** By the end of the row's key. */
  #held: Map<string, Held> | undefined = undefined;

  get kind(): 'map' {
    return 'map';
  }

  set(key: unknown, value: unknown): void {
    const keeper = this.holder.checkWritable(`set an entry of ${this.name}`);
    const [suffix, bytes] = [mapRowSuffix(key), this.#encode(value)];
    this.#stage(this.holder.collections, suffix, bytes);
    if (typeof value === 'object' && value !== null) this.#hold(suffix, value, bytes, keeper);
    else this.#held?.delete(suffix);
  }

  delete(key: unknown): void {
    this.holder.checkWritable(`delete from ${this.name}`);
    const suffix = mapRowSuffix(key);
    this.#held?.delete(suffix);
    if (this.current[1] !== '') this.#stage(this.holder.collections, suffix, null);
  }

  clear(): void {
    this.holder.checkWritable(`clear ${this.name}`);
    this.empty(this.holder.collections);
  }

  get(key: unknown): Promise<unknown> {
    const keeper = this.holder.currentWriter();
    return this.#find(key, (suffix, bytes) => {
      const held = this.#held?.get(suffix);
      if (!keeper?.isRunning) return freeze(this.decode(held ? this.#encode(held.value) : bytes));
      const value = held?.value ?? this.decode(bytes);
      if (typeof value === 'object' && value !== null) this.#hold(suffix, value, bytes, keeper);
      return value;
    });
  }

  async has(key: unknown): Promise<boolean> {
    return (await this.#find(key, () => true)) === true;
  }

  fill(collections: Collections, entries: Iterable<unknown>): void {
    for (const [key, value] of entries as Iterable<[unknown, unknown]>) {
      this.#stage(collections, mapRowSuffix(key), this.#encode(value));
    }
  }

  override takeHead(): Head {
    for (const [suffix, held] of this.#held ?? []) {
      const bytes = this.#encode(held.value);
      if (isSame(bytes, held.bytes)) continue;
      this.#stage(this.holder.collections, suffix, bytes);
      held.bytes = bytes;
    }
    return this.current;
  }

  override empty(collections: Collections): void {
    this.#held?.clear();
    super.empty(collections);
  }

  protected override latestOf(key: string): Uint8Array | undefined {
    const held = this.#held?.get(key.slice(rowPrefix(this.current[1]).length));
    return held && this.#encode(held.value);
  }

  /** `found` is given the key's value as of the moment that it is called, if there is one. */
  async #find(
    key: unknown,
    found: (suffix: string, bytes: Uint8Array) => unknown,
  ): Promise<unknown> {
    const suffix = mapRowSuffix(key);
    let read: [row: string, bytes: Uint8Array | undefined] | undefined;
    for (;;) {
      const { rows } = this.holder.collections;
      if (this.current[1] === '') return undefined;
      const row = rowPrefix(this.current[1]) + suffix;
      const known = this.#held?.get(suffix)?.bytes ?? rows.unconfirmed(row);
      const bytes = known === undefined && read?.[0] === row ? (read[1] ?? null) : known;
      if (bytes !== undefined) return bytes === null ? undefined : found(suffix, bytes);
      read = [row, await rows.get(row)];
    }
  }

  #hold(suffix: string, value: object, bytes: Uint8Array, keeper: Keeper | undefined): void {
    this.#held ??= new Map();
    const last = this.#held.get(suffix);
    const keepers = last?.value === value ? last.keepers.filter((it) => it !== keeper) : [];
    // Put last, as the oldest are the first to be let go.
    this.#held.delete(suffix);
    this.#held.set(suffix, { value, bytes, keepers: keeper ? [...keepers, keeper] : keepers });
    this.holder.collections.held.add(this.#held);
  }

  #stage(collections: Collections, suffix: string, bytes: Uint8Array | null): void {
    const [kind, known, , writeCount] = this.current;
    const id = known || collections.newId();
    collections.stage(rowPrefix(id) + suffix, bytes, false);
    this.current = [kind, id, 0, writeCount + 1];
    this.noteWrite(rowPrefix(id) + suffix);
    if (bytes === null) this.gaps ??= new Gaps();
    else this.gaps?.noteSet(rowPrefix(id) + suffix);
  }

  #encode(value: unknown): Uint8Array {
    return this.holder.codec.encode(value, `A value of ${this.name}`);
  }
}
