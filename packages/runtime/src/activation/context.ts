// `this.ctx`: each member checks its arguments and hands over to the part that does the work.

import { isDeepStrictEqual } from 'node:util';
import type { Logger } from 'pino';
import {
  type BackgroundBody,
  type BackgroundContext,
  CALL_BACKGROUND,
  type CallOptions,
  checkKey,
  type GrainClass,
  type GrainContext,
  type GrainRef,
  type GrainTimer,
  type Headers,
  ignore,
  invalidOption,
  NotFoundError,
  normalizeThrown,
  type OneWayRef,
  pause,
  planSchedule,
  type Reminder,
  type ReminderSchedule,
  type Reminders,
  type Services,
  shownHeaders,
  type TimerOptions,
  type User,
  userOf,
  ValidationError,
} from '#core';
import type { Holder } from '../client/caller.js';
import { principalOf, referenceFor } from '../client/principal.js';
import { invoke, makeReference, type Target } from '../client/reference.js';
import { callLabel } from '../directory/call.js';
import { hostsFor } from '../directory/placement.js';
import { unknownTypeError } from '../directory/router.js';
import type { EncodedMessage, Extension, GrainTurn } from '../extension.js';
import { GRAIN_CAPABILITY } from '../membership/view.js';
import { firesAt, type StoredReminder } from '../state/stored-grain.js';
import { Mode, makeTurn } from '../turns/turn.js';
import { isDeaf } from './background.js';
import { NO_HEADERS } from './call-turn.js';
import { type Instance, outlivedError } from './instance.js';
import type { GrainParts } from './parts.js';
import { guardStarter } from './starter-guard.js';
import { scheduleOf, TICK_METHOD } from './ticks.js';

/** The members that are left are added by extensions. */
export class Context implements BackgroundContext, Omit<GrainContext, 'trigger' | 'transaction'> {
  readonly #instance: Instance;

  constructor(instance: Instance) {
    this.#instance = instance;
  }

