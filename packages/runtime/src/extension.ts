// All that a package built on the runtime may use. Types only: the runtime passes in the objects.
//
// An extension brings *system grains*: grains of its own, with no mailbox and no turns. Their code
// is atomic between its awaits: what it has changed when it yields is committed together.

import type { Logger } from 'pino';
import type {
  CallOptions,
  Clock,
  Codec,
  DeactivationReason,
  Headers,
  IndexEntry,
  IndexHit,
  IndexQuery,
  Random,
  ReferenceBinder,
  Row,
  RowQuery,
  RowRange,
  Services,
} from '#core';
import type { AppClock } from './base/checked-clock.js';
import type {
  Locking,
  Notes,
  Principal,
  StoredNotes,
  Transact,
  TransactionWork,
} from './locking.js';

export type * from './locking.js';
export type { AppClock, DeactivationReason };

/** Who has made a call. */
export type CallSource = 'client' | 'grain' | 'job' | 'message' | 'web';

/** A call, as its system grain sees it. It may be answered at any later time: a held reply. */
export interface Request {
  readonly method: string;
  /** The system grain's own copy. */
  readonly args: unknown[];
  readonly headers: Headers | undefined;
  /** Copies the value now. The answer leaves when all changes so far are durable. */
  resolve(value: unknown): void;
  reject(error: unknown): void;
  /** Set it to hear that the caller has stopped waiting or is gone. No answer is needed then. */
  onCallerGone: (() => void) | undefined;
}

export interface SystemGrain {
  /** Runs first. Calls wait for it, and fail with its error if it throws. */
  start?(): void | Promise<void>;
  /** A throw rejects the request. Those unanswered when the record closes are sent again. */
  receive(request: Request): void;
  /** What to store, asked for as a commit leaves after `changed()`. `undefined` is nothing. */
  save(): Uint8Array | undefined;
  /** The time given to `setWake` has come. Called once for each `setWake`, never early. */
  wake(): void;
  /**
   * The record is closing gracefully, and delivers no more calls or wakes. It can still commit,
   * call and answer until this settles. `signal` aborts at the deadline; changes made by the
   * abort's listeners are still committed.
   */
  stop?(reason: DeactivationReason, signal: AbortSignal): void | Promise<void>;
  /** Whether `stop` depends on calls of this method, which are then delivered all the same. */
  needsWhileStopping?(method: string): boolean;
  /** The record is gone, gracefully or not. Nothing more will be committed. */
  closed?(): void;
}

/** Where a call or a system grain should go when no silo owns the record. */
export interface Placing {
  /** Only a silo that has this capability. */
  needs?: string | undefined;
  /** This silo if it is fit, else the one that the key hashes to. */
  prefer?: string | undefined;
}

/**
 * A call to a system grain must be idempotent: it is sent again, through any failure,
 * until it is answered or its time is up.
 */
export interface SystemCallOptions extends Placing {
  /** Default `callTimeout`. May be `Infinity`. */
  timeoutMs?: number | undefined;
  /** With no timeout: still give up after `callTimeout` if no fit silo was ever reached. */
  mustReachHost?: boolean | undefined;
  /**
   * The record very likely does not exist, so skip the load: the first commit creates it. If that
   * is wrong the record is discarded before anything is visible, and the call is sent again.
   */
  fresh?: boolean | undefined;
  /** It is not sent again if it may have run, and gets `OutcomeUnknownError`. */
  isOnce?: boolean | undefined;
  /** The call ends whatever killed the record's silos, before that can run again. */
  liftsQuarantine?: boolean | undefined;
  signal?: AbortSignal | undefined;
  headers?: Headers | undefined;
}

export interface GrainCallOptions extends CallOptions {
  /** How long the grain remembers `idempotencyKey`. Default 24 hours. */
  keyRetentionMs?: number | undefined;
}

/**
 * One try of a keyed call. The key is remembered for as long as the record `id` has this row. A try
 * runs once at most, and a later one only if none has succeeded. A copy is void from `expiresAt`.
 */
export type Claim = [id: string, row: string, tryNumber: number, expiresAt: number];

export interface ClaimedCallOptions extends GrainCallOptions {
  idempotencyKey: string;
  claim: Claim;
  /**
   * Ends the try in place of making it. Gives `[hasThrown, outcome]`, or nothing if it never ran.
   * Revoking try `Infinity` ends them all, and has the grain forget the outcome.
   */
  isRevoking: boolean;
}

export interface EncodedMessage {
  type: string;
  key: string;
  method: string;
  args: Uint8Array;
  headers?: Headers | undefined;
  placing?: Placing | undefined;
}

/**
 * `m/` is the outbox's prefix. A write implies `changed()`. A read sees
 * every write so far, durable or not, retries until it succeeds, and rejects if the record closes.
 */
export interface RowAccess {
  put(key: string, value: Uint8Array): void;
  /** Cheaper than `put`, for a key that is known to be unused. */
  add(key: string, value: Uint8Array): void;
  delete(key: string): void;
  /** Deletes a range whose keys are never read or written again. */
  drop(range: RowRange): void;
  get(key: string): Promise<Uint8Array | undefined>;
  list(query: RowQuery): Promise<Row[]>;
}

