// A user's grain in its cell. It ties the instance to its mailbox and its journal, and makes each
// of its other parts when that is first used.

import type { Logger } from 'pino';
import {
  type DeactivationReason,
  type Headers,
  NotFoundError,
  OverloadedError,
  suggest,
} from '#core';
import type { Cell } from '../cell/cell.js';
import type { Incoming } from '../cell/incoming.js';
import type { CellType, Tenant } from '../cell/tenant.js';
import type { Holder } from '../client/caller.js';
import { makeReference } from '../client/reference.js';
import type { Waiter } from '../commit/changes.js';
import type { Call } from '../directory/call.js';
import type { Extension } from '../extension.js';
import { Answer } from '../transport/protocol.js';
import type { Background } from './background.js';
import { CallTurn } from './call-turn.js';
import { Context } from './context.js';
import { Deactivation } from './deactivation.js';
import type { GrainType, Instance, Method } from './grain-type.js';
import { receiveDelivery } from './inbox.js';
import { Journal } from './journal.js';
import { receiveKeyedCall } from './keyed-call.js';
import { Markers } from './markers.js';
import { type GrainRecord, packGrainRecord, unpackGrainRecord } from './record.js';
import { ReminderBook } from './reminders.js';
import { Runner } from './runner.js';
import type { Scheduler } from './scheduler.js';
import { type Streams, serveStreamCall } from './streams.js';
import { checkVersion, findHostOf } from './successor.js';
import type { Timers } from './timers.js';
import { Mode, TaskTurn, type Turn } from './turn.js';

export interface Parts {
  reminders?: ReminderBook;
  markers?: Markers;
  timers?: Timers;
  background?: Background;
  streams?: Streams;
  deactivation?: Deactivation;
  log?: Logger;
  /** Calls that it holds outside its mailbox. */
  held?: Set<Incoming>;
  /** Set if `onActivate` threw. */
  failedToActivate?: { error: unknown };
}

/** What all of a silo's activations share. */
export interface GrainServices {
  readonly scheduler: Scheduler;
  readonly extension: Extension;
}

export function grainCellType(type: GrainType, services: GrainServices, idleMs: number): CellType {
  return {
    name: type.name,
    cells: new Map(),
    collectAfterMs: type.declaration.collectAfterMs ?? idleMs,
    isStateless: type.isStateless,
    releasesWithLastCommit: false,
    createTenant: (cell, stored) =>
      new Activation(cell, type, services, stored && unpackGrainRecord(stored)),
  };
}

export class Activation extends Runner implements Tenant, Holder {
  readonly services: GrainServices;
  readonly instance: Instance;
  readonly journal: Journal;
  parts: Parts | undefined = undefined;
  hasActivated = false;

  constructor(cell: Cell, type: GrainType, services: GrainServices, record?: GrainRecord) {
    super(cell, type, services.scheduler);
    this.services = services;
    if (record !== undefined) checkVersion(this, record[0]);
    this.instance = type.construct(new Context(this));
    this.journal = new Journal(this);
    if (record?.[1]) this.journal.load(record[1], record[0]);
    if (record?.[2]) this.use().reminders = new ReminderBook(this, record[2]);
    if (record?.[3]) this.use().markers = new Markers(this, record[3]);
  }

  get isBusy(): boolean {
    const { parts } = this;
    const isKept = parts?.background?.count || parts?.streams?.count || parts?.timers?.keepsAlive;
    return this.isRunning || Boolean(isKept);
  }

  get isRunning(): boolean {
    const { mailbox, parts } = this;
    const endlessCount = parts?.streams?.endlessCount ?? 0;
    const turnCount = mailbox ? mailbox.waitingCount + mailbox.runningCount - endlessCount : 0;
    return turnCount > 0 || Boolean(parts?.held?.size) || parts?.markers?.isSweeping === true;
  }

  get isInLastHook(): boolean {
    return this.parts?.deactivation !== undefined && this.mailbox?.isHookRunning === true;
  }

  use(): Parts {
    this.parts ??= {};
    return this.parts;
  }

  /** The turn, or background work, whose code is running. It may have ended. */
  currentTurn(): Turn | undefined {
    this.type.tracksTurns = true;
    const turn = this.scheduler.current;
    return turn?.activation === this ? turn : this.mailbox?.untracked;
  }

  start(): void {
    this.cell.onStarted();
    this.hasActivated = !this.type.hasHook('onActivate', this.instance);
    if (this.hasActivated) return;
    const turn = new TaskTurn(this, Mode.hook, {
      label: 'onActivate',
      run: () => this.instance.onActivate?.(),
      complete: (failure) => {
        this.hasActivated = failure === undefined;
        if (failure === undefined) return;
        this.cell.host.log.error({ err: failure.error, grain: this.cell.id }, 'onActivate threw.');
        this.use().failedToActivate = failure;
        this.abandon();
      },
    });
    turn.isUndoable = true;
    this.enqueue(turn);
  }

