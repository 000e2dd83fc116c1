// Keeps the latest view. Readings count in the order that they were asked for, not by their
// version, since a store can go back in time.

import type { Logger } from 'pino';
import {
  ignore,
  type MembershipReading,
  type MembershipStore,
  messageOf,
  type RosterStamp,
} from '#core';
import type { AppClock } from '../base/checked-clock.js';
import type { Environment } from '../base/environment.js';
import { EMPTY_ROSTER, View } from './view.js';

const NO_STAMP: RosterStamp = { epoch: '', version: -1 };
const LEFT_KEPT = 100;

export class ViewTracker {
  view = new View('', 0, EMPTY_ROSTER);
  /** Every capability that any view so far has had in its catalog. */
  readonly seen = new Set<string>();
  /** The ids of the latest silos that went while their leases held, so by their own choice. */
  left: string[] = [];
  /** Why the last reading failed, if it did. */
  failure: string | undefined;
  readonly #store: MembershipStore;
  readonly #clock: AppClock;
  readonly #log: Logger;
  readonly #listeners: (() => void)[] = [];
  #stamp = NO_STAMP;
  #askedCount = 0;
  #appliedCount = 0;
  #running: Promise<void> | undefined;
  #queued: Promise<void> | undefined;

  constructor({ store, clock }: Environment, log: Logger) {
    this.#clock = clock;
    this.#log = log;
    this.#store = store.membership;
    store.onReconnect(() => {
      this.#stamp = NO_STAMP;
    });
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  hasSeen(capability: string): boolean {
    return this.seen.has(capability);
  }

  /** Resolves after a reading that began after this call. Callers share readings. */
  refresh(): Promise<void> {
    if (this.#running === undefined) {
      this.#running = this.observe((stamp) => this.#store.read(stamp))
        .then(ignore)
        .finally(() => {
          this.#running = undefined;
        });
      return this.#running;
    }
    this.#queued ??= this.#running.catch(ignore).then(() => {
      this.#queued = undefined;
      return this.refresh();
    });
    return this.#queued;
  }

  /** What shows a silo that this process is on its store. */
  credentialsFor(siloId: string): { siloId: string; secret: string; readLease(): Promise<number> } {
    const readLease = (): Promise<number> =>
      this.refresh().then(() => this.view.member(siloId)?.leaseExpiresAt ?? 0);
    return { siloId, secret: this.view.secret, readLease };
  }

  async observe(
    read: (stamp: RosterStamp) => Promise<MembershipReading>,
  ): Promise<MembershipReading> {
    const turn = ++this.#askedCount;
    const sentAt = this.#clock.monotonic();
    const reading = await read(this.#stamp).catch((error: unknown) => {
      this.failure = messageOf(error);
      throw error;
    });
    this.failure = undefined;
    this.#clock.compare(reading.now, sentAt, this.#log);
    if (turn > this.#appliedCount) {
      this.#appliedCount = turn;
      this.#apply(reading);
    }
    return reading;
  }

  #apply({ epoch, version, roster, leases, now }: MembershipReading): void {
    if (roster !== undefined) {
      const { members } = this.view;
      this.view = new View(epoch, version, roster);
      const left = members.filter(
        (it) => it.epoch === epoch && it.leaseExpiresAt > now && !this.view.member(it.id),
      );
      this.left = [...this.left, ...left.map(({ id }) => id)].slice(-LEFT_KEPT);
      this.#stamp = { epoch, version };
      for (const capability of roster.catalog) this.seen.add(capability);
    }
    for (const member of this.view.members) {
      const lease = leases.find(({ number }) => number === member.number);
      member.load = lease?.load ?? 0;
      member.leaseExpiresAt = lease?.expiresAt ?? 0;
      member.isLeaseExpired = lease === undefined || lease.expiresAt < now;
    }
    if (roster !== undefined) for (const listener of this.#listeners) listener();
  }
}
