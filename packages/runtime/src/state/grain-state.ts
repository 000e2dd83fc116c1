// All that a grain stores, and what its turns have changed since the last save. Those changes join
// a commit as one, or are dropped as one. It outlives the instances that an undo replaces.

import type { IndexEntry } from '#core';
import type { AppClock } from '../base/checked-clock.js';
import type { OpenRecord } from '../record/open-record.js';
import { Collections, type Keeper } from './collections.js';
import { areSameEntries, NO_ENTRIES } from './entries.js';
import type { FieldHolder, Fields } from './fields.js';
import { areSame } from './initial-values.js';
import { Markers } from './markers.js';
import { ReminderBook } from './reminders.js';
import { packStoredGrain, type StoredGrain, type StoredReminder } from './stored-grain.js';
import { WorkBook } from './works.js';

/** The state at one moment, to compare with another. */
export type Mark = unknown[];
export const UNSTORABLE: Mark = [Symbol()];

export class GrainState {
  readonly fields: Fields;
  readonly #record: OpenRecord;
  #reminders: ReminderBook | undefined = undefined;
  #markers: Markers | undefined = undefined;
  #works: WorkBook | undefined = undefined;
  #collections: Collections | undefined = undefined;
  /** As the store has them, or soon will. */
  #entries = NO_ENTRIES;
  /** Changes other than to fields, which are counted and so cannot cancel. */
  #stagedCount = 0;
  #isCleared = false;

  /** `reminders` are those that it has in rows. */
  constructor(
    record: OpenRecord,
    fields: Fields,
    stored?: StoredGrain,
    reminders?: StoredReminder[],
  ) {
    this.#record = record;
    this.fields = fields;
    if (stored === undefined) return;
    const [version, values, inBody, sweepAt, rare] = stored;
    if (rare?.litter) this.#collections = new Collections(record, this, rare.litter);
    if (values) fields.load(values, version, record.label, () => this.collections);
    if (Array.isArray(inBody)) this.#reminders = new ReminderBook(record, inBody, false);
    else if (reminders) this.#reminders = new ReminderBook(record, reminders, true);
    if (rare?.works) this.#works = new WorkBook(record, rare.works);
    if (sweepAt) this.markers.sweepAt = sweepAt;
    // What an upgrade has moved into a collection is stored at once, as an undo would lose it.
    if (this.#stagedCount > 0) this.save();
  }

  get reminders(): ReminderBook {
    this.#reminders ??= new ReminderBook(this.#record, [], false);
    return this.#reminders;
  }

  get markers(): Markers {
    this.#markers ??= new Markers(this.#record, () => this.reschedule());
    return this.#markers;
  }

  get collections(): Collections {
    this.#collections ??= new Collections(this.#record, this, []);
    return this.#collections;
  }

  get works(): WorkBook {
    this.#works ??= new WorkBook(this.#record, []);
    return this.#works;
  }

  get isSweeping(): boolean {
    return this.#markers?.isSweeping === true || this.#collections?.litter.isSweeping === true;
  }

  get hasFields(): boolean {
    return this.fields.snapshot.length > 0;
  }

  liveValues(): unknown[] {
    return this.fields.liveValues();
  }

  /** Whether that `@background` method, or any, is running, as turns see it. */
  hasWork(method?: string): boolean {
    return Boolean(method === undefined ? this.#works?.saved.length : this.#works?.find(method));
  }

  /** Call with each staged row, message or reminder. */
  noteStaged(): void {
    this.#stagedCount += 1;
  }

  clear(makeSpare: () => FieldHolder): void {
    this.fields.clear(makeSpare, () => this.collections);
    this.noteStaged();
    this.#isCleared = true;
  }

  /** Call before anyone can see the fields, so that initial values which vary are stored first. */
  show(): void {
    if (this.fields.show()) this.#record.changed();
  }

  mark(): Mark {
    try {
      const values = this.fields.read();
      if (this.#stagedCount > 0) values.push(this.#stagedCount);
      return values;
    } catch {
      return UNSTORABLE;
    }
  }

  isSaved(mark: Mark = this.mark()): boolean {
    return areSame(mark, this.fields.snapshot);
  }

  /** Puts all changes in the next commit. Throws, and takes none, if a field cannot be stored. */
  save(): void {
    if ((this.hasFields || this.#isCleared) && this.fields.take(this.#isCleared))
      this.#record.changed();
    if (this.#stagedCount > 0) this.#settleStaged(true);
    this.#collections?.release();
  }

  /** A writer has ended with nothing to save. What it held of a map is frozen. */
  letGo(): void {
    if (this.#collections?.held.size && this.mark() !== UNSTORABLE) this.#collections.release();
  }

  /** A turn, or background work, is about to save and go on. */
  beforeSave(keeper: Keeper): void {
    this.#collections?.letGoOfOldest(keeper);
  }

  /** The fields are left to their instance, which must not be used again. */
  discard(): void {
    this.#settleStaged(false);
  }

  /** Returns whether a sweep of old markers is under way. */
  sweepIfDue(clock: AppClock): boolean {
    this.#collections?.litter.sweep(() => this.reschedule());
    return this.#markers?.sweepIfDue(clock) === true;
  }

  reschedule(): void {
    if (this.#reminders?.tickingCount) return;
    const litterAt = this.#collections?.litter.dueAt ?? Infinity;
    const at = Math.min(
      this.#reminders?.nextAt ?? Infinity,
      this.#markers?.sweepAt ?? Infinity,
      litterAt,
    );
    this.#record.setWake(at === Infinity ? undefined : at);
  }

  /** The record's entries may have been made by another class, which this one then puts right. */
  adoptEntries(stored: readonly IndexEntry[]): void {
    this.#entries = stored;
    if (this.#updateEntries() && this.fields.indexing.layout !== undefined) this.show();
  }

  pack(version: number): Uint8Array | undefined {
    this.#updateEntries();
    const reminders = this.#reminders?.pack() ?? null;
    const sweepAt = this.#markers?.sweepAt ?? null;
    const stored: StoredGrain = [version, this.fields.pack(), reminders, sweepAt];
    const litter = this.#collections?.litter.ranges;
    if (litter?.length) stored[4] = { litter };
    if (this.hasWork()) stored[4] = { ...stored[4], works: this.works.saved };
    return packStoredGrain(stored);
  }

  /** Returns whether they have changed. */
  #updateEntries(): boolean {
    const { fields } = this;
    const isStored = fields.isStored || this.#reminders?.isEmpty === false;
    const entries = isStored ? fields.indexing.entriesOf(fields) : NO_ENTRIES;
    const hasChanged = !areSameEntries(entries, this.#entries);
    this.#entries = entries;
    if (hasChanged) this.#record.gate.next().entries = entries;
    return hasChanged;
  }

  #settleStaged(isKept: boolean): void {
    this.#stagedCount = 0;
    this.#isCleared = false;
    this.#record.settleStaged(isKept);
    this.#works?.settleStaged(isKept);
    this.#collections?.settleStaged(isKept);
    if (!this.#reminders?.settleStaged(isKept)) return;
    if (isKept) this.#record.changed();
    this.reschedule();
  }
}