  receive(incoming: Incoming): void {
    const { extras } = incoming;
    const { host } = this.cell;
    const limit = host.settings.limits.mailbox;
    const waitingCount = (this.mailbox?.waitingCount ?? 0) + (this.parts?.held?.size ?? 0);
    if (extras?.kind === 'next' || extras?.kind === 'close') serveStreamCall(this, incoming);
    else if (waitingCount >= limit) host.fail(incoming, mailboxFullError(this.cell, limit));
    else if (extras?.kind === 'deliver') receiveDelivery(this, incoming);
    else {
      const method = this.type.methods.get(incoming.method);
      if (method === undefined) this.#receiveUnknown(incoming);
      else if (extras?.idempotencyKey === undefined || this.type.isStateless) {
        this.enqueue(new CallTurn(this, incoming, method));
      } else receiveKeyedCall(this, incoming, method);
    }
  }

  unknownMethodError(name: string): NotFoundError {
    const hint = suggest(name, [...this.type.methods.keys()]);
    return new NotFoundError(`The grain "${this.type.name}" has no method "${name}".${hint}`);
  }

  save(): Uint8Array | undefined {
    return packGrainRecord([
      this.type.declaration.version,
      this.journal.save(),
      this.parts?.reminders?.save() ?? null,
      this.parts?.markers?.sweepAt ?? null,
    ]);
  }

  wake(): void {
    const isTicking = this.parts?.reminders?.fireDue();
    const isSweeping = this.parts?.markers?.sweepIfDue();
    if (!isTicking && !isSweeping) this.reschedule();
  }

  reschedule(): void {
    const { reminders, markers } = this.use();
    const at = Math.min(reminders?.nextAt() ?? Infinity, markers?.sweepAt ?? Infinity);
    this.cell.setWake(at === Infinity ? undefined : at);
  }

  stop(reason: DeactivationReason): void {
    const isPlain = this.mailbox === undefined && this.parts === undefined;
    if (isPlain && !this.type.hasHook('onDeactivate', this.instance)) this.cell.release();
    else this.use().deactivation = new Deactivation(this, reason);
  }

  hurry(): void {
    this.abandon();
  }

  /** Gives up the instance. What its finished turns did is still committed. */
  abandon(): void {
    this.cell.release();
  }

  closed(hint: string | undefined): void {
    const { mailbox, parts } = this;
    if (mailbox === undefined && parts === undefined && this.journal.heldBack === undefined) return;
    const running = [...(mailbox?.suspended ?? [])];
    for (const turn of running) this.forget(turn);
    for (const turn of running) turn.drop(true, hint);
    this.journal.close(hint);
    for (const turn of mailbox?.takeAll() ?? []) turn.drop(false, hint);
    for (const incoming of parts?.held ?? []) this.turnAway(incoming, false, hint);
    parts?.timers?.cancelAll();
    parts?.deactivation?.close();
    parts?.streams?.closeAll();
    parts?.background?.abortAll();
    for (const turn of running) turn.aborter.abort(this.deactivatedError());
  }

  turnAway(incoming: Incoming, hasStarted: boolean, hint: string | undefined): void {
    const failure = this.parts?.failedToActivate;
    if (failure !== undefined) this.cell.host.fail(incoming, failure.error);
    else incoming.refuse(hasStarted ? Answer.unknown : Answer.redirect, hint);
  }

  bindReference(type: string, key: string): object {
    return makeReference(this.cell.host.caller, this, type, key, undefined, undefined);
  }

  adoptCall(call: Call): Headers | undefined {
    if (!this.cell.isOpen) throw this.deactivatedError();
    const turn = this.currentTurn();
    if (turn?.isRunning) {
      turn.outgoing ??= new Set();
      turn.outgoing.add(call);
      call.siblings = turn.outgoing;
      if (turn.mode !== Mode.background) this.scheduler.calling.add(turn);
    }
    return turn?.headers;
  }

  gate(waiter: Waiter): void {
    this.cell.gate(waiter);
  }

  deactivatedError(): Error {
    return this.cell.deactivatedError();
  }

  protected onQuiet(): void {
    this.parts?.deactivation?.onQuiet();
  }

  protected hasBackground(): boolean {
    return Boolean(this.parts?.background?.startedCount);
  }

  protected mayHaveOverlapped(): boolean {
    const overlaps = (method: Method): boolean => method.mode === Mode.interleave;
    const hasOwnWork = this.parts?.background !== undefined || this.parts?.timers !== undefined;
    return (
      this.type.mode === Mode.reentrant ||
      hasOwnWork ||
      [...this.type.methods.values()].some(overlaps)
    );
  }

  #receiveUnknown(incoming: Incoming): void {
    const successorId = findHostOf(this, incoming.method);
    if (successorId === undefined || this.type.isStateless) {
      if (successorId === undefined)
        this.cell.host.fail(incoming, this.unknownMethodError(incoming.method));
      else incoming.refuse(Answer.redirect, successorId);
      return;
    }
    // The grain moves when this call's turn comes, so that those before it are served.
    const method = { name: incoming.method, mode: Mode.exclusive, isReadOnly: false, traits: {} };
    const turn = new CallTurn(this, incoming, method);
    turn.note().successorId = successorId;
    this.enqueue(turn);
  }
}

export function mailboxFullError(cell: Cell, limit: number): OverloadedError {
  return new OverloadedError(
    `${cell.label} has ${limit} calls waiting, which is the limit (limits.mailbox). ` +
      'This call did not run. Try it again later.',
  );
}
