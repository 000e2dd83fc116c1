// One record's commits, and its output gate. It has one commit in flight, and later changes merge
// into the next. Nothing passes the gate until all changes before it are durable and the lease
// holds, and things pass in the order that they came. A commit can be sealed, so that nothing more
// joins it, and held back. Those after it then wait their turn.

import {
  type CommitOperation,
  type IndexEntry,
  LimitError,
  type Operation,
  OverloadedError,
  type RecordAddress,
} from '#core';
import type { Waiter } from '../locking.js';
import type { Lease } from '../membership/lease.js';
import { type Committer, type FinalOutcome, sizeOf } from './batch.js';
import type { GroupCommit } from './group-commit.js';

const RIDERS_MAX = 32;

export type { Waiter };

export interface CommitSource extends RecordAddress {
  /** Puts in the body, wake time and rows, as the commit leaves. */
  fill(operation: CommitOperation): void;
  onCommitted(operation: CommitOperation): void;
  /** `error` is given if the commit is known not to have landed. */
  onRefused(error: Error | undefined): void;
}

/** A waiter that need not hear of a loss. */
export class Callback implements Waiter {
  constructor(readonly onDurable: () => void) {}

  onLost(): void {}
}

export class Commit {
  entries: readonly IndexEntry[] | undefined = undefined;
  deaths: number | undefined = undefined;
  release = false;
  waiters: Waiter[] | undefined = undefined;
  passedCount = 0;
  /** Set once it is sealed. */
  operation: CommitOperation | undefined = undefined;
  /** The one that was sealed after it. */
  following: Commit | undefined = undefined;
  holdCount = 0;
  /** Its time to leave has come, and it is held back. */
  isParked = false;
  /** It is held for this commit of another record, so it may also leave on condition of that. */
  leader: Commit | undefined = undefined;
  seeksCompany = false;

  add(waiter: Waiter): void {
    if (this.waiters === undefined) this.waiters = listOf(waiter);
    else this.waiters.push(waiter);
  }
}

export class CommitGate implements Committer {
  /** Of the last commit that is durable. -1 while the first must create the record. */
  number = 0;
  readonly #silo: { readonly commits: GroupCommit; readonly lease: Lease };
  readonly #source: CommitSource;

  #token = 0;
  /** `'reverted'`: memory holds changes that will never be stored. */
  #access: 'none' | 'open' | 'reverted' | 'lost' = 'none';
  #pending: Commit | undefined = undefined;
  /** The first that is sealed and not yet durable. */
  #flight: Commit | undefined = undefined;
  /** The new records that go out behind the next commit. A rider shares its leader's list. */
  #riders: Committer[] | undefined = undefined;
  /** Set while it is a rider. */
  #isRideWanted: (() => boolean) | undefined = undefined;

  constructor(silo: { commits: GroupCommit; lease: Lease }, source: CommitSource) {
    this.#silo = silo;
    this.#source = source;
  }

  get isCommitting(): boolean {
    return this.#pending !== undefined || this.#flight !== undefined;
  }

