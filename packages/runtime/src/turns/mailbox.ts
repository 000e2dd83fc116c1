// The turns that wait and the turns that run, and the one predicate that says which may start.
// Turns start in the order that they came, except that an interleaving one passes those that wait,
// and a hook goes before all. None passes a transaction's lock that waits only for such turns.

import { Queue } from './queue.js';
import { Mode, type Turn } from './turn.js';

const WITHDRAWN_COUNT_MIN = 1_024;

export class Mailbox {
  waitingCount = 0;
  runningCount = 0;
  /** Running turns that may change state, and background work. */
  writerCount = 0;
  writerStarts = 0;
  openCount = 0;
  /** Methods that have just returned a promise, and may or may not have awaited. */
  undecidedCount = 0;
  /** The running turns that have outlasted their start, and the background work. */
  suspended: Set<Turn> | undefined = undefined;
  /** While the activation stops, only turns up to this number may start. */
  admitsUpTo: number | undefined = undefined;
  /** And of those, only one that would overlap a running turn. */
  admitsOnlyOverlap = false;
  lastSequence = 0;
  /** A transaction holds the grain. */
  isLocked = false;
  /** While a save waits for open turns, keyed calls, messages and ticks after this one are held. */
  #holdsAfter: number | undefined = undefined;
  /** Held turns stand aside, with the later calls of their callers. True for one that interleaves. */
  #held: { turns: Queue; callers: Map<unknown, boolean> } | undefined = undefined;
  #isHookRunning = false;
  /** Running turns that are exclusive, or hooks. */
  #exclusiveCount = 0;
  #readerCount = 0;
  #withdrawnCount = 0;
  readonly #plain = new Queue();
  #express: Queue | undefined = undefined;
  #hooks: Queue | undefined = undefined;

  get isSaveWaiting(): boolean {
    return this.#holdsAfter !== undefined;
  }

  add(turn: Turn): void {
    turn.sequence = ++this.lastSequence;
    this.#admit(turn).push(turn);
  }

  /** Puts a turn before those that wait. It keeps its sequence number, which is 0 if it is new. */
  putBack(turn: Turn): void {
    this.#admit(turn).unshift(turn);
  }

  take(turn: Turn): void {
    turn.phase = 'new';
    this.waitingCount -= 1;
  }

