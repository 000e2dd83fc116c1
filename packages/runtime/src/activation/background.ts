// Long work that runs beside a grain's turns, and belongs to its instance.

import { normalizeThrown } from '#core';
import { endsWithin } from '../base/environment.js';
import { Mode, makeTurn, type Turn } from '../turns/turn.js';
import type { GrainParts } from './parts.js';

const DEAF_WAIT_MS = 500;

/** Whether it is a `@background` method that is to stop, and has never looked at its signal. */
export function isDeaf({ notes }: Turn): boolean {
  return notes?.onSave !== undefined && notes.aborter?.isAborted === true && !notes.aborter.isHeard;
}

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

  abortAll(): void {
    for (const { scope } of this.#works.values()) scope.aborter.abort(undefined);
  }

  /** Aborts all, and resolves when they have ended, or are not worth waiting for. */
  windUp(): Promise<unknown> {
    const { systemClock } = this.#grain.silo;
    const works = [...this.#works.values()];
    this.abortAll();
    return Promise.all(
      works.map(async ({ scope, ended }) => {
        const isOver = await endsWithin(systemClock, DEAF_WAIT_MS, ended);
        if (isOver || !isDeaf(scope)) await ended;
        else scope.note().isAbandoned = true;
      }),
    );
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
