// Deletes a grain, and runs none of its code. The first commit takes its fields, reminders and
// entries, and says that the rest is under way, so whoever has the record next goes on with it.

import { AFTER_KEYS, digest, ignore, type RowRange, splitGrainId } from '#core';
import type { Activation } from '../record/activation.js';
import type { Incoming } from '../record/incoming.js';
import type { OpenRecord } from '../record/open-record.js';
import { DEAD_LETTER_TYPE } from '../record/outbox.js';
import { dropByPage } from '../state/litter.js';
import { Markers } from '../state/markers.js';
import { packStoredGrain, type StoredGrain } from '../state/stored-grain.js';
import { PARTY_INDEXES } from '../system/dead-letter.js';
import { Answer } from '../transport/protocol.js';

/** All rows but markers, their order of review, and unsent messages. */
const ERASED_ROWS: RowRange[] = [
  ['', 'k/'],
  ['k0', 'm/'],
  ['m0', 's/'],
  ['s0', 'x/'],
  ['x0', AFTER_KEYS],
];
const LETTERS_AT_ONCE = 100;

export class Erasure {
  isDone = false;
  readonly #record: OpenRecord;
  readonly #markers: Markers;

  constructor(record: OpenRecord, markers: Markers) {
    this.#record = record;
    this.#markers = markers;
  }

  /** Resolves when all is in the next commit. Rejects, or never settles, if the record closes. */
  async run(): Promise<void> {
    const record = this.#record;
    this.isDone = false;
    record.gate.next().entries = [];
    record.setWake(this.#markers.sweepAt);
    record.setWorking(true);
    record.changed();
    await Promise.all([
      ...ERASED_ROWS.map((range) => dropByPage(record, range)),
      this.#markers.eraseOutcomes(),
      ...PARTY_INDEXES.map((name) => this.#discardLetters(name)),
    ]);
    this.isDone = true;
    record.setWorking(false);
    record.changed();
  }

  /** A record that is kept for its markers or messages says so, or a wake would revive the grain. */
  pack(): Uint8Array | undefined {
    const { sweepAt = null } = this.#markers;
    if (this.isDone && sweepAt === null && !this.#record.hasUnsentMessages) return undefined;
    return packStoredGrain([
      0,
      null,
      null,
      sweepAt,
      { erasure: this.isDone ? 'done' : 'underWay' },
    ]);
  }

  async #discardLetters(name: string): Promise<void> {
    const record = this.#record;
    const { caller, clock } = record.silo;
    const from = digest(record.id);
    // No effect may leave before the erasure is sure to go on.
    await new Promise<void>((resolve) => record.whenDurable(resolve));
    for (;;) {
      const query = { names: [name], from, to: `${from}\x01`, limit: LETTERS_AT_ONCE };
      const hits = await record.read((store) => store.readIndex(query));
      if (hits.length === 0) return;
      const discard = (key: string): Promise<unknown> =>
        caller.call(DEAD_LETTER_TYPE, key, 'discard', [clock.now()]).catch(ignore);
      await Promise.all(hits.map(({ id }) => discard(splitGrainId(id).key)));
    }
  }
}

/** Whether a record that is being opened needs a `DeletedGrain`. */
export function isDeleted({ firstCall }: OpenRecord, stored: StoredGrain | undefined): boolean {
  const erasure = stored?.[4]?.erasure;
  return erasure === 'underWay' || (firstCall ? isDeletion(firstCall) : erasure === 'done');
}

export function isDeletion({ extras }: Incoming): boolean {
  return extras?.kind === 'delete';
}

/** Stands in for a grain that is deleted, or is about to be. It makes way at the first other call. */
export class DeletedGrain implements Activation {
  readonly #record: OpenRecord;
  readonly #markers: Markers;
  readonly #erasure: Erasure;
  readonly #deletions: Incoming[] = [];
  readonly #others: Incoming[] = [];
  #isErasing: boolean;

  constructor(record: OpenRecord, stored: StoredGrain | undefined) {
    this.#record = record;
    this.#markers = new Markers(record, () => record.setWake(this.#markers.sweepAt));
    this.#markers.sweepAt = stored?.[3] ?? undefined;
    this.#erasure = new Erasure(record, this.#markers);
    this.#erasure.isDone = true;
    this.#isErasing = record.firstCall !== undefined || stored?.[4]?.erasure !== 'done';
  }

  get isBusy(): boolean {
    return this.isRunning;
  }

  get isRunning(): boolean {
    return this.#isErasing || this.#markers.isSweeping;
  }

  start(): void {
    if (this.#isErasing) this.#erasure.run().then(() => this.#onErased(), ignore);
    this.#record.onStarted();
  }

  receive(incoming: Incoming): void {
    const isInTime = this.#isErasing && this.#others.length === 0;
    (isInTime && isDeletion(incoming) ? this.#deletions : this.#others).push(incoming);
    if (!this.#isErasing) this.#record.stop('requested');
  }

  pack(): Uint8Array | undefined {
    return this.#erasure.pack();
  }

  wake(): void {
    if (this.#isErasing || this.#markers.sweepIfDue(this.#record.silo.clock)) return;
    this.#record.setWake(this.#markers.sweepAt);
  }

  stop(): void {
    if (!this.#isErasing) this.#record.release();
  }

  hurry(): void {
    this.#record.release();
  }

  closed(hint: string | undefined): void {
    for (const incoming of this.#deletions) incoming.refuse(Answer.unknown, hint);
    for (const incoming of this.#others) incoming.refuse(Answer.redirect, hint);
  }

  #onErased(): void {
    const record = this.#record;
    if (!record.isOpen) return;
    this.#isErasing = false;
    record.setWake(this.#markers.sweepAt);
    for (const incoming of this.#deletions) record.gate.hold(incoming);
    if (record.isStopping) record.release();
    else if (this.#others.length > 0 || !record.hasUnsentMessages) record.stop('requested');
  }
}
