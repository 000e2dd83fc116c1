// The work of a `StoredLog`.

import { Collection } from './collection.js';
import { checkPosition, logRowKey } from './collection-rows.js';
import type { Collections } from './collections.js';
import { freeze } from './freeze.js';

export class LogBacking extends Collection {
  get kind(): 'log' {
    return 'log';
  }

  get length(): number {
    return this.holder.collections && this.current[3];
  }

  append(value: unknown): number {
    this.holder.checkWritable(`append to ${this.name}`);
    const { collections } = this.holder;
    const position = this.#append(collections, value);
    collections.freeze(value);
    return position;
  }

  trim(position: unknown): void {
    this.holder.checkWritable(`trim ${this.name}`);
    const [kind, id, first, end] = this.current;
    const before = Math.min(end, checkPosition(position, 'The position of trim()'));
    if (before <= first) return;
    const to = logRowKey(id, before);
    this.holder.collections.stageDrop([logRowKey(id, first), to], before - first);
    this.current = [kind, id, before, end];
    this.noteRemoval(logRowKey(id, before - 1));
  }

  async get(given: unknown): Promise<unknown> {
    const position = checkPosition(given, "A StoredLog's position");
    const { rows } = this.holder.collections;
    const [, id, first, end] = this.current;
    if (position < first || position >= end) return undefined;
    const key = logRowKey(id, position);
    const bytes = rows.unconfirmed(key) ?? (await rows.get(key));
    return this.holder.collections && bytes && freeze(this.decode(bytes));
  }

  fill(collections: Collections, values: Iterable<unknown>): void {
    for (const value of values) this.#append(collections, value);
  }

  #append(collections: Collections, value: unknown): number {
    const [kind, known, first, end] = this.current;
    const bytes = this.holder.codec.encode(value, `${this.name}[${end}]`);
    const id = known || collections.newId();
    const key = logRowKey(id, end);
    collections.stage(key, bytes, true);
    this.current = [kind, id, first, end + 1];
    this.noteWrite(key);
    return end;
  }
}
