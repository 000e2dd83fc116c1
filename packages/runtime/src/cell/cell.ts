// The life of one activated record: load, serve, stop, release. At any point it may be lost
// instead. Either way it ends by refusing, in order, every call that it has not answered.

import type { DeactivationReason } from '#core';
import { unpackEnvelope } from '../commit/envelope.js';
import { byHash, hostsFor } from '../directory/placement.js';
import type { Placing } from '../extension.js';
import { Answer } from '../transport/protocol.js';
import type { Alarm, Sleeper } from '../wake/alarms.js';
import {
  bareRelease,
  type Claimed,
  claim,
  QUARANTINE_AT_DEATHS,
  quarantinedError,
  storeFullError,
} from './claim.js';
import { Incoming } from './incoming.js';
import { Outbox } from './outbox.js';
import { quarantine } from './quarantine.js';
import { StoredCell } from './stored-cell.js';
import type { Tenant } from './tenant.js';

const LOADING = 0;
const SERVING = 1;
const STOPPING = 2;
const RELEASING = 3;
const CLOSED = 4;

const PROBATION_CHECK_MS = 100;
/** A busy grain that commits this long after its activation has not killed its silo. */
const PROBATION_CHECKS_MIN = 10;
/** Nor has one that lives this long, and is kept only by streams, timers or background work. */
const PROBATION_CHECKS_MAX = 600;

interface Closing {
  reason: DeactivationReason;
  successorId: string | undefined;
  listeners: (() => void)[];
}

export class Cell extends StoredCell implements Sleeper {
  alarm: Alarm | undefined = undefined;
  activeAt = 0;
  callCount = 0;
  idleMs: number = this.type.collectAfterMs;
  #phase = LOADING;
  #isWakeDelivered = false;
  #storeGeneration: number = this.host.storeGeneration;
  #waiting: Incoming[] | undefined = undefined;
  #closing: Closing | undefined = undefined;

  get isOpen(): boolean {
    return this.#phase < RELEASING;
  }

  get isServing(): boolean {
    return this.#phase === SERVING;
  }

  /** Calls that wait for it to load. */
  get waitingCount(): number {
    return this.#waiting?.length ?? 0;
  }

  get isChanging(): boolean {
    return this.#phase !== SERVING || this.isCommitting || this.outbox?.isDelivering === true;
  }

  get isBusy(): boolean {
    return this.isChanging || this.hasUnfinishedWork || this.tenant?.isBusy === true;
  }

  /** `isFresh` skips the load: the first commit creates the record, or loses the cell. */
  open(first: Incoming, isFresh: boolean): void {
    this.#waiting = [first];
    if (!isFresh && !this.type.isStateless) {
      this.#load().catch((error: unknown) => this.#close(error));
      return;
    }
    this.token = this.host.nextToken();
    this.needsCreate = this.canCommit = !this.type.isStateless;
    this.changed();
    try {
      this.#serve(this.type.createTenant(this, undefined));
    } catch (error) {
      this.lose();
      this.#close(error);
    }
  }

