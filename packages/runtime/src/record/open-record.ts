// A record that this silo holds in memory, through its phases: load, serve, stop, release. At any
// point it may be lost instead. Either way it ends by refusing, in order, each call not answered.

import {
  backoffMs,
  type CommitOperation,
  DeactivatedError,
  type DeactivationReason,
  grainId,
  type IndexEntry,
  ignore,
  isSystemType,
  LimitError,
  partitionOf,
  QuarantinedError,
  type Store,
  sleep,
} from '#core';
import type { Alarm, Sleeper } from '../base/alarms.js';
import type { LifecycleEvent, RecordStatus } from '../base/lifecycle.js';
import { hasAnnex, packEnvelope, unpackEnvelope } from '../commit/envelope.js';
import { Callback, type Commit, CommitGate, type CommitSource } from '../commit/gate.js';
import { type RowSource, Rows } from '../commit/rows.js';
import { grainLabel } from '../directory/call.js';
import { byHash, hostsFor } from '../directory/placement.js';
import type { Placing } from '../extension.js';
import { Answer } from '../transport/protocol.js';
import type { Activation } from './activation.js';
import { bareRelease, type Claimed, claim } from './claim.js';
import { Incoming } from './incoming.js';
import { Outbox } from './outbox.js';
import { QUARANTINE_AT_DEATHS, type Suspect, whenHarmless } from './probation.js';
import { quarantine, quarantinedError, withoutQuarantine } from './quarantine.js';
import type { SiloParts } from './silo-parts.js';
import { WakeTime } from './wake-time.js';

const Phase = { loading: 0, serving: 1, stopping: 2, releasing: 3, closed: 4 } as const;

const ACTIVATION_BYTES = 1_000;

export interface RecordType {
  readonly name: string;
  readonly collectAfterMs: number;
  /** It stores nothing, so each silo may have an activation of the same key. */
  readonly isStateless: boolean;
  /** If not, only its loading can have killed a silo. */
  readonly runsUsersCode: boolean;
  /**
   * Throws if the record cannot be opened here. It may first name a successor, by `stop`.
   * It gives a promise only if it must read rows.
   */
  activate(
    record: OpenRecord,
    stored: Uint8Array | undefined,
    entries: readonly IndexEntry[],
  ): Activation | Promise<Activation>;
}

/** The open records of one type. */
export interface RecordTable {
  readonly type: RecordType;
  readonly silo: SiloParts;
  readonly byKey: Map<string, OpenRecord>;
  onClosed(record: OpenRecord, successorId: string | undefined): void;
}

interface Closing {
  reason: DeactivationReason;
  successorId: string | undefined;
}

export class OpenRecord implements CommitSource, RowSource, Sleeper, RecordStatus, Suspect {
  readonly key: string;
  readonly id: string;
  readonly partition: number;
  readonly gate: CommitGate;
  alarm: Alarm | undefined = undefined;
  activeAt = 0;
  callCount = 0;
  /** About what a user's grain takes in memory. */
  sizeBytes = 0;
  /** Set when a connection to the store comes back, since the store may have gone back in time. */
  isClaimInDoubt = false;
  /** It may be what its last silo was lost to. */
  isSuspect = false;
  /** The watchdog has had to end one of its turns. */
  hasSpun = false;
  readonly #table: RecordTable;
  readonly #wake = new WakeTime();
  #phase: number = Phase.loading;
  #activation: Activation | undefined = undefined;
  #rows: Rows | undefined = undefined;
  #outbox: Outbox | undefined = undefined;
  #idleMs: number;
  #isBodyChanged = false;
  /** Calls that wait for it to load. */
  #waiting: Incoming[] | undefined = undefined;
  #closing: Closing | undefined = undefined;
  #onClosed: (() => void)[] | undefined = undefined;

  constructor(table: RecordTable, key: string) {
    this.#table = table;
    this.key = key;
    this.id = grainId(table.type.name, key);
    this.partition = partitionOf(this.id);
    this.gate = new CommitGate(table.silo, this);
    this.#idleMs = table.type.collectAfterMs;
  }

  get typeName(): string {
    return this.#table.type.name;
  }

  get silo(): SiloParts {
    return this.#table.silo;
  }

