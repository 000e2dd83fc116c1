// The Store port: membership, fenced writes and paged reads. It holds no logic of the runtime's.
// Any rejected promise means "outcome unknown"; every write is safe to send again.

import { IncompatibleError } from '../errors.js';
import type { Incarnation, RecordAddress } from '../ids.js';
import type { Witness } from './witness.js';

/** The stored format that this code writes. A store refuses to open a newer one. */
export const FORMAT_VERSION = 2;

/** In the catalog while a store's records are not yet all of this format. No silo serves then. */
export const UNFINISHED_MIGRATION = 'unfinished:migration';
/** In the catalog until an import has written its last record. No silo starts on such a store. */
export const UNFINISHED_IMPORT = 'unfinished:import';

/** `stored` is `undefined` in a store that has no cluster yet. */
export function checkStoredFormat(stored: number | undefined): void {
  if (stored === undefined || stored <= FORMAT_VERSION) return;
  throw new IncompatibleError(
    `The store holds format ${stored}, and this release reads up to format ${FORMAT_VERSION}. ` +
      'Upgrade the windrow package.',
  );
}

export function checkImported(catalog: ReadonlySet<string>): void {
  if (!catalog.has(UNFINISHED_IMPORT)) return;
  throw new IncompatibleError(
    'An import into this store is under way, or was cut short. Let it end, or run it again.',
  );
}

/** What a join rejects with while a silo of an earlier format holds a lease. */
export class EarlierSilosError extends IncompatibleError {
  constructor() {
    super('A silo of an earlier release is still running on this store. Stop all of them.');
  }
}

/** A silo as it joined. `info` is the runtime's own description of it. */
export interface MemberRecord {
  /** Its place in the epoch's counter, from 1. Never used again. */
  number: number;
  info: string;
}

/** The part of membership that changes only when a silo joins, leaves or describes itself anew. */
export interface Roster {
  /** The highest number given out in this epoch. */
  counter: number;
  members: MemberRecord[];
  /** Every name that a silo of this cluster has ever hosted, and any work that is unfinished. */
  catalog: string[];
  /** Made by the first silo. Peers prove that they know it. */
  secret: string;
}

export interface LeaseRecord {
  number: number;
  /** On the store's clock. */
  expiresAt: number;
  /** What the silo reported with its last renewal. */
  load: number;
}

/** The version of the roster that a reader already has. */
export interface RosterStamp {
  epoch: string;
  version: number;
}

export interface MembershipReading extends RosterStamp {
  /** The store's clock, in milliseconds since 1970. */
  now: number;
  /** One for each member, whether or not it has expired. */
  leases: LeaseRecord[];
  /** Left out when the reader's stamp is current. */
  roster?: Roster;
}

export interface JoinRequest {
  /** Random. A repeat with the same nonce gives the same member, while that member exists. */
  nonce: string;
  info: string;
  leaseMs: number;
  /** Added to the catalog. */
  names: string[];
  /** Used only if the store has no cluster of this name yet. Epochs are letters and digits. */
  proposal: { epoch: string; secret: string };
}

/**
 * A store with no cluster reads as epoch `''`, version 0 and an empty roster. One whose epoch has
 * ended reads as epoch `''` with no members, until a join begins the next.
 *
 * A store of format 1 has `UNFINISHED_MIGRATION` in its catalog. Once no lease of it is left, a join
 * marks it as of this format and begins a new epoch, which shuts earlier releases out.
 */
export interface MembershipStore {
  /** Also readies every partition for this epoch's batches. The reading has its roster. */
  join(request: JoinRequest): Promise<{ number: number; reading: MembershipReading }>;
  /** Extends the lease, expired or not. A non-member gets a reading that lacks its lease. */
  renew(
    silo: Incarnation,
    leaseMs: number,
    load: number,
    known: RosterStamp,
  ): Promise<MembershipReading>;
  /** Replaces a member's `info`. Does nothing for a non-member. */
  describe(silo: Incarnation, info: string): Promise<void>;
  /** Removes a member only if its lease has expired. Resolves to whether it is now absent. */
  evict(silo: Incarnation): Promise<boolean>;
  leave(silo: Incarnation): Promise<void>;
  /** Takes names out of the catalog. Does nothing for a non-member. */
  forget(silo: Incarnation, names: string[]): Promise<void>;
  read(known?: RosterStamp): Promise<MembershipReading>;
}