  deliver(incoming: Incoming): void {
    if (this.#phase === LOADING) {
      this.#waiting?.push(incoming);
      return;
    }
    if (this.#storeGeneration !== this.host.storeGeneration) {
      // An empty commit shows whether the store still has this claim, and answers wait for it.
      this.#storeGeneration = this.host.storeGeneration;
      this.changes();
    }
    if (incoming.extras?.kind === 'wake') {
      if (this.#phase === SERVING) this.onAlarm();
      incoming.onDurable();
      return;
    }
    this.callCount += 1;
    this.activeAt = this.host.clock.now();
    (this.tenant as Tenant).receive(incoming);
  }

  setWake(at: number | undefined): void {
    this.#isWakeDelivered = false;
    const wakeAt = at === undefined ? undefined : Math.max(0, Math.ceil(at));
    if (wakeAt !== this.wakeAt) this.changed();
    this.wakeAt = wakeAt;
    this.#setAlarm();
  }

  setIdleTimeout(idleMs: number): void {
    this.idleMs = idleMs;
    this.#setAlarm();
  }

  onAlarm(): void {
    const now = this.host.clock.now();
    if (!this.#isWakeDelivered && this.wakeAt !== undefined && this.wakeAt <= now) {
      this.#isWakeDelivered = true;
      this.activeAt = now;
      this.tenant?.wake();
    } else if (this.activeAt + this.idleMs <= now) {
      if (this.isBusy) this.activeAt = now;
      else this.stop('idle');
    }
    this.#setAlarm();
  }

  /** Closes gracefully. A later call may name a successor, but cannot change the reason. */
  stop(reason: DeactivationReason, successorId?: string): void {
    this.#closing ??= { reason, successorId, listeners: [] };
    this.#closing.successorId ??= successorId;
    if (this.#phase !== SERVING) return;
    this.#phase = STOPPING;
    this.host.alarms.clear(this);
    this.tenant?.stop(this.#closing.reason);
  }

  /** Stops, and resolves when the cell has closed. */
  stopped(reason: DeactivationReason, successorId?: string): Promise<void> {
    if (this.#phase === CLOSED) return Promise.resolve();
    return new Promise((resolve) => {
      this.#closing ??= { reason, successorId, listeners: [] };
      this.#closing.listeners.push(resolve);
      this.stop(reason, successorId);
    });
  }

  /** A fit silo other than this one. */
  otherHost(placing?: Placing): string | undefined {
    const { view, siloId } = this.host;
    const others = hostsFor(view, this.type.name, placing).filter(({ id }) => id !== siloId);
    return (others.find(({ id }) => id === placing?.prefer) ?? byHash(others, this.key))?.id;
  }

  /** Commits what the tenant last saved, and gives the record up. Later changes are ignored. */
  release(): void {
    if (!this.isOpen) return;
    this.#phase = RELEASING;
    this.host.alarms.clear(this);
    this.outbox?.close();
    const rides = this.type.releasesWithLastCommit;
    if (this.type.isStateless) this.#close();
    else if (rides || !this.isCommitting) this.#requestRelease();
    else this.whenDurable(() => this.#requestRelease());
    this.canCommit = false;
  }

  /** Drops the activation and its memory, with no word to the store. */
  discard(error?: unknown): void {
    if (this.#phase === CLOSED) return;
    for (const waiter of this.lose()) {
      if (error !== undefined && waiter instanceof Incoming) this.host.fail(waiter, error);
      else waiter.onLost();
    }
    this.#close();
  }

  protected onReleased(): void {
    this.#close();
  }

  protected onRefused(isFull: boolean): void {
    if (this.#phase !== RELEASING && !this.needsCreate) {
      this.host.log.warn({ grain: this.id }, 'A commit was refused, so its activation is dropped.');
    }
    this.discard(isFull ? storeFullError() : undefined);
  }

  #requestRelease(): void {
    this.canCommit = true;
    this.changes().release = true;
    this.changes().resetDeaths = true;
    this.canCommit = false;
  }

  async #load(): Promise<void> {
    const claimed = await claim(this.host, this, () => this.isOpen);
    if (!this.isOpen) return;
    if ('error' in claimed) throw claimed.error;
    if ('hint' in claimed) return this.#close(undefined, claimed.hint);
    let tenant: Tenant;
    try {
      const content = await this.#adopt(claimed);
      if (!this.isOpen) return;
      this.canCommit = true;
      tenant = this.type.createTenant(this, content);
    } catch (error) {
      this.lose();
      this.isLost = false;
      if (claimed.deaths >= QUARANTINE_AT_DEATHS) await quarantine(this.host, this, claimed);
      else await this.host.commits.apply(bareRelease(this, claimed));
      throw this.#closing?.successorId === undefined ? error : undefined;
    }
    if (claimed.deaths > 0) this.#watchProbation(0, this.number);
    this.#serve(tenant);
  }

  async #adopt({ token, number, deaths, body }: Claimed): Promise<Uint8Array | undefined> {
    if (deaths >= QUARANTINE_AT_DEATHS) throw quarantinedError(this.label, deaths);
    const envelope = unpackEnvelope(body);
    this.token = token;
    this.number = number;
    // A placeholder goes with the next commit.
    this.isBodyChanged = body?.length === 1 && !envelope.isWorking;
    this.wakeAt = envelope.wakeAt;
    this.wasWorking = envelope.isWorking;
    this.storedWakeAt = envelope.isWorking ? undefined : (envelope.wakeAt ?? null);
    if (envelope.outbox !== undefined) {
      this.outbox = new Outbox(this, envelope.outbox);
      await this.outbox.load();
    }
    return envelope.content;
  }

  #serve(tenant: Tenant): void {
    const waiting = this.#waiting ?? [];
    this.#waiting = undefined;
    this.tenant = tenant;
    this.#phase = SERVING;
    this.activeAt = this.host.clock.now();
    this.host.counters.activations += 1;
    tenant.start();
    this.outbox?.resume();
    for (const incoming of waiting) if (!incoming.isEnded) this.deliver(incoming);
    const closing = this.#closing;
    if (closing === undefined) this.#setAlarm();
    else this.host.systemClock.defer(() => this.stop(closing.reason));
  }

  /** Clears the count of dead owners once the grain has come to rest, or has made progress. */
  #watchProbation(checks: number, number: number): void {
    this.host.systemClock.after(PROBATION_CHECK_MS, () => {
      if (!this.canCommit) return;
      const isDue = (this.wakeAt ?? Infinity) <= this.host.clock.now() + 1_000;
      const hasProgressed = checks >= PROBATION_CHECKS_MIN && this.number > number;
      const isAtWork = this.hasUnfinishedWork || this.tenant?.isRunning;
      const isBusy = checks < PROBATION_CHECKS_MAX ? this.isBusy : isAtWork;
      if (hasProgressed || !(isBusy || isDue)) this.changes().resetDeaths = true;
      else this.#watchProbation(checks + 1, this.number);
    });
  }

  #setAlarm(): void {
    if (this.#phase !== SERVING) return;
    const wakeAt = this.#isWakeDelivered ? Infinity : (this.wakeAt ?? Infinity);
    this.host.alarms.set(this, Math.min(wakeAt, this.activeAt + this.idleMs));
  }

  #close(error?: unknown, ownerId?: string): void {
    if (this.#phase === CLOSED) return;
    const { host } = this;
    const successorId = this.isLost ? undefined : this.#closing?.successorId;
    const hint = ownerId ?? successorId;
    this.#phase = CLOSED;
    this.canCommit = false;
    host.alarms.clear(this);
    this.outbox?.close();
    host.onCellClosed(this, successorId);
    this.tenant?.closed(hint);
    for (const incoming of this.#waiting ?? []) {
      if (error === undefined) incoming.refuse(Answer.redirect, hint);
      else host.fail(incoming, error);
    }
    for (const listener of this.#closing?.listeners ?? []) listener();
  }
}
