// Decides when a grain's changes join a commit. They are taken as one, at the end of a turn or at
// a save; but never while a guarded turn is open, whose changes may only go with its marker.

import type { Message } from '../cell/outbox.js';
import type { Activation } from './activation.js';
import { areSame, Fields } from './fields.js';
import type { StoredReminder } from './record.js';
import { type Failure, Mode, type Turn } from './turn.js';

/** Past this many held back, no guarded turn starts until they are through. */
export const HELD_BACK_MAX = 64;

/** Changes other than to fields, since the last snapshot. */
export class Staged {
  /** `null` deletes. */
  readonly reminders = new Map<string, StoredReminder | null>();
  readonly messages: Message[] = [];
  isCleared = false;
  revision = 0;
}

/** A save, or the end of a turn. */
type Pending = Turn | ((failure: Failure | undefined) => void);

export class Journal extends Fields {
  staged: Staged | undefined = undefined;
  heldBack: Pending[] | undefined = undefined;
  readonly #activation: Activation;

  constructor(activation: Activation) {
    super(activation);
    this.#activation = activation;
  }

  stage(): Staged {
    this.staged ??= new Staged();
    this.staged.revision += 1;
    return this.staged;
  }

  /** Something to compare, to learn whether anything has changed. */
  mark(): unknown[] {
    try {
      return [...this.read(), this.staged, this.staged?.revision, this.snapshot];
    } catch {
      return [{}];
    }
  }

  isAt(mark: unknown[]): boolean {
    return areSame(this.mark(), mark);
  }

  /** `isBrief` says that the turn never awaited, so nothing ran beside it. */
  endTurn(turn: Turn, failure: Failure | undefined, isBrief: boolean): void {
    const mustUndo = failure !== undefined && turn.isUndoable;
    if (turn.isReadOnly || this.#mayLeaveUnsaved(turn, mustUndo)) {
      // It changed nothing, but may have seen what a finished turn has yet to save.
      const hasSeenUnsaved = this.heldBack?.some((each) => typeof each !== 'function');
      if (hasSeenUnsaved) this.#holdBack(turn, failure);
      else this.#complete(turn, failure, mustUndo, isBrief);
      if (!turn.isReadOnly) this.#releaseHeldBack();
    } else if (mustUndo) {
      const isUndone = this.#undo(turn, isBrief);
      this.#complete(turn, failure, true, false);
      if (isUndone) this.#releaseHeldBack();
      else this.#activation.abandon();
    } else if (this.#guardCount === 0 || this.#ownsAllChanges(turn, isBrief)) {
      const refusal = this.#takeOrUndo(turn, isBrief);
      this.#complete(turn, refusal ?? failure, refusal !== undefined, isBrief);
      this.#finishHeldBack(refusal);
    } else this.#holdBack(turn, failure);
  }

  /** Calls back when the changes so far are in the next commit. */
  checkpoint(turn: Turn | undefined, done: (failure: Failure | undefined) => void): void {
    const { mailbox, isInLastHook } = this.#activation;
    if (turn?.isRunning && turn.isGuarded && mailbox !== undefined) {
      turn.isGuarded = false;
      mailbox.guardCount -= 1;
    }
    // The last hook may well be waiting for the very work that asks.
    const isAside = !(turn?.isRunning && turn.mode !== Mode.background) && !isInLastHook;
    if (this.#guardCount > 0 || (isAside && (mailbox?.exclusiveCount ?? 0) > 0)) {
      this.heldBack ??= [];
      this.heldBack.push(done);
      return;
    }
    const refusal = this.#takeOrUndo(turn);
    done(refusal);
    this.#finishHeldBack(refusal);
  }

  /** The activation has closed. */
  close(hint: string | undefined): void {
    const failure = { error: this.#activation.deactivatedError() };
    for (const each of this.heldBack?.splice(0) ?? []) {
      if (typeof each === 'function') each(failure);
      else each.drop(true, hint);
    }
  }

  get #guardCount(): number {
    return this.#activation.mailbox?.guardCount ?? 0;
  }