  /** Takes out a turn that will never start. Behind a long turn, such would pile up. */
  withdraw(turn: Turn): void {
    this.take(turn);
    if (++this.#withdrawnCount < WITHDRAWN_COUNT_MIN + this.waitingCount) return;
    this.#withdrawnCount = 0;
    this.#plain.waiting();
  }

  holdAfter(sequence: number | undefined): void {
    const held = this.#held?.turns.waiting() ?? [];
    this.#holdsAfter = sequence;
    this.#held = undefined;
    for (const turn of held.sort((a, b) => b.sequence - a.sequence))
      this.#queueOf(turn).unshift(turn);
  }

  /** The next turn to start, if any may. */
  pick(): Turn | undefined {
    if (this.undecidedCount > 0) return undefined;
    const hook = this.#hooks?.peek();
    if (hook !== undefined) return this.runningCount === 0 ? hook : undefined;
    if (this.#holdsAfter !== undefined) this.#setHeldAside(this.#holdsAfter);
    const [plain, express] = [this.#plain.peek(), this.#express?.peek()];
    const isFirst =
      plain !== undefined && (express === undefined || plain.sequence < express.sequence);
    if (isFirst && this.#mayStart(plain)) return plain;
    if (isFirst && this.isStalledBy(plain) && this.admitsUpTo === undefined) return undefined;
    return express !== undefined && this.#mayStart(express) ? express : undefined;
  }

  /** Whether it is a lock that is next, and waits only for turns that would let others overlap. */
  isStalledBy(turn: Turn): boolean {
    const isNext = turn.mode === Mode.alone && turn === this.#plain.peek();
    return isNext && this.runningCount > 0 && this.#exclusiveCount === 0;
  }

  /** The running turns that keep this one from starting, saving or being answered. */
  blockersOf(turn: Turn): Turn[] {
    const running = [...(this.suspended ?? [])].filter(({ mode }) => mode !== Mode.background);
    const open = running.filter(({ isOpen }) => isOpen);
    if (turn.phase !== 'queued') return turn.notes?.isUnsaved ? open : [];
    if (turn.mode === Mode.alone) return running.filter((it) => !isSubscription(it));
    const first = turn.mode === Mode.interleave ? turn : (this.#plain.peek() ?? turn);
    if (this.#mayOverlap(turn) && this.#mayOverlap(first)) return [];
    const blockers = running.filter(({ mode }) => mode !== Mode.interleave);
    return blockers.some(({ notes }) => notes?.isUnsaved) ? [...blockers, ...open] : blockers;
  }

  keepsOthersWaiting({ mode, isOpen }: Turn): boolean {
    const blocks = mode !== Mode.interleave || this.#plain.peek()?.mode === Mode.alone;
    return (blocks && this.waitingCount > 0) || (isOpen && this.isSaveWaiting);
  }

  /** Whether writers other than this running turn may have unsaved changes. */
  hasWritersBeside(turn: Turn): boolean {
    return this.writerCount > (turn.isWriter ? 1 : 0) || this.isSaveWaiting;
  }

  /** `isAside` is for a save from outside any turn. */
  maySave(isAside: boolean): boolean {
    return this.openCount + this.undecidedCount === 0 && !(isAside && this.#exclusiveCount > 0);
  }

  /** `step` is 1 as a turn or background work starts, and -1 as it ends. */
  count(turn: Turn, step: 1 | -1): void {
    const { mode } = turn;
    turn.phase = step === 1 ? 'running' : 'ended';
    if (mode !== Mode.background) this.runningCount += step;
    if (mode === Mode.alone) this.isLocked = step === 1;
    if (mode === Mode.exclusive || mode === Mode.hook || mode === Mode.alone)
      this.#exclusiveCount += step;
    else if (mode === Mode.reader) this.#readerCount += step;
    if (mode === Mode.hook) this.#isHookRunning = step === 1;
    if (turn.isWriter) this.writerCount += step;
    if (turn.isWriter && step === 1) this.writerStarts += 1;
    if (turn.isOnce || turn.isOpen) this.setOpen(turn, step === 1);
  }

  setOpen(turn: Turn, isOpen: boolean): void {
    if (turn.isOpen !== isOpen) this.openCount += isOpen ? 1 : -1;
    turn.isOpen = isOpen;
  }

  /** Empties the mailbox, and returns what waited, in order. */
  takeAll(): Turn[] {
    this.holdAfter(undefined);
    const turns = [this.#plain, this.#express, this.#hooks].flatMap((it) => it?.waiting() ?? []);
    for (const turn of turns) this.take(turn);
    return turns.sort((a, b) => a.sequence - b.sequence);
  }

  #admit(turn: Turn): Queue {
    turn.phase = 'queued';
    this.waitingCount += 1;
    return this.#queueOf(turn);
  }

  #queueOf(turn: Turn): Queue {
    if (turn.mode === Mode.hook) {
      this.#hooks ??= new Queue();
      return this.#hooks;
    }
    if (turn.mode !== Mode.interleave) return this.#plain;
    this.#express ??= new Queue();
    return this.#express;
  }

  #setHeldAside(holdsAfter: number): void {
    if (this.openCount === 0) this.holdAfter(holdsAfter);
    for (const queue of this.openCount === 0 ? [] : [this.#express, this.#plain]) {
      const isExpress = queue === this.#express;
      for (let turn = queue?.peek(); turn !== undefined; turn = queue?.peek()) {
        const isAhead = this.#held?.callers.get(turn.caller);
        const follows = isAhead === true || (isAhead === false && !isExpress);
        if (!follows && !(turn.isOnce && turn.sequence > holdsAfter)) break;
        this.#held ??= { turns: new Queue(), callers: new Map() };
        this.#held.turns.push(queue?.shift() as Turn);
        if (turn.caller !== undefined) this.#held.callers.set(turn.caller, isExpress || !!isAhead);
      }
    }
  }

  #mayStart(turn: Turn): boolean {
    const { sequence } = turn;
    if (sequence > (this.admitsUpTo ?? sequence)) return false;
    if (this.admitsOnlyOverlap && sequence > 0 && this.runningCount === 0) return false;
    return turn.isReady && this.#mayOverlap(turn);
  }

  #mayOverlap({ mode }: Turn): boolean {
    if (mode === Mode.exclusive) return this.#exclusiveCount + this.#readerCount === 0;
    if (mode === Mode.interleave) return !this.#isHookRunning && !this.isLocked;
    if (mode !== Mode.alone || this.#exclusiveCount > 0) return this.#exclusiveCount === 0;
    return this.runningCount === 0 || [...(this.suspended ?? [])].every(isNoObstacle);
  }
}

/** Its next item may never come, so a lock does not wait for it. */
function isSubscription({ mode, notes }: Turn): boolean {
  return mode === Mode.interleave && notes?.isEndless === true;
}

function isNoObstacle(turn: Turn): boolean {
  return turn.mode === Mode.background || isSubscription(turn);
}
