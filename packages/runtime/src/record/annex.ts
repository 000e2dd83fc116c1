// What a record stores for transactions, beside its content: notes, and at most one intent. An
// intent is a whole commit, kept as data until it is known whether to make it.

import { type CommitOperation, packRecord, type RecordAddress, unpackRecord } from '#core';
import { packEnvelope, unpackEnvelope } from '../commit/envelope.js';
import { type Commit, type CommitGate, emptyCommit } from '../commit/gate.js';
import type { Locking, Notes, Waiter } from '../locking.js';
import { type Claimed, type Claimer, claimOnce, type Unclaimed } from './claim.js';

const PARTS = [
  'body',
  'wakeAt',
  'entries',
  'deleteRows',
  'putRows',
  'newRows',
  'deleteRanges',
] as const satisfies (keyof CommitOperation)[];

const UNCLAIMED: Unclaimed = { hint: undefined };

type Intent = [note: unknown, parts: unknown[]];
type StoredAnnex = [notes: unknown[], intent?: Intent];

export interface AnnexOwner extends RecordAddress {
  readonly isOpen: boolean;
  readonly gate: CommitGate;
  changed(): void;
  discard(): void;
}

/** Those of a silo's records that have one. A field in each record would cost the idle ones. */
export class Annexes {
  readonly byRecord = new Map<AnnexOwner, Annex>();
  locking: Locking | undefined;

  /** Use it at once: it is the record's own only from when it is added to. */
  of(record: AnnexOwner): Annex {
    return this.byRecord.get(record) ?? new Annex(this, record);
  }

  has(record: AnnexOwner): boolean {
    return this.byRecord.size > 0 && this.byRecord.has(record);
  }

  pack(record: AnnexOwner): Uint8Array | undefined {
    return this.byRecord.size > 0 ? this.byRecord.get(record)?.pack() : undefined;
  }

  /** Commits the removals that have found no other commit to join since the last time. */
  tidy(): void {
    for (const annex of this.byRecord.values()) annex.tidy();
  }

  /** Hands the notes of a record that has just been loaded to the extension. */
  load(record: AnnexOwner, bytes: Uint8Array): void {
    const annex = this.of(record);
    const [notes] = unpackAnnex(bytes);
    annex.adopt(notes);
    for (const note of notes) this.locking?.onNote(annex, note);
  }

  /** Makes or drops the intent of a record that has just been claimed, and claims it again. */
  async recover(silo: Claimer, record: AnnexOwner, claimed: Claimed): Promise<Claimed | Unclaimed> {
    const envelope = unpackEnvelope(claimed.body);
    const [notes, intent] = unpackAnnex(envelope.annex);
    if (intent === undefined) return claimed;
    const [note, parts] = intent;
    record.gate.open(claimed.token, claimed.number);
    const stands = await (this.locking as Locking).resolve(record.id, note, () => record.isOpen);
    if (!record.isOpen) return UNCLAIMED;
    const operation = emptyCommit(record, claimed.token, claimed.number + 1);
    if (stands)
      Object.assign(operation, Object.fromEntries(PARTS.map((it, at) => [it, parts[at]])));
    else operation.body = packEnvelope({ ...envelope, annex: packAnnex(notes) });
    if ((await silo.commits.apply(operation)) !== 'done' || !record.isOpen) return UNCLAIMED;
    const again = await claimOnce(silo, record);
    return 'token' in again ? { ...claimed, ...again } : again;
  }
}

export class Annex implements Notes {
  readonly #all: Annexes;
  readonly #record: AnnexOwner;
  readonly #notes = new Set<unknown>();
  /** 1 after a removal that no commit has yet, and 2 once that has waited for a round. */
  #staleness = 0;

  constructor(all: Annexes, record: AnnexOwner) {
    this.#all = all;
    this.#record = record;
  }

  get id(): string {
    return this.#record.id;
  }

  get isOpen(): boolean {
    return this.#record.isOpen;
  }

  adopt(notes: unknown[]): void {
    for (const note of notes) this.#notes.add(note);
    this.#all.byRecord.set(this.#record, this);
  }

  add(note: unknown): void {
    this.adopt([note]);
    this.#record.changed();
  }

  remove(note: unknown): void {
    if (this.#notes.delete(note)) this.#staleness ||= 1;
  }

  gate(waiter: Waiter): void {
    this.#record.gate.hold(waiter);
  }

  holdBack(intent: object | undefined): Waiter {
    const record = this.#record;
    const { gate } = record;
    const commit = gate.holdBack(gate.next());
    commit.leader = intent as Commit | undefined;
    return { onDurable: () => gate.letGo(commit), onLost: () => record.discard() };
  }

  tidy(): void {
    if (this.#staleness > 0 && this.#staleness++ > 1) this.#record.changed();
  }

  /** For a commit that is being filled. An empty annex leaves its record. */
  pack(): Uint8Array | undefined {
    this.#staleness = 0;
    if (this.#notes.size === 0) this.#all.byRecord.delete(this.#record);
    return packAnnex([...this.#notes]);
  }
}

/** The same body, with `commit` in it as an intent. */
export function withIntent(body: Uint8Array, note: unknown, commit: CommitOperation): Uint8Array {
  const envelope = unpackEnvelope(body);
  const intent: Intent = [note, PARTS.map((name) => commit[name])];
  const annex = packRecord([unpackAnnex(envelope.annex)[0], intent] satisfies StoredAnnex);
  return packEnvelope({ ...envelope, annex });
}

export function unpackAnnex(bytes: Uint8Array | undefined): StoredAnnex {
  return bytes === undefined ? [[]] : (unpackRecord(bytes) as StoredAnnex);
}

function packAnnex(notes: unknown[]): Uint8Array | undefined {
  return notes.length === 0 ? undefined : packRecord([notes] satisfies StoredAnnex);
}