  get label(): string {
    return grainLabel(this.typeName, this.key);
  }

  get rows(): Rows {
    this.#rows ??= new Rows(this);
    return this.#rows;
  }

  get outbox(): Outbox {
    this.#outbox ??= new Outbox(this.#table.silo, this, undefined);
    return this.#outbox;
  }

  get isOpen(): boolean {
    return this.#phase < Phase.releasing;
  }

  get isServing(): boolean {
    return this.#phase === Phase.serving;
  }

  get isStopping(): boolean {
    return this.#phase >= Phase.stopping;
  }

  get waitingCount(): number {
    return this.#waiting?.length ?? 0;
  }

  /** While it loads: the first call that it will be given, wakes aside. */
  get firstCall(): Incoming | undefined {
    return this.#waiting?.find(({ isEnded, extras }) => !isEnded && extras?.kind !== 'wake');
  }

  get hasUnsentMessages(): boolean {
    return this.#outbox?.isEmpty === false;
  }

  /** Whether a release would write the body. */
  get needsPacking(): boolean {
    return this.#isBodyChanged || this.#hasUnfinishedWork;
  }

  get isBusy(): boolean {
    const isChanging = !this.isServing || this.gate.isCommitting;
    return isChanging || this.#hasUnfinishedWork || this.#activation?.isBusy === true;
  }

  get isCollectable(): boolean {
    return !this.isBusy && !this.#activation?.isListenedTo;
  }

  get isAtWork(): boolean {
    return this.isServing ? this.#activation?.isRunning === true : this.#phase !== Phase.closed;
  }

  get isBusyGrain(): boolean {
    return this.isOpen && !isSystemType(this.id) && this.#activation?.isBusy === true;
  }

  get hasWork(): boolean {
    // A user's background work may well go on for ever.
    const isUnfinished = isSystemType(this.id) ? this.#hasUnfinishedWork : this.hasUnsentMessages;
    return isUnfinished || this.#activation?.isRunning === true;
  }

  get isDueSoon(): boolean {
    return (this.#wake.at ?? Infinity) <= this.#table.silo.clock.now() + 1_000;
  }

  get pendingBytes(): number {
    return this.#rows?.pendingBytes ?? 0;
  }

  /** Whether more work should wait until the next commit has gone. */
  get isCommitFull(): boolean {
    const rows = this.#rows;
    return (
      rows !== undefined && rows.pendingBytes > this.#table.silo.settings.limits.commitBytes / 4
    );
  }

  get isMovable(): boolean {
    return this.isServing && this.#activation?.isMovable === true;
  }

  get #wakeAt(): number {
    return this.#wake.nextAt + this.#table.silo.clock.doubtMs;
  }

