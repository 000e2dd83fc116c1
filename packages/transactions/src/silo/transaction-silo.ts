// Transactions' part in one silo: finds each call's share and each grain's turnstile, and answers
// the messages of the protocol.

import { ignore, splitGrainId, type TransactionOptions } from '#core';
import type {
  Extension,
  ExtensionHost,
  ExtensionType,
  GrainTurn,
  GuestCall,
  Lockable,
  LockInfo,
  Locking,
  Notes,
  Transact,
} from '#runtime/extension';
import { type Around, Starter } from '../caller/starter.js';
import {
  CONFLICT,
  type DecisionNote,
  type IntentNote,
  KEY_TYPE,
  type Messages,
  type Part,
  rankOfAttempt,
  Status,
  startOf,
  type Vote,
  type Within,
} from '../protocol.js';
import type { Ticker } from '../ticker.js';
import { decideHere } from './decider.js';
import { Decision, removeWhenApplied } from './decision.js';
import { learnOutcome } from './doubt.js';
import { type KeyHost, KeyRecord } from './key-record.js';
import { type Counts, type Shared, Tally } from './parts.js';
import { type GrainHold, Share } from './share.js';
import { Turnstile, type TurnstileHost } from './turnstile.js';

export interface TransactionStats {
  transactions: Counts & {
    /** Grains that a transaction holds now. */
    locked: number;
    /** Those of them that have prepared, and wait for the outcome. */
    prepared: number;
  };
}

export function transactionsExtension(around: Around | undefined): ExtensionType<undefined> {
  return {
    name: 'transactions',
    source: 'grain',
    create: (host) => new TransactionSilo(host, around).extension(),
  };
}

class TransactionSilo implements Locking, Shared, KeyHost {
  readonly host: ExtensionHost;
  readonly ticker: Ticker;
  readonly counts: Counts = { committed: 0, aborted: 0, conflicts: 0, expired: 0 };
  isDraining = false;
  readonly #starter: Starter;
  readonly #shares = new Map<string, Share>();
  readonly #decisions = new Map<string, Decision>();
  readonly #turnstiles = new Map<string, Turnstile>();
  /** Grains that were loaded with an intent, and are asking. */
  readonly #inDoubt = new Map<string, IntentNote>();
  readonly #turnstileHost: TurnstileHost;
  #lastStamp = 0;

  constructor(host: ExtensionHost, around: Around | undefined) {
    this.host = host;
    this.#starter = new Starter(host, around);
    this.ticker = this.#starter.ticker;
    this.#turnstileHost = {
      clock: host.systemClock,
      waitersMax: host.limits.mailbox,
      onEmpty: (turnstile): void => {
        const { id } = turnstile.grain;
        if (this.#turnstiles.get(id) === turnstile) this.#turnstiles.delete(id);
        this.ticker.delete(turnstile);
      },
    };
  }

  readonly transact: Transact = (...all) => this.#starter.start(...all);

  extension(): Extension<undefined> {
    const transaction = (turn: GrainTurn, work: never, options?: TransactionOptions): unknown =>
      turn.guard(work, (guarded) =>
        this.transact(turn.principal(), turn.grainId, guarded, options),
      );
    return {
      types: [{ name: KEY_TYPE, create: (...all) => new KeyRecord(this, ...all) }],
      capabilities: [],
      metadata: undefined,
      contextMethods: { transaction },
      locking: this,
      drain: (): void => {
        this.isDraining = true;
      },
      stats: () => this.#stats(),
    };
  }

  receive(call: GuestCall): void {
    const within = call.within as Within;
    let share = this.#shares.get(within[0]);
    if (share === undefined) {
      share = new Share(this, within, ++this.#lastStamp);
      this.#shares.set(within[0], share);
    }
    share.receive(call);
  }

  receivePeer(message: unknown, answer: (reply: unknown) => void): void {
    const [name, attempt, stamp, more] = message as [keyof Messages, string, number, unknown];
    const share = this.#shares.get(attempt);
    if (name === 'close') {
      const decision = this.#decisions.get(attempt);
      if (decision === undefined) answer(undefined);
      else decision.close(() => answer(undefined));
    } else if (name === 'decide' || name === 'prepare') {
      if (!share?.isWhole(stamp)) answer(CONFLICT);
      else if (name === 'prepare') this.#vote(share, more as IntentNote | undefined, answer);
      else decideHere(this, share, more as Part[], answer);
    } else if (share === undefined) answer(false);
    else if (name === 'check') share.check(stamp, answer);
    else if (name === 'apply') {
      share.apply({ onDurable: () => answer(true), onLost: () => answer(false) });
    } else {
      share[name]();
      answer(true);
    }
  }

  onNote(notes: Notes, note: unknown): void {
    void removeWhenApplied(this.host, notes, note as DecisionNote);
  }

  async resolve(id: string, note: unknown, isWanted: () => boolean): Promise<boolean> {
    this.#inDoubt.set(id, note as IntentNote);
    const stands = await learnOutcome(this.host, note as IntentNote, isWanted);
    if (this.#inDoubt.get(id) === note) this.#inDoubt.delete(id);
    return stands;
  }

  describe(id: string): LockInfo | undefined {
    const turnstile = this.#turnstiles.get(id);
    const hold = turnstile?.holder as GrainHold | undefined;
    const attempt = hold?.attempt ?? this.#inDoubt.get(id)?.[0];
    if (attempt === undefined) return undefined;
    const by = hold?.share.within[2];
    const { type, key } = splitGrainId(by ?? '');
    return {
      transaction: rankOfAttempt(attempt),
      startedBy: by === undefined ? by : by.startsWith('$') ? { runId: key } : { grain: type, key },
      startedAt: startOf(attempt),
      isPrepared: hold?.isPrepared ?? true,
      waiting: turnstile?.waitingCount ?? 0,
    };
  }

  turnstileOf(grain: Lockable): Turnstile {
    let turnstile = this.#turnstiles.get(grain.id);
    if (turnstile?.grain !== grain) {
      turnstile = new Turnstile(this.#turnstileHost, grain);
      this.#turnstiles.set(grain.id, turnstile);
      this.ticker.add(turnstile);
    }
    return turnstile;
  }

  forget(attempt: string): void {
    this.#shares.delete(attempt);
  }

  decide(attempt: string, deciderId: string | undefined): Decision {
    return new Decision(this.host, this.#decisions, attempt, deciderId);
  }

  #vote(share: Share, note: IntentNote | undefined, answer: (vote: Vote) => void): void {
    let vote: Vote = CONFLICT as Vote;
    const tally = new Tally((isDurable) => answer(isDurable ? vote : (CONFLICT as Vote)));
    try {
      const ids = share.prepare(note, tally);
      vote = [Status.done, undefined, share.needsOutcome ? ids : undefined];
      if (!share.needsOutcome) share.apply({ onDurable: ignore, onLost: ignore });
      tally.onDurable();
    } catch (error) {
      share.undo();
      answer([Status.thrown, this.host.codec.captureError(error)]);
    }
  }

  #stats(): TransactionStats {
    const holds = [...this.#turnstiles.values()].flatMap(({ holder }) => holder ?? []);
    const prepared = holds.filter((hold) => (hold as GrainHold).isPrepared).length;
    const { size } = this.#inDoubt;
    return {
      transactions: { ...this.counts, locked: holds.length + size, prepared: prepared + size },
    };
  }
}
