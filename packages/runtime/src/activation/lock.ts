// A transaction's whole stay at a grain is one open turn, which overlaps no other. So nothing else
// runs or is saved, a stop waits for it, and an abort is an undo. Its calls have a runner of their own.

import { type CommitOperation, cleanly, ignore } from '#core';
import { sizeOf } from '../commit/batch.js';
import { type Commit, tooLargeError } from '../commit/gate.js';
import type { GrainLock, LockEvents, Notes, Waiter } from '../locking.js';
import { withIntent } from '../record/annex.js';
import type { OpenRecord } from '../record/open-record.js';
import { type GrainState, UNSTORABLE } from '../state/grain-state.js';
import { Runner, type RunnerGrain } from '../turns/runner.js';
import { Mode, Turn } from '../turns/turn.js';
import type { Instance } from './instance.js';
import type { GrainSilo, Receiver } from './parts.js';

const WAKE_TIMEOUT_MS = 5_000;
const TRACKED = { tracksTurns: true };

class LockTurn extends Turn {
  readonly #lock: Lock;

  constructor(lock: Lock, events: LockEvents) {
    super(Mode.alone);
    this.#lock = lock;
    this.isOnce = true;
    this.notes = { isEndless: true, lock: events };
  }

  override get label(): string {
    return `a transaction on ${this.#lock.record.label}`;
  }

  /** It goes on, as a method that awaits does, until it is released. */
  override run(): void {
    this.method = 'awaiting';
    this.hasAwaited = true;
    this.notes?.lock?.onHeld();
  }

  override drop(hint: string | undefined): void {
    this.#lock.onDropped(hint);
  }
}

export class Lock implements GrainLock, RunnerGrain {
  turn: Turn;
  /** Its state may look as it was saved, and its instance must go all the same. */
  isSpoilt = false;
  hasRunWriter = false;
  readonly silo: GrainSilo;
  readonly record: OpenRecord;
  readonly state: GrainState;
  readonly #grain: Receiver;
  readonly #events: LockEvents;
  #runner: Runner | undefined;
  /** The commit that is held back, and the body that the record has without it. */
  #prepared: [commit: Commit, before: Uint8Array] | undefined;
  #isOver = false;

  constructor(grain: Receiver, events: LockEvents) {
    this.silo = grain.silo;
    this.record = grain.record;
    this.state = grain.state;
    this.#grain = grain;
    this.#events = events;
    this.turn = new LockTurn(this, events);
    grain.enqueue(this.turn);
  }

  get instance(): Instance {
    return this.#grain.instance;
  }

  /** Code that outlives its turn must still be known as the transaction's. */
  get type(): RunnerGrain['type'] {
    return TRACKED;
  }

  get runner(): Runner {
    this.#runner ??= new Runner(this);
    return this.#runner;
  }

  get isOpen(): boolean {
    return this.record.isOpen;
  }

  get hasBackgroundWork(): boolean {
    return Boolean(this.instance.extras?.background?.count);
  }

  get notes(): Notes {
    return this.silo.annexes.of(this.record);
  }

  onUndo(): void {
    this.isSpoilt = true;
  }

  onChange(): void {}

  onIdle(): void {}

  standBack(): void {
    if (!this.#grain.runner.mailbox.isStalledBy(this.turn)) return;
    this.turn.owner?.withdraw(this.turn);
    this.turn = new LockTurn(this, this.#events);
    this.#grain.enqueue(this.turn);
  }

  isChanged(): boolean {
    if (!this.hasRunWriter) return false;
    const mark = this.state.mark();
    if (mark === UNSTORABLE) this.state.fields.read();
    const isChanged = !this.state.isSaved(mark);
    // A later call may put the state back, but not all that the instance has made of it.
    this.isSpoilt ||= isChanged;
    return isChanged;
  }

  save(): void {
    this.state.save();
  }

  /** It does save, so that no kind of change needs a second way to be put in a commit. */
  prepare(note: unknown, waiter: Waiter): Commit {
    const { record, silo } = this;
    const { gate } = record;
    const first = record.sealAsWorking();
    this.state.save();
    const second = gate.holdBack(gate.seal());
    const carrier = first.operation as CommitOperation;
    const before = carrier.body as Uint8Array;
    const body = withIntent(before, note, second.operation as CommitOperation);
    const sizeBytes = sizeOf(carrier) - before.length + body.length;
    this.#prepared = [second, before];
    if (sizeBytes > silo.commits.operationBytesMax)
      throw tooLargeError(sizeBytes, silo.commits.operationBytesMax);
    carrier.body = body;
    first.seeksCompany = true;
    first.add(waiter);
    return first;
  }

  whenDurable(waiter: Waiter): void {
    this.record.gate.holdSealed(waiter);
  }

  release(): void {
    if (!this.#end()) return;
    const { turn } = this;
    if (this.#prepared !== undefined) this.record.gate.letGo(this.#prepared[0]);
    turn.fate = 'answer';
    if (turn.phase === 'queued') turn.owner?.withdraw(turn);
    else (turn.owner as Runner).end(turn, undefined, undefined, false);
  }

  undo(): void {
    const { turn } = this;
    if (this.#prepared !== undefined) {
      if (this.#end()) void this.#revert(...this.#prepared);
    } else if (!turn.isRunning || !this.#mustUndo()) this.release();
    else if (this.#end()) turn.owner?.abandon([turn], this.record.deactivatedError());
  }

  onDropped(hint: string | undefined): void {
    // An undo takes nothing that is saved, and every answer still waits behind the held commit.
    if (this.#prepared !== undefined && this.record.isOpen) return;
    if (this.#isOver) return;
    this.#events.onLost(hint);
    this.#end();
  }

  #end(): boolean {
    if (this.#isOver) return false;
    this.#isOver = true;
    if (this.#isAtWork) this.#runner?.close(undefined);
    return true;
  }

  get #isAtWork(): boolean {
    const mailbox = this.#runner?.mailbox;
    return mailbox !== undefined && mailbox.runningCount + mailbox.waitingCount > 0;
  }

  #mustUndo(): boolean {
    if (this.isSpoilt) return true;
    if (!this.hasRunWriter) return false;
    const { mailbox } = this.#grain.runner;
    // A subscription that was waiting for its next item may have seen changes that cancel.
    const isWatched = mailbox.runningCount > 1 || mailbox.isSaveWaiting;
    return this.#isAtWork || isWatched || !this.state.isSaved();
  }

  /** Memory is ahead of the store, so the whole activation goes, and a new one is loaded. */
  async #revert(commit: Commit, before: Uint8Array): Promise<void> {
    const { record, silo, instance } = this;
    instance.end();
    if (record.isOpen && this.#grain.type.hasHook('onDeactivate', instance.object)) {
      await cleanly(() => instance.runLastHook('undo', new AbortController())).catch(
        (err: unknown) => {
          silo.log.error({ err, grain: record.id }, 'onDeactivate threw.');
        },
      );
    }
    const wasServing = record.isServing;
    await record.revert(commit, before);
    if (wasServing) silo.caller.wake(record.typeName, record.key, WAKE_TIMEOUT_MS).catch(ignore);
  }
}