  /** No running turn needs its changes kept together. */
  get #isClear(): boolean {
    return this.#guardCount + (this.#activation.mailbox?.exclusiveCount ?? 0) === 0;
  }

  #isClean(mark: unknown[]): boolean {
    return areSame(mark, [...this.snapshot, undefined, undefined, this.snapshot]);
  }

  /** Whether the turn changed nothing, and a snapshot now could take half of other work. */
  #mayLeaveUnsaved(turn: Turn, mustUndo: boolean): boolean {
    const before = turn.notes?.isEntangled ? undefined : turn.notes?.stateBefore;
    return before !== undefined && (mustUndo || !this.#isClear) && this.isAt(before);
  }

  /** Whether all that is unsaved was changed by the turn before its first await. */
  #ownsAllChanges({ notes }: Turn, isBrief: boolean): boolean {
    if (notes?.stateBefore === undefined || !this.#isClean(notes.stateBefore)) return false;
    return isBrief || (!notes.isEntangled && this.isAt(notes.stateAtAwait ?? []));
  }

  #holdBack(turn: Turn, failure: Failure | undefined): void {
    turn.note().failure = failure;
    this.heldBack ??= [];
    this.heldBack.push(turn);
  }

  #releaseHeldBack(): void {
    if (this.heldBack !== undefined && this.#isClear)
      this.#finishHeldBack(this.#takeOrUndo(undefined));
  }

  #finishHeldBack(refusal: Failure | undefined): void {
    const { heldBack } = this;
    this.heldBack = undefined;
    if (heldBack !== undefined) {
      for (const each of heldBack) {
        if (typeof each === 'function') each(refusal);
        else this.#complete(each, refusal ?? each.notes?.failure, refusal !== undefined, false);
      }
    }
    if (refusal?.spoils) this.#activation.abandon();
  }

  #complete(turn: Turn, failure: Failure | undefined, isUndone: boolean, isBrief: boolean): void {
    const afterwards = turn.notes?.afterwards;
    if (afterwards !== undefined) for (const tell of afterwards.splice(0)) tell(!isUndone);
    turn.complete(failure, isBrief);
  }

  /** Returns why the changes could not be taken, if so. They are then put back. */
  #takeOrUndo(turn: Turn | undefined, isBrief = false): Failure | undefined {
    const { staged } = this;
    const activation = this.#activation;
    try {
      if (staged !== undefined) activation.parts?.reminders?.checkSize(staged.reminders);
      if (this.take(staged?.isCleared === true)) activation.cell.changed();
    } catch (error) {
      return { error, spoils: !this.#undo(turn, isBrief) };
    }
    if (staged === undefined) return undefined;
    this.staged = undefined;
    for (const message of staged.messages) activation.cell.openOutbox().add(message);
    if (staged.reminders.size > 0) activation.parts?.reminders?.adopt(staged.reminders);
    return undefined;
  }

  /** Whether other work has unsaved writes, so that a clean state may be the sum of two changes. */
  #mayHaveCanceled(turn: Turn | undefined, isBrief: boolean): boolean {
    const { isEntangled, hasWritten, stateBefore } = turn?.notes ?? {};
    if (isEntangled || this.heldBack !== undefined) return true;
    const beganOnUnsaved = stateBefore?.at(-1) === this.snapshot && !this.#isClean(stateBefore);
    if (beganOnUnsaved && (isBrief || hasWritten)) return true;
    return [...(this.#activation.mailbox?.suspended ?? [])].some(({ notes }) => notes?.hasWritten);
  }

  /** Returns false, and does nothing, if that could erase the changes of other work too. */
  #undo(turn: Turn | undefined, isBrief: boolean): boolean {
    if (this.#isClean(this.mark()) && !this.#mayHaveCanceled(turn, isBrief)) return true;
    const { mailbox, parts } = this.#activation;
    const isOwnCounted = turn?.isRunning && !turn.isReadOnly;
    const othersCount =
      (mailbox?.writerCount ?? 0) + (parts?.background?.startedCount ?? 0) - (isOwnCounted ? 1 : 0);
    const isShared = othersCount > 0 || this.heldBack !== undefined;
    if (isShared && !(turn && this.#ownsAllChanges(turn, isBrief))) return false;
    this.staged = undefined;
    this.revert();
    return true;
  }
}
