// Runs one grain's turns: starts those that the mailbox admits, and when each ends, saves or undoes
// all unsaved work as `fateOf` says. An idle grain has no runner.

import { AsyncResource } from 'node:async_hooks';
import { cleanly, DeactivatedError, normalizeThrown, TurnTimeoutError } from '#core';
import type { OpenRecord } from '../record/open-record.js';
import type { SiloParts } from '../record/silo-parts.js';
import type { GrainState } from '../state/grain-state.js';
import type { Deadlocks } from './deadlock.js';
import { fateOf, measureAlone } from './fate.js';
import { Mailbox } from './mailbox.js';
import { type MethodHost, run, runIntercepted, runMethod } from './method.js';
import type { Runnable, Scheduler } from './scheduler.js';
import { type Failure, Mode, type Turn, type TurnOwner } from './turn.js';
import { Unsaved, type Waiting } from './unsaved.js';

/** Then other grains have their turn. */
const TURNS_PER_PUMP_MAX = 32;

export interface TurnParts extends SiloParts {
  readonly scheduler: Scheduler;
  readonly deadlocks: Deadlocks;
}

/** The grain, as its runner sees it. */
export interface RunnerGrain {
  readonly silo: TurnParts;
  readonly record: OpenRecord;
  readonly state: GrainState;
  readonly instance: { readonly hasOwnTask: boolean };
  /** Following a turn across its awaits has a cost, so it starts when a type first needs it. */
  readonly type: { readonly tracksTurns: boolean };
  /** All unsaved work is gone, and the instance must go with it. */
  onUndo(thrower: Turn | undefined): void;
  /** A writer has ended, or there has been a save. */
  onChange(cause: Turn | 'save'): void;
  /** No turn is running, and unless the grain is stopping, nothing waits. */
  onIdle(runner: Runner): void;
}

export class Runner implements Runnable, TurnOwner, MethodHost {
  readonly mailbox = new Mailbox();
  isScheduled = false;
  /** A running turn that is not followed across its awaits. It has the grain to itself. */
  untracked: Turn | undefined = undefined;
  readonly #grain: RunnerGrain;
  #unsaved: Unsaved | undefined = undefined;
  /** The latest writer, if no other was running when it started. */
  #loneWriter: Turn | undefined = undefined;

  constructor(grain: RunnerGrain) {
    this.#grain = grain;
  }

  get state(): GrainState {
    return this.#grain.state;
  }

  get hasOwnTask(): boolean {
    return this.#grain.instance.hasOwnTask;
  }

  /** Whether it is running, and no other writer has overlapped it. */
  isLoneWriter(turn: Turn): boolean {
    return turn.isRunning && turn === this.#loneWriter;
  }

  /** One that `isFirst` goes before those that wait, and starts even if the grain is stopping. */
  enqueue(turn: Turn, isFirst = false): void {
    turn.owner = this;
    if (isFirst) this.mailbox.putBack(turn);
    else this.mailbox.add(turn);
    this.#grain.silo.scheduler.schedule(this);
  }

  withdraw(turn: Turn): void {
    this.mailbox.withdraw(turn);
    this.goOn();
  }

