// Lets a read see the persistent fields as last saved, while writers beside it go on with their
// own. For as long as there is such a read the fields are accessors, which ask whose code runs.

import { type FieldDeclaration, ReadOnlyError } from '#core';
import { isHead } from '../state/collection-rows.js';
import { isSame } from '../state/initial-values.js';
import { savedCollection } from '../state/saved-collection.js';
import type { Turn } from '../turns/turn.js';
import type { Instance } from './instance.js';

const PLAIN = { configurable: true, enumerable: true, writable: true };

/** What an instance has while its fields are accessors. */
export interface Cover {
  readonly views: Map<unknown, SavedView>;
  /** What the fields really hold. */
  readonly live: Record<string, unknown>;
}

export class SavedView {
  readonly #instance: Instance;
  readonly #turn: Turn;
  readonly #snapshot: unknown[];
  readonly #values = new Map<number, unknown>();
  /** The fields that can have no accessor, such as `#private` ones, by their places. */
  readonly #hidden: number[];
  readonly #wereHiddenSaved: boolean;

  constructor(instance: Instance, turn: Turn) {
    const { type, state } = instance.grain;
    this.#instance = instance;
    this.#turn = turn;
    this.#snapshot = state.fields.snapshot;
    this.#hidden = type.fields.flatMap((it, at) => (isPlain(instance.object, it) ? [] : at));
    this.#wereHiddenSaved = this.#areHiddenSaved();
    const extras = instance.use();
    extras.cover ??= this.#cover();
    extras.cover.views.set(turn, this);
  }

  /** Runs the method. Hidden fields hold their saved values until its first await. */
  run(method: () => unknown): unknown {
    const { object, grain } = this.#instance;
    const restorers = this.#hidden.map((at) => {
      const access = accessOf(grain.type.fields[at] as FieldDeclaration);
      const live = access.get(object);
      access.set(object, this.#valueAt(at));
      return (): void => access.set(object, live);
    });
    try {
      return method();
    } finally {
      for (const restore of restorers) restore();
    }
  }

  /** Returns whether the method can only have seen what was saved. */
  close(): boolean {
    const cover = this.#instance.extras?.cover;
    if (cover?.views.delete(this.#turn) && cover.views.size === 0) this.#uncover(cover);
    return !this.#turn.hasAwaited || (this.#wereHiddenSaved && this.#areHiddenSaved());
  }

  #valueAt(at: number): unknown {
    if (!this.#values.has(at)) this.#values.set(at, this.#thaw(at));
    return this.#values.get(at);
  }

  #thaw(at: number): unknown {
    const [instance, saved] = [this.#instance, this.#snapshot[at]];
    const { name } = instance.grain.type.fields[at] as FieldDeclaration;
    if (isHead(saved)) return savedCollection(instance, name, saved);
    return saved instanceof Uint8Array ? instance.codec.decode(saved, instance) : saved;
  }

  #areHiddenSaved(): boolean {
    if (this.#hidden.length === 0) return true;
    const mark = this.#instance.grain.state.mark();
    return this.#hidden.every((at) => isSame(mark[at], this.#snapshot[at]));
  }

  #cover(): Cover {
    const { object, grain } = this.#instance;
    const cover: Cover = { views: new Map(), live: Object.create(object) };
    const current = (): SavedView | undefined => cover.views.get(grain.silo.scheduler.current);
    for (const [at, { name }] of grain.type.fields.entries()) {
      if (this.#hidden.includes(at)) continue;
      Object.defineProperty(cover.live, name, { ...PLAIN, value: object[name] });
      Object.defineProperty(object, name, {
        configurable: true,
        enumerable: true,
        get(): unknown {
          const view = current();
          return view === undefined ? cover.live[name] : view.#valueAt(at);
        },
        set(value: unknown): void {
          const view = current();
          if (view === undefined) cover.live[name] = value;
          else throw new ReadOnlyError(`${view.#turn.label} is @readOnly, but it sets ${name}.`);
        },
      });
    }
    return cover;
  }

  #uncover({ live }: Cover): void {
    this.#instance.use().cover = undefined;
    for (const [name, value] of Object.entries(live)) {
      Object.defineProperty(this.#instance.object, name, { ...PLAIN, value });
    }
  }
}

function isPlain(object: object, { name, access }: FieldDeclaration): boolean {
  return (
    access === undefined &&
    (Object.getOwnPropertyDescriptor(object, name)?.configurable ?? Object.isExtensible(object))
  );
}

function accessOf({ name, access }: FieldDeclaration): NonNullable<FieldDeclaration['access']> {
  return (
    access ?? {
      get: (object) => Reflect.get(object, name),
      set: (object, value) => void Reflect.set(object, name, value),
    }
  );
}
