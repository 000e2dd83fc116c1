// Changes are found by comparing, so the changes of two overlapping turns can cancel and look like
// none. This looks at a grain's state as it passes between such a turn and other work, and marks
// the turn once both have written. Its changes can then no longer be told from theirs.

import { type AsyncHook, createHook } from 'node:async_hooks';
import type { Activation } from './activation.js';
import { areSame } from './fields.js';
import type { Turn } from './turn.js';

/**
 * Looking around each continuation also catches writers that no hook tells of. Each look encodes
 * the state, so past both of these it looks only when other work of the grain is seen to run.
 */
const EAGER_LOOKS = 32;
const EAGER_BYTES = 4 * 1024 * 1024;

interface Trace {
  last: unknown[];
  haveOthersWritten: boolean;
  lookCount: number;
  encodedBytes: number;
}

export class Entanglements {
  readonly #traces = new Map<Turn, Trace>();
  /** The watched turn that has had each grain to itself since the last look. */
  readonly #holders = new Map<Activation, Turn>();
  readonly #hook: AsyncHook;
  #isOn = false;

  /** `current` gives the turn that a continuation belongs to. */
  constructor(current: () => Turn | undefined) {
    this.#hook = createHook({
      before: () => this.enter(current()),
      after: () => this.#leave(current()),
    });
  }

  /** Call before a turn that may need watching starts: hooks miss the promises made before them. */
  prepare(): void {
    if (!this.#isOn) this.#hook.enable();
    this.#isOn = true;
  }

  /** Hooks slow every promise in the process. */
  restIfUnused(): void {
    if (!this.#isOn || this.#traces.size > 0) return;
    this.#hook.disable();
    this.#isOn = false;
  }

  /** For a turn that has reached its first await. */
  watch(turn: Turn, stateBefore: unknown[], last: unknown[]): void {
    turn.note().hasWritten = !areSame(stateBefore, last);
    this.#traces.set(turn, { last, haveOthersWritten: false, lookCount: 0, encodedBytes: 0 });
  }

  /** Code of this turn, watched or not, is about to run. */
  enter(turn: Turn | undefined): void {
    if (this.#traces.size === 0 || !turn || this.#holders.get(turn.activation) === turn) return;
    this.#release(turn.activation);
    this.#look(turn, false);
    if (this.#traces.has(turn)) this.#holders.set(turn.activation, turn);
  }

  /** For any suspended turn that ends. The notes of its grain's turns are then up to date. */
  forget(turn: Turn): void {
    if (this.#traces.size === 0) return;
    this.#release(turn.activation);
    if (turn.notes?.hasWritten) this.#look(turn, false);
    this.#traces.delete(turn);
  }

  #leave(turn: Turn | undefined): void {
    const trace = turn && this.#traces.get(turn);
    if (!turn || !trace) return;
    const isCheap = trace.lookCount < EAGER_LOOKS || trace.encodedBytes < EAGER_BYTES;
    // An untracked turn is never seen to run.
    if (isCheap || turn.activation.mailbox?.untracked) this.#release(turn.activation);
  }

  #release(activation: Activation): void {
    const holder = this.#holders.get(activation);
    if (!holder) return;
    this.#holders.delete(activation);
    this.#look(holder, true);
  }

  #look(turn: Turn, isOwn: boolean): void {
    const trace = this.#traces.get(turn);
    if (!trace) return;
    const state = turn.activation.journal.mark();
    const isSame = areSame(state, trace.last);
    trace.last = state;
    trace.lookCount += 1;
    for (const value of state) if (value instanceof Uint8Array) trace.encodedBytes += value.length;
    if (isSame) return;
    const notes = turn.note();
    if (isOwn) notes.hasWritten = true;
    else trace.haveOthersWritten = true;
    if (!notes.hasWritten || !trace.haveOthersWritten) return;
    notes.isEntangled = true;
    this.#traces.delete(turn);
  }
}