/** What a system grain can do with its record. */
export interface SystemActivation extends ReferenceBinder {
  readonly key: string;
  /** False once the record is gone. Changes are then ignored, and nothing more becomes durable. */
  readonly isOpen: boolean;

  /** Closing now would leave them to a later activation. */
  readonly hasUnsentMessages: boolean;
  /** It has been given a call that it has not answered, and whose caller still waits. */
  readonly holdsCalls: boolean;

  /** Of the rows that the next commit has so far. */
  readonly pendingBytes: number;
  /** The next commit is large already. Put off what can wait, with `whenDurable`. */
  readonly isCommitFull: boolean;

  /** Asks for a commit. Changes of one pass of the event loop share it. */
  changed(): void;
  readonly rows: RowAccess;
  /** To be used at once. */
  readonly notes: Notes;
  /** Takes the place of all its index entries. Implies `changed()`. */
  setEntries(entries: readonly IndexEntry[]): void;
  /**
   * When `wake()` is next needed, on `host.clock`. It is stored, and activates the record wherever
   * it then belongs. Implies `changed()` if it differs. A new system grain finds it still set.
   */
  setWake(at: number | undefined): void;
  /**
   * Says that work is in progress in memory. The record is not collected, and its record has a wake
   * time a few seconds away, so that it is activated again if this silo dies. A new system grain
   * starts as not working. Implies `changed()` if it differs from what is stored.
   */
  setWorking(isWorking: boolean): void;
  /** A durable message, committed with the other changes, and delivered at least once. */
  send(type: string, key: string, method: string, args: unknown[], placing?: Placing): void;
  /** The same, for a message whose arguments are already encoded. */
  forward(message: EncodedMessage): void;

  /**
   * Calls back once all changes so far are durable and the lease holds, at once if that is so
   * now, and never if the record is lost first. Start every effect, and every call, from here.
   */
  whenDurable(callback: () => void): void;
  /**
   * Saves that wait for the first call to a new record of the same type: it is made on this silo,
   * and stored with this record's next commit or not at all. `args` is handed over, not copied.
   * `undefined` if that cannot be done now. After a rejection, call again from `whenDurable`.
   * It is dropped, and rejects, unless `isWanted` still holds as that commit leaves.
   */
  callAhead(
    key: string,
    method: string,
    args: unknown[],
    isWanted: () => boolean,
  ): Promise<unknown> | undefined;

  /** Collects the record after this long with no call, wake, work or held reply. */
  setIdleTimeout(idleMs: number): void;
  /** Closes gracefully. With no `stop` to await, the release rides on the pending commit. */
  deactivate(): void;
  /** Closes, and continues on a fit silo other than this one. False, and nothing, if none. */
  migrate(placing: Placing): boolean;
}

export interface SystemGrainType {
  /** Starts with `$`, which users' names cannot. */
  readonly name: string;
  /** If so, it is suspected when its silo dies, and may be quarantined. */
  readonly runsUsersCode?: boolean;
  create(activation: SystemActivation, stored: Uint8Array | undefined): SystemGrain;
}

export interface SiloSummary {
  readonly id: string;
  readonly capabilities: ReadonlySet<string>;
  readonly isDraining: boolean;
  metadataOf<Metadata>(extension: ExtensionName<Metadata>): Metadata | undefined;
}

export interface Limits {
  /** Of a message, or a grain's state. Default 16 MiB. */
  messageBytes: number;
  /** Of all that one turn sends, or the inputs of a job's batch. Default 128 MiB. */
  commitBytes: number;
  /** Default 200 levels. */
  nesting: number;
  /** Calls that wait for one grain, and unsent messages of one grain. Default 100,000. */
  mailbox: number;
  /** Steps of one run. Default 1,000,000. */
  history: number;
  /** Inputs of one batch. Default 100,000. */
  batch: number;
}

/** What a client offers, and so a silo too. */
export interface ExtensionClient extends ReferenceBinder {
  /** The application's time: virtual under `TestCluster`. */
  readonly clock: AppClock;
  /** Time for housekeeping and for yielding to I/O, which always flows. */
  readonly systemClock: Clock;
  readonly random: Random;
  readonly log: Logger;
  readonly codec: Codec;
  readonly limits: Readonly<Limits>;

  /** Headers that work started here gets from its surroundings, such as a trace. */
  ambientHeaders(): Headers | undefined;

  /** Calls a system grain. Arguments are copied now. */
  call(
    type: string,
    key: string,
    method: string,
    args: unknown[],
    options?: SystemCallOptions,
  ): Promise<unknown>;
  /** Calls `Locking.receivePeer` on that silo. It gets `NotFoundError` if there is no such silo. */
  callPeer(siloId: string, message: unknown, options: SystemCallOptions): Promise<unknown>;
  /** Calls a user's grain. It rejects with a `StoredThrow` or a `FailedCall`. */
  callGrain(
    type: string,
    key: string,
    method: string,
    args: unknown[],
    options: ClaimedCallOptions,
  ): Promise<unknown>;
  /** An ordinary reference to a user's grain, by class or by name. */
  grain(type: unknown, key: string, options?: CallOptions): object;

