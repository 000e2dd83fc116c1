// Runs one activation's turns: starts those that the mailbox admits, and ends them.

import { ReadOnlyError, TurnTimeoutError } from '#core';
import type { Cell } from '../cell/cell.js';
import type { GrainType } from './grain-type.js';
import { HELD_BACK_MAX, type Journal } from './journal.js';
import { Mailbox } from './mailbox.js';
import type { Runnable, Scheduler } from './scheduler.js';
import { type Failure, Mode, type Turn } from './turn.js';

/** Then other grains have their turn. */
const TURNS_PER_PUMP_MAX = 32;

export abstract class Runner implements Runnable {
  readonly cell: Cell;
  readonly type: GrainType;
  readonly scheduler: Scheduler;
  abstract readonly journal: Journal;
  /** An idle activation has none. */
  mailbox: Mailbox | undefined = undefined;
  isScheduled = false;

  constructor(cell: Cell, type: GrainType, scheduler: Scheduler) {
    this.cell = cell;
    this.type = type;
    this.scheduler = scheduler;
  }

  /** No turn is running any more. */
  protected abstract onQuiet(): void;

  openMailbox(): Mailbox {
    this.mailbox ??= new Mailbox();
    return this.mailbox;
  }

  enqueue(turn: Turn): void {
    this.openMailbox().add(turn);
    this.scheduler.schedule(this);
  }

  pump(startedAt: number): void {
    const { mailbox, cell } = this;
    if (mailbox === undefined) return;
    const { lease, systemClock } = cell.host;
    for (let count = 0; cell.isOpen; count++) {
      const turn = mailbox.pick();
      if (turn === undefined || this.#mustWait(turn, mailbox)) break;
      if (count === TURNS_PER_PUMP_MAX) {
        this.scheduler.schedule(this);
        return;
      }
      const now = count === 0 ? startedAt : systemClock.monotonic();
      if (!lease.holds(now)) {
        this.#awaitLease();
        return;
      }
      mailbox.take(turn);
      if (!turn.isMoot(now)) this.#start(turn, mailbox, now);
    }
    if (mailbox.runningCount > 0) return;
    if (!cell.isServing) this.onQuiet();
    else if (mailbox.waitingCount === 0) this.mailbox = undefined;
  }

  /** Ends a turn whose code has not returned, and will be ignored when it does. */
  cutShort(turn: Turn): void {
    this.#resume(turn, undefined, undefined);
  }

  onTurnTimeout(turn: Turn): void {
    const { log, settings } = this.cell.host;
    const error = new TurnTimeoutError(
      `${turn.label} was still running after ${settings.turnTimeoutMs} ms (turnTimeout), so it ` +
        'was abandoned with its activation. Move long work to ctx.background() or a job.',
    );
    log.error({ err: error, grain: this.cell.id }, 'A turn was abandoned.');
    this.forget(turn);
    turn.complete({ error }, false);
    this.cell.release();
    turn.aborter.abort(error);
  }

  /** Takes a suspended turn off the books. */
  protected forget(turn: Turn): void {
    const mailbox = this.mailbox as Mailbox;
    mailbox.count(turn, -1);
    mailbox.suspended?.delete(turn);
    turn.clearDeadline();
    this.scheduler.entanglements.forget(turn);
    if (turn.outgoing !== undefined) this.scheduler.calling.delete(turn);
    if (mailbox.untracked === turn) mailbox.untracked = undefined;
    else this.scheduler.trackedCount -= 1;
  }

  #mustWait(turn: Turn, mailbox: Mailbox): boolean {
    const successorId = turn.notes?.successorId;
    if (successorId !== undefined) {
      this.cell.stop('migration', successorId);
      return true;
    }
    // Overlapping guarded turns could otherwise put off the snapshot for ever.
    const heldBackCount = this.journal.heldBack?.length ?? 0;
    return turn.isGuarded && mailbox.guardCount > 0 && heldBackCount >= HELD_BACK_MAX;
  }

