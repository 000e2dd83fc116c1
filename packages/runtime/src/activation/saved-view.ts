// Lets a read see the persistent fields as last saved, while writers beside it go on with their
// own. For as long as there is such a read the fields are accessors, which ask whose code runs.

import { type FieldDeclaration, ReadOnlyError } from '#core';
import { isSame } from '../state/initial-values.js';
import type { Turn } from '../turns/turn.js';
import type { Instance } from './instance.js';

type Fielded = Record<string, unknown>;

/** The reads of each instance that has any, and what takes its accessors away again. */
const covers = new WeakMap<Instance, { views: Map<unknown, SavedView>; remove(): void }>();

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
    const cover = covers.get(instance) ?? this.#cover();
    cover.views.set(turn, this);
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
    const cover = covers.get(this.#instance);
    if (cover?.views.delete(this.#turn) && cover.views.size === 0) cover.remove();
    return !this.#turn.hasAwaited || (this.#wereHiddenSaved && this.#areHiddenSaved());
  }

  #valueAt(at: number): unknown {
    if (!this.#values.has(at)) {
      const saved = this.#snapshot[at];
      const { codec } = this.#instance;
      this.#values.set(
        at,
        saved instanceof Uint8Array ? codec.decode(saved, this.#instance) : saved,
      );
    }
    return this.#values.get(at);
  }

  #areHiddenSaved(): boolean {
    if (this.#hidden.length === 0) return true;
    const mark = this.#instance.grain.state.mark();
    return this.#hidden.every((at) => isSame(mark[at], this.#snapshot[at]));
  }

  #cover(): { views: Map<unknown, SavedView> } {
    const instance = this.#instance;
    const { object, grain } = instance;
    const views = new Map<unknown, SavedView>();
    const removers = grain.type.fields.flatMap(({ name }, at) => {
      if (this.#hidden.includes(at)) return [];
      let value = (object as Fielded)[name];
      Object.defineProperty(object, name, {
        configurable: true,
        enumerable: true,
        get(): unknown {
          const view = views.get(grain.silo.scheduler.current);
          return view === undefined ? value : view.#valueAt(at);
        },
        set(next: unknown): void {
          const view = views.get(grain.silo.scheduler.current);
          if (view === undefined) value = next;
          else throw new ReadOnlyError(`${view.#turn.label} is @readOnly, but it sets ${name}.`);
        },
      });
      return (): unknown => Object.defineProperty(object, name, { value, writable: true });
    });
    const remove = (): void => {
      covers.delete(instance);
      for (const remover of removers) remover();
    };
    covers.set(instance, { views, remove });
    return { views };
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