  /** Gives what makes a silo's contexts, with the methods of its extensions. */
  static extendedBy(extensions: readonly Extension[]): (instance: Instance) => GrainContext {
    class Extended extends Context {}
    for (const [name, method] of extensions.flatMap((it) =>
      Object.entries(it.contextMethods ?? {}),
    )) {
      Reflect.set(Extended.prototype, name, function (this: Context, ...args: never[]) {
        return method(this.#grainTurn(), ...args);
      });
    }
    return (instance) => new Extended(instance) as unknown as GrainContext;
  }

  get key(): string {
    return this.#grain.record.key;
  }

  get siloId(): string {
    return this.#varying(this.#grain.silo.membership.id);
  }

  get services(): Services {
    return this.#grain.silo.settings.services;
  }

  get log(): Logger {
    const extras = this.#instance.use();
    extras.log ??= this.#grain.silo.log.child({ grain: this.#grain.type.name, key: this.key });
    return extras.log;
  }

  get signal(): AbortSignal {
    const instance = this.#instance;
    if (!instance.isAlive) return AbortSignal.abort(instance.deactivatedError());
    return instance.currentTurn()?.aborter.signal ?? new AbortController().signal;
  }

  get headers(): Headers {
    return shownHeaders(this.#instance.currentTurn()?.headers ?? NO_HEADERS);
  }

  get user(): User {
    const turn = this.#instance.currentTurn();
    const notes = turn?.notes;
    if (notes?.user instanceof Uint8Array) {
      notes.user = this.#instance.codec.decode(notes.user, this.#instance) as User;
    }
    return (notes?.user ?? userOf(turn?.headers)) as User;
  }

  get reminders(): Reminders {
    const find = (name: string): StoredReminder | undefined => this.#book().find(name);
    const get = (name: string): Reminder | undefined => {
      const reminder = find(name);
      const schedule = reminder && scheduleOf(this.#grain, reminder[1], this.#instance);
      return reminder && schedule && { name, schedule, nextAt: new Date(firesAt(reminder)) };
    };
    const set = (name: string, schedule: ReminderSchedule): void => {
      const { clock, settings, caller } = this.#grain.silo;
      checkKey(name, "A reminder's name");
      const what = `the reminder ${JSON.stringify(name)}`;
      const plan = planSchedule(schedule, clock.now(), settings.reminderPeriodMinMs, what);
      const bytes = caller.codec.encode(schedule, 'schedule', 1);
      // Or a grain that is activated more often than its period would never tick.
      const known = this.#instance.phase === 'activating' ? get(name)?.schedule : undefined;
      if (known && isDeepStrictEqual(known, scheduleOf(this.#grain, bytes, this.#instance))) return;
      this.#stageReminder(name, [name, bytes, plan.recurrence, plan.firstAt, 0, 0, 0]);
    };
    return {
      set,
      get,
      delete: (name) => find(name) !== undefined && this.#stageReminder(name, undefined),
      list: () =>
        this.#book()
          .names()
          .flatMap((name) => get(name) ?? []),
    };
  }

  now(): Date {
    return this.#varying(new Date(this.#grain.silo.clock.now()));
  }

  grain<G>(type: GrainClass<G> | string, key: string, options?: CallOptions): GrainRef<G> {
    const { caller } = this.#grain.silo;
    return referenceFor(caller, this.#instance, type, key, options) as GrainRef<G>;
  }

  tell<G>(type: GrainClass<G> | string, key: string): OneWayRef<G> {
    return this.#oneWay(type, key, (target, method, args) => this.#tell(target, method, args));
  }

  send<G>(type: GrainClass<G> | string, key: string): OneWayRef<G> {
    return this.#oneWay(type, key, (target, method, args) => {
      const { caller, tracker } = this.#grain.silo;
      if (!tracker.hasSeen(GRAIN_CAPABILITY + target.type))
        throw unknownTypeError(tracker.view, target.type);
      if (method === TICK_METHOD)
        throw new NotFoundError(`${method} is a hook, and cannot be sent.`);
      const encoded = caller.codec.encode(args, 'args', 1);
      this.#post('send', { type: target.type, key, method, args: encoded });
    });
  }

  save(): Promise<void> {
    const saved = this.#save();
    // An undo rejects it, which must not end the process if no one awaits it.
    saved.catch(ignore);
    return saved;
  }

  clearState(): void {
    this.#instance.checkWritable('clear its state');
    this.#grain.state.clear(() => this.#instance.makeSpare());
  }

  timer(options: TimerOptions, callback: () => unknown): GrainTimer {
    const instance = this.#instance;
    const guest = instance.scope && instance.currentTurn();
    return instance.timers.start(options, callback, this.#takesWork, guest);
  }

  background(name: string, work: (signal: AbortSignal) => unknown): boolean {
    if (typeof name !== 'string')
      throw invalidOption('The name of background work', 'a string', name);
    if (typeof work !== 'function') throw invalidOption('Background work', 'a function', work);
    const instance = this.#instance;
    const isReady = this.#takesWork && instance.phase !== 'new';
    return (
      isReady &&
      instance.background.start(name, (scope) => work(scope.aborter.signal), instance.currentTurn())
    );
  }

  [CALL_BACKGROUND](name: string, body: BackgroundBody, args: unknown[]): unknown {
    const instance = this.#instance;
    const turn = instance.currentTurn();
    if (instance.phase !== 'new' && this.#grain.backgroundMethods.isSuperCall(name, body, turn)) {
      return body.apply(instance.object, args);
    }
    // It throws, and never rejects, since a call from inside is seldom awaited.
    instance.checkWritable(`start ${name}`);
    this.#grain.backgroundMethods.start(name, args, this.#outgoingHeaders());
    return Promise.resolve();
  }

  stopBackground(name: string): boolean {
    const instance = this.#instance;
    const isMethod =
      instance.isAlive && instance.phase !== 'new' && this.#grain.state.hasWork(name);
    if (isMethod) {
      instance.checkWritable('stop background work');
      this.#grain.backgroundMethods.stageEnd(name);
    }
    return instance.extras?.background?.stop(name) || isMethod;
  }

  deactivate(): void {
    const { phase, isAlive, grain } = this.#instance;
    const run = (): void => grain.record.stop('requested');
    if (isAlive && phase === 'active') run();
    else if (isAlive) {
      // Behind the calls that woke it, or they would activate it again and again.
      const turn = makeTurn(Mode.exclusive, { label: 'deactivate', run });
      queueMicrotask(() => grain.enqueue(turn));
    }
  }

  migrate(siloId?: string): void {
    const { record, silo, type } = this.#grain;
    if (!this.#instance.isAlive) return;
    const hosts = hostsFor(silo.tracker.view, type.name);
    if (siloId !== undefined && !hosts.some(({ id }) => id === siloId)) {
      throw new NotFoundError(`No running silo "${siloId}" hosts the grain "${type.name}".`);
    }
    const successorId = siloId ?? record.otherHost();
    if (successorId !== undefined && successorId !== this.siloId)
      record.stop('migration', successorId);
  }

  get #grain(): GrainParts {
    return this.#instance.grain;
  }

  get #takesWork(): boolean {
    const { isAlive, scope } = this.#instance;
    const hasOutlived = scope !== undefined && !this.#instance.currentTurn()?.isRunning;
    return isAlive && !hasOutlived && !this.#grain.record.isStopping;
  }

  /** For what differs from one activation to the next, and may be an initializer's value. */
  #varying<Value>(value: Value): Value {
    if (this.#instance.phase === 'new') this.#grain.type.initialValues.onDraw();
    return value;
  }

  async #save(): Promise<void> {
    const instance = this.#instance;
    const { record, silo } = this.#grain;
    const turn = instance.checkTurn('save');
    if (instance.phase === 'new') return;
    if (turn?.notes?.scope !== undefined) {
      throw new ValidationError(
        `${turn.label} is in a transaction, so it cannot save. Its changes commit with the rest.`,
      );
    }
    if (turn !== undefined) this.#grain.state.beforeSave(turn);
    await new Promise<void>((resolve, reject) => {
      const onLost = (): void => reject(record.deactivatedError());
      // The last hook may well be waiting for the very work that asks.
      this.#grain.runner.save(turn, instance.phase !== 'leaving', (failure) => {
        if (failure !== undefined) return reject(failure.error);
        turn?.notes?.onSave?.();
        instance.gate({ onDurable: resolve, onLost });
      });
    });
    // A loop of saves that change nothing would otherwise never let a call in.
    await pause(silo.systemClock);
    if (turn !== undefined && isDeaf(turn)) turn.aborter.signal.throwIfAborted();
  }

  #oneWay<G>(type: unknown, key: string, post: Target['post']): OneWayRef<G> {
    const { caller } = this.#grain.silo;
    return makeReference(caller, undefined, type, key, undefined, post) as OneWayRef<G>;
  }

  #tell(target: Target, method: string, args: unknown[]): void {
    const instance = this.#instance;
    const { record, silo } = this.#grain;
    if (!instance.isAlive) throw instance.deactivatedError();
    const turn = instance.currentTurn();
    const headers = turn?.headers;
    const { codec } = silo.caller;
    // Checked here, where the mistake was made, since no one will await the call.
    const captured = codec.captureArguments(args);
    // The turn does not wait for this call, so it is not one of the turn's own.
    const holder: Holder = {
      source: 'grain',
      adoptCall: () => headers,
      gate: (waiter) => instance.gate(waiter),
      deactivatedError: () => instance.deactivatedError(),
      bindReference: (type, key) => instance.bindReference(type, key),
    };
    const options = { timeoutMs: silo.settings.turnTimeoutMs };
    const onError = (thrown: unknown): void => {
      const details = { err: normalizeThrown(thrown), grain: record.id };
      const label = callLabel(target.type, target.key, method);
      if (!silo.caller.isClosed) silo.log.warn(details, `The one-way call ${label} failed.`);
    };
    const send = (sent: unknown[]): void =>
      void Promise.resolve(invoke({ ...target, holder, options }, method, sent)).catch(onError);
    if (turn?.notes?.scope === undefined) send(args);
    else if (!turn.isRunning) throw outlivedError(turn, 'tell');
    else {
      turn.whenEnded((stands) => {
        if (stands) send(codec.restore(captured, instance) as unknown[]);
      });
    }
  }

