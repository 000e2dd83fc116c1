// All that a package built on the runtime may use. Types only: the runtime passes in the objects.
//
// A *cell* is one activated record: its ownership, commits, wake time, rows and outbox. A
// *resident* is the code that lives in it. Users' grains are one kind of resident; an extension
// brings others. A resident's code is atomic between its awaits: what it has changed when it
// yields is committed together.

import type { Logger } from 'pino';
import type {
  CallOptions,
  Clock,
  Codec,
  Headers,
  IndexEntry,
  IndexHit,
  IndexQuery,
  Random,
  ReferenceBinder,
  Row,
  RowQuery,
  Services,
  TriggerOptions,
} from '#core';

export type DeactivationReason = 'idle' | 'requested' | 'migration' | 'shutdown' | 'memory';

/** A call, as its resident sees it. It may be answered at any later time: a held reply. */
export interface Request {
  readonly method: string;
  /** The resident's own copy. */
  readonly args: unknown[];
  readonly headers: Headers | undefined;
  /** Copies the value now. The answer leaves when all changes so far are durable. */
  resolve(value: unknown): void;
  reject(error: unknown): void;
  /** Set it to hear that the caller has stopped waiting or is gone. No answer is needed then. */
  onCancel: (() => void) | undefined;
}

export interface Resident {
  /** Runs first. Calls wait for it, and fail with its error if it throws. */
  start?(): void | Promise<void>;
  /** A throw rejects the request. Those unanswered when the cell closes are sent again. */
  receive(request: Request): void;
  /** What to store, asked for as a commit leaves after `changed()`. `undefined` is nothing. */
  save(): Uint8Array | undefined;
  /** The time given to `setWake` has come. Called once for each `setWake`, never early. */
  wake(): void;
  /**
   * The cell is closing gracefully, and delivers no more calls or wakes. It can still commit,
   * call and answer until this settles. `signal` aborts at the deadline; changes made by the
   * abort's listeners are still committed.
   */
  stop?(reason: DeactivationReason, signal: AbortSignal): void | Promise<void>;
  /** Whether `stop` depends on calls of this method, which are then delivered all the same. */
  needsWhileStopping?(method: string): boolean;
  /** The cell is gone, gracefully or not. Nothing more will be committed. */
  closed?(): void;
}

/** Where a call or a cell should go when no silo owns the record. */
export interface Placing {
  /** Only a silo that has this capability. */
  needs?: string | undefined;
  /** This silo if it is fit, else the one that the key hashes to. */
  prefer?: string | undefined;
}

/**
 * A call to an extension's resident must be idempotent: it is sent again, through any failure,
 * until it is answered or its time is up.
 */
export interface SystemCallOptions extends Placing {
  /** Default `callTimeout`. May be `Infinity`. */
  timeoutMs?: number | undefined;
  /** With no timeout: still give up after `callTimeout` if no fit silo was ever reached. */
  mustReachHost?: boolean | undefined;
  /**
   * The record very likely does not exist, so skip the load: the first commit creates it. If that
   * is wrong the cell is discarded before anything is visible, and the call is sent again.
   */
  fresh?: boolean | undefined;
  signal?: AbortSignal | undefined;
  headers?: Headers | undefined;
}

export interface GrainCallOptions extends CallOptions {
  /** How long the grain remembers `idempotencyKey`. Default 24 hours. */
  keyRetentionMs?: number | undefined;
}

export interface EncodedMessage {
  type: string;
  key: string;
  method: string;
  args: Uint8Array;
  headers: Headers | undefined;
  placing: Placing | undefined;
}

export interface Cell extends ReferenceBinder {
  readonly key: string;
  /** False once the cell is gone. Changes are then ignored, and nothing more becomes durable. */
  readonly isOpen: boolean;

  /** Closing now would leave them to a later activation. */
  readonly hasUnsentMessages: boolean;

  /** Asks for a commit. Changes of one pass of the event loop share it. */
  changed(): void;
  /** These imply `changed()`. Row keys are printable ASCII; `m/` is the outbox's prefix. */
  putRow(key: string, value: Uint8Array): void;
  /** Cheaper than `putRow`, for a key that is known to be unused. */
  addRow(key: string, value: Uint8Array): void;
  deleteRow(key: string): void;
  setIndex(entry: IndexEntry | null): void;
  /**
   * When `wake()` is next needed, on `host.clock`. It is stored, and activates the cell wherever
   * it then belongs. Implies `changed()` if it differs. A new resident finds it still set.
   */
  setWake(at: number | undefined): void;
  /**
   * Says that work is in progress in memory. The cell is not collected, and its record has a wake
   * time a few seconds away, so that it is activated again if this silo dies. A new resident
   * starts as not working. Implies `changed()` if it differs from what is stored.
   */
  setWorking(isWorking: boolean): void;
  /** A durable message, committed with the other changes, and delivered at least once. */
  send(type: string, key: string, method: string, args: unknown[], placing?: Placing): void;
  /** The same, for a message whose arguments are already encoded. */
  forward(message: EncodedMessage): void;

