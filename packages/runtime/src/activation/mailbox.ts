// The turns that wait and the turns that run, and the one predicate that says which may start.
// Turns start in the order that they came, except that an interleaving one passes those that wait.

import { Mode, type Turn } from './turn.js';

class Queue {
  first: Turn | undefined = undefined;
  last: Turn | undefined = undefined;

  push(turn: Turn): void {
    if (this.last === undefined) this.first = turn;
    else this.last.next = turn;
    this.last = turn;
  }

  /** The first that still waits. Those that were taken out are dropped on the way. */
  peek(): Turn | undefined {
    while (this.first !== undefined && !this.first.isQueued) {
      const gone: Turn = this.first;
      this.first = gone.next;
      gone.next = undefined;
    }
    if (this.first === undefined) this.last = undefined;
    return this.first;
  }

  waiting(): Turn[] {
    const turns: Turn[] = [];
    for (let turn = this.first; turn !== undefined; turn = turn.next) {
      if (turn.isQueued) turns.push(turn);
    }
    return turns;
  }

  compact(): void {
    const turns = this.waiting();
    this.first = this.last = undefined;
    for (const turn of turns) {
      turn.next = undefined;
      this.push(turn);
    }
  }
}

const CANCELED_COUNT_MIN = 1_024;

export class Mailbox extends Queue {
  waitingCount = 0;
  runningCount = 0;
  /** Running turns that are exclusive, or hooks. */
  exclusiveCount = 0;
  /** Running turns that may change state. */
  writerCount = 0;
  guardCount = 0;
  isHookRunning = false;
  /** The running turns that have awaited. */
  suspended: Set<Turn> | undefined = undefined;
  /** A suspended turn that is not followed across its awaits. It has the grain to itself. */
  untracked: Turn | undefined = undefined;
  /** While the activation stops, turns up to this one may still start. */
  admitsUpTo = Infinity;
  lastSequence = 0;
  #readerCount = 0;
  #canceledCount = 0;
  /** Interleaving turns, and those that wind the activation up. */
  #express: Queue | undefined = undefined;

  add(turn: Turn): void {
    turn.sequence = ++this.lastSequence;
    turn.isQueued = true;
    this.waitingCount += 1;
    if (turn.mode !== Mode.interleave && !turn.notes?.isWindingUp) this.push(turn);
    else {
      this.#express ??= new Queue();
      this.#express.push(turn);
    }
  }

  take(turn: Turn): void {
    turn.isQueued = false;
    this.waitingCount -= 1;
  }

  /** Takes out a turn that will never start. Behind a long turn, such would pile up. */
  cancel(turn: Turn): void {
    this.take(turn);
    if (++this.#canceledCount < CANCELED_COUNT_MIN + this.waitingCount) return;
    this.#canceledCount = 0;
    this.compact();
  }

  /** The next turn to start, if any may. */
  pick(): Turn | undefined {
    const first = this.peek();
    const plain = first !== undefined && this.#isAdmitted(first) ? first : undefined;
    if (this.#express?.peek() === undefined) return plain;
    const express =
      this.admitsUpTo === Infinity
        ? [this.#express.first as Turn].find((turn) => this.#isAdmitted(turn))
        : this.#express.waiting().find((turn) => this.#isAdmitted(turn));
    if (plain === undefined || express === undefined) return plain ?? express;
    return plain.sequence < express.sequence ? plain : express;
  }

  mayOverlapRunning({ mode }: Turn): boolean {
    if (mode === Mode.exclusive) return this.exclusiveCount + this.#readerCount === 0;
    if (mode === Mode.interleave) return !this.isHookRunning;
    if (mode === Mode.hook) return this.runningCount === 0;
    return this.exclusiveCount === 0;
  }

  /** `step` is 1 as the turn starts, and -1 as it ends. */
  count(turn: Turn, step: 1 | -1): void {
    const { mode } = turn;
    turn.isRunning = step === 1;
    this.runningCount += step;
    if (mode === Mode.exclusive || mode === Mode.hook) this.exclusiveCount += step;
    else if (mode === Mode.reader) this.#readerCount += step;
    if (mode === Mode.hook) this.isHookRunning = step === 1;
    if (!turn.isReadOnly) this.writerCount += step;
    if (turn.isGuarded) this.guardCount += step;
  }

  /** Empties the mailbox, and returns what waited, in order. */
  takeAll(): Turn[] {
    const turns = [...this.waiting(), ...(this.#express?.waiting() ?? [])];
    for (const turn of turns) this.take(turn);
    return turns.sort((a, b) => a.sequence - b.sequence);
  }

  #isAdmitted(turn: Turn): boolean {
    const isWelcome = turn.sequence <= this.admitsUpTo || turn.notes?.isWindingUp === true;
    return isWelcome && turn.isReady && this.mayOverlapRunning(turn);
  }
}