  get #hasUnfinishedWork(): boolean {
    const { isWorking, wasWorking } = this.#wake;
    return isWorking || wasWorking || this.hasUnsentMessages || this.silo.annexes.has(this);
  }

  /** `isFresh` skips the load: the first commit creates the record, or loses it. */
  open(first: Incoming, isFresh: boolean): void {
    const { type, silo } = this.#table;
    this.#waiting = [first];
    this.announce('opened');
    if (!isFresh && !type.isStateless) {
      this.#load().catch((error: unknown) => this.#close(undefined, error));
      return;
    }
    if (!type.isStateless) this.gate.open(silo.commits.nextToken(), -1);
    this.changed();
    try {
      this.#serve(type.activate(this, undefined, []) as Activation);
    } catch (error) {
      this.gate.lose();
      this.#close(undefined, error);
    }
  }

  announce(event: LifecycleEvent): void {
    this.#table.silo.environment.onLifecycle?.(event, this);
  }

  deliver(incoming: Incoming, now: number): void {
    if (this.#phase === Phase.loading) {
      this.#waiting?.push(incoming);
      return;
    }
    // An empty commit shows whether the store still has this claim, and answers wait for it.
    if (this.isClaimInDoubt && this.isOpen) this.gate.next();
    this.isClaimInDoubt = false;
    this.announce('stirred');
    if (incoming.extras?.kind === 'wake') {
      if (this.isServing) this.onAlarm();
      incoming.onDurable();
      return;
    }
    this.callCount += 1;
    this.activeAt = now;
    (this.#activation as Activation).receive(incoming);
  }

  /** Asks for a commit of the activation's content. */
  changed(): void {
    if (!this.isOpen) return;
    this.#isBodyChanged = true;
    this.gate.next();
  }

  setWake(at: number | undefined): void {
    if (!this.isOpen) return;
    const wakeAt = at === undefined ? undefined : Math.max(0, Math.ceil(at));
    if (wakeAt !== this.#wake.at) this.changed();
    this.#wake.at = wakeAt;
    this.#wake.isDelivered = false;
    this.#setAlarm();
  }

  /** Keeps or drops the rows and messages that turns have staged. */
  settleStaged(isKept: boolean): void {
    this.#rows?.settleStaged(isKept);
    this.#outbox?.settleStaged(isKept);
  }

  setWorking(isWorking: boolean): void {
    if (!this.isOpen || isWorking === this.#wake.isWorking) return;
    this.#wake.isWorking = isWorking;
    this.changed();
  }

  onStarted(): void {
    if (!this.#wake.wasWorking) return;
    this.#wake.wasWorking = false;
    if (!this.#hasUnfinishedWork) this.changed();
  }

  setIdleTimeout(idleMs: number): void {
    this.#idleMs = idleMs;
    this.#setAlarm();
  }

  onAlarm(): void {
    const now = this.#table.silo.clock.now();
    if (this.#wakeAt <= now) {
      this.#wake.isDelivered = true;
      this.activeAt = now;
      this.announce('stirred');
      this.#activation?.wake();
    } else if (this.activeAt + this.#idleMs <= now) {
      if (this.isCollectable) this.stop('idle');
      else {
        this.activeAt = now;
        // Or on virtual time it would be looked at again and again until a real half second passed.
        this.silo.annexes.byRecord.get(this)?.tidy();
      }
    }
    this.#setAlarm();
  }

  /** Calls back once all changes so far are durable, and never if the record is lost first. */
  whenDurable(callback: () => void): void {
    this.gate.hold(new Callback(callback));
  }

  /** Reads from the store until it answers, or this record closes. */
  async read<Result>(attempt: (store: Store) => Promise<Result>): Promise<Result> {
    const { environment, systemClock } = this.#table.silo;
    for (let failures = 1; this.isOpen; failures++) {
      try {
        const result = await attempt(environment.store);
        if (this.isOpen) return result;
      } catch {
        await sleep(systemClock, backoffMs(failures, 10, 200));
      }
    }
    throw this.deactivatedError();
  }

  deactivatedError(): DeactivatedError {
    return new DeactivatedError(
      `This instance of ${this.label} has ended or was undone, so it can no longer save or call.`,
    );
  }

  /** Closes gracefully. A later call may name a successor, but cannot change the reason. */
  stop(reason: DeactivationReason, successorId?: string): void {
    this.#closing ??= { reason, successorId };
    this.#closing.successorId ??= successorId;
    if (!this.isServing) return;
    this.#enter(Phase.stopping);
    this.#activation?.stop(this.#closing.reason);
  }

  /** Stops, and resolves when the record has closed. */
  stopped(reason: DeactivationReason, successorId?: string): Promise<void> {
    if (this.#phase === Phase.closed) return Promise.resolve();
    return new Promise((resolve) => {
      this.#onClosed = [...(this.#onClosed ?? []), resolve];
      this.stop(reason, successorId);
    });
  }

  /** Resolves to whether it has moved. */
  async moveIfQuiet(successorId: string): Promise<boolean> {
    if (!this.isMovable || !(await this.#activation?.moveIfQuiet?.(successorId))) return false;
    await this.stopped('migration');
    return true;
  }

  hurry(): void {
    this.#activation?.hurry();
  }

  /** A fit silo other than this one. */
  otherHost(placing?: Placing): string | undefined {
    const { tracker, membership } = this.#table.silo;
    const hosts = hostsFor(tracker.view, this.typeName, placing);
    const others = hosts.filter(({ id }) => id !== membership.id);
    return (others.find(({ id }) => id === placing?.prefer) ?? byHash(others, this.key))?.id;
  }

  /** Commits what the activation last saved, and gives the record up. */
  release(): void {
    if (!this.isOpen) return;
    this.#enter(Phase.releasing);
    const request = (): void => {
      Object.assign(this.gate.next(), { release: true, deaths: 0 });
    };
    // If the reply to a commit that also releases is lost, its outcome cannot be learned. Only
    // the callers of system grains, which always retry, can bear that.
    if (this.#table.type.isStateless) this.#close(this.#closing?.successorId);
    else if (isSystemType(this.id) || !this.gate.isCommitting) request();
    else this.whenDurable(request);
  }

  /** Seals a commit of all changes so far, with the wake time of unfinished work. */
  sealAsWorking(): Commit {
    const { isWorking } = this.#wake;
    this.#wake.isWorking = true;
    this.changed();
    const commit = this.gate.seal();
    this.#wake.isWorking = isWorking;
    this.changed();
    return commit;
  }

  /** Gives the record up with this body, in place of a held commit and of all since. */
  revert(held: Commit, body: Uint8Array): Promise<void> {
    if (this.isOpen) this.#enter(Phase.releasing);
    for (const waiter of this.gate.revert(held, body)) waiter.onLost();
    return this.stopped('undo');
  }

  /** Drops the activation and its memory, with no word to the store. */
  discard(error?: unknown): void {
    if (this.#phase === Phase.closed) return;
    for (const waiter of this.gate.lose()) {
      if (error !== undefined && waiter instanceof Incoming) waiter.fail(error);
      else waiter.onLost();
    }
    // Sent again, what has made a commit too large would do so for ever.
    this.#close(undefined, error instanceof LimitError ? error : undefined);
  }

  fill(operation: CommitOperation): void {
    if (!this.#isBodyChanged && !(operation.release && this.#hasUnfinishedWork)) return;
    const annex = this.silo.annexes.pack(this);
    const isWorking = this.#hasUnfinishedWork;
    // Asked first, since a system grain may still change things as it packs.
    const content = this.#activation?.pack();
    this.#isBodyChanged = false;
    const { clock, environment } = this.#table.silo;
    const delayMs = operation.release ? 0 : environment.recoveryDelayMs;
    const outbox = this.#outbox?.mark;
    operation.wakeAt = this.#wake.take(isWorking ? clock.now() + delayMs : undefined);
    operation.body = packEnvelope({ wakeAt: this.#wake.at, isWorking, outbox, annex, content });
    this.#rows?.fill(operation);
    if (this.isOpen) this.#weigh(ACTIVATION_BYTES + operation.body.length);
  }

  onCommitted(operation: CommitOperation): void {
    this.#rows?.onCommitted(operation);
    if (operation.release) this.#close(this.#closing?.successorId);
  }

  onRefused(err: Error | undefined): void {
    if (this.#phase !== Phase.releasing && this.gate.number >= 0) {
      const { log } = this.#table.silo;
      log.warn({ err, grain: this.id }, 'A commit was refused, so its activation is dropped.');
    }
    this.discard(err);
  }

  async #load(): Promise<void> {
    const { silo, type } = this.#table;
    let claimed = await claim(silo, this);
    if (!this.isOpen) return;
    if ('token' in claimed && claimed.leaveSeat)
      this.#onClosed = [...(this.#onClosed ?? []), claimed.leaveSeat];
    if ('token' in claimed && hasAnnex(claimed.body))
      claimed = await silo.annexes.recover(silo, this, claimed);
    if (!this.isOpen) return;
    if ('error' in claimed) throw claimed.error;
    if ('hint' in claimed) return this.#close(this.#closing?.successorId, undefined, claimed.hint);
    let activation: Activation;
    try {
      const content = await this.#adopt(claimed);
      if (!this.isOpen) return;
      this.gate.open(claimed.token, claimed.number);
      this.#weigh(ACTIVATION_BYTES + (content?.length ?? 0));
      const made = type.activate(this, content, claimed.entries);
      activation = made instanceof Promise ? await made : made;
      if (!this.isOpen) return;
    } catch (error) {
      this.gate.lose();
      if (claimed.deaths >= QUARANTINE_AT_DEATHS) await quarantine(silo, this, claimed);
      else await silo.commits.apply(bareRelease(this, claimed));
      const successorId = this.#closing?.successorId;
      return this.#close(successorId, successorId === undefined ? error : undefined);
    }
    if (claimed.deaths > 0) this.#beginProbation(claimed);
    this.#serve(activation);
  }

  async #adopt({ deaths, body }: Claimed): Promise<Uint8Array | undefined> {
    const isLifted =
      this.firstCall?.extras?.kind === 'delete' || this.#waiting?.some(liftsQuarantine);
    if (deaths >= QUARANTINE_AT_DEATHS && !isLifted) {
      throw quarantinedError(this.id, this.label, deaths);
    }
    const envelope = unpackEnvelope(body);
    // A one-byte body only kept the count of dead owners. The next commit replaces it.
    this.#isBodyChanged = body?.length === 1 && !envelope.isWorking;
    this.#wake.load(envelope);
    if (envelope.annex !== undefined) this.silo.annexes.load(this, envelope.annex);
    if (envelope.outbox !== undefined) {
      this.#outbox = new Outbox(this.#table.silo, this, envelope.outbox);
      await this.#outbox.load();
    }
    return envelope.content;
  }

  #serve(activation: Activation): void {
    const { clock, systemClock, counters } = this.#table.silo;
    const waiting = this.#waiting ?? [];
    // What is loaded ahead of its time is not idle until then.
    const isAhead = this.firstCall === undefined && this.isDueSoon;
    this.#waiting = undefined;
    this.#activation = activation;
    this.#phase = Phase.serving;
    this.activeAt = Math.max(clock.now(), isAhead ? (this.#wake.at as number) : 0);
    counters.activations += 1;
    activation.start();
    this.#outbox?.resume();
    for (const incoming of waiting) if (!incoming.isEnded) this.deliver(incoming, this.activeAt);
    const closing = this.#closing;
    if (closing === undefined) this.#setAlarm();
    else systemClock.defer(() => this.stop(closing.reason));
  }

  #beginProbation({ leaveSeat, deaths, entries }: Claimed): void {
    const { type, silo } = this.#table;
    if (deaths >= QUARANTINE_AT_DEATHS) this.gate.next().entries ??= withoutQuarantine(entries);
    const clear = (): void => {
      this.isSuspect = false;
      this.gate.next().deaths = 0;
      this.gate.hold({ onDurable: leaveSeat ?? ignore, onLost: ignore });
    };
    this.isSuspect = true;
    if (type.runsUsersCode && deaths < QUARANTINE_AT_DEATHS)
      whenHarmless(this, silo.systemClock, leaveSeat && silo.seats, clear);
    else clear();
  }

  #weigh(sizeBytes: number): void {
    if (sizeBytes === this.sizeBytes || isSystemType(this.id)) return;
    this.#table.silo.counters.grainBytes += sizeBytes - this.sizeBytes;
    this.sizeBytes = sizeBytes;
  }

  #setAlarm(): void {
    const at = Math.min(this.#wakeAt, this.activeAt + this.#idleMs);
    if (this.isServing) this.#table.silo.alarms.set(this, at);
  }

  /** For the phases after serving. */
  #enter(phase: number): void {
    this.#phase = phase;
    this.#table.silo.alarms.clear(this);
    if (!this.isOpen) this.#outbox?.close();
    this.announce(phase === Phase.closed ? 'closed' : 'stopping');
  }

  #close(successorId: string | undefined, error?: unknown, ownerId?: string): void {
    if (this.#phase === Phase.closed) return;
    const hint = ownerId ?? successorId;
    this.#enter(Phase.closed);
    this.#weigh(0);
    this.silo.annexes.byRecord.delete(this);
    this.#table.onClosed(this, successorId);
    this.#activation?.closed(hint, error);
    for (const incoming of this.#waiting ?? []) {
      const cameLate = error instanceof QuarantinedError && liftsQuarantine(incoming);
      if (error === undefined || cameLate) incoming.refuse(Answer.redirect, hint);
      else incoming.fail(error);
    }
    for (const listener of this.#onClosed ?? []) listener();
  }
}

function liftsQuarantine({ extras, isEnded, type }: Incoming): boolean {
  return extras?.liftsQuarantine === true && !isEnded && isSystemType(type);
}
