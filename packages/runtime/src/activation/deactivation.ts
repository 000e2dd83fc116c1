// A graceful end: stop background work and streams, let the running turns finish, run the hook,
// release. Every wait has a deadline, after which the stuck code can no longer commit.

import { DeactivatedError, type DeactivationReason, type Timer } from '#core';
import { endsWithin } from '../environment.js';
import type { Activation } from './activation.js';
import { Mode, TaskTurn } from './turn.js';

const FIRST_ADMISSION_MS = 100;
const LAST_MESSAGES_MS = 1_000;

export class Deactivation {
  readonly #activation: Activation;
  readonly #reason: DeactivationReason;
  readonly #hook = new AbortController();
  #onQuiet: (() => void) | undefined;
  #admission: Timer | undefined;
  #isHookRunning = false;

  constructor(activation: Activation, reason: DeactivationReason) {
    this.#activation = activation;
    this.#reason = reason;
    activation.openMailbox().admitsUpTo = 0;
    // Not within the turn that asked for it.
    queueMicrotask(() => void this.#run());
  }

  onQuiet(): void {
    if (this.#onQuiet !== undefined) this.#admission?.cancel();
    this.#onQuiet?.();
    this.#onQuiet = undefined;
  }

  close(): void {
    this.#admission?.cancel();
    this.onQuiet();
    if (this.#isHookRunning) this.#hook.abort(this.#activation.deactivatedError());
  }

  async #run(): Promise<void> {
    const activation = this.#activation;
    const { cell } = activation;
    const { timers, streams, background } = activation.use();
    timers?.cancelAll();
    streams?.closeAll();
    if (cell.isOpen) this.#admitLater(FIRST_ADMISSION_MS);
    if (background && !(await this.#withinDeadline(background.abortAll())) && cell.isOpen) {
      cell.host.log.warn(
        { grain: cell.id },
        'Background work ignored its signal, and is left behind.',
      );
      background.abandonAll();
    }
    await this.#quiet();
    const hasHook = activation.type.hasHook('onDeactivate', activation.instance);
    if (hasHook && activation.hasActivated && cell.isOpen) {
      await this.#runHook();
      await this.#sendLastMessages();
    }
    cell.release();
  }

  /** Unsent messages would wake the grain, whose hook would later send more, and so on for ever. */
  async #sendLastMessages(): Promise<void> {
    const { cell } = this.#activation;
    const isMoving = this.#reason === 'migration' || this.#reason === 'shutdown';
    if (isMoving || !cell.isOpen || !cell.hasUnsentMessages) return;
    await endsWithin(cell.host.systemClock, LAST_MESSAGES_MS, cell.openOutbox().emptied());
  }

  #withinDeadline(work: Promise<unknown>): Promise<boolean> {
    const { systemClock, settings } = this.#activation.cell.host;
    return endsWithin(systemClock, settings.deactivationTimeoutMs, work);
  }

  #quiet(): Promise<void> {
    const activation = this.#activation;
    if (!activation.cell.isOpen) return Promise.resolve();
    activation.openMailbox().admitsUpTo = 0;
    activation.scheduler.schedule(activation);
    return new Promise((resolve) => {
      this.#onQuiet = resolve;
    });
  }

  /** Running work may wait for a call that overlaps it. Ever more seldom, let such calls in. */
  #admitLater(delayMs: number): void {
    const activation = this.#activation;
    this.#admission = activation.cell.host.systemClock.after(delayMs, () => {
      const mailbox = activation.openMailbox();
      const isCalling = this.#onQuiet === undefined && activation.parts?.background?.isCalling;
      this.#admitLater(delayMs * 2);
      mailbox.admitsUpTo = isCalling || mailbox.runningCount > 0 ? mailbox.lastSequence : 0;
      activation.pump(activation.cell.host.systemClock.monotonic());
      if (!isCalling) mailbox.admitsUpTo = 0;
    });
  }

  async #runHook(): Promise<void> {
    const activation = this.#activation;
    const { log, settings } = activation.cell.host;
    const grain = activation.cell.id;
    this.#isHookRunning = true;
    const ended = new Promise<void>((resolve) => {
      const turn = new TaskTurn(activation, Mode.hook, {
        label: 'onDeactivate',
        run: () => activation.instance.onDeactivate?.(this.#reason, this.#hook.signal),
        complete(failure): void {
          if (failure !== undefined)
            log.error({ err: failure.error, grain }, 'onDeactivate threw.');
          resolve();
        },
        drop: resolve,
      });
      turn.note().isWindingUp = true;
      activation.enqueue(turn);
    });
    const isInTime = await this.#withinDeadline(ended);
    this.#isHookRunning = false;
    if (isInTime) return;
    const message = `onDeactivate outlasted deactivationTimeout (${settings.deactivationTimeoutMs} ms).`;
    log.error({ grain }, message);
    activation.abandon();
    this.#hook.abort(new DeactivatedError(message));
  }
}
