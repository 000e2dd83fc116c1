// Houses an extension's resident in a cell.

import type { DeactivationReason, Headers, IndexEntry, Row, RowQuery } from '#core';
import { endsWithin } from '../environment.js';
import type {
  Cell as CellPort,
  EncodedMessage,
  Placing,
  Request,
  Resident,
  ResidentType,
} from '../extension.js';
import { Answer } from '../transport/protocol.js';
import type { Cell } from './cell.js';
import type { Incoming } from './incoming.js';
import { callRider } from './rider.js';
import type { CellType, Tenant } from './tenant.js';

const NEVER_ABORTED = new AbortController().signal;

export function residentCellType(type: ResidentType, collectAfterMs: number): CellType {
  return {
    name: type.name,
    cells: new Map(),
    collectAfterMs,
    isStateless: false,
    releasesWithLastCommit: true,
    createTenant: (cell, stored) => new ResidentTenant(cell, type, stored),
  };
}

class HeldRequest implements Request {
  readonly method: string;
  readonly args: unknown[];
  readonly headers: Headers | undefined;
  onCancel: (() => void) | undefined = undefined;
  readonly #tenant: ResidentTenant;
  readonly #incoming: Incoming;

  constructor(tenant: ResidentTenant, incoming: Incoming, args: unknown[]) {
    this.#tenant = tenant;
    this.#incoming = incoming;
    this.method = incoming.method;
    this.args = args;
    this.headers = incoming.extras?.headers;
  }

  resolve(value: unknown): void {
    const codec = this.#tenant.cell.host.caller.roomyCodec;
    try {
      this.#incoming.prepare(Answer.value, codec.capture(value, 'result'), codec.lastSizeBytes);
      this.#tenant.answer(this.#incoming);
    } catch (error) {
      this.reject(error);
    }
  }

  reject(error: unknown): void {
    const payload = this.#tenant.cell.host.codec.captureError(error);
    this.#tenant.answer(this.#incoming.prepare(Answer.error, payload, 0));
  }
}

class ResidentTenant implements Tenant, CellPort {
  readonly cell: Cell;
  readonly key: string;
  readonly #resident: Resident;
  /** Given to the resident, and not yet answered. */
  readonly #held = new Set<Incoming>();
  #waiting: Incoming[] | undefined = undefined;
  #isStarting = false;
  #isWakeDue = false;
  #stopping: AbortController | undefined = undefined;
  #saved: Uint8Array | undefined;
  #isSealed = false;

  constructor(cell: Cell, type: ResidentType, stored: Uint8Array | undefined) {
    this.cell = cell;
    this.key = cell.key;
    this.#saved = stored;
    this.#resident = type.create(this, stored);
  }

  get isBusy(): boolean {
    return this.#isStarting || this.#held.size > 0;
  }

  get isRunning(): boolean {
    return this.#isStarting;
  }

  get isOpen(): boolean {
    return this.cell.isOpen;
  }

  get hasUnsentMessages(): boolean {
    return this.cell.hasUnsentMessages;
  }