  #grainTurn(): GrainTurn {
    const { caller } = this.#grain.silo;
    const { roomyCodec } = caller;
    return {
      grainId: this.#grain.record.id,
      principal: () => principalOf(caller, this.#instance),
      guard: (work, start) => guardStarter(this.#instance, work, start),
      headers: this.#outgoingHeaders(),
      send: (action, message) =>
        this.#post(action, { ...message, args: roomyCodec.encode(message.args, 'args', 1) }),
    };
  }

  #outgoingHeaders(): Headers | undefined {
    const flowing = this.#instance.currentTurn()?.headers;
    const ambient = this.#grain.silo.caller.ambientHeaders?.();
    return ambient ? { ...flowing, ...ambient } : flowing;
  }

  #post(action: string, message: EncodedMessage): void {
    const { record, state } = this.#grain;
    this.#instance.checkWritable(action);
    record.outbox.stage({ ...message, headers: this.#outgoingHeaders() });
    state.noteStaged();
    state.show();
  }

  #book(): GrainParts['state']['reminders'] {
    if (this.#instance.phase === 'new' || !this.#instance.isAlive)
      this.#instance.checkWritable('use reminders');
    return this.#grain.state.reminders;
  }

  #stageReminder(name: string, reminder: StoredReminder | undefined): true {
    const { state, silo } = this.#grain;
    this.#instance.checkWritable('set a reminder');
    state.reminders.stage(name, reminder, silo.settings.limits.messageBytes);
    state.noteStaged();
    return true;
  }
}
