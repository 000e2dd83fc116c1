// What the runtime offers the extension that makes transactions, and asks of it. Types only.
// The runtime knows how to lock a grain, and to store a commit without applying it. It knows no protocol.

import type {
  CallOptions,
  Captured,
  ReferenceBinder,
  Transaction,
  TransactionOptions,
} from '#core';

/** Something held at a record's gate. Exactly one of these is called. */
export interface Waiter {
  onDurable(): void;
  /** The commit may or may not have landed, and the record is no longer this silo's. */
  onLost(): void;
}

/** Takes the calls of code that runs in a transaction. */
export interface CallScope {
  call(call: ScopedCall): Promise<unknown>;
  /** Its code has failed to make a reference, which counts as a call that cannot be made. */
  onMisuse(error: unknown): void;
}

export interface ScopedCall {
  readonly label: string;
  readonly hasKey: boolean;
  readonly isStream: boolean;
  readonly binder: ReferenceBinder;
  /**
   * Sends it once, to `Locking.receive` on its grain's silo. `within` and the reply are plain data.
   * `timeoutMs` is for a call that has none of its own. Throws if it cannot be sent.
   */
  send(
    within: unknown,
    timeoutMs: number,
    onReply: (reply: unknown) => void,
    onError: (error: unknown) => void,
  ): SentCall;
}

export interface SentCall {
  /** Where it is, or last was. */
  readonly siloId: string | undefined;
  /** Follows what it waits for, and tells the `onProbe` of each lock that it comes to. */
  probe(id: string): void;
  /** Fails it, unless a silo has it. */
  withdraw(error: unknown): void;
}

export interface References extends ReferenceBinder {
  grain(type: unknown, key: string, options?: CallOptions): object;
}

/** A client, a grain or a job's attempt, as the start of a transaction. */
export interface Principal {
  /** Set if its running code is part of a transaction already. */
  readonly scope: CallScope | undefined;
  /** References that call on its behalf, through `scope`. */
  referencesIn(scope: CallScope): References;
  /** Resolves when what it has done so far is durable. Rejects if it has ended. */
  ready(): Promise<void> | undefined;
}

/** Plain data that a record stores for the extension. While there is any, it has a wake time. */
export interface Notes {
  readonly id: string;
  readonly isOpen: boolean;
  /** Joins the next commit. */
  add(note: unknown): void;
  /** Joins some later commit. */
  remove(note: unknown): void;
  /** Waits until all changes so far are durable, and the lease holds. */
  gate(waiter: Waiter): void;
  /**
   * The next commit lands only once the waiter is durable. If it is lost, so is the record. If the
   * waiter stands for one `intent` alone, the two may go to the store together.
   */
  holdBack(intent: object | undefined): Waiter;
}

export interface StoredNotes {
  readonly ownerId: string | undefined;
  readonly notes: unknown[];
  /** The note of its intent, if it has one. */
  readonly intent: unknown;
}

/** The same object for as long as the activation lasts. */
export interface Lockable {
  readonly id: string;
  readonly label: string;
  readonly isStateless: boolean;
}

export interface LockEvents {
  /** The grain runs nothing else from now on, and saves nothing by itself. */
  onHeld(): void;
  /** The activation has closed, or its unsaved work is undone. `hint` is for `redirect`. */
  onLost(hint: string | undefined): void;
  onProbe(id: string): void;
}

/** One turn, which waits in the mailbox and then overlaps no other. */
export interface GrainLock {
  /** False if the activation is closing: nothing more can be saved. */
  readonly isOpen: boolean;
  readonly hasBackgroundWork: boolean;
  readonly notes: Notes;
  /** While it waits for turns that overlap, lets in those behind it, which they may need. */
  standBack(): void;
  /** Throws if its state cannot be stored. */
  isChanged(): boolean;
  /** Puts its changes in the next commit. Throws, and saves nothing, if they cannot be stored. */
  save(): void;
  /**
   * Stores the commit that `save` would make as an intent, with this note. The commit itself waits
   * for `release`. Returns a name for the intent, and throws if it cannot be stored.
   */
  prepare(note: unknown, waiter: Waiter): object;
  /** Waits for the commits so far, and for none that a later save joins. */
  whenDurable(waiter: Waiter): void;
  /** Ends the turn, or its wait. What was saved or prepared stands. */
  release(): void;
  /** Ends the turn, and undoes all that was done in it. */
  undo(): void;
}

export interface TurnEnding {
  /** `'refused'`: by an interceptor. `'lost'`: it was cut short by an undo or a close. */
  readonly status: 'returned' | 'thrown' | 'refused' | 'lost';
  /** A result is captured, and an error is not. */
  readonly outcome: Captured;
  /** What it has asked for that must not happen unless its changes stand. */
  readonly afterwards: ((stands: boolean) => void)[] | undefined;
}

/** A call of a transaction, at its grain. */
export interface GuestCall {
  readonly within: unknown;
  readonly grain: Lockable;
  readonly isReadOnly: boolean;
  /** Asks for its grain's lock. */
  lock(events: LockEvents): GrainLock;
  /** Says what it waits behind until it runs, for deadlock probes. */
  waitFor(lock: () => GrainLock | undefined): void;
  /** Runs it as a turn that saves nothing. Only a stateless grain needs no lock. */
  run(lock: GrainLock | undefined, scope: CallScope, onEnd: (ending: TurnEnding) => void): void;
  /** Leaves at once, whatever is not yet durable. Does nothing if it has been answered. */
  answer(reply: unknown): void;
  /** It has not run, and is to be sent again. */
  redirect(hint: string | undefined): void;
}

/** Who holds a grain's lock. */
export interface LockInfo {
  /** The id of the transaction. */
  transaction: string;
  /** The grain or the run that started it, or `undefined` for a client. */
  startedBy: { grain: string; key: string } | { runId: string } | undefined;
  startedAt: Date;
  /** It has stored its changes, and waits to learn whether they stand. */
  isPrepared: boolean;
  /** How many other transactions wait for the lock. */
  waiting: number;
}

/** A transaction that is one step of a durable run. */
export interface Step {
  /** The same each time that the step is tried. */
  readonly token: string;
  /** Rises when a failed step is done again. */
  readonly round: number;
  /** Its outcome is remembered for as long as this record has this row. */
  readonly keptBy: [id: string, row: string];
  /** Aborts when the outcome is no longer wanted here. */
  readonly signal: AbortSignal;
}

export type TransactionWork = (tx: Transaction) => unknown;

/** `startedBy` is the id of a grain's or a run's record. */
export type Transact = (
  principal: Principal,
  startedBy: string | undefined,
  work: TransactionWork,
  options: TransactionOptions | undefined,
  step?: Step,
) => Promise<unknown>;

export interface Locking {
  readonly transact: Transact;
  receive(call: GuestCall): void;
  /** A message from `callPeer`. Both it and the reply are plain data. */
  receivePeer(message: unknown, answer: (reply: unknown) => void): void;
  /** A record was loaded with this note. */
  onNote(notes: Notes, note: unknown): void;
  /** Whether the intent with this note stands. Until this resolves, its record serves nothing. */
  resolve(id: string, note: unknown, isWanted: () => boolean): Promise<boolean>;
  describe(id: string): LockInfo | undefined;
}