  /** Reads see what is durable, and retry until they succeed. They reject if the cell closes. */
  readRows(query: RowQuery): Promise<Row[]>;
  getRows(keys: string[]): Promise<(Uint8Array | undefined)[]>;

  /**
   * Calls back once all changes so far are durable and the lease holds, at once if that is so
   * now, and never if the cell is lost first. Start every effect, and every call, from here.
   */
  whenDurable(callback: () => void): void;
  /**
   * Saves that wait for the first call to a new record of the same type: it is made on this silo,
   * and stored with this cell's next commit or not at all. `args` is handed over, not copied.
   * `undefined` if that cannot be done now. After a rejection, call again from `whenDurable`.
   * It is dropped, and rejects, unless `isWanted` still holds as that commit leaves.
   */
  callAhead(
    key: string,
    method: string,
    args: unknown[],
    isWanted: () => boolean,
  ): Promise<unknown> | undefined;

  /** Collects the cell after this long with no call, wake, work or held reply. */
  setIdleTimeout(idleMs: number): void;
  /** Closes gracefully. With no `stop` to await, the release rides on the pending commit. */
  deactivate(): void;
  /** Closes, and continues on a fit silo other than this one. False, and nothing, if none. */
  migrate(placing: Placing): boolean;
}

export interface ResidentType {
  /** Starts with `$`, which users' names cannot. */
  readonly name: string;
  create(cell: Cell, stored: Uint8Array | undefined): Resident;
}

export interface SiloSummary {
  readonly id: string;
  readonly capabilities: ReadonlySet<string>;
  readonly isDraining: boolean;
}

export interface Limits {
  /** Of a message, or a grain's state. Default 16 MiB. */
  messageBytes: number;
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
  readonly clock: Clock;
  /** Time for housekeeping and for yielding to I/O, which always flows. */
  readonly systemClock: Clock;
  readonly random: Random;
  readonly log: Logger;
  readonly codec: Codec;
  readonly limits: Readonly<Limits>;

  /** Headers that work started here gets from its surroundings, such as a trace. */
  ambientHeaders(): Headers | undefined;

  /** Calls an extension's resident. Arguments are copied now. */
  call(
    type: string,
    key: string,
    method: string,
    args: unknown[],
    options?: SystemCallOptions,
  ): Promise<unknown>;
  /** Calls a user's grain. A throw that is stored under the key comes as a `StoredThrow`. */
  callGrain(
    type: string,
    key: string,
    method: string,
    args: unknown[],
    options?: GrainCallOptions,
  ): Promise<unknown>;
  /** An ordinary reference to a user's grain, by class or by name. */
  grain(type: unknown, key: string, options?: CallOptions): object;

  silos(): readonly SiloSummary[];
  /** Every capability that a silo of this cluster has ever had, as last read. */
  catalog(): ReadonlySet<string>;
  /** Reads membership again: do so before refusing a name that the catalog lacks. */
  refresh(): Promise<void>;

  /** What residents last saved, without activating them. Store reads retry up to `callTimeout`. */
  peek(type: string, keys: string[]): Promise<(Uint8Array | undefined)[]>;
  peekRows(type: string, key: string, query: RowQuery): Promise<Row[]>;
  readIndex(query: IndexQuery): Promise<IndexHit[]>;
  countIndex(names: string[]): Promise<number[]>;
}

/** What a silo offers. */
export interface ExtensionHost extends ExtensionClient {
  /** Changes if the silo is evicted and joins again. */
  readonly siloId: string;
  readonly services: Services;
  /** If not, its peers may have evicted it, though the store still takes some of its writes. */
  readonly holdsLease: boolean;
  /** True while the store is near its memory limit: take no new work. */
  readonly isStoreNearlyFull: boolean;
  /** Whether, of the silos with this capability, housekeeping for `subject` falls to this one. */
  isResponsibleFor(subject: string, needs: string): boolean;
  /** Resolves to what that silo's extension gives from `answerPeer`. */
  askPeer(siloId: string, question: unknown, timeoutMs: number): Promise<unknown>;
  /** Deletes records that no silo holds and that still have these entries. Tells which went. */
  purge(hits: IndexHit[]): Promise<boolean[]>;
}

/** The durable message that starts a run. */
export interface PreparedTrigger {
  runId: string;
  type: string;
  key: string;
  method: string;
  args: unknown[];
  placing: Placing;
}

/** An extension's part in one silo. */
export interface Extension {
  readonly types: readonly ResidentType[];
  /** Advertised, and added to the catalog. `grain:` is the runtime's own prefix. */
  readonly capabilities: readonly string[];
  /** The silo has joined. `startSilo` waits for this. */
  start?(): void | Promise<void>;
  /** The silo takes no new work. Its cells are about to be stopped. */
  drain?(): void;
  stop?(): void;
  /** Does its periodic chores now, for a clock that has jumped. */
  housekeep?(): Promise<void>;
  answerPeer?(question: unknown): unknown;
  /** Serves a grain's `ctx.trigger`. */
  prepareTrigger?(job: unknown, input: unknown, options?: TriggerOptions): PreparedTrigger;
  /** Counters and gauges since the silo started, for `admin.stats()` and metrics. */
  stats?(): Record<string, number>;
}
