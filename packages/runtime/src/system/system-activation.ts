// Runs an extension's system grain on an open record.

import type { DeactivationReason, IndexEntry, ReferenceBinder } from '#core';
import { endsWithin } from '../base/environment.js';
import type {
  EncodedMessage,
  Notes,
  Placing,
  Request,
  RowAccess,
  SystemActivation,
  SystemGrain,
  SystemGrainType,
} from '../extension.js';
import type { Activation } from '../record/activation.js';
import type { Incoming } from '../record/incoming.js';
import type { OpenRecord, RecordType } from '../record/open-record.js';
import type { SiloParts } from '../record/silo-parts.js';
import { Answer } from '../transport/protocol.js';
import type { Riders } from './rider.js';

const NEVER_ABORTED = new AbortController().signal;

export interface SystemParts
  extends Pick<SiloParts, 'caller' | 'log' | 'systemClock' | 'settings'> {
  readonly riders: Riders;
  readonly binder: ReferenceBinder;
}

export function systemRecordType(type: SystemGrainType, silo: SystemParts): RecordType {
  return {
    name: type.name,
    collectAfterMs: silo.settings.collectAfterMs,
    isStateless: false,
    runsUsersCode: type.runsUsersCode === true,
    activate: (record, stored) => new SystemGrainActivation(silo, record, type, stored),
  };
}

/** A class, since V8 makes such a literal among its old objects, where it keeps a dead grain alive. */
class HeldCall implements Request {
  readonly method: string;
  readonly headers: Request['headers'];
  onCallerGone: (() => void) | undefined;

  constructor(
    private readonly activation: SystemGrainActivation,
    private readonly incoming: Incoming,
    readonly args: unknown[],
  ) {
    this.method = incoming.method;
    this.headers = incoming.extras?.headers;
  }

  resolve(value: unknown): void {
    this.activation.answer(this.incoming, value, false);
  }

  reject(error: unknown): void {
    this.activation.answer(this.incoming, error, true);
  }

  onCancel(): void {
    if (this.activation.forget(this.incoming)) this.onCallerGone?.();
  }
}

class SystemGrainActivation implements Activation, SystemActivation {
  readonly key: string;
  readonly #silo: SystemParts;
  readonly #record: OpenRecord;
  readonly #grain: SystemGrain;
  /** Given to the grain, and not yet answered. */
  readonly #held = new Set<Incoming>();
  #waiting: Incoming[] | undefined = undefined;
  #isStarting = false;
  #isWakeDue = false;
  #stopping: AbortController | undefined = undefined;
  #packed: Uint8Array | undefined;

  constructor(silo: SystemParts, record: OpenRecord, type: SystemGrainType, stored?: Uint8Array) {
    this.key = record.key;
    this.#silo = silo;
    this.#record = record;
    this.#packed = stored;
    this.#grain = type.create(this, stored);
  }

  get isBusy(): boolean {
    return this.#isStarting || this.#held.size > 0;
  }

  get isRunning(): boolean {
    return this.#isStarting;
  }

  get isOpen(): boolean {
    return this.#record.isOpen;
  }

  get hasUnsentMessages(): boolean {
    return this.#record.hasUnsentMessages;
  }

  get pendingBytes(): number {
    return this.#record.pendingBytes;
  }

  get isCommitFull(): boolean {
    return this.#record.isCommitFull;
  }

  get holdsCalls(): boolean {
    return this.#held.size > 0;
  }

  get notes(): Notes {
    return this.#record.silo.annexes.of(this.#record);
  }

  get rows(): RowAccess {
    return this.#record.rows;
  }

