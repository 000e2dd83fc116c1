// What the collections of one grain share: their staged rows, the objects that turns may still
// change, and the rows that they have given up. It outlives the instances that an undo replaces.

import { LimitError, type RowRange } from '#core';
import type { Rows } from '../commit/rows.js';
import type { OpenRecord } from '../record/open-record.js';
import { COLLECTION_ID_LENGTH } from './collection-rows.js';
import { freeze, visit } from './freeze.js';
import { Litter } from './litter.js';

/** What a staged row takes in memory, beside its value. */
const ROW_OVERHEAD_BYTES = 96;
/** A turn that saves on its way keeps this many, or each save would compare all that it ever had. */
const KEPT_OVER_SAVE_MAX = 1_000;
/** After looking at this many objects between two saves, it takes the last look as still true. */
const LOOKED_AT_MAX = 100_000;

/** A turn, or background work, that may write. */
export interface Keeper {
  readonly isRunning: boolean;
}

/** An object in a map, whose changes are looked for at each save. */
export interface Held {
  readonly value: object;
  /** As last staged or read. */
  bytes: Uint8Array;
  keepers: Keeper[];
}

export interface CollectionOwner {
  noteStaged(): void;
  /** What the persistent fields hold. */
  liveValues(): unknown[];
  reschedule(): void;
}

export class Collections {
  readonly litter: Litter;
  /** Of each map that has had any, by the end of the row's key. */
  readonly held = new Set<Map<string, Held>>();
  readonly #record: OpenRecord;
  readonly #owner: CollectionOwner;
  #dropped: [range: RowRange, rowCount: number][] = [];
  #spared = new Set<object>();
  #lookedAtCount = 0;

  constructor(record: OpenRecord, owner: CollectionOwner, litter: RowRange[]) {
    this.#record = record;
    this.#owner = owner;
    this.litter = new Litter(record, litter);
  }

  get rows(): Rows {
    return this.#record.rows;
  }

  get bytesMax(): number {
    const { commitBytes, messageBytes } = this.#record.silo.settings.limits;
    return Math.max(commitBytes, messageBytes);
  }

  newId(): string {
    return this.#record.silo.environment.random.token(COLLECTION_ID_LENGTH);
  }

  /** `null` deletes. `isNew`: the key has never been used. */
  stage(key: string, value: Uint8Array | null, isNew: boolean): void {
    const { staged } = this.rows;
    if (
      staged.sizeBytes + staged.count * ROW_OVERHEAD_BYTES + (value?.length ?? 0) >
      this.bytesMax
    ) {
      throw new LimitError(
        `${this.#record.label} may write ${this.bytesMax} bytes between two saves ` +
          '(limits.commitBytes). Write less at a time, or await ctx.save() on the way.',
      );
    }
    if (isNew && value !== null) staged.add(key, value);
    else staged.put(key, value);
    this.#owner.noteStaged();
  }

  /** Gives up a range of rows, once this is saved. */
  stageDrop(range: RowRange, rowCount: number): void {
    this.#dropped.push([range, rowCount]);
    this.#owner.noteStaged();
  }

  /** Call after the rows were settled. */
  settleStaged(isKept: boolean): void {
    this.#lookedAtCount = 0;
    if (!isKept) this.held.clear();
    if (this.#dropped.length === 0) return;
    const dropped = this.#dropped.splice(0);
    const needSweeps = isKept ? dropped.map((each) => this.litter.add(...each)) : [];
    if (needSweeps.includes(true)) this.#owner.reschedule();
  }

  /** Spares the parts that a field or a held object shares, as their changes are saved there. */
  freeze(value: unknown): void {
    if (typeof value !== 'object' || value === null) return;
    if (this.#lookedAtCount < LOOKED_AT_MAX) this.#findSpared();
    freeze(value, this.#spared);
  }

  /** Freezes the objects whose turns have ended. Call only when their changes are all staged. */
  release(): void {
    const released: object[] = [];
    for (const held of this.held) {
      for (const [suffix, { value, keepers }] of held) {
        if (!keepers.some(({ isRunning }) => isRunning) && held.delete(suffix))
          released.push(value);
      }
      if (held.size === 0) this.held.delete(held);
    }
    this.#lookedAtCount = 0;
    this.freeze(released.length > 0 ? released : undefined);
    this.#spared.clear();
  }

  /** The keeper is about to save, and will go on. */
  letGoOfOldest(keeper: Keeper): void {
    for (const held of this.held) {
      const own = [...held.values()].filter(({ keepers }) => keepers.includes(keeper));
      for (const each of own.slice(0, -KEPT_OVER_SAVE_MAX)) {
        each.keepers = each.keepers.filter((it) => it !== keeper);
      }
    }
  }

  #findSpared(): void {
    const spared = new Set<object>();
    const note = (object: object): boolean => spared.size < spared.add(object).size;
    for (const value of this.#owner.liveValues()) visit(value, note);
    for (const held of this.held) for (const { value } of held.values()) visit(value, note);
    this.#spared = spared;
    this.#lookedAtCount += spared.size;
  }
}