/**
 * A string of up to 1,100 bytes, ordered by them: each character is from 1 to 255. `keys.ts` makes
 * them from text and numbers. A bound of a range may also hold zeros.
 */
export type ByteKey = string;

/** A record has at most one of each name, and 60,000 bytes of them in all. They go when it does. */
export interface IndexEntry {
  /** Up to 1,024 bytes of well-formed text. */
  readonly name: string;
  readonly key: ByteKey;
}

export type Row = [key: ByteKey, value: Uint8Array];

/** From the first key, inclusive, to the second, exclusive. */
export type RowRange = [from: ByteKey, to: ByteKey];

/**
 * Takes ownership and loads, making an empty record if there is none. Succeeds if the record is
 * vacant, or is this silo's under a token that is not greater. A record is vacant if it is
 * released or its owner is dead; taking it from a dead owner adds one to its `deaths`.
 */
export interface ClaimOperation extends RecordAddress {
  kind: 'claim';
  /** Names the activation. Rises within an incarnation. */
  token: number;
}

/**
 * Writes, if this silo and token hold the record and `number` is the stored number plus one.
 * A repeat of the last write (same silo, token and number, released or not) succeeds again and
 * changes nothing, unless that write deleted the record. Anything else is refused.
 * In each part below, `undefined` means "unchanged".
 */
export interface CommitOperation extends RecordAddress {
  kind: 'commit';
  token: number;
  number: number;
  /** Makes the record, owned and with number 1, in place of a claim. Refused if there is one. */
  create: boolean;
  /** Unless it is a repeat, it is refused if the operation before it in its batch is not done. */
  isConditional: boolean;
  /** An empty body is no body. */
  body: Uint8Array | undefined;
  /** A whole number of milliseconds, or `null` for none. */
  wakeAt: number | null | undefined;
  /** Takes the place of all its entries. */
  entries: readonly IndexEntry[] | undefined;
  /** Applied in this order: `deleteRows`, `putRows`, `newRows`, `deleteRanges`. */
  deleteRows: string[] | undefined;
  putRows: Row[] | undefined;
  /** Rows whose keys are known to be unused, which a store may write more cheaply. */
  newRows: Row[] | undefined;
  deleteRanges: RowRange[] | undefined;
  /** Its count of dead owners, from 0 to 254. */
  deaths: number | undefined;
  /** Gives up ownership. A record released with no body is deleted, with all that is beside it. */
  release: boolean;
}

/** Moves a wake time, only if it is still `from`. Needs no ownership. */
export interface DeferOperation extends RecordAddress {
  kind: 'defer';
  from: number;
  to: number;
}

/** Deletes a record with all that is beside it, only if it is vacant and has this index entry. */
export interface PurgeOperation extends RecordAddress {
  kind: 'purge';
  entry: IndexEntry;
}

export type Operation = ClaimOperation | CommitOperation | DeferOperation | PurgeOperation;

/**
 * What the writer knows of membership. An owner is dead if it is of another epoch, or if its
 * number is at most `counter` and is not in `live`.
 */
export interface Writer extends Incarnation {
  counter: number;
  live: number[];
}

/**
 * Each operation is atomic, and is accepted or refused alone. A batch has at most one for a record.
 * Batches in flight may be applied in any order, and so may operations, conditional commits aside.
 */
export interface Batch {
  writer: Writer;
  /**
   * Rises when the writer gives up on a batch, and sends its operations again. Once a partition has
   * taken a batch, it applies none of that writer's earlier rounds, and answers `'unknown'`. So the
   * lost batch cannot land after what followed from its repeat.
   */
  round: number;
  operations: Operation[];
}

export type Outcome =
  | 'done'
  | 'refused'
  /** It may or may not have been applied. Send it again. */
  | 'unknown'
  /**
   * Not applied: the store is out of memory. Only what makes a record, or grows one without
   * releasing it or clearing its wake time, gets this.
   */
  | 'full'
  /** Not applied: the writer's epoch has ended, as the store was emptied or has gone back in time. */
  | 'epochOver'
  | ({ claimed: true; number: number } & RecordContent)
  | { claimed: false; owner: Incarnation };

