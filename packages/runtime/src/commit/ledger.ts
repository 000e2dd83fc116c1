// One activation's commits, and its output gate. It has one commit in flight, and later changes
// merge into the next. Nothing passes the gate until all changes before it are durable and the
// lease holds, and things pass in the order that they came.

import { type CommitOperation, type Operation, partitionOf, type RecordAddress } from '#core';
import type { Lease } from '../membership/lease.js';
import { Changes, type Waiter } from './changes.js';
import type { GroupCommit } from './group-commit.js';
import type { Committer, FinalOutcome } from './load.js';

const RIDERS_MAX = 32;

export interface LedgerHost {
  readonly commits: GroupCommit;
  readonly lease: Lease;
}

export abstract class Ledger<Host extends LedgerHost> implements Committer, RecordAddress {
  readonly host: Host;
  readonly id: string;
  readonly partition: number;
  protected token = 0;
  /** Of the last commit that is durable. */
  protected number = 0;
  protected needsCreate = false;
  /** The wake time in the store: `null` for none, and `undefined` if it is not known. */
  protected storedWakeAt: number | null | undefined = null;
  /** False until the record is claimed, and once it is released or lost. */
  protected canCommit = false;
  protected isLost = false;
  #pending: Changes | undefined = undefined;
  #flight: Changes | undefined = undefined;
  /** The new records that go out behind the next commit. A rider shares its leader's list. */
  #riders: Committer[] | undefined = undefined;
  /** Set while it is a rider. */
  #isRideWanted: (() => boolean) | undefined = undefined;

  constructor(host: Host, id: string) {
    this.host = host;
    this.id = id;
    this.partition = partitionOf(id);
  }

  /** The body and wake time to write now. A body of `undefined` leaves both as they are. */
  protected abstract contents(isReleasing: boolean): [Uint8Array | undefined, number | null];
  protected abstract onReleased(): void;
  protected abstract onRefused(isFull: boolean): void;

  get isCommitting(): boolean {
    return this.#pending !== undefined || this.#flight !== undefined;
  }

  get #isRider(): boolean {
    return this.#isRideWanted !== undefined;
  }

  /** Whether it has changes that are yet to leave, and room behind them. */
  get takesRider(): boolean {
    return this.#pending !== undefined && (this.#riders?.length ?? 0) < RIDERS_MAX;
  }

  /** Its first commit goes out with the leader's next, and lands only if that one does. */
  rideWith(leader: Ledger<Host>, isWanted: () => boolean): void {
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
  protected changes(): Changes {
    if (this.#pending !== undefined) return this.#pending;
    const changes = new Changes();
    if (!this.canCommit) return changes;
    this.#pending = changes;
    if (this.#flight === undefined && !this.#isRider) this.host.commits.enqueue(this);
    return changes;
  }

  gate(waiter: Waiter): void {
    const changes = this.#pending ?? this.#flight;
    if (changes !== undefined) changes.hold(waiter);
    else this.#pass(waiter, this.host.lease.holds());
  }

  /** For a turn that has not yielded since it saw the lease hold. */
  gateWithinLease(waiter: Waiter): void {
    const changes = this.#pending ?? this.#flight;
    if (changes !== undefined) changes.hold(waiter);
    else this.#pass(waiter, true);
  }

  takeOperation(): Operation | undefined {
    const changes = this.#pending;
    if (changes === undefined || this.#isRideWanted?.() === false) return undefined;
    const [body, wakeAt] = this.contents(changes.release);
    if (this.isLost) return undefined;
    this.#pending = undefined;
    this.#flight = changes;
    const isSameWake = body === undefined || wakeAt === this.storedWakeAt;
    if (!isSameWake) this.storedWakeAt = wakeAt;
    const operation: CommitOperation = {
      kind: 'commit',
      id: this.id,
      partition: this.partition,
      token: this.token,
      number: this.number + 1,
      create: this.needsCreate,
      isConditional: this.#isRider,
      body,
      wakeAt: isSameWake ? undefined : wakeAt,
      index: changes.index,
      deleteRows: changes.deletedRows(),
      putRows: changes.putRows(),
      newRows: changes.newRows,
      resetDeaths: changes.resetDeaths,
      release: changes.release,
    };
    if (this.#isRider) this.#riders = undefined;
    this.#isRideWanted = undefined;
    return operation;
  }

  onOutcome(outcome: FinalOutcome): void {
    const changes = this.#flight;
    if (this.isLost) return;
    if (outcome !== 'done' || changes === undefined) {
      this.onRefused(false);
      return;
    }
    this.number += 1;
    this.needsCreate = false;
    const { waiters } = changes;
    if (waiters !== undefined) {
      // A release is its own proof of ownership, and nothing can be read after it.
      const mayPass = changes.release || this.host.lease.holds();
      // Still in flight meanwhile, so whatever a waiter sends falls in behind the others.
      while (changes.passedCount < waiters.length) {
        this.#pass(waiters[changes.passedCount++] as Waiter, mayPass);
      }
    }
    if (this.isLost) return;
    this.#flight = undefined;
    if (changes.release) this.onReleased();
    else if (this.#pending !== undefined) this.host.commits.enqueue(this);
  }

  onFull(): boolean {
    if (this.needsCreate && !this.isLost) this.onRefused(true);
    return !this.isLost;
  }

  /** Gives up on all that is not known to be durable. Returns those who waited for it. */
  protected lose(): Waiter[] {
    const waiters = [this.#flight, this.#pending].flatMap(
      (changes) => changes?.takeWaiters() ?? [],
    );
    this.#flight = this.#pending = undefined;
    this.canCommit = false;
    this.isLost = true;
    if (!this.#isRider) for (const rider of this.takeRiders() ?? []) rider.onOutcome('refused');
    return waiters;
  }

  #pass(waiter: Waiter, holdsLease: boolean): void {
    const { lease } = this.host;
    if (this.isLost) waiter.onLost();
    else if (holdsLease) waiter.onDurable();
    else lease.afterLapse(() => (lease.isRevoked ? waiter.onLost() : this.#pass(waiter, true)));
  }
}
