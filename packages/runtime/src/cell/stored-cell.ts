// The durable side of a cell: what its next commit holds. A record with unfinished work always has
// a wake time, set in the same commit. That is all of crash recovery.

import {
  backoffMs,
  DeactivatedError,
  grainId,
  type IndexEntry,
  ignore,
  type Row,
  type RowQuery,
  sleep,
} from '#core';
import { packEnvelope } from '../commit/envelope.js';
import { Ledger } from '../commit/ledger.js';
import { grainLabel } from '../directory/call.js';
import type { CellHost } from './host.js';
import { Outbox } from './outbox.js';
import type { CellType, Tenant } from './tenant.js';

export abstract class StoredCell extends Ledger<CellHost> {
  readonly type: CellType;
  readonly key: string;
  tenant: Tenant | undefined = undefined;
  wakeAt: number | undefined = undefined;
  protected outbox: Outbox | undefined = undefined;
  protected isWorking = false;
  /** The record had unfinished work. It keeps that mark until the tenant has started. */
  protected wasWorking = false;
  protected isBodyChanged = false;
  #recoverAt: number | undefined = undefined;

  constructor(host: CellHost, type: CellType, key: string) {
    super(host, grainId(type.name, key));
    this.type = type;
    this.key = key;
  }

  abstract get isOpen(): boolean;

  get label(): string {
    return grainLabel(this.type.name, this.key);
  }

  get hasUnsentMessages(): boolean {
    return this.outbox?.isEmpty === false;
  }

  get hasUnfinishedWork(): boolean {
    return this.isWorking || this.wasWorking || this.hasUnsentMessages;
  }

  /** Whether a release would write the body. */
  get needsSave(): boolean {
    return this.isBodyChanged || this.hasUnfinishedWork;
  }

  onStarted(): void {
    if (!this.wasWorking) return;
    this.wasWorking = false;
    if (!this.hasUnfinishedWork) this.changed();
  }

  changed(): void {
    this.isBodyChanged = true;
    this.changes();
  }

  putRow(key: string, value: Uint8Array): void {
    this.changed();
    this.changes().setRow(key, value);
  }

  addRow(key: string, value: Uint8Array): void {
    this.changed();
    this.changes().addRow(key, value);
  }

  deleteRow(key: string): void {
    this.changed();
    this.changes().setRow(key, null);
  }

  setIndex(entry: IndexEntry | null): void {
    this.changed();
    this.changes().index = entry;
  }

  setWorking(isWorking: boolean): void {
    if (isWorking === this.isWorking) return;
    this.isWorking = isWorking;
    this.changed();
  }

  openOutbox(): Outbox {
    this.outbox ??= new Outbox(this, undefined);
    return this.outbox;
  }

  readRows(query: RowQuery): Promise<Row[]> {
    return this.read(() => this.host.environment.store.readRows(this, query));
  }

  getRows(keys: string[]): Promise<(Uint8Array | undefined)[]> {
    return this.read(() => this.host.environment.store.getRows(this, keys));
  }

  whenDurable(callback: () => void): void {
    this.gate({ onDurable: callback, onLost: ignore });
  }

  durable(): Promise<void> {
    return new Promise((resolve, reject) => {
      this.gate({ onDurable: resolve, onLost: () => reject(this.deactivatedError()) });
    });
  }

  deactivatedError(): DeactivatedError {
    return new DeactivatedError(
      `This activation of ${this.label} has ended, so its code can no longer save or call.`,
    );
  }

  /** Reads from the store until it answers, or this cell closes. */
  async read<Result>(attempt: () => Promise<Result>): Promise<Result> {
    for (let failures = 1; this.isOpen; failures++) {
      try {
        const result = await attempt();
        if (this.isOpen) return result;
      } catch {
        await sleep(this.host.systemClock, backoffMs(failures, 10, 200));
      }
    }
    throw this.deactivatedError();
  }

  protected contents(isReleasing: boolean): [Uint8Array | undefined, number | null] {
    const isWorking = this.hasUnfinishedWork;
    if (!this.isBodyChanged && !(isReleasing && isWorking)) return [undefined, null];
    // Asked first, since a resident may still change things as it saves.
    const content = this.tenant?.save();
    this.isBodyChanged = false;
    const { clock, environment } = this.host;
    if (!isWorking) this.#recoverAt = undefined;
    else if (isReleasing) this.#recoverAt = clock.now();
    else this.#recoverAt ??= clock.now() + environment.recoveryDelayMs;
    const wakeAt = Math.min(this.wakeAt ?? Infinity, this.#recoverAt ?? Infinity);
    const body = packEnvelope({
      wakeAt: this.wakeAt,
      isWorking,
      outbox: this.outbox?.mark,
      content,
    });
    return [body, wakeAt === Infinity ? null : Math.ceil(wakeAt)];
  }
}
