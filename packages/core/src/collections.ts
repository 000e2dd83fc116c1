// State that grows. These classes are only the public face: the runtime gives each its backing when
// it finds it in a grain's field.

import { declarations } from './declarations.js';
import { ConfigurationError } from './errors.js';

/** A collection has its backing under this key. */
export const BACKING: unique symbol = Symbol.for('windrow.backing');

export type CollectionKind = 'map' | 'log';
export type MapKey = string | number;

export interface LogListOptions<Key = number> {
  /** The first key to give. */
  from?: Key | undefined;
  /** The first key to leave out. With `reverse`, it is still the high end. */
  to?: Key | undefined;
  /** From the high end to the low. */
  reverse?: boolean | undefined;
  /** Default: all. */
  limit?: number | undefined;
}

export interface MapListOptions<Key = MapKey> extends LogListOptions<Key> {
  /** Only the string keys that start with this. */
  prefix?: string | undefined;
}

/** What does a collection's work. Unless it is in use, it lacks some of these. */
export interface Backing {
  readonly kind: CollectionKind;
  readonly length?: number;
  set?(key: unknown, value: unknown): void;
  delete?(key: unknown): void;
  clear?(): void;
  append?(value: unknown): number;
  trim?(before: unknown): void;
  get?(key: unknown): Promise<unknown>;
  has?(key: unknown): Promise<boolean>;
  list?(options: unknown): Promise<unknown[]>;
  iterate?(): AsyncIterator<unknown>;
}

type Able<Member extends keyof Backing> = Required<Pick<Backing, Member>>;

function backingFor(kind: CollectionKind): Backing {
  return declarations.makeDraft?.(kind) ?? { kind };
}

function using<Member extends keyof Backing>(backing: Backing, member: Member): Able<Member> {
  if (member in backing) return backing as unknown as Able<Member>;
  throw new ConfigurationError(
    `This ${backing.kind === 'map' ? 'StoredMap' : 'StoredLog'} is not stored, so it has no ${member}. It must be ` +
      'the initial value of a @persistent field of a grain, and works from onActivate on. ' +
      'An upgrade can only pass one on, and add to it.',
  );
}

/** The backing of a `StoredMap` or a `StoredLog`, of any copy of the package. */
export function backingOf(value: unknown): Backing | undefined {
  if (typeof value !== 'object' || value === null) return undefined;
  return (value as { [BACKING]?: Backing })[BACKING];
}

/**
 * A map of any size, ordered by its keys. Writes commit with the turn, and reads see them.
 *
 * @example \@persistent prices = new StoredMap<string, number>();
 */
export class StoredMap<Key extends MapKey, Value> implements AsyncIterable<[Key, Value]> {
  [BACKING]: Backing = backingFor('map');

  /** What the turn goes on to change in `value` is saved too. Then it is frozen. */
  set(key: Key, value: Value): void {
    using(this[BACKING], 'set').set(key, value);
  }

  delete(key: Key): void {
    using(this[BACKING], 'delete').delete(key);
  }

  clear(): void {
    using(this[BACKING], 'clear').clear();
  }

  /** What the turn changes in the value is saved. A `@readOnly` method gets a frozen one. */
  get(key: Key): Promise<Value | undefined> {
    return using(this[BACKING], 'get').get(key) as Promise<Value | undefined>;
  }

  has(key: Key): Promise<boolean> {
    return using(this[BACKING], 'has').has(key);
  }

  /** Numbers come before strings. The values are frozen. */
  list(options?: MapListOptions<Key>): Promise<[Key, Value][]> {
    return using(this[BACKING], 'list').list(options) as Promise<[Key, Value][]>;
  }

  [Symbol.asyncIterator](): AsyncIterator<[Key, Value]> {
    return using(this[BACKING], 'iterate').iterate() as AsyncIterator<[Key, Value]>;
  }
}

/**
 * A list of any length that only grows at its end. Its values are frozen.
 *
 * @example \@persistent entries = new StoredLog<Entry>();
 */
export class StoredLog<Value> implements AsyncIterable<[number, Value]> {
  [BACKING]: Backing = backingFor('log');

  /** The next position. A `trim` does not lower it. */
  get length(): number {
    return using(this[BACKING], 'length').length;
  }

  /** Gives the value's position, from 0. */
  append(value: Value): number {
    return using(this[BACKING], 'append').append(value);
  }

  /** Drops all before this position. The rest keep theirs. */
  trim(before: number): void {
    using(this[BACKING], 'trim').trim(before);
  }

  get(position: number): Promise<Value | undefined> {
    return using(this[BACKING], 'get').get(position) as Promise<Value | undefined>;
  }

  /** @example const latest = await this.entries.list({ reverse: true, limit: 20 }); */
  list(options?: LogListOptions): Promise<[number, Value][]> {
    return using(this[BACKING], 'list').list(options) as Promise<[number, Value][]>;
  }

  [Symbol.asyncIterator](): AsyncIterator<[number, Value]> {
    return using(this[BACKING], 'iterate').iterate() as AsyncIterator<[number, Value]>;
  }
}