  start(): void {
    try {
      const started = this.#resident.start?.();
      if (started === undefined) {
        this.cell.onStarted();
        return;
      }
      this.#isStarting = true;
      started.then(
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
      this.cell.isServing || (this.isOpen && this.#resident.needsWhileStopping?.(incoming.method));
    if (this.#isStarting || !isWanted) {
      this.#waiting ??= [];
      this.#waiting.push(incoming);
      return;
    }
    let request: HeldRequest | undefined;
    try {
      const args = this.cell.host.caller.roomyCodec.restore(incoming.args, this) as unknown[];
      const held = new HeldRequest(this, incoming, args);
      request = held;
      this.#held.add(incoming);
      incoming.handler = {
        onCancel: (): void => {
          if (this.#held.delete(incoming)) held.onCancel?.();
        },
      };
      this.#resident.receive(held);
    } catch (error) {
      if (request === undefined) this.cell.host.fail(incoming, error);
      else request.reject(error);
    }
  }

  answer(incoming: Incoming): void {
    if (this.cell.isOpen && this.#held.delete(incoming)) this.cell.gate(incoming);
  }

  save(): Uint8Array | undefined {
    if (this.#isSealed || this.#isStarting) return this.#saved;
    this.#saved = undefined;
    return this.#guarded(() => this.#resident.save());
  }

  wake(): void {
    if (this.#isStarting) this.#isWakeDue = true;
    else this.#guarded(() => this.#resident.wake());
  }

  stop(reason: DeactivationReason): void {
    if (this.#isStarting) {
      this.#release();
      return;
    }
    const { systemClock, settings } = this.cell.host;
    // A resident that asks to close has ended its work. Most runs do, and a signal is costly.
    this.#stopping = reason === 'requested' ? undefined : new AbortController();
    const signal = this.#stopping?.signal ?? NEVER_ABORTED;
    const stopped = this.#guarded(() => this.#resident.stop?.(reason, signal));
    if (stopped === undefined) this.#release();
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

  closed(hint: string | undefined): void {
    for (const incoming of this.#held) incoming.refuse(Answer.unknown, hint);
    for (const incoming of this.#waiting ?? []) incoming.refuse(Answer.redirect, hint);
    this.#held.clear();
    this.#guarded(() => this.#resident.closed?.());
  }

  bindReference(type: string, key: string): object {
    return this.cell.host.caller.bindReference(type, key);
  }

  changed(): void {
    if (this.isOpen) this.cell.changed();
  }

  putRow(key: string, value: Uint8Array): void {
    if (this.isOpen) this.cell.putRow(key, value);
  }

  addRow(key: string, value: Uint8Array): void {
    if (this.isOpen) this.cell.addRow(key, value);
  }

  deleteRow(key: string): void {
    if (this.isOpen) this.cell.deleteRow(key);
  }

  setIndex(entry: IndexEntry | null): void {
    if (this.isOpen) this.cell.setIndex(entry);
  }

  setWake(at: number | undefined): void {
    if (this.isOpen) this.cell.setWake(at);
  }

  setWorking(isWorking: boolean): void {
    if (this.isOpen) this.cell.setWorking(isWorking);
  }

  send(type: string, key: string, method: string, args: unknown[], placing?: Placing): void {
    const bytes = this.cell.host.caller.roomyCodec.encode(args, 'args', 1);
    this.forward({ type, key, method, args: bytes, headers: undefined, placing });
  }

  forward(message: EncodedMessage): void {
    if (this.isOpen) this.cell.openOutbox().add(message);
  }

  readRows(query: RowQuery): Promise<Row[]> {
    return this.cell.readRows(query);
  }

  getRows(keys: string[]): Promise<(Uint8Array | undefined)[]> {
    return this.cell.getRows(keys);
  }

  whenDurable(callback: () => void): void {
    if (this.isOpen) this.cell.whenDurable(() => this.#guarded(callback));
  }

  callAhead(
    key: string,
    method: string,
    args: unknown[],
    isWanted: () => boolean,
  ): Promise<unknown> | undefined {
    return this.isOpen ? callRider(this.cell, key, method, args, isWanted) : undefined;
  }

  setIdleTimeout(idleMs: number): void {
    this.cell.setIdleTimeout(idleMs);
  }

  deactivate(): void {
    this.cell.stop('requested');
  }

  migrate(placing: Placing): boolean {
    const successorId = this.cell.otherHost(placing);
    if (successorId !== undefined) this.cell.stop('migration', successorId);
    return successorId !== undefined;
  }

  #onStarted(): void {
    this.#isStarting = false;
    if (!this.cell.isServing) return;
    this.cell.onStarted();
    const waiting = this.#waiting ?? [];
    this.#waiting = undefined;
    if (this.#isWakeDue) this.wake();
    for (const incoming of waiting) if (!incoming.isEnded) this.receive(incoming);
  }

  /** What the resident saves is taken now, since its code may run on until the commit leaves. */
  #release(): void {
    if (!this.isOpen) return;
    if (this.cell.needsSave) this.#saved = this.save();
    this.#isSealed = true;
    this.cell.release();
  }

  #guarded<Result>(work: () => Result): Result | undefined {
    try {
      return work();
    } catch (error) {
      this.#onBroken(error);
      return undefined;
    }
  }

  #onBroken(error: unknown): void {
    const { cell } = this;
    if (!cell.isOpen) return;
    cell.host.log.error({ err: error, grain: cell.id }, 'An activation failed, and is dropped.');
    for (const incoming of [...this.#held, ...(this.#waiting ?? [])])
      cell.host.fail(incoming, error);
    cell.discard();
  }
}
