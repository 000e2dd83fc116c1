// Hands one grain's lock to the transactions that want it, oldest first. An older one aborts a
// younger holder that has not begun to commit, and otherwise waits, so they never wait in a cycle.

import { type Clock, OverloadedError, type Timer } from '#core';
import type { GrainLock, GuestCall, Lockable, LockEvents } from '#runtime/extension';
import { outranks, rankOfAttempt } from '../protocol.js';
import type { Ticking } from '../ticker.js';

/** Most holders are about to finish, so they get a moment before their work is thrown away. */
const GRACE_MS = 10;
/** One that waits for no lock on this silo gets so many of those. */
const GRACES_MAX = 5;
/** After one has not, cycles are likely here, and for this long none gets it. */
const IMPATIENT_MS = 200;

/** One attempt's wish for the lock, and then its hold on it. */
export interface Hold {
  readonly attempt: string;
  /** Those that wait for the lock. */
  readonly calls: GuestCall[];
  /** It no longer waits or holds. */
  isOver: boolean;
  readonly share: {
    /** It waits for some lock on this silo. */
    readonly isBlocked: boolean;
    /** It has waited out one holder, and waits out no more: it may meet thousands. */
    isImpatient: boolean;
  };
  onHeld(lock: GrainLock): void;
  onLost(hint: string | undefined): void;
  /** Aborts it, unless it is too late for that. */
  wound(): void;
}

export interface TurnstileHost {
  readonly clock: Clock;
  readonly waitersMax: number;
  onEmpty(turnstile: Turnstile): void;
}

export class Turnstile implements Ticking {
  readonly grain: Lockable;
  holder: Hold | undefined = undefined;
  waitingCount = 0;
  readonly #host: TurnstileHost;
  /** Oldest first. Those that have left are dropped as they come up. */
  readonly #waiters: Hold[] = [];
  /** One request is in the mailbox at a time, so other turns get theirs between transactions. */
  #next: GrainLock | undefined = undefined;
  #nextTicks = 0;
  #grace: Timer | undefined = undefined;
  #impatientUntil = -Infinity;

  constructor(host: TurnstileHost, grain: Lockable) {
    this.#host = host;
    this.grain = grain;
  }

  readonly nextLock = (): GrainLock | undefined => this.#next;

  enter(hold: Hold, call: GuestCall): void {
    if (this.waitingCount >= this.#host.waitersMax) {
      throw new OverloadedError(
        `${this.grain.label} has ${this.waitingCount} transactions waiting, which is the limit ` +
          '(limits.mailbox). This one is undone. Try it again later.',
      );
    }
    const waiters = this.#waiters;
    const at = waiters.findLastIndex(({ attempt }) => outranks(attempt, hold.attempt)) + 1;
    if (at === waiters.length) waiters.push(hold);
    else waiters.splice(at, 0, hold);
    this.waitingCount += 1;
    if (this.#next === undefined) this.#ask(call);
    if (this.holder !== undefined && outranks(hold.attempt, this.holder.attempt)) this.#press(hold);
  }

  leave(hold: Hold): void {
    hold.isOver = true;
    if (hold === this.holder) {
      this.holder = undefined;
      this.#grace?.cancel();
      this.#grace = undefined;
    } else if (--this.waitingCount === 0) {
      this.#waiters.length = 0;
      this.#next?.release();
      this.#next = undefined;
    }
    if (this.holder === undefined && this.waitingCount === 0) this.#host.onEmpty(this);
  }

  /** At doubling intervals, so that long turns which overlap cannot keep the lock away for ever. */
  tick(): void {
    if (Number.isInteger(Math.log2(++this.#nextTicks))) this.#next?.standBack();
  }

  #ask(call: GuestCall): void {
    let hold: Hold | undefined;
    const events: LockEvents = {
      onHeld: () => {
        hold = this.#first() as Hold;
        this.#waiters.shift();
        this.waitingCount -= 1;
        this.holder = hold;
        this.#next = undefined;
        const following = this.#first()?.calls[0];
        if (following !== undefined) this.#ask(following);
        hold.onHeld(lock);
      },
      onLost: (hint) => {
        if (hold !== undefined) return hold.onLost(hint);
        this.#next = undefined;
        for (const each of [...this.#waiters]) if (!each.isOver) each.onLost(hint);
      },
      // The prober waits, by way of plain calls, for this lock. It may be the holder itself.
      onProbe: (attempt) => {
        if (hold?.isOver === false && !outranks(hold.attempt, attempt)) hold.wound();
      },
    };
    const lock = call.lock(events);
    this.#next = lock;
    this.#nextTicks = 0;
  }

  #first(): Hold | undefined {
    while (this.#waiters[0]?.isOver) this.#waiters.shift();
    return this.#waiters[0];
  }

  #press(waiter: Hold): void {
    const { clock } = this.#host;
    const holder = this.holder as Hold;
    const isLeftOver = waiter.attempt.startsWith(rankOfAttempt(holder.attempt));
    const isImpatient = waiter.share.isImpatient || clock.monotonic() < this.#impatientUntil;
    if (isLeftOver || isImpatient) holder.wound();
    else if (this.#grace === undefined) this.#giveGrace(holder, GRACES_MAX);
  }

  #giveGrace(holder: Hold, left: number): void {
    const { clock } = this.#host;
    this.#grace = clock.after(GRACE_MS, () => {
      this.#grace = undefined;
      const waiter = this.#first();
      if (waiter === undefined || !outranks(waiter.attempt, holder.attempt)) return;
      if (left > 1 && !holder.share.isBlocked) this.#giveGrace(holder, left - 1);
      else {
        waiter.share.isImpatient = true;
        this.#impatientUntil = clock.monotonic() + IMPATIENT_MS;
        holder.wound();
      }
    });
  }
}
