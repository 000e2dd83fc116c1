// One object of the user's class, with the timers, streams and background work that end with it.
// An activation has one at a time, and an undo replaces it.

import type { Logger } from 'pino';
import {
  type Codec,
  ConfigurationError,
  DeactivatedError,
  type DeactivationReason,
  type Headers,
  ReadOnlyError,
} from '#core';
import { endsWithin } from '../base/environment.js';
import type { Holder } from '../client/caller.js';
import { makeReference } from '../client/reference.js';
import type { Waiter } from '../commit/gate.js';
import type { Call } from '../directory/call.js';
import type { CallScope } from '../locking.js';
import type { Incoming } from '../record/incoming.js';
import type { Collections } from '../state/collections.js';
import { Mode, type Turn } from '../turns/turn.js';
import { Background } from './background.js';
import type { GrainObject } from './grain-type.js';
import type { GrainParts } from './parts.js';
import type { Cover } from './saved-view.js';
import { Streams } from './streams.js';
import { type Setbacks, Timers } from './timers.js';

/** What few instances have. */
interface Extras {
  timers?: Timers;
  background?: Background;
  streams?: Streams;
  cover?: Cover | undefined;
  log?: Logger;
  hasOwnTask?: true;
  /** Handed from one instance to the next. */
  setbacks?: Setbacks | undefined;
}

export class Instance implements Holder {
  readonly grain: GrainParts;
  object!: GrainObject;
  /** `'activating'` lasts through `onActivate`, and `'leaving'` through `onDeactivate`. */
  phase: 'new' | 'activating' | 'active' | 'leaving' | 'ended' = 'new';
  extras: Extras | undefined = undefined;

  constructor(grain: GrainParts, previous?: Instance) {
    this.grain = grain;
    if (previous?.extras?.setbacks) this.use().setbacks = previous.extras.setbacks;
  }

  get source(): 'grain' {
    return 'grain';
  }

  /** Whichever grain's turn is running: a reference may have come from another instance. */
  get scope(): CallScope | undefined {
    const { scheduler } = this.grain.silo;
    return scheduler.keepsTracking ? scheduler.current?.notes?.scope : undefined;
  }

  get codec(): Codec {
    return this.grain.silo.caller.codec;
  }

  get isAlive(): boolean {
    return this.phase !== 'ended' && this.grain.record.isOpen;
  }

  get uncovered(): object | undefined {
    return this.extras?.cover?.live;
  }

  get hasOwnTask(): boolean {
    return this.extras?.hasOwnTask === true;
  }

  /** Whether it has work that puts off collection. */
  get isKept(): boolean {
    const { background, streams, timers } = this.extras ?? {};
    return Boolean(background?.count || streams?.count || timers?.keepsAlive);
  }

  /** Whether it has work that would end with it. */
  get hasOngoingWork(): boolean {
    return this.isKept || this.hasOwnTask || Boolean(this.extras?.timers?.count);
  }

  get timers(): Timers {
    const extras = this.use();
    extras.setbacks ??= new Map();
    extras.timers ??= new Timers(this.grain, extras.setbacks);
    return extras.timers;
  }

  get background(): Background {
    this.use().background ??= new Background(this.grain);
    return this.use().background as Background;
  }

  get collections(): Collections {
    if (!this.isAlive) throw this.deactivatedError();
    return this.grain.state.collections;
  }

  use(): Extras {
    this.extras ??= {};
    return this.extras;
  }

  construct(): void {
    const { type, silo } = this.grain;
    this.object = type.construct(silo.makeContext(this));
  }

  /** One that is made only for its initial values. */
  makeSpare(): Instance {
    const spare = new Instance(this.grain);
    try {
      spare.construct();
      return spare;
    } finally {
      spare.end();
    }
  }