export interface RecordContent {
  body: Uint8Array | undefined;
  /** In the order that they were written. */
  entries: IndexEntry[];
  deaths: number;
}

export interface StoredRecord extends RecordContent {
  /** `undefined` once released. It may be dead. */
  owner: Incarnation | undefined;
}

/** Enough to copy a record, and to bound the memory that reading it takes. */
export interface ScannedRecord extends RecordAddress {
  wakeAt: number | undefined;
  /** 0 if it has no body. */
  bodyBytes: number;
  /** If false, it has none. */
  mayHaveRows: boolean;
}

export interface RecordPage {
  records: ScannedRecord[];
  /** `undefined` at the end of a pass. */
  cursor: string | undefined;
}

export interface DueEntry extends RecordAddress {
  at: number;
}

export interface DueQuery {
  partitions: number[];
  /** Inclusive. */
  until: number;
  /** Continues after this entry. */
  after?: { at: number; id: string } | undefined;
  limit: number;
}

export interface RowQuery {
  /** From this key, inclusive, to that one, exclusive. */
  from: ByteKey;
  to: ByteKey;
  /** From the last row of that range to its first. */
  descending?: boolean | undefined;
  limit: number;
  /** The page ends early, with the row that brings its values to this many bytes. */
  bytesMax?: number | undefined;
}

export interface IndexHit extends RecordAddress, IndexEntry {}

/** Entries are ordered by their position: the key, a zero byte, and the id's UTF-8 bytes. */
export interface IndexQuery {
  /**
   * Merged, over all partitions. A record must be in only one of them, and is not missed for moving
   * from one to another.
   */
  names: string[];
  /** Bounds on the position: from this one, inclusive, to that one, exclusive. */
  from?: string | undefined;
  to?: string | undefined;
  descending?: boolean | undefined;
  limit: number;
}

export interface Batching {
  /** A batch is filled this far before another is begun. */
  operationsTarget: number;
  inFlightMax: number;
}

/** Ties in time are ordered by the UTF-8 bytes of the id. Bytes given out are copies. */
export interface Store {
  readonly membership: MembershipStore;
  /**
   * A store that can go back in time notes here what it shows and confirms. A batch or a renewal that
   * finds any of it missing ends the epoch, for every silo.
   */
  readonly witness: Witness;
  readonly takesConditionalCommits: boolean;
  /** The largest batch that the server takes, if it has a limit. */
  readonly batchBytesMax?: number;
  /** For a store on which a batch costs much more than an operation, so that it gets fewer. */
  readonly batching?: Batching;
  /** One outcome for each operation, once it is as durable as this store can make it. */
  apply(batch: Batch): Promise<Outcome[]>;
  readRecords(records: RecordAddress[]): Promise<(StoredRecord | undefined)[]>;
  /** Earliest first. */
  readDue(query: DueQuery): Promise<DueEntry[]>;
  readRows(record: RecordAddress, query: RowQuery): Promise<Row[]>;
  getRows(record: RecordAddress, keys: string[]): Promise<(Uint8Array | undefined)[]>;
  readIndex(query: IndexQuery): Promise<IndexHit[]>;
  /** The size of each index, over all partitions. A store may stop counting at `enough`. */
  countIndex(names: string[], enough?: number): Promise<number[]>;
  /** About `limit` records, in no order. A pass gives each that outlasts it at least once. */
  scan(cursor: string | undefined, limit: number): Promise<RecordPage>;
  /**
   * Looks at about `limit` records, and deletes those with a dead owner and no body. Resolves to
   * the cursor for the next call, or `undefined` at the end of a pass.
   */
  sweep(writer: Writer, cursor: string | undefined, limit: number): Promise<string | undefined>;
  /** The share of the store's memory limit that is in use, or 0 if it has no limit. */
  memoryPressure(): Promise<number>;
  /** Called when a lost connection is back. It may be to another server. */
  onReconnect(listener: () => void): void;
  close(): Promise<void>;
}
