// Long work that runs beside a grain's turns, and belongs to its instance.

import { normalizeThrown } from '#core';
import { Mode, makeTurn, type Turn } from '../turns/turn.js';
import type { GrainParts } from './parts.js';

interface Work {
  scope: Turn;
  ended: Promise<void>;
}

export class Background {
  readonly #grain: GrainParts;
  readonly #works = new Map<string, Work>();

  constructor(grain: GrainParts) {
    this.#grain = grain;
  }

  get count(): number {
    return this.#works.size;
  }

  /** Whether any has a call that is not yet answered. */
  get isCalling(): boolean {
    return [...this.#works.values()].some(({ scope }) => scope.outgoing?.size);
  }

  /** `turn` is the one that asks. */
  start(name: string, work: (scope: Turn) => unknown, turn: Turn | undefined): boolean {
    const { record } = this.#grain;
    if (this.#works.has(name)) return false;
    const scope: Turn = makeTurn(Mode.background, {
      label: `${record.label}.background(${JSON.stringify(name)})`,
      run: () => work(scope),
    });
    const ended = new Promise<void>((resolve) => {
      const end = (): void => {
        this.#works.delete(name);
        resolve();
      };
      // It may have outside effects, so it waits until the turn that asked for it is durable.
      const begin = (stands: boolean): void => {
        if (!stands) end();
        else record.gate.hold({ onDurable: () => void this.#run(scope).then(end), onLost: end });
      };
      if (turn?.isRunning && turn.mode !== Mode.background) {
        turn.note().afterwards = [...(turn.notes?.afterwards ?? []), begin];
      } else queueMicrotask(() => begin(true));
    });
    this.#works.set(name, { scope, ended });
    return true;
  }

  /** Resolves when none of this name is running. */
  ended(name: string): Promise<void> {
    return this.#works.get(name)?.ended ?? Promise.resolve();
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

  async #run(scope: Turn): Promise<void> {
    const { record, silo } = this.#grain;
    // Out of the stack of the commit, or turn, that let it start.
    await undefined;
    if (scope.aborter.isAborted) return;
    try {
      await this.#grain.runner.runBackground(scope);
    } catch (thrown) {
      const { signal } = scope.aborter;
      const err = normalizeThrown(thrown) as Error;
      const isStop =
        thrown === signal.reason || ['AbortError', 'DeactivatedError'].includes(err.name);
      if (!(signal.aborted && isStop) && record.isOpen) {
        silo.log.error({ err, grain: record.id }, `${scope.label} threw, and has stopped.`);
      }
    }
    record.activeAt = silo.clock.now();
  }
}
