// `this.ctx`: each member checks its arguments and hands over to the part that does the work.

import type { Logger } from 'pino';
import {
  type CallOptions,
  ConfigurationError,
  type GrainClass,
  type GrainContext,
  type GrainRef,
  type GrainTimer,
  type Headers,
  ignore,
  invalidOption,
  NotFoundError,
  type OneWayRef,
  pause,
  ReadOnlyError,
  type Reminders,
  type Services,
  type TimerOptions,
  type TriggerOptions,
} from '#core';
import type { Message } from '../cell/outbox.js';
import type { Holder } from '../client/caller.js';
import { invoke, makeReference, type Target } from '../client/reference.js';
import { callLabel } from '../directory/call.js';
import { hostsFor } from '../directory/placement.js';
import { unknownTypeError } from '../directory/router.js';
import { GRAIN_CAPABILITY } from '../membership/view.js';
import type { Activation } from './activation.js';
import { Background } from './background.js';
import { NO_HEADERS } from './call-turn.js';
import type { Staged } from './journal.js';
import { ReminderBook, TICK_METHOD } from './reminders.js';
import { Timers } from './timers.js';
import { Mode, TaskTurn } from './turn.js';

export class Context implements GrainContext {
  readonly #activation: Activation;

  constructor(activation: Activation) {
    this.#activation = activation;
  }

  get key(): string {
    return this.#activation.cell.key;
  }

  get siloId(): string {
    return this.#activation.cell.host.siloId;
  }

  get services(): Services {
    return this.#activation.cell.host.settings.services;
  }

  get log(): Logger {
    const { cell } = this.#activation;
    this.#activation.use().log ??= cell.host.log.child({ grain: cell.type.name, key: cell.key });
    return this.#activation.use().log as Logger;
  }

  get signal(): AbortSignal {
    return this.#activation.currentTurn()?.aborter.signal ?? new AbortController().signal;
  }

  get headers(): Headers {
    return this.#activation.currentTurn()?.headers ?? NO_HEADERS;
  }

  get reminders(): Reminders {
    return ReminderBook.facade(this.#activation, () => this.#stage('set a reminder').reminders);
  }

  now(): Date {
    return new Date(this.#activation.cell.host.clock.now());
  }

  grain<G>(type: GrainClass<G> | string, key: string, options?: CallOptions): GrainRef<G> {
    const activation = this.#activation;
    const { caller } = activation.cell.host;
    return makeReference(caller, activation, type, key, options, undefined) as GrainRef<G>;
  }

  tell<G>(type: GrainClass<G> | string, key: string): OneWayRef<G> {
    return this.#oneWay(type, key, (target, method, args) => this.#tell(target, method, args));
  }

  send<G>(type: GrainClass<G> | string, key: string): OneWayRef<G> {
    return this.#oneWay(type, key, (target, method, args) => {
      const { caller, view } = this.#activation.cell.host;
      if (!caller.tracker.hasSeen(GRAIN_CAPABILITY + target.type))
        throw unknownTypeError(view, target.type);
      if (method === TICK_METHOD)
        throw new NotFoundError(`${method} is a hook, and cannot be sent.`);
      const encoded = caller.codec.encode(args, 'args', 1);
      this.#post('send', { type: target.type, key, method, args: encoded, placing: undefined });
    });
  }

  trigger(job: unknown, ...[input, options]: [unknown?, TriggerOptions?]): string {
    const { services, cell } = this.#activation;
    const inherited = this.#outgoingHeaders();
    const merged = inherited
      ? { ...options, headers: { ...inherited, ...options?.headers } }
      : options;
    const prepared = services.extension.prepareTrigger?.(job, input, merged);
    if (prepared === undefined) throw new ConfigurationError('This silo cannot trigger jobs.');
    const args = cell.host.caller.roomyCodec.encode(prepared.args, 'args', 1);
    this.#post('trigger a job', { ...prepared, args });
    return prepared.runId;
  }

  async save(): Promise<void> {
    const activation = this.#activation;
    const turn = activation.currentTurn();
    if (turn?.isReadOnly && turn.isRunning) throw readOnlyError(turn.label, 'save');
    if (!activation.cell.isOpen || turn?.notes?.isAbandoned) throw activation.deactivatedError();
    await new Promise<void>((resolve, reject) => {
      activation.journal.checkpoint(turn, (failure) => {
        if (failure !== undefined) reject(failure.error);
        else activation.cell.durable().then(resolve, reject);
      });
    });
    // A loop of saves that change nothing would otherwise never let a call in.
    await pause(activation.cell.host.systemClock);
  }