  /** The turn, or background work, whose code is running. It may have ended. */
  currentTurn(): Turn | undefined {
    const { type, silo, untrackedTurn } = this.grain;
    type.tracksTurns = true;
    const { current } = silo.scheduler;
    if (current?.instance === this) return current;
    return untrackedTurn?.instance === this ? untrackedTurn : undefined;
  }

  currentWriter(): Turn | undefined {
    const turn = this.currentTurn();
    return turn?.isWriter && !turn.notes?.isAbandoned ? turn : undefined;
  }

  /** Throws unless the running code may make a durable change. Gives its turn, if it has one. */
  checkWritable(action: string): Turn | undefined {
    const { type, record } = this.grain;
    if (type.isStateless || this.phase === 'new') {
      const when = type.isStateless ? 'as it is stateless' : 'before onActivate';
      throw new ConfigurationError(`${record.label} cannot ${action} ${when}.`);
    }
    const turn = this.checkTurn(action);
    if (turn?.isRunning && turn.mode !== Mode.background) return turn;
    // No turn's end will save this change, so it is saved at this code's next await.
    const save = (): unknown => this.isAlive && this.grain.runner.saveAside();
    // A @background method may be about to return, and its end must go with this change.
    if (turn?.notes?.onSave) this.grain.silo.systemClock.defer(save);
    else queueMicrotask(save);
    return turn;
  }

  checkTurn(action: string): Turn | undefined {
    const turn = this.currentTurn();
    if (!this.isAlive || turn?.notes?.isAbandoned) throw this.deactivatedError();
    if (turn?.notes?.scope !== undefined && !turn.isRunning) throw outlivedError(turn, action);
    if (!turn?.isRunning) this.use().hasOwnTask = true;
    else if (turn.reads !== undefined) {
      throw new ReadOnlyError(
        `${turn.label} is @readOnly, so it cannot ${action}. Remove the decorator.`,
      );
    }
    return turn;
  }

  openStream(opener: Turn, incoming: Incoming, source: AsyncIterable<unknown>): number {
    const extras = this.use();
    extras.streams ??= new Streams(this.grain);
    return extras.streams.open(opener, incoming, source[Symbol.asyncIterator]());
  }

  /** Rejects at `deactivationTimeout`. */
  async runLastHook(reason: DeactivationReason, aborter: AbortController): Promise<void> {
    const { systemClock, settings } = this.grain.silo;
    const limitMs = settings.deactivationTimeoutMs;
    const hook = Promise.resolve(this.object.onDeactivate?.(reason, aborter.signal));
    if (await endsWithin(systemClock, limitMs, hook)) return void (await hook);
    const error = new DeactivatedError(
      `onDeactivate outlasted deactivationTimeout (${limitMs} ms).`,
    );
    this.end();
    aborter.abort(error);
    throw error;
  }

  /** As in a crash. From now on its `ctx` refuses everything. */
  end(): void {
    this.phase = 'ended';
    this.extras?.timers?.cancelAll();
    this.extras?.streams?.dropAll();
    this.extras?.background?.abortAll();
  }

  bindReference(type: string, key: string): object {
    return makeReference(this.grain.silo.caller, this, type, key, undefined, undefined);
  }

  adoptCall(call: Call): Headers | undefined {
    if (!this.isAlive) throw this.deactivatedError();
    const turn = this.currentTurn();
    if (turn?.isRunning) {
      turn.outgoing ??= new Set();
      turn.outgoing.add(call);
      call.siblings = turn.outgoing;
      if (turn.mode !== Mode.background) this.grain.silo.deadlocks.calling.add(turn);
    }
    return turn?.headers;
  }

  gate(waiter: Waiter): void {
    if (this.phase !== 'new') this.grain.state.show();
    this.grain.record.gate.hold(waiter);
  }

  deactivatedError(): Error {
    return this.grain.record.deactivatedError();
  }
}

export function outlivedError({ label }: Turn, action: string): DeactivatedError {
  return new DeactivatedError(
    `${label} was part of a transaction and has returned, so its code can no longer ${action}.`,
  );
}
