// Timers that live with an activation. Each firing is a turn.

import {
  ConfigurationError,
  checkOptionNames,
  type GrainTimer,
  invalidOption,
  type TimerOptions,
  toMilliseconds,
} from '#core';
import type { Sleeper } from '../wake/alarms.js';
import type { Activation } from './activation.js';
import { Mode, TaskTurn } from './turn.js';

interface Entry extends Sleeper {
  keepAlive: boolean;
}

export class Timers {
  readonly #activation: Activation;
  readonly #entries = new Set<Entry>();

  constructor(activation: Activation) {
    this.#activation = activation;
  }

  get keepsAlive(): boolean {
    return [...this.#entries].some((entry) => entry.keepAlive);
  }

  start(options: TimerOptions, callback: () => unknown): GrainTimer {
    checkOptionNames(options, ['after', 'every', 'interleave', 'keepAlive'], 'ctx.timer()');
    if (typeof callback !== 'function')
      throw invalidOption("A timer's callback", 'a function', callback);
    const { after = options.every, every, interleave, keepAlive } = options;
    if (after === undefined) throw new ConfigurationError('ctx.timer() needs "after" or "every".');
    const everyMs = every === undefined ? undefined : toMilliseconds(every, "A timer's every", 1);
    const afterMs = toMilliseconds(after, "A timer's after");
    const activation = this.#activation;
    const { alarms, clock, log } = activation.cell.host;
    const fire = (): void => {
      const turn = new TaskTurn(activation, interleave ? Mode.interleave : activation.type.mode, {
        label: 'timer',
        run: callback,
        isMoot: () => !this.#entries.has(entry),
        complete: (failure) => {
          if (failure)
            log.error({ err: failure.error, grain: activation.cell.id }, 'A timer threw.');
          if (everyMs === undefined) this.#cancel(entry);
          else if (this.#entries.has(entry)) alarms.set(entry, clock.now() + everyMs);
        },
      });
      turn.note().isIdle = true;
      activation.enqueue(turn);
    };
    const entry: Entry = { alarm: undefined, keepAlive: keepAlive === true, onAlarm: fire };
    if (activation.cell.isOpen && activation.parts?.deactivation === undefined) {
      this.#entries.add(entry);
      alarms.set(entry, clock.now() + afterMs);
    }
    return { cancel: () => this.#cancel(entry) };
  }

  cancelAll(): void {
    for (const entry of this.#entries) this.#cancel(entry);
  }

  #cancel(entry: Entry): void {
    this.#entries.delete(entry);
    this.#activation.cell.host.alarms.clear(entry);
  }
}