  clearState(): void {
    this.#stage('clear its state').isCleared = true;
    this.#activation.journal.clear();
  }

  timer(options: TimerOptions, callback: () => unknown): GrainTimer {
    const parts = this.#activation.use();
    parts.timers ??= new Timers(this.#activation);
    return parts.timers.start(options, callback);
  }

  background(name: string, work: (signal: AbortSignal) => unknown): boolean {
    if (typeof name !== 'string')
      throw invalidOption('The name of background work', 'a string', name);
    if (typeof work !== 'function') throw invalidOption('Background work', 'a function', work);
    const parts = this.#activation.use();
    parts.background ??= new Background(this.#activation);
    return parts.background.start(name, work);
  }

  stopBackground(name: string): boolean {
    return this.#activation.parts?.background?.stop(name) ?? false;
  }

  deactivate(): void {
    const activation = this.#activation;
    const run = (): void => activation.cell.stop('requested');
    if (activation.hasActivated) run();
    else {
      // Behind the calls that woke it, or they would activate it again and again.
      const turn = new TaskTurn(activation, Mode.exclusive, { label: 'deactivate', run });
      queueMicrotask(() => activation.enqueue(turn));
    }
  }

  migrate(siloId?: string): void {
    const { cell } = this.#activation;
    const hosts = hostsFor(cell.host.view, cell.type.name);
    if (siloId !== undefined && !hosts.some(({ id }) => id === siloId)) {
      throw new NotFoundError(`No running silo "${siloId}" hosts the grain "${cell.type.name}".`);
    }
    const successorId = siloId ?? cell.otherHost();
    if (successorId !== undefined && successorId !== this.siloId)
      cell.stop('migration', successorId);
  }

  #oneWay<G>(type: unknown, key: string, post: Target['post']): OneWayRef<G> {
    const { caller } = this.#activation.cell.host;
    return makeReference(caller, undefined, type, key, undefined, post) as OneWayRef<G>;
  }

  #tell(target: Target, method: string, args: unknown[]): void {
    const activation = this.#activation;
    const { cell } = activation;
    if (!cell.isOpen) throw activation.deactivatedError();
    const headers = activation.currentTurn()?.headers;
    // Checked here, where the mistake was made, since no one will await the call.
    cell.host.codec.captureArguments(args);
    // The turn does not wait for this call, so it is not one of the turn's own.
    const holder: Holder = {
      adoptCall: () => headers,
      gate: (waiter) => cell.gate(waiter),
      deactivatedError: () => cell.deactivatedError(),
      bindReference: (type, key) => activation.bindReference(type, key),
    };
    const options = { timeoutMs: cell.host.settings.turnTimeoutMs };
    Promise.resolve(invoke({ ...target, holder, options }, method, args)).catch((err: unknown) => {
      if (cell.host.caller.isClosed) return;
      const label = callLabel(target.type, target.key, method);
      cell.host.log.warn({ err, grain: cell.id }, `The one-way call ${label} failed.`);
    });
  }

  #outgoingHeaders(): Headers | undefined {
    const flowing = this.#activation.currentTurn()?.headers;
    const ambient = this.#activation.cell.host.caller.ambientHeaders?.();
    return ambient ? { ...flowing, ...ambient } : flowing;
  }

  #post(action: string, message: Omit<Message, 'headers'>): void {
    const { cell, journal } = this.#activation;
    const { type, key, method, args, placing } = message;
    const headers = this.#outgoingHeaders();
    cell.openOutbox().checkRoom(journal.staged?.messages.length ?? 0);
    this.#stage(action).messages.push({ type, key, method, args, placing, headers });
  }

  /** Throws unless the running code may make a durable change. */
  #stage(action: string): Staged {
    const activation = this.#activation;
    const turn = activation.currentTurn();
    if (activation.type.isStateless || activation.journal === undefined) {
      const when = activation.type.isStateless ? 'as it is stateless' : 'before onActivate';
      throw new ConfigurationError(`${activation.cell.label} cannot ${action} ${when}.`);
    }
    if (turn?.isReadOnly && turn.isRunning) throw readOnlyError(turn.label, action);
    if (!activation.cell.isOpen || turn?.notes?.isAbandoned) throw activation.deactivatedError();
    if (!turn?.isRunning || turn.mode === Mode.background) {
      // No turn's end will take this change, so it is taken at this code's next await.
      queueMicrotask(() => activation.cell.isOpen && activation.journal.checkpoint(turn, ignore));
    }
    return activation.journal.stage();
  }
}

function readOnlyError(label: string, action: string): ReadOnlyError {
  return new ReadOnlyError(`${label} is @readOnly, so it cannot ${action}. Remove the decorator.`);
}
