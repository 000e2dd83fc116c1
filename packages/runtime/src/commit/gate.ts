// One record's commits, and its output gate. It has one commit in flight, and later changes merge
// into the next. Nothing passes the gate until all changes before it are durable and the lease
// holds, and things pass in the order that they came.

import {
  type CommitOperation,
  type IndexEntry,
  LimitError,
  type Operation,
  OverloadedError,
  type RecordAddress,
} from '#core';
import type { Lease } from '../membership/lease.js';
import { type Committer, type FinalOutcome, sizeOf } from './batch.js';
import type { GroupCommit } from './group-commit.js';

const RIDERS_MAX = 32;

/** Something held at the gate. Exactly one of these is called. */
export interface Waiter {
  onDurable(): void;
  /** The commit may or may not have landed, and the record is no longer this silo's. */
  onLost(): void;
}

export interface CommitSource extends RecordAddress {
  /** Puts in the body, wake time and rows, as the commit leaves. */
  fill(operation: CommitOperation): void;
  onCommitted(isReleased: boolean): void;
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
}

export class CommitGate implements Committer {
  /** Of the last commit that is durable. -1 while the first must create the record. */
  number = 0;
  readonly #silo: { readonly commits: GroupCommit; readonly lease: Lease };
  readonly #source: CommitSource;

  #token = 0;
  #access: 'none' | 'open' | 'lost' = 'none';
  #pending: Commit | undefined = undefined;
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
    const commit = this.#pending ?? this.#flight;
    if (commit === undefined) this.#pass(waiter, isWithinLease || this.#silo.lease.holds());
    else if (commit.waiters === undefined) commit.waiters = listOf(waiter);
    else commit.waiters.push(waiter);
  }

  takeOperation(): Operation | undefined {
    const commit = this.#pending;
    if (commit === undefined || this.#isRideWanted?.() === false) return undefined;
    const operation = emptyCommit(this.#source, this.#token, Math.max(0, this.number) + 1);
    operation.release = commit.release;
    this.#source.fill(operation);
    const { operationBytesMax } = this.#silo.commits;
    if (sizeOf(operation) > operationBytesMax)
      this.#source.onRefused(tooLargeError(operation, operationBytesMax));
    if (this.#access === 'lost') return undefined;
    this.#pending = undefined;
    this.#flight = commit;
    operation.create = this.number < 0;
    operation.isConditional = this.#isRideWanted !== undefined;
    operation.entries ??= commit.entries;
    operation.deaths = commit.deaths;
    operation.release = commit.release;
    if (operation.isConditional) this.#riders = undefined;
    this.#isRideWanted = undefined;
    return operation;
  }

  onOutcome(outcome: FinalOutcome): void {
    const commit = this.#flight;
    if (this.#access === 'lost') return;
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
    this.#flight = undefined;
    if (commit.release) this.#access = 'none';
    else if (this.#pending !== undefined) this.#silo.commits.enqueue(this);
    this.#source.onCommitted(commit.release);
  }

  onFull(): boolean {
    if (this.number < 0 && this.#access !== 'lost') this.#source.onRefused(storeFullError());
    return this.#access !== 'lost';
  }

  /** Gives up on all that is not known to be durable. Returns those who waited for it. */
  lose(): Waiter[] {
    const waiters = [this.#flight, this.#pending].flatMap(
      (commit) => commit?.waiters?.splice(commit.passedCount) ?? [],
    );
    this.#flight = this.#pending = undefined;
    this.#access = 'lost';
    if (!this.#isRideWanted) for (const each of this.takeRiders() ?? []) each.onOutcome('refused');
    return waiters;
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

function tooLargeError(operation: CommitOperation, bytesMax: number): LimitError {
  return new LimitError(
    `${sizeOf(operation)} bytes were to be stored at once, and the store takes ${bytesMax}. None ` +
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
