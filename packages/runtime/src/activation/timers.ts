// Timers that live with an instance. Each firing is a turn.

import {
  ConfigurationError,
  checkOptionNames,
  type GrainTimer,
  invalidOption,
  type TimerOptions,
  toMilliseconds,
} from '#core';
import type { Sleeper } from '../base/alarms.js';
import { retryDelayMs } from '../record/outbox.js';
import { type Failure, Mode, makeTurn, type Turn } from '../turns/turn.js';
import type { GrainParts } from './parts.js';

/**
 * Timers whose firings were undone, by their schedule. The next instance starts them afresh, so one
 * with `after: 0` that keeps throwing would otherwise fire without a pause.
 */
export type Setbacks = Map<string, { count: number; notBefore: number }>;

interface Entry extends Sleeper {
  keepAlive: boolean;
}

export class Timers {
  readonly #grain: GrainParts;
  readonly #setbacks: Setbacks;
  readonly #entries = new Set<Entry>();

  constructor(grain: GrainParts, setbacks: Setbacks) {
    this.#grain = grain;
    this.#setbacks = setbacks;
  }

  get count(): number {
    return this.#entries.size;
  }

  get keepsAlive(): boolean {
    return [...this.#entries].some((entry) => entry.keepAlive);
  }

  /** Unless `isWanted`, it only checks its arguments. It waits for the commit of a `guest` turn. */
  start(
    options: TimerOptions,
    callback: () => unknown,
    isWanted: boolean,
    guest?: Turn,
  ): GrainTimer {
    checkOptionNames(options, ['after', 'every', 'interleave', 'keepAlive'], 'ctx.timer()');
    if (typeof callback !== 'function')
      throw invalidOption("A timer's callback", 'a function', callback);
    const { after = options.every, every, interleave, keepAlive } = options;
    if (after === undefined) throw new ConfigurationError('ctx.timer() needs "after" or "every".');
    const everyMs = every === undefined ? Infinity : toMilliseconds(every, "A timer's every", 1);
    const afterMs = toMilliseconds(after, "A timer's after");
    const { silo, record, type } = this.#grain;
    const { alarms, clock, log } = silo;
    const schedule = `${afterMs}/${everyMs}`;
    const fire = (): void => {
      const complete = (failure: Failure | undefined): void => {
        if (failure) log.error({ err: failure.error, grain: record.id }, 'A timer threw.');
        if (turn.fate === 'undone') this.#setBack(schedule, everyMs);
        else this.#setbacks.delete(schedule);
        if (everyMs === Infinity) this.#cancel(entry);
        else if (this.#entries.has(entry)) alarms.set(entry, clock.now() + everyMs);
      };
      const turn = makeTurn(interleave ? Mode.interleave : type.mode, {
        label: `${record.label}.timer`,
        run: callback,
        isMoot: () => !this.#entries.has(entry),
        complete,
        notes: { isIdle: true },
      });
      this.#grain.enqueue(turn);
    };
    const entry: Entry = { alarm: undefined, keepAlive: keepAlive === true, onAlarm: fire };
    if (isWanted) {
      const notBefore = this.#setbacks.get(schedule)?.notBefore ?? 0;
      const firstAt = Math.max(clock.now() + afterMs, notBefore);
      const begin = (stands: boolean): void => {
        if (!stands) this.#cancel(entry);
        else if (this.#entries.has(entry)) alarms.set(entry, firstAt);
      };
      this.#entries.add(entry);
      if (guest === undefined) begin(true);
      else guest.whenEnded(begin);
    }
    return { cancel: () => this.#cancel(entry) };
  }

  cancelAll(): void {
    for (const entry of this.#entries) this.#cancel(entry);
  }

  #setBack(schedule: string, everyMs: number): void {
    const count = (this.#setbacks.get(schedule)?.count ?? 0) + 1;
    const notBefore = this.#grain.silo.clock.now() + Math.min(everyMs, retryDelayMs(count));
    this.#setbacks.set(schedule, { count, notBefore });
  }

  #cancel(entry: Entry): void {
    this.#entries.delete(entry);
    this.#grain.silo.alarms.clear(entry);
  }
}