  pump(startedAt: number): void {
    const { mailbox } = this;
    const { record, silo } = this.#grain;
    for (let count = 0; record.isOpen; count++) {
      const turn = mailbox.pick();
      if (turn === undefined) break;
      const now = count === 0 ? startedAt : silo.systemClock.monotonic();
      if (count === TURNS_PER_PUMP_MAX) silo.scheduler.schedule(this);
      else if (!silo.lease.holds(now)) silo.lease.afterLapse(this.#pause());
      else if (record.isCommitFull) record.whenDurable(this.#pause());
      else {
        // The scheduler's context is clean. A scope for each turn keeps `enterWith` from spoiling it.
        new AsyncResource('Turn').runInAsyncScope(this.#start, this, turn, now);
        continue;
      }
      return;
    }
    const hasWork = record.isServing && mailbox.waitingCount + mailbox.writerCount > 0;
    if (mailbox.runningCount === 0 && !hasWork) this.#grain.onIdle(this);
  }

  execute(turn: Turn, work: (turn: Turn) => unknown): unknown {
    return this.#grain.silo.scheduler.execute(turn, turn !== this.untracked, work);
  }

  end(turn: Turn, value: unknown, thrown: Failure | undefined, isBrief: boolean): void {
    const { record, silo, state } = this.#grain;
    if (!turn.isRunning || !record.isOpen) return;
    const raw = thrown ?? turn.take(value, false);
    const failure = raw && { error: normalizeThrown(raw.error) };
    turn.fate ??= fateOf(turn, failure !== undefined, this.mailbox.hasWritersBeside(turn), state);
    this.#forget(turn);
    // A subscription that was waiting when the grain was locked shares the transaction's fate.
    if (this.mailbox.isLocked && turn.fate === 'answer') turn.fate = 'save';
    if (!isBrief && !turn.notes?.isIdle) record.activeAt = silo.clock.now();
    const refusal = turn.fate === 'save' ? this.#saveOrWait({ turn, failure }, isBrief) : undefined;
    if (turn.fate === 'undo') this.#undo([turn], thrown && turn);
    else if (turn.fate === 'answer' && turn.isWriter) state.letGo();
    if (refusal !== undefined) this.abandon([turn], refusal.error);
    else if (turn.fate !== 'save') turn.finish(failure, isBrief);
    if (!isBrief || this.#unsaved !== undefined) this.goOn();
  }

  onFailed(turn: Turn): void {
    if (!turn.isRunning || !this.#grain.record.isOpen) return;
    turn.fate ??= fateOf(turn, true, this.mailbox.hasWritersBeside(turn), this.state);
    if (turn.fate === 'undo') this.#undo([turn], turn);
  }

  /** Saves what no longer has to wait, and looks for more to start. */
  goOn(): void {
    const unsaved = this.#grain.record.isOpen ? this.#unsaved : undefined;
    const refusal = unsaved?.mayBeSaved ? this.#trySave(true) : undefined;
    if (refusal !== undefined) this.#giveUp(unsaved?.turns().slice(0, 1) ?? [], refusal.error);
    this.#grain.silo.scheduler.schedule(this);
  }

  /** Calls back when all changes so far are in the next commit, or cannot be. */
  save(turn: Turn | undefined, isAside: boolean, onSaved: NonNullable<Waiting['onSaved']>): void {
    const saver = turn?.isRunning && turn.mode !== Mode.background ? turn : undefined;
    if (saver !== undefined) this.mailbox.setOpen(saver, false);
    const refusal = this.#saveOrWait({ turn: saver, onSaved, isAside: isAside && !saver }, false);
    if (refusal !== undefined) this.#onSaved({ turn: saver, onSaved }, refusal, false);
    this.goOn();
  }

  /** Saves what was changed outside any turn, with no one to tell if that cannot be done. */
  saveAside(): void {
    this.save(undefined, true, (failure) => {
      if (failure && !(failure.error instanceof DeactivatedError)) this.#giveUp([], failure.error);
    });
  }

  /** Runs work beside the turns. Unless an undo takes it first, it counts as a writer. */
  async runBackground(work: Turn): Promise<void> {
    this.#begin(work);
    this.#suspend(work);
    try {
      await cleanly(() => this.execute(work, run));
    } finally {
      if (work.isRunning && this.#grain.record.isOpen) {
        this.#forget(work);
        if (!work.notes?.isAbandoned) this.saveAside();
      }
    }
  }

  onTimeout(turn: Turn): void {
    const message =
      `${turn.label} was still running after ${this.#grain.silo.settings.turnTimeoutMs} ms ` +
      '(turnTimeout), so it was undone. Move long work to ctx.background() or a job.';
    this.#giveUp([turn], new TurnTimeoutError(message));
  }

  abandon(turns: Turn[], error: unknown): void {
    if (!this.#grain.record.isOpen) return;
    for (const turn of turns) if (turn.isRunning) this.#forget(turn);
    this.#undo(turns);
    for (const turn of turns) {
      // This error takes the place of any that its method threw.
      if (turn.notes?.thrown) turn.notes.thrown = turn.notes.refused = undefined;
      turn.finish({ error }, false);
      turn.aborter.abort(error);
    }
    this.goOn();
  }

  /** The activation has closed. */
  close(hint: string | undefined): void {
    this.#endAll([], (turn) => turn.drop(hint));
    for (const turn of this.mailbox.takeAll()) turn.drop(hint);
  }

  #start(turn: Turn, now: number): void {
    const { type, silo, record } = this.#grain;
    this.mailbox.take(turn);
    if (turn.isMoot(now)) return;
    const isPlain = turn.mode === Mode.exclusive && !turn.isOnce && turn.headers === undefined;
    if (isPlain && !type.tracksTurns) this.untracked = turn;
    if (record.hasSpun || (record.isSuspect && turn.isOnce)) turn.note().watch = record;
    this.#begin(turn);
    if (turn.notes?.call === undefined) runMethod(this, turn);
    else runIntercepted(this, turn, silo.settings.interceptors, () => record.deactivatedError());
    if (!turn.isRunning) return;
    this.#suspend(turn);
    if (turn.notes?.isEndless) return;
    silo.scheduler.turnDeadlines.add(turn, silo.settings.turnTimeoutMs, now);
  }

  /** No turn starts until what this returns is called. */
  #pause(): () => void {
    this.isScheduled = true;
    return (): void => {
      this.isScheduled = false;
      this.goOn();
    };
  }

  /** Returns why the state cannot be stored, if so. Found now, so that no later turn is blamed. */
  #saveOrWait(waiting: Waiting, isBrief: boolean): Failure | undefined {
    const isNow = this.mailbox.maySave(waiting.isAside === true);
    const refusal = this.#trySave(isNow);
    if (refusal !== undefined) return refusal;
    if (isNow) this.#onSaved(waiting, undefined, isBrief);
    else {
      this.#unsaved ??= new Unsaved(this.mailbox, this.#grain.silo.systemClock, () => this.goOn());
      this.#unsaved.add(waiting);
    }
    return undefined;
  }

  #trySave(isNow: boolean): Failure | undefined {
    try {
      if (isNow) this.state.save();
      else this.state.fields.read();
    } catch (error) {
      return { error: normalizeThrown(error) };
    }
    if (isNow) this.#grain.onChange('save');
    if (!isNow || this.#unsaved === undefined) return undefined;
    // Their changes may cancel, but no answer may leave before the markers that some will write.
    this.#grain.record.changed();
    for (const waiting of this.#takeUnsaved()) this.#onSaved(waiting, undefined, false);
    return undefined;
  }

  #onSaved(waiting: Waiting, refusal: Failure | undefined, isBrief: boolean): void {
    const { turn, failure, onSaved } = waiting;
    if (turn?.isRunning && turn.isOnce) this.mailbox.setOpen(turn, true);
    if (turn?.notes && onSaved && !refusal) turn.notes.savedCount = turn.notes.afterwards?.length;
    if (onSaved === undefined) turn?.finish(failure, isBrief);
    else onSaved(refusal);
  }

  #takeUnsaved(): Waiting[] {
    const waiting = this.#unsaved?.end() ?? [];
    this.#unsaved = undefined;
    return waiting;
  }

  #giveUp(turns: Turn[], err: unknown): void {
    const { silo, record } = this.#grain;
    silo.log.error({ err, grain: record.id }, 'All unsaved work of this grain is undone.');
    this.abandon(turns, err);
  }

  /** Takes all unsaved work with the instance. The turns that are blamed are left to the caller. */
  #undo(blamed: Turn[], thrower?: Turn): void {
    const again: Turn[] = [];
    for (const turn of blamed) turn.fate = 'undone';
    this.state.discard();
    this.#grain.onUndo(thrower);
    this.#endAll(blamed, (turn) => {
      const next = turn.again();
      if (next) again.push(Object.assign(next, { owner: this, sequence: turn.sequence }));
    });
    for (const turn of again.reverse()) this.mailbox.putBack(turn);
  }

  /** Ends, as a crash would, all that has started and is not saved. */
  #endAll(spared: Turn[], end: (turn: Turn) => void): void {
    const error = this.#grain.record.deactivatedError();
    const started = new Set([...(this.mailbox.suspended ?? []), ...(this.#unsaved?.turns() ?? [])]);
    const turns = [...started].filter((turn) => !spared.includes(turn));
    const waiting = this.#takeUnsaved();
    for (const turn of turns) if (turn.isRunning) this.#forget(turn);
    for (const turn of turns.sort((a, b) => a.sequence - b.sequence)) {
      turn.tell(0);
      end(turn);
    }
    for (const { onSaved } of waiting) onSaved?.({ error });
    for (const turn of turns) turn.aborter.abort(error);
  }

  #begin(turn: Turn): void {
    if (turn.mode !== Mode.hook) this.state.show();
    if (turn.isWriter) {
      measureAlone(this.#loneWriter, this.state);
      this.#loneWriter = this.mailbox.writerCount === 0 ? turn : undefined;
    }
    turn.instance = this.#grain.instance;
    this.mailbox.count(turn, 1);
  }

  #suspend(turn: Turn): void {
    this.mailbox.suspended ??= new Set();
    this.mailbox.suspended.add(turn);
    if (turn !== this.untracked) this.#grain.silo.scheduler.trackedCount += 1;
  }

  /** Takes a running turn off the books. */
  #forget(turn: Turn): void {
    const { scheduler, deadlocks } = this.#grain.silo;
    const wasSuspended = this.mailbox.suspended?.delete(turn);
    this.mailbox.count(turn, -1);
    if (turn === this.untracked) this.untracked = undefined;
    else if (wasSuspended) scheduler.trackedCount -= 1;
    if (turn.outgoing !== undefined) deadlocks.calling.delete(turn);
    turn.clearDeadline();
    if (turn.isWriter) this.#grain.onChange(turn);
  }
}
