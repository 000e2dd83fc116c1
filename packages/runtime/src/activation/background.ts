// Long work that runs beside a grain's turns, and belongs to its activation.

import { ignore } from '#core';
import type { Activation } from './activation.js';
import { Mode, TaskTurn, type Turn } from './turn.js';

interface Work {
  scope: Turn;
  ended: Promise<void>;
}

export class Background {
  /** Those that have begun to run, and so may have changed state. */
  startedCount = 0;
  readonly #activation: Activation;
  readonly #works = new Map<string, Work>();

  constructor(activation: Activation) {
    this.#activation = activation;
  }

  get count(): number {
    return this.#works.size;
  }

  /** Whether any has a call that is not yet answered. */
  get isCalling(): boolean {
    return [...this.#works.values()].some(({ scope }) => scope.outgoing?.size);
  }

  start(name: string, work: (signal: AbortSignal) => unknown): boolean {
    const activation = this.#activation;
    if (this.#works.has(name) || !activation.cell.isServing) return false;
    const scope: Turn = new TaskTurn(activation, Mode.background, {
      label: `background(${JSON.stringify(name)})`,
      run: () => work(scope.aborter.signal),
    });
    const turn = activation.currentTurn();
    const ended = new Promise<void>((resolve) => {
      const end = (): void => {
        this.#works.delete(name);
        resolve();
      };
      // It may have outside effects, so it waits until the turn that asked for it is durable.
      const begin = (stands: boolean): void => {
        if (!stands) end();
        else activation.gate({ onDurable: () => void this.#run(scope, end), onLost: end });
      };
      if (turn?.isRunning && turn.mode !== Mode.background) {
        turn.note().afterwards = [...(turn.notes?.afterwards ?? []), begin];
      } else queueMicrotask(() => begin(true));
    });
    this.#works.set(name, { scope, ended });
    return true;
  }

  stop(name: string): boolean {
    this.#works.get(name)?.scope.aborter.abort(undefined);
    return this.#works.has(name);
  }

  /** Resolves when all have ended. */
  abortAll(): Promise<unknown> {
    const works = [...this.#works.values()];
    for (const { scope } of works) scope.aborter.abort(undefined);
    return Promise.all(works.map(({ ended }) => ended));
  }

  /** Their saves reject from now on. */
  abandonAll(): void {
    for (const { scope } of this.#works.values()) scope.note().isAbandoned = true;
  }

  async #run(scope: Turn, end: () => void): Promise<void> {
    const { scheduler, cell, journal } = this.#activation;
    const { signal } = scope.aborter;
    // Out of the stack of the commit, or turn, that let it start.
    await undefined;
    if (signal.aborted) return end();
    scope.isRunning = true;
    this.startedCount += 1;
    scheduler.trackedCount += 1;
    try {
      await scheduler.execute(scope, true);
    } catch (err) {
      const isAbort = err === signal.reason || (err as Error | undefined)?.name === 'AbortError';
      if (!(signal.aborted && isAbort) && cell.isOpen) {
        cell.host.log.error({ err, grain: cell.id }, `${scope.label} threw, and has stopped.`);
      }
    }
    scope.isRunning = false;
    this.startedCount -= 1;
    scheduler.trackedCount -= 1;
    cell.activeAt = cell.host.clock.now();
    if (cell.isOpen && !scope.notes?.isAbandoned) journal.checkpoint(scope, ignore);
    end();
  }
}
