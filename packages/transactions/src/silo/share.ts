// One attempt's share of one silo: its locks, and the calls that run under them. It is kept or lost
// as a whole. Until it has prepared, anything may abort it. After that, only the decider's record.

import { ConflictError, DeadlockError, ignore } from '#core';
import type { GrainLock, GuestCall, Lockable, TurnEnding, Waiter } from '#runtime/extension';
import {
  Branch,
  type BranchOwner,
  conflict,
  type Failure,
  tooManyError,
} from '../caller/branch.js';
import {
  CONFLICT,
  GRAINS_MAX,
  type IntentNote,
  LEASE_TICKS,
  type Part,
  type Reply,
  Status,
  tell,
  type Within,
} from '../protocol.js';
import type { Ticker, Ticking } from '../ticker.js';
import { learnOutcome } from './doubt.js';
import { type Shared, Tally } from './parts.js';
import type { Hold, Turnstile } from './turnstile.js';

export class GrainHold implements Hold {
  readonly attempt: string;
  readonly share: Share;
  readonly turnstile: Turnstile;
  readonly calls: GuestCall[] = [];
  lock: GrainLock | undefined = undefined;
  isChanged = false;
  isPrepared = false;
  isOver = false;

  constructor(share: Share, turnstile: Turnstile) {
    this.attempt = share.within[0];
    this.share = share;
    this.turnstile = turnstile;
  }

  onHeld(lock: GrainLock): void {
    this.lock = lock;
    this.share.onHeld(this);
  }

  onLost(hint: string | undefined): void {
    this.share.onLost(this, hint);
  }

  wound(): void {
    this.share.wound();
  }
}

export class Share implements BranchOwner, Ticking {
  readonly within: Within;
  readonly stamp: number;
  readonly isParticipant = true;
  /** `'deciding'`: it has not prepared, and waits for no lock. */
  phase: 'running' | 'deciding' | 'prepared' | 'over' = 'running';
  isImpatient = false;
  /** Hears of an abort while it is deciding. */
  onAbort: () => void = ignore;
  readonly #shared: Shared;
  readonly #holds = new Map<Lockable, GrainHold>();
  /** Calls that have started, and are not answered. */
  readonly #calls = new Map<GuestCall, Branch>();
  #afterwards: ((stands: boolean) => void)[] | undefined = undefined;
  #strays: Part[] | undefined = undefined;
  /** Once a call has failed, so does every other. */
  #failure: Failure | undefined = undefined;
  #hasChanges = false;
  /** Some caller has its stamp. */
  #isKnown = false;
  #hasLostIntent = false;
  #note: IntentNote | undefined = undefined;
  #isAsking = false;
  #quietTicks = 0;

  constructor(shared: Shared, within: Within, stamp: number) {
    this.#shared = shared;
    this.within = within;
    this.stamp = stamp;
    shared.ticker.add(this);
  }

  get client(): Shared['host'] {
    return this.#shared.host;
  }

  get ticker(): Ticker {
    return this.#shared.ticker;
  }

  get isBlocked(): boolean {
    return this.phase === 'running' && !this.holdsAll();
  }

  /** Whether it is the share that the caller knows, with every lock, and no call unanswered. */
  isWhole(stamp: number): boolean {
    const isQuiet = this.#calls.size === 0 && this.#failure === undefined;
    return this.phase === 'running' && stamp === this.stamp && isQuiet && this.holdsAll();
  }

