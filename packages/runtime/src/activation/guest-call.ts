// A call that is part of a transaction. The extension says when it runs and what its answer is.

import type { Captured } from '#core';
import type {
  CallScope,
  GrainLock,
  GuestCall,
  Lockable,
  LockEvents,
  TurnEnding,
} from '../locking.js';
import type { Handler, Incoming } from '../record/incoming.js';
import { Answer, type Trail } from '../transport/protocol.js';
import type { Failure } from '../turns/turn.js';
import { CallTurn } from './call-turn.js';
import type { Method } from './grain-type.js';
import { Lock } from './lock.js';
import type { Receiver } from './parts.js';

const LOST: TurnEnding = { status: 'lost', outcome: undefined, afterwards: undefined };

export class Guest implements GuestCall, Handler {
  readonly grain: Receiver & Lockable;
  readonly incoming: Incoming;
  readonly method: Method;
  #waitsFor: (() => GrainLock | undefined) | undefined;

  constructor(grain: Receiver & Lockable, incoming: Incoming, method: Method) {
    this.grain = grain;
    this.incoming = incoming;
    this.method = method;
    incoming.handler = this;
  }

  get within(): unknown {
    return this.incoming.extras?.within;
  }

  get isReadOnly(): boolean {
    return this.method.reads !== undefined;
  }

  lock(events: LockEvents): GrainLock {
    return new Lock(this.grain, events);
  }

  waitFor(lock: () => GrainLock | undefined): void {
    this.#waitsFor = lock;
  }

  run(lock: GrainLock | undefined, scope: CallScope, onEnd: (ending: TurnEnding) => void): void {
    const { grain, incoming } = this;
    if (incoming.isEnded) return;
    const turn = new GuestTurn(this, lock as Lock | undefined, onEnd);
    turn.note().scope = scope;
    grain.silo.scheduler.keepsTracking = grain.type.tracksTurns = true;
    if (lock !== undefined) (lock as Lock).runner.enqueue(turn);
    else {
      // With no lock to hear of a close, this is what keeps it from being sent again.
      grain.held.add(incoming);
      grain.enqueue(turn);
    }
  }

  answer(reply: unknown): void {
    if (this.grain.isStateless) this.grain.held.delete(this.incoming);
    this.incoming.prepare(Answer.value, reply, this.incoming.payloadBytes).onDurable();
  }

  redirect(hint: string | undefined): void {
    this.grain.turnAway(this.incoming, false, hint);
  }

  onCancel(): void {}

  onProbe(trail: Trail): void {
    const turn = (this.#waitsFor?.() as Lock | undefined)?.turn;
    if (turn === undefined || this.incoming.isEnded) return;
    this.grain.silo.deadlocks.follow(turn, trail, (error) => this.incoming.fail(error));
  }
}

class GuestTurn extends CallTurn {
  readonly #incoming: Incoming;
  readonly #lock: Lock | undefined;
  readonly #onEnd: (ending: TurnEnding) => void;

  constructor(guest: Guest, lock: Lock | undefined, onEnd: (ending: TurnEnding) => void) {
    super(guest.grain, guest.incoming, guest.method, undefined);
    this.#incoming = guest.incoming;
    this.#lock = lock;
    this.#onEnd = onEnd;
    if (lock !== undefined && this.isWriter) lock.hasRunWriter = true;
  }

  override accept(value: unknown): void {
    this.#incoming.prepareValue(value);
  }

  override complete(failure: Failure | undefined): void {
    const notes = this.note();
    const { thrown, refused, afterwards } = notes;
    // An interceptor cannot make a result of a throw: the transaction is undone all the same.
    const cause = failure ?? thrown ?? refused;
    const outcome: Captured = cause === undefined ? this.#incoming.payload : cause.error;
    const status = cause === undefined ? 'returned' : refused && !thrown ? 'refused' : 'thrown';
    // When a `Promise.all` rejects, its other branches run on, and may write after the abort.
    const mayRunOn =
      this.method === 'awaiting' || (cause !== undefined && this.hasAwaited && this.isWriter);
    if (this.#lock !== undefined && mayRunOn) this.#lock.isSpoilt = true;
    notes.afterwards = undefined;
    this.#onEnd({ status, outcome, afterwards });
  }

  /** After the turn that is to blame, whose error this one then shares. */
  override again(): undefined {
    queueMicrotask(() => this.#onEnd(LOST));
  }

  override drop(): void {
    this.#onEnd(LOST);
  }
}
