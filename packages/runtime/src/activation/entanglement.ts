// Changes are found by comparing, so the changes of two overlapping turns can cancel and look like
// none. This looks at a grain's state around each continuation of such a turn, and marks the turn
// once both it and other work have written. Its changes can then no longer be told from theirs.

import { type AsyncHook, createHook } from 'node:async_hooks';
import { areSame } from './fields.js';
import type { Turn } from './turn.js';

/** Each look encodes the state, so a turn that needs more is taken to be entangled. */
const LOOKS_MAX = 400;

interface Trace {
  last: unknown[];
  hasWritten: boolean;
  haveOthersWritten: boolean;
  lookCount: number;
}

export class Entanglements {
  readonly #traces = new Map<Turn, Trace>();
  readonly #hook: AsyncHook;
  #isOn = false;

  /** `current` gives the turn that a continuation belongs to. */
  constructor(current: () => Turn | undefined) {
    this.#hook = createHook({
      before: () => this.#look(current(), 'haveOthersWritten'),
      after: () => this.#look(current(), 'hasWritten'),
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
    const hasWritten = !areSame(stateBefore, last);
    this.#traces.set(turn, { last, hasWritten, haveOthersWritten: false, lookCount: 0 });
  }

  hasWritten(turn: Turn): boolean {
    return turn.notes?.isEntangled === true || this.#traces.get(turn)?.hasWritten === true;
  }

  forget(turn: Turn): void {
    this.#traces.delete(turn);
  }

  #look(turn: Turn | undefined, blamed: 'hasWritten' | 'haveOthersWritten'): void {
    const trace = turn && this.#traces.get(turn);
    if (!turn || !trace) return;
    const state = turn.activation.journal.mark();
    if (!areSame(state, trace.last)) trace[blamed] = true;
    trace.last = state;
    if (++trace.lookCount < LOOKS_MAX && !(trace.hasWritten && trace.haveOthersWritten)) return;
    turn.note().isEntangled = true;
    this.forget(turn);
  }
}
