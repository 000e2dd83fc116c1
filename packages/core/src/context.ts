// What a grain sees of the runtime: the type of `this.ctx`, and of what its hooks are given.

import type { Logger } from 'pino';
import type { Duration } from './options.js';
import type { CallOptions, GrainClass, GrainRef, Headers, OneWayRef } from './reference.js';
import type { ReminderSchedule } from './schedule.js';
import type { Services, Triggerable, TriggerOptions, User } from './services.js';
import type { TransactionStarter } from './transaction.js';

/** After `'undo'` the instance's `ctx` refuses everything, and a new instance takes its place. */
export type DeactivationReason =
  'idle' | 'requested' | 'migration' | 'shutdown' | 'memory' | 'undo';

export interface Reminder {
  name: string;
  schedule: ReminderSchedule;
  nextAt: Date;
}

export interface Tick<Data = unknown> {
  /** The latest time that was due. */
  dueAt: Date;
  firedAt: Date;
  /** How many earlier times passed with no tick that succeeded. */
  missed: number;
  /** From 1. */
  attempt: number;
  data: Data;
}

/** Changes are committed with the turn. */
export interface Reminders {
  /**
   * Replaces any reminder of this name. In `onActivate`, one with the same schedule is kept.
   *
   * @example this.ctx.reminders.set('invoice', { cron: '0 9 1 * *', timeZone: 'Europe/Oslo' });
   */
  set(name: string, schedule: ReminderSchedule): void;
  /** Returns whether there was one. */
  delete(name: string): boolean;
  get(name: string): Reminder | undefined;
  list(): Reminder[];
}

export interface TimerOptions {
  /** Until the first firing. Default: `every`. */
  after?: Duration | undefined;
  /** From the end of one firing to the start of the next. Default: fire once. */
  every?: Duration | undefined;
  /** Fire whatever else is running. Default `false`. */
  interleave?: boolean | undefined;
  /** Keep the grain from idle collection while the timer is set. Default `false`. */
  keepAlive?: boolean | undefined;
}

export interface GrainTimer {
  cancel(): void;
}

export interface GrainContext extends TransactionStarter {
  readonly key: string;
  readonly siloId: string;
  readonly log: Logger;
  readonly services: Services;
  /** Aborts when the current call's caller stops waiting, or its background work must stop. */
  readonly signal: AbortSignal;
  /** Of the current call. */
  readonly headers: Headers;
  /**
   * In a web call, what the gateway's `authenticate` gave. In what that call starts, only its `id`.
   * It is `undefined` for other callers, so check it in a method that they call too.
   */
  readonly user: User;
  readonly reminders: Reminders;

  /** The time that reminders run on. `TestCluster` can move it. */
  now(): Date;
  /** Its calls leave once this grain's finished turns are durable. */
  grain<G>(type: GrainClass<G> | string, key: string, options?: CallOptions): GrainRef<G>;
  /** One-way calls. They are not durable, and their errors are only logged. */
  tell<G>(type: GrainClass<G> | string, key: string): OneWayRef<G>;
  /** Durable messages: committed with this turn, and applied once, in order. */
  send<G>(type: GrainClass<G> | string, key: string): OneWayRef<G>;
  /** Starts a run, committed with this turn. Returns the run's id. */
  trigger<Input>(
    job: Triggerable<Input> | string,
    ...rest: undefined extends Input
      ? [input?: NoInfer<Input>, options?: TriggerOptions]
      : [input: NoInfer<Input>, options?: TriggerOptions]
  ): string;
  /**
   * Commits the changes so far, and resolves when they are durable. Use it before an outside
   * effect, or before a throw that should keep them.
   */
  save(): Promise<void>;
  /** Puts the persistent fields back to their initial values, and deletes the stored ones. */
  clearState(): void;
  /** A timer that lives with this activation. Each firing is a turn. */
  timer(options: TimerOptions, callback: () => unknown): GrainTimer;
  /** Starts `work` after this turn, unless one of this name is running. Returns whether it did. */
  background(name: string, work: (signal: AbortSignal) => unknown): boolean;
  /** Aborts background work, and ends a `@background` method for good. Returns whether it ran. */
  stopBackground(name: string): boolean;
  /** Ends this activation after the current turn. */
  deactivate(): void;
  /** Moves to that silo, or to any other, after the current turn. */
  migrate(siloId?: string): void;
}
