// Finds a moment at which no writer that overlaps reads is under way, so that a watch sees no turn
// half done. It waits for one, then makes one by holding new calls back, and at last does without.

import { ignore, type Timer } from '#core';
import { Mode, makeTurn, type Turn } from '../turns/turn.js';
import type { GrainParts } from './parts.js';

const WAIT_MS = 100;
const HOLD_MS = 400;
/** A hold that fails has met turns that are long, or that need the calls it holds. */
const DO_WITHOUT_MS = 10_000;

export class Lull {
  readonly #grain: GrainParts;
  readonly #onPhase: () => void;
  #timer: Timer | undefined;
  /** Never ready, so no call that came after it starts. */
  #barrier: Turn | undefined;
  #doesWithoutUntil = -Infinity;

  constructor(grain: GrainParts, onPhase: () => void) {
    this.#grain = grain;
    this.#onPhase = onPhase;
  }

  /** Whether a turn that was ahead in the mailbox has started, and is worth waiting for. */
  get isPast(): boolean {
    return this.#isRunning(Mode.reentrant);
  }

  /** Whether to go ahead. If not, ask again when a turn ends, or at `onPhase`. */
  seek(): boolean {
    // Nothing holds back a turn that interleaves, so those are only waited for.
    const isQuiet =
      !this.isPast && (this.#barrier !== undefined || !this.#isRunning(Mode.interleave));
    if (isQuiet) this.end();
    else this.#timer ??= this.#grain.silo.systemClock.after(WAIT_MS, () => this.#hold());
    return isQuiet;
  }

  end(): void {
    this.#timer?.cancel();
    if (this.#barrier?.phase === 'queued') this.#barrier.owner?.withdraw(this.#barrier);
    this.#timer = this.#barrier = undefined;
  }

  #isRunning(mode: Mode): boolean {
    const { runner, silo } = this.#grain;
    const { writerCount, suspended = [] } = runner.mailbox;
    if (writerCount === 0 || silo.systemClock.monotonic() < this.#doesWithoutUntil) return false;
    for (const turn of suspended) {
      if (turn.isWriter && turn.mode === mode && !turn.notes?.isEndless) return true;
    }
    return false;
  }

  #hold(): void {
    const { record, silo } = this.#grain;
    const label = `${record.label}.watch`;
    this.#barrier = makeTurn(Mode.reader, { label, run: ignore, isReady: false });
    this.#grain.enqueue(this.#barrier, true);
    this.#timer = silo.systemClock.after(HOLD_MS, () => {
      this.#doesWithoutUntil = silo.systemClock.monotonic() + DO_WITHOUT_MS;
      this.end();
      this.#onPhase();
    });
    this.#onPhase();
  }
}