  start(): void {
    try {
      const started = this.#grain.start?.();
      this.#isStarting = started !== undefined;
      if (started === undefined) this.#record.onStarted();
      started?.then(
        () => this.#onStarted(),
        (error: unknown) => this.#onBroken(error),
      );
    } catch (error) {
      this.#isStarting = true;
      queueMicrotask(() => this.#onBroken(error));
    }
  }

  receive(incoming: Incoming): void {
    const isWanted =
      this.#record.isServing || (this.isOpen && this.#grain.needsWhileStopping?.(incoming.method));
    if (this.#isStarting || !isWanted) {
      this.#waiting ??= [];
      this.#waiting.push(incoming);
      return;
    }
    this.#held.add(incoming);
    try {
      const args = this.#silo.caller.roomyCodec.restore(incoming.args, this) as unknown[];
      const request = new HeldCall(this, incoming, args);
      incoming.handler = request;
      this.#grain.receive(request);
    } catch (error) {
      this.answer(incoming, error, true);
    }
  }

  /** Tells whether it was held. */
  forget(incoming: Incoming): boolean {
    return this.#held.delete(incoming);
  }

  answer(incoming: Incoming, value: unknown, isError: boolean): void {
    if (!this.isOpen || !this.#held.delete(incoming)) return;
    try {
      if (isError) incoming.prepareError(value);
      else incoming.prepareValue(value, this.#silo.caller.roomyCodec);
    } catch (error) {
      incoming.prepareError(error);
    }
    this.#record.gate.hold(incoming);
  }

  pack(): Uint8Array | undefined {
    if (!this.isOpen || this.#isStarting) return this.#packed;
    this.#packed = undefined;
    return this.#guarded(() => this.#grain.save());
  }

  wake(): void {
    if (this.#isStarting) this.#isWakeDue = true;
    else this.#guarded(() => this.#grain.wake());
  }

  stop(reason: DeactivationReason): void {
    const { systemClock, settings } = this.#silo;
    // A grain that asks to close has ended its work. Most runs do, and a signal is costly.
    this.#stopping = reason === 'requested' ? undefined : new AbortController();
    const signal = this.#stopping?.signal ?? NEVER_ABORTED;
    const stopped = !this.#isStarting && this.#guarded(() => this.#grain.stop?.(reason, signal));
    if (!stopped) this.#release();
    else {
      // A silo that is stopping has a deadline of its own.
      const limitMs = reason === 'shutdown' ? 4e15 : settings.deactivationTimeoutMs;
      const deadline = endsWithin(systemClock, limitMs, stopped);
      void deadline.then((isInTime) => (isInTime ? this.#release() : this.hurry()));
    }
  }

  hurry(): void {
    this.#stopping?.abort();
    this.#release();
  }

  closed(hint: string | undefined, error: unknown): void {
    for (const incoming of this.#held) {
      if (error === undefined) incoming.refuse(Answer.unknown, hint);
      else incoming.fail(error);
    }
    for (const incoming of this.#waiting ?? []) incoming.refuse(Answer.redirect, hint);
    this.#held.clear();
    this.#guarded(() => this.#grain.closed?.());
  }

  bindReference(type: string, key: string): object {
    return this.#silo.binder.bindReference(type, key);
  }

  changed(): void {
    this.#record.changed();
  }

  setEntries(entries: readonly IndexEntry[]): void {
    this.changed();
    if (this.isOpen) this.#record.gate.next().entries = entries;
  }

  setWake(at: number | undefined): void {
    this.#record.setWake(at);
  }

  setWorking(isWorking: boolean): void {
    this.#record.setWorking(isWorking);
  }

  send(type: string, key: string, method: string, args: unknown[], placing?: Placing): void {
    const bytes = this.#silo.caller.roomyCodec.encode(args, 'args', 1);
    this.forward({ type, key, method, args: bytes, placing });
  }

  forward(message: EncodedMessage): void {
    if (this.isOpen) this.#record.outbox.add(message);
  }

  whenDurable(callback: () => void): void {
    if (this.isOpen) this.#record.whenDurable(() => this.#guarded(callback));
  }

  callAhead(...call: Parameters<SystemActivation['callAhead']>): Promise<unknown> | undefined {
    return this.#silo.riders.call(this.#record, ...call);
  }

  setIdleTimeout(idleMs: number): void {
    this.#record.setIdleTimeout(idleMs);
  }

  deactivate(): void {
    this.#record.stop('requested');
  }

  migrate(placing: Placing): boolean {
    const successorId = this.#record.otherHost(placing);
    if (successorId !== undefined) this.#record.stop('migration', successorId);
    return successorId !== undefined;
  }

  #onStarted(): void {
    this.#isStarting = false;
    if (!this.#record.isServing) return;
    this.#record.onStarted();
    const waiting = this.#waiting ?? [];
    this.#waiting = undefined;
    if (this.#isWakeDue) this.wake();
    for (const incoming of waiting) if (!incoming.isEnded) this.receive(incoming);
  }

  /** What the grain saves is taken now, since its code may run on until the commit leaves. */
  #release(): void {
    if (this.isOpen && this.#record.needsPacking) this.#packed = this.pack();
    this.#record.release();
  }

  #guarded<Result>(work: () => Result): Result | undefined {
    try {
      return work();
    } catch (error) {
      this.#onBroken(error);
      return undefined;
    }
  }

  #onBroken(err: unknown): void {
    if (!this.isOpen) return;
    this.#silo.log.error({ err, grain: this.#record.id }, 'An activation failed, and is dropped.');
    for (const incoming of [...this.#held, ...(this.#waiting ?? [])]) incoming.fail(err);
    this.#record.discard();
  }
}