  #awaitLease(): void {
    this.isScheduled = true;
    this.cell.host.lease.afterLapse(() => {
      this.isScheduled = false;
      this.scheduler.schedule(this);
    });
  }

  #start(turn: Turn, mailbox: Mailbox, now: number): void {
    const { scheduler, cell } = this;
    const isCompared = turn.isReadOnly
      ? cell.host.environment.checksReadOnly && mailbox.writerCount === 0
      : mailbox.guardCount + mailbox.exclusiveCount > 0 ||
        (turn.isUndoable && (mailbox.writerCount > 0 || this.hasBackground()));
    if (isCompared) turn.note().stateBefore = this.journal.mark();
    if (isCompared && !turn.isReadOnly) scheduler.entanglements.prepare();
    const isPlain = turn.mode === Mode.exclusive && !turn.isGuarded && turn.headers === undefined;
    const isTracked = !isPlain || scheduler.isTracking || this.type.tracksTurns;
    mailbox.count(turn, 1);
    let result: unknown;
    let failure: Failure | undefined;
    try {
      result = scheduler.execute(turn, isTracked);
      if (typeof (result as PromiseLike<unknown> | undefined)?.then === 'function') {
        this.#suspend(turn, mailbox, result, isTracked, now);
        return;
      }
    } catch (error) {
      failure = { error };
    }
    mailbox.count(turn, -1);
    if (turn.outgoing !== undefined) scheduler.calling.delete(turn);
    if (cell.isOpen) this.#end(turn, result, failure, true);
    else turn.drop(true, undefined);
  }

  #suspend(turn: Turn, mailbox: Mailbox, result: unknown, isTracked: boolean, now: number): void {
    const { scheduler } = this;
    mailbox.suspended ??= new Set();
    mailbox.suspended.add(turn);
    if (turn.notes?.stateBefore && !turn.isReadOnly) {
      turn.notes.stateAtAwait = this.journal.mark();
      scheduler.entanglements.watch(turn, turn.notes.stateBefore, turn.notes.stateAtAwait);
    }
    if (isTracked) scheduler.trackedCount += 1;
    else mailbox.untracked = turn;
    if (!turn.notes?.isEndless) {
      scheduler.turnDeadlines.add(turn, this.cell.host.settings.turnTimeoutMs, now);
    }
    Promise.resolve(result).then(
      (value) => this.#resume(turn, value, undefined),
      (error: unknown) => this.#resume(turn, undefined, { error }),
    );
  }

  #resume(turn: Turn, value: unknown, failure: Failure | undefined): void {
    const { cell } = this;
    if (!turn.isRunning || !cell.isOpen) return;
    this.forget(turn);
    cell.activeAt = turn.notes?.isIdle ? cell.activeAt : cell.host.clock.now();
    this.#end(turn, value, failure, false);
    const mailbox = this.mailbox as Mailbox;
    if (mailbox.waitingCount > 0 || !cell.isServing) this.scheduler.schedule(this);
    else if (mailbox.runningCount === 0) this.mailbox = undefined;
  }

  #end(turn: Turn, value: unknown, thrown: Failure | undefined, isBrief: boolean): void {
    let failure = thrown;
    try {
      if (turn.isReadOnly && turn.notes?.stateBefore) this.#checkUnchanged(turn, isBrief);
      if (failure === undefined) turn.accept(value);
    } catch (error) {
      failure = { error };
    }
    this.journal.endTurn(turn, failure, isBrief);
  }

  #checkUnchanged(turn: Turn, isBrief: boolean): void {
    // After an await, the change may be that of work which overlaps it by choice.
    const isAlone = isBrief || (turn.mode === Mode.reader && !this.mayHaveOverlapped());
    if (!isAlone || this.journal.isAt(turn.notes?.stateBefore as unknown[])) return;
    this.journal.revert();
    throw new ReadOnlyError(
      `${turn.label} is @readOnly, but changed a persistent field. Remove one or the other.`,
    );
  }

  protected abstract mayHaveOverlapped(): boolean;
  protected abstract hasBackground(): boolean;
}