  silos(): readonly SiloSummary[];
  /** Every capability that a silo of this cluster has ever had, as last read. */
  catalog(): ReadonlySet<string>;
  /** Reads membership again: do so before refusing a name that the catalog lacks. */
  refresh(): Promise<void>;

  /** What system grains last saved, without activating them. Store reads retry up to `callTimeout`. */
  peek(type: string, keys: string[]): Promise<(Uint8Array | undefined)[]>;
  peekRows(type: string, key: string, query: RowQuery): Promise<Row[]>;
  readIndex(query: IndexQuery): Promise<IndexHit[]>;
  countIndex(names: string[], enough?: number): Promise<number[]>;
}

/** It is over once the store loses writes, and its references then refuse every call. */
export interface EpochScope {
  readonly isOver: boolean;
  principal(): Principal;
  grain(type: unknown, key: string, options?: CallOptions): object;
  deactivatedError(): Error;
}

/** What a silo offers. */
export interface ExtensionHost extends ExtensionClient {
  /** For work that begins now. */
  readonly epochScope: EpochScope;
  /** Changes if the silo is evicted and joins again. */
  readonly siloId: string;
  readonly services: Services;
  /** If not, its peers may have evicted it, though the store still takes some of its writes. */
  readonly holdsLease: boolean;
  /** True while the store is near its memory limit: take no new work. */
  readonly isStoreNearlyFull: boolean;
  /** Whether, of the silos with this capability, housekeeping for `subject` falls to this one. */
  isResponsibleFor(subject: string, needs: string): boolean;
  /** Whether something that has grown to about this size must stop, for the heap's sake. */
  crowdsHeap(sizeBytes: number): boolean;
  /** How many system grains of this type are in its memory. */
  activationCount(type: string): number;
  /** Resolves to what that silo's extension gives from `answerPeer`. */
  askPeer(siloId: string, question: unknown, timeoutMs: number): Promise<unknown>;
  readonly isStopped: boolean;
  readonly transact: Transact;
  /** What these records last stored for transactions. */
  readNotes(ids: string[]): Promise<(StoredNotes | undefined)[]>;
  /** Makes sure that no write of a record's dead or dropped activation can land. Tells if it has. */
  fence(id: string): Promise<boolean>;
  /** Deletes records that no silo holds and that still have these entries. Tells which went. */
  purge(hits: IndexHit[]): Promise<boolean[]>;
}

/** The running turn of a user's grain. */
export interface GrainTurn {
  readonly grainId: string;
  principal(): Principal;
  /** Calls `start` with a function that is `work`, but throws if it has changed this grain. */
  guard(
    work: TransactionWork,
    start: (work: TransactionWork) => Promise<unknown>,
  ): Promise<unknown>;
  /** Those that flow to what it starts. */
  readonly headers: Headers | undefined;
  /** A durable message, committed with the turn. `action` is for errors: "it cannot …". */
  send(action: string, message: Omit<EncodedMessage, 'args'> & { args: unknown[] }): void;
}

export interface ExtensionName<Metadata = unknown> {
  readonly name: string;
  /** Never set. It carries the type. */
  readonly metadataType?: Metadata;
}

export interface ExtensionType<Metadata = unknown> extends ExtensionName<Metadata> {
  /** What interceptors are told of its calls to users' grains. */
  readonly source: CallSource;
  create(host: ExtensionHost): Extension<Metadata>;
}

/** An extension's part in one silo. */
export interface Extension<Metadata = unknown> {
  readonly types: readonly SystemGrainType[];
  /** Advertised, and added to the catalog. `grain:` is the runtime's own prefix. */
  readonly capabilities: readonly string[];
  /** Its settings, as JSON, for its peers to read from `SiloSummary.metadataOf`. */
  readonly metadata: Metadata;
  /** Methods that it adds to the `ctx` of users' grains. */
  readonly contextMethods?: Record<string, (turn: GrainTurn, ...args: never[]) => unknown>;
  /** Given by the one extension that makes transactions. */
  readonly locking?: Locking;
  /** Pieces of users' code that it is running, which `TestCluster` waits for. */
  readonly runningCount?: number;
  /** The silo has joined. `startSilo` waits for this. */
  start?(): void | Promise<void>;
  /** The store has lost writes, and the silo has dropped its records and failed its calls. */
  onStoreLoss?(): void;
  /** The silo takes no new work. Its records are about to be stopped. */
  drain?(): void;
  stop?(): void;
  /** Does its periodic chores now, for a clock that has jumped. */
  housekeep?(): Promise<void>;
  answerPeer?(question: unknown): unknown;
  /** Fields that it adds to the silo's `stats()`. */
  stats?(): object;
}