  get seeksCompany(): boolean {
    return (this.#flight ?? this.#pending)?.seeksCompany === true;
  }

  get isOpen(): boolean {
    return this.#access === 'open' || this.#access === 'reverted';
  }

  /** Whether it has changes that are yet to leave, and room behind them. */
  get takesRider(): boolean {
    return this.#pending !== undefined && (this.#riders?.length ?? 0) < RIDERS_MAX;
  }

  open(token: number, number: number): void {
    this.#token = token;
    this.number = number;
    this.#access = 'open';
  }

  /** Its first commit goes out with the leader's next, and lands only if that one does. */
  rideWith(leader: CommitGate, isWanted: () => boolean): void {
    leader.#riders ??= [];
    leader.#riders.push(this);
    this.#riders = leader.#riders;
    this.#isRideWanted = isWanted;
  }

  takeRiders(): Committer[] | undefined {
    const riders = this.#riders;
    this.#riders = undefined;
    return riders;
  }

  /** The next commit, which is asked for if need be. */
  next(): Commit {
    if (this.#pending !== undefined) return this.#pending;
    const commit = new Commit();
    if (this.#access !== 'open') return commit;
    this.#pending = commit;
    if (this.#flight === undefined && !this.#isRideWanted) this.#silo.commits.enqueue(this);
    return commit;
  }

  /** `isWithinLease`: the caller has not yielded since it saw the lease hold. */
  hold(waiter: Waiter, isWithinLease = false): void {
    const commit = this.#pending ?? this.#lastSealed;
    if (this.#access === 'reverted') waiter.onLost();
    else if (commit === undefined) this.#pass(waiter, isWithinLease || this.#silo.lease.holds());
    else commit.add(waiter);
  }

  /** The same, but no later change can make it wait longer. */
  holdSealed(waiter: Waiter): void {
    if (this.#pending !== undefined) this.seal();
    this.hold(waiter);
  }

  /** Fills the next commit now. Later changes join another. */
  seal(): Commit {
    const commit = this.next();
    const operation = emptyCommit(this.#source, this.#token, 0);
    operation.release = commit.release;
    this.#source.fill(operation);
    operation.entries ??= commit.entries;
    operation.deaths = commit.deaths;
    operation.release = commit.release;
    commit.operation = operation;
    if (this.#access === 'lost') return commit;
    const last = this.#lastSealed;
    if (last === undefined) this.#flight = commit;
    else last.following = commit;
    this.#pending = undefined;
    return commit;
  }

  /** It does not leave until `letGo` has been called as often as this. */
  holdBack(commit: Commit): Commit {
    commit.holdCount += 1;
    commit.seeksCompany = true;
    return commit;
  }

  letGo(commit: Commit): void {
    if (--commit.holdCount === 0 && commit.isParked) this.#silo.commits.enqueue(this);
  }

  /**
   * Makes a held commit a release with this body, and drops all after it. Returns who waited.
   * Whatever comes later may rest on what was dropped, and so never passes.
   */
  revert(commit: Commit, body: Uint8Array): Waiter[] {
    const waiters = this.#takeWaiters(commit);
    if (this.#access === 'open') this.#access = 'reverted';
    commit.operation = { ...emptyCommit(this.#source, this.#token, 0), body, release: true };
    commit.release = true;
    commit.following = undefined;
    this.letGo(commit);
    return waiters;
  }

  takeOperation(previous: Operation | undefined): Operation | undefined {
    if (!this.isCommitting || this.#isRideWanted?.() === false) return undefined;
    const commit = this.#flight ?? this.seal();
    const operation = commit.operation as CommitOperation;
    const followsLeader =
      commit.holdCount === 1 &&
      previous !== undefined &&
      previous === commit.leader?.operation &&
      this.#silo.commits.takesConditionalCommits;
    commit.leader = undefined;
    commit.isParked = commit.holdCount > 0 && !followsLeader;
    if (commit.isParked) return undefined;
    const { operationBytesMax } = this.#silo.commits;
    if (sizeOf(operation) > operationBytesMax)
      this.#source.onRefused(tooLargeError(sizeOf(operation), operationBytesMax));
    if (this.#access === 'lost') return undefined;
    operation.number = Math.max(0, this.number) + 1;
    operation.create = this.number < 0;
    operation.isConditional = this.#isRideWanted !== undefined || followsLeader;
    if (operation.isConditional) this.#riders = undefined;
    this.#isRideWanted = undefined;
    return operation;
  }

  onOutcome(outcome: FinalOutcome): void {
    const commit = this.#flight;
    if (this.#access === 'lost') return;
    // Its leader may only be late, as on a full store. It goes again, alone, once it is let go.
    if (outcome !== 'done' && commit?.operation?.isConditional && !commit.operation.create) {
      this.#silo.commits.enqueue(this);
      return;
    }
    if (outcome !== 'done' || commit === undefined) {
      this.#source.onRefused(undefined);
      return;
    }
    this.number = Math.max(0, this.number) + 1;
    const { waiters } = commit;
    if (waiters !== undefined) {
      // A release is its own proof of ownership, and nothing can be read after it.
      const mayPass = commit.release || this.#silo.lease.holds();
      // Still in flight meanwhile, so whatever a waiter sends falls in behind the others.
      while (commit.passedCount < waiters.length) {
        this.#pass(waiters[commit.passedCount++] as Waiter, mayPass);
      }
    }
    if (this.#flight === undefined) return;
    this.#flight = commit.following;
    if (commit.release && this.#access === 'open') this.#access = 'none';
    if (!commit.release && this.isCommitting) this.#silo.commits.enqueue(this);
    this.#source.onCommitted(commit.operation as CommitOperation);
  }

  onFull(): boolean {
    if (this.number < 0 && this.#access !== 'lost') this.#source.onRefused(storeFullError());
    return this.#access !== 'lost';
  }

  /** Gives up on all that is not known to be durable. Returns those who waited for it. */
  lose(): Waiter[] {
    const waiters = this.#takeWaiters(this.#flight);
    this.#flight = undefined;
    this.#access = 'lost';
    if (!this.#isRideWanted) for (const each of this.takeRiders() ?? []) each.onOutcome('refused');
    return waiters;
  }

  /** Takes the waiters of this commit and of all after it, and drops the pending one. */
  #takeWaiters(first: Commit | undefined): Waiter[] {
    const commits: (Commit | undefined)[] = [];
    for (let commit = first; commit !== undefined; commit = commit.following) commits.push(commit);
    commits.push(this.#pending);
    this.#pending = undefined;
    return commits.flatMap((commit) => commit?.waiters?.splice(commit.passedCount) ?? []);
  }

  get #lastSealed(): Commit | undefined {
    let commit = this.#flight;
    while (commit?.following !== undefined) commit = commit.following;
    return commit;
  }

  #pass(waiter: Waiter, holdsLease: boolean): void {
    const { lease } = this.#silo;
    if (this.#access === 'lost') waiter.onLost();
    else if (holdsLease) waiter.onDurable();
    else lease.afterLapse(() => (lease.isRevoked ? waiter.onLost() : this.#pass(waiter, true)));
  }
}

/** V8 would make a literal among its old objects, where a dead one keeps its record alive. */
function listOf(...waiters: Waiter[]): Waiter[] {
  return waiters;
}

export function storeFullError(): OverloadedError {
  return new OverloadedError(
    'The store is out of memory, so the call did not run. Free some, or raise maxmemory.',
  );
}

export function tooLargeError(sizeBytes: number, bytesMax: number): LimitError {
  return new LimitError(
    `${sizeBytes} bytes were to be stored at once, and the store takes ${bytesMax}. None ` +
      "of them was. Send less at a time, or raise Redis's proto-max-bulk-len.",
  );
}

export function emptyCommit(record: RecordAddress, token: number, number: number): CommitOperation {
  return {
    kind: 'commit',
    id: record.id,
    partition: record.partition,
    token,
    number,
    create: false,
    isConditional: false,
    body: undefined,
    wakeAt: undefined,
    entries: undefined,
    deleteRows: undefined,
    putRows: undefined,
    newRows: undefined,
    deleteRanges: undefined,
    deaths: undefined,
    release: false,
  };
}
