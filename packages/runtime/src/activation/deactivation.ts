// A graceful end: stop background work and streams, let the running turns finish, run the hook,
// release. Every wait has a deadline, after which the stuck code can no longer commit.

import type { DeactivationReason, Timer } from '#core';
import { endsWithin, everMoreSeldom } from '../base/environment.js';
import { Mode, makeTurn } from '../turns/turn.js';
import type { Receiver } from './parts.js';

const LAST_MESSAGES_MS = 1_000;

export class Deactivation {
  readonly #grain: Receiver;
  readonly #reason: DeactivationReason;
  readonly #admissions: Timer;
  #onQuiet: (() => void) | undefined;
  /** Set while the hook runs. */
  #hook: AbortController | undefined;

  constructor(grain: Receiver, reason: DeactivationReason) {
    this.#grain = grain;
    this.#reason = reason;
    grain.runner.mailbox.admitsUpTo = 0;
    this.#admissions = everMoreSeldom(grain.silo.systemClock, () => this.#admit());
    // Not within the turn that asked for it.
    queueMicrotask(() => void this.#run());
  }

  onQuiet(): void {
    this.#onQuiet?.();
    this.#onQuiet = undefined;
  }

  close(): void {
    this.#admissions.cancel();
    this.onQuiet();
    this.#hook?.abort(this.#grain.record.deactivatedError());
  }

  async #run(): Promise<void> {
    const { record, silo, state, type } = this.#grain;
    const { timers, streams, background } = this.#grain.instance.use();
    timers?.cancelAll();
    streams?.closeAll();
    // A @background method that returns at its signal is undone, which must take no turn with it.
    if (state.hasWork()) await this.#quiet();
    const limitMs = silo.settings.deactivationTimeoutMs;
    if (background && !(await endsWithin(silo.systemClock, limitMs, background.windUp()))) {
      const message = 'Background work ignored its signal, and is left behind.';
      if (record.isOpen) silo.log.warn({ grain: record.id }, message);
      background.abandonAll();
    }
    if (!record.isOpen) return;
    await this.#quiet();
    this.#admissions.cancel();
    if (record.isOpen && type.hasHook('onDeactivate', this.#grain.instance.object)) {
      await this.#runHook();
      await this.#sendLastMessages();
    }
    this.#grain.leave();
  }

  /** Resolves when no turn is running. */
  #quiet(): Promise<void> {
    const { runner, silo } = this.#grain;
    runner.mailbox.admitsUpTo = 0;
    silo.scheduler.schedule(runner);
    return new Promise((resolve) => {
      this.#onQuiet = resolve;
    });
  }

  /** Running work may wait for a call that overlaps it, so now and then such calls are let in. */
  #admit(): void {
    const { runner, silo } = this.#grain;
    const { mailbox } = runner;
    const isCalling = !this.#onQuiet && this.#grain.instance.extras?.background?.isCalling;
    mailbox.admitsUpTo = mailbox.lastSequence;
    mailbox.admitsOnlyOverlap = !isCalling;
    silo.scheduler.schedule(runner);
  }

  #runHook(): Promise<void> {
    const { record, silo } = this.#grain;
    return new Promise((resolve) => {
      const turn = makeTurn(Mode.hook, {
        label: `${record.label}.onDeactivate`,
        run: () => {
          this.#grain.instance.phase = 'leaving';
          this.#hook = new AbortController();
          return this.#grain.instance.runLastHook(this.#reason, this.#hook);
        },
        complete: (failure): void => {
          this.#hook = undefined;
          if (failure)
            silo.log.error({ err: failure.error, grain: record.id }, 'onDeactivate threw.');
          resolve();
        },
        drop: () => resolve(),
      });
      this.#grain.enqueue(turn);
    });
  }

  /** Unsent messages would wake the grain, whose hook would later send more, and so on for ever. */
  async #sendLastMessages(): Promise<void> {
    const { record, silo } = this.#grain;
    const isMoving = this.#reason === 'migration' || this.#reason === 'shutdown';
    if (isMoving || !record.isOpen || !record.hasUnsentMessages) return;
    await endsWithin(silo.systemClock, LAST_MESSAGES_MS, record.outbox.emptied());
  }
}