  holdsAll(): boolean {
    for (const { lock } of this.#holds.values()) if (!lock?.isOpen) return false;
    return true;
  }

  receive(call: GuestCall): void {
    const { grain } = call;
    this.renew();
    if (this.phase !== 'running') call.answer(CONFLICT);
    else if (this.#failure !== undefined) this.#refuse(call, this.#failure);
    else if (grain.isStateless) this.#run(call, undefined);
    else {
      const hold = this.#holds.get(grain);
      if (hold?.lock !== undefined) this.#run(call, hold);
      else this.#wait(call, hold);
    }
  }

  /** A silo that is stopping lets no caller keep it waiting. */
  renew(): void {
    if (!this.#shared.isDraining) this.#quietTicks = 0;
  }

  tick(): void {
    if (++this.#quietTicks <= LEASE_TICKS) return;
    if (this.phase !== 'prepared') this.#shared.counts.expired += 1;
    this.abort();
  }

  wound(): void {
    if (this.phase !== 'running') return;
    this.#shared.counts.conflicts += 1;
    this.abort();
  }

  onHeld(hold: GrainHold): void {
    if (hold.lock?.hasBackgroundWork) {
      const message =
        `${hold.turnstile.grain.label} has background work running, so it cannot join a ` +
        'transaction. Stop that work first, or move it to a job.';
      this.#failure ??= { status: Status.refused, error: new ConflictError(message) };
    }
    for (const call of hold.calls.splice(0)) {
      if (this.#failure === undefined) this.#run(call, hold);
      else this.#refuse(call, this.#failure);
    }
  }

  onLost(hold: GrainHold, hint: string | undefined): void {
    if (hold.lock !== undefined && this.phase !== 'prepared') {
      this.abort();
      return;
    }
    // An intent is left to the grain's next activation. A call that has not run follows its grain.
    this.#hasLostIntent ||= hold.isPrepared;
    this.#drop(hold);
    if (!this.#isKnown && this.#holds.size + this.#calls.size === 0) this.#end(false);
    for (const call of hold.calls.splice(0)) call.redirect(hint);
  }

  /** Not at once, or the caller could not check that a throw was sound. */
  onStrays(parts: Part[], attempt: string): void {
    if (this.phase !== 'over') this.#strays = [...(this.#strays ?? []), ...parts];
    else for (const [siloId] of parts) tell(this.client, siloId, ['abort', attempt]).catch(ignore);
  }

  /** Aborts, and tells whether all that was read is durable, and was this silo's to read. */
  check(stamp: number, answer: (holds: boolean) => void): void {
    const tally = new Tally(answer);
    if (this.phase !== 'running' || stamp !== this.stamp) tally.onLost();
    for (const { lock } of this.#holds.values()) lock?.whenDurable(tally.add());
    this.abort();
    tally.onDurable();
  }

  /** Of the grains that have changed, the one that most others wait for. Its lock goes soonest. */
  chooseDecider(): GrainHold | undefined {
    let best: GrainHold | undefined;
    const weigh = (hold: GrainHold): number =>
      hold.isChanged ? 1 + hold.turnstile.waitingCount : 0;
    for (const hold of this.#holds.values()) if (!best || weigh(hold) >= weigh(best)) best = hold;
    return best;
  }

  /**
   * Stores an intent for each grain that has changed, and lets the others go. Returns the ids of the
   * former. Throws if one cannot be stored, and must then be ended.
   */
  prepare(note: IntentNote | undefined, tally: Tally, decider?: GrainHold): string[] {
    const ids: string[] = [];
    this.phase = 'prepared';
    this.#note = note;
    this.#quietTicks = 0;
    for (const hold of this.#holds.values()) {
      const lock = hold.lock as GrainLock;
      if (hold === decider) continue;
      if (note !== undefined && (hold.isChanged || lock.isChanged())) {
        tally.intent = lock.prepare(note, tally.add());
        hold.isPrepared = true;
        ids.push(hold.turnstile.grain.id);
      } else {
        lock.whenDurable(tally.add());
        this.release(hold);
      }
    }
    return ids;
  }

  get needsOutcome(): boolean {
    return this.#holds.size > 0 || this.#afterwards !== undefined;
  }

  release(hold: GrainHold): void {
    this.#drop(hold);
    hold.lock?.release();
  }

  /** The attempt has durably committed. `waiter` hears when all of this share has too. */
  apply(waiter?: Waiter): void {
    const tally = new Tally((isDurable) => (isDurable ? waiter?.onDurable() : waiter?.onLost()));
    if (this.phase !== 'prepared' || this.#hasLostIntent) tally.onLost();
    if (this.phase !== 'prepared') return;
    for (const hold of this.#holds.values()) {
      hold.lock?.notes.gate(tally.add());
      this.release(hold);
    }
    this.#end(true);
    tally.onDurable();
  }

  /** One that has prepared takes this only as a reason to ask. */
  abort(): void {
    const note = this.#note;
    if (this.phase !== 'prepared' || note === undefined) this.undo();
    else if (!this.#isAsking) {
      this.#isAsking = true;
      const isWanted = (): boolean => this.phase === 'prepared' && this.needsOutcome;
      void learnOutcome(this.client, note, isWanted).then((stands) =>
        stands ? this.apply() : this.undo(),
      );
    }
  }

  /** The attempt has not committed, and never will. */
  undo(): void {
    if (this.phase === 'over') return;
    this.#shared.counts.aborted += 1;
    this.#end(false);
    for (const [call, branch] of this.#calls) {
      branch.fail(conflict());
      this.onStrays(branch.parts, this.within[0]);
      this.#answer(call, CONFLICT);
    }
    for (const hold of this.#holds.values()) {
      this.#drop(hold);
      hold.lock?.undo();
      for (const call of hold.calls) call.answer(CONFLICT);
    }
    this.onStrays(this.#strays ?? [], this.within[0]);
    this.onAbort();
  }

  #end(stands: boolean): void {
    this.phase = 'over';
    this.#shared.ticker.delete(this);
    this.#shared.forget(this.within[0]);
    for (const listener of this.#afterwards ?? []) listener(stands);
  }

  #drop(hold: GrainHold): void {
    if (hold.isOver) return;
    this.#holds.delete(hold.turnstile.grain);
    hold.turnstile.leave(hold);
  }

  #wait(call: GuestCall, known: GrainHold | undefined): void {
    const { grain } = call;
    try {
      if (grain.id === this.within[2]) throw ownTransactionError(grain);
      if (known === undefined && this.#holds.size >= GRAINS_MAX) throw tooManyError();
      const hold = known ?? new GrainHold(this, this.#shared.turnstileOf(grain));
      hold.calls.push(call);
      call.waitFor(hold.turnstile.nextLock);
      if (known === undefined) hold.turnstile.enter(hold, call);
      this.#holds.set(grain, hold);
    } catch (error) {
      this.#failure = { status: Status.refused, error };
      this.#refuse(call, this.#failure);
    }
  }

  #run(call: GuestCall, hold: GrainHold | undefined): void {
    const branch = new Branch(this, this.within);
    this.#calls.set(call, branch);
    call.run(hold?.lock, branch, ({ status, outcome, afterwards }: TurnEnding) => {
      if (this.phase === 'over') for (const listener of afterwards ?? []) listener(false);
      else if (afterwards) this.#afterwards = [...(this.#afterwards ?? []), ...afterwards];
      if (this.phase === 'over') return;
      if (status === 'lost') branch.fail(this.#failure ?? conflict());
      else if (status !== 'returned') branch.failWith(Status[status], outcome);
      branch.close(() => this.#finish(call, branch, hold, outcome));
    });
  }

  #finish(call: GuestCall, branch: Branch, hold: GrainHold | undefined, result: unknown): void {
    if (this.phase === 'over') return;
    try {
      if (hold?.lock && !call.isReadOnly && !branch.failure) hold.isChanged = hold.lock.isChanged();
    } catch (error) {
      branch.fail({ status: Status.thrown, error });
    }
    this.#hasChanges ||= hold?.isChanged === true;
    branch.add(this.#part());
    const { failure, parts } = branch;
    this.#failure ??= failure;
    this.#answer(call, failure ? this.#replyOf(failure, parts) : [Status.done, result, parts]);
  }

  #refuse(call: GuestCall, failure: Failure): void {
    call.answer(this.#replyOf(failure, [this.#part()]));
  }

  #answer(call: GuestCall, reply: Reply): void {
    this.#calls.get(call)?.forget();
    this.#calls.delete(call);
    call.answer(reply);
  }

  #replyOf({ status, error }: Failure, parts: Part[]): Reply {
    return [status, this.client.codec.captureError(error), parts];
  }

  #part(): Part {
    this.#isKnown = true;
    return [this.client.siloId, this.stamp, this.#holds.size, this.#hasChanges];
  }
}

function ownTransactionError({ label }: Lockable): DeadlockError {
  return new DeadlockError(
    `${label} started this transaction and waits for it, so it cannot take part. Start the ` +
      'transaction from a client, a job or another grain.',
  );
}
