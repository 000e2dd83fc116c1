// A marker is a row that says "this has taken effect", committed with the effect: one for each
// keyed call, and one for each stream of durable messages. Beside it is a row, ordered by time,
// that says when to look at dropping it. A marker is read and written only under its lock.

import { ignore, packRecord, partitionOf, type Row, unpackRecord } from '#core';
import { DELIVERY_LIFE_MS, messageRowKey } from '../cell/outbox.js';
import type { Activation } from './activation.js';

/** Sweeps come this long after the first marker may go, so that each takes many. */
const SWEEP_SLACK_MS = 3_600_000;
const SWEEP_PAGE_ROWS = 500;
const NOTHING = new Uint8Array(1);

/** Twice a delivery's life, which leaves room for clocks that disagree. */
export const STREAM_REVIEW_MS = 2 * DELIVERY_LIFE_MS;

export type CallMarker = [reviewAt: number, argsHash: string, verdict: number, payload: unknown];

export type StreamMarker = [
  reviewAt: number,
  senderId: string,
  /** All up to this one have taken effect. */
  sequence: number,
  /** At the last review, the sender had durably finished with all of them. */
  isFinished: boolean,
];

type Marker = CallMarker | StreamMarker;

export class Markers {
  sweepAt: number | undefined;
  isSweeping = false;
  readonly #activation: Activation;
  /** Those who wait for each lock that is held. */
  readonly #locks = new Map<string, (() => void)[]>();
  #lookUps: Map<string, (marker: Marker | undefined) => void> | undefined;
  #earliestWhileSweeping = Infinity;

  constructor(activation: Activation, sweepAt: number | undefined) {
    this.#activation = activation;
    this.sweepAt = sweepAt;
  }

  static of(activation: Activation): Markers {
    activation.use().markers ??= new Markers(activation, undefined);
    return activation.use().markers as Markers;
  }

  isLocked(key: string): boolean {
    return this.#locks.has(key);
  }

  /** Calls back with the lock, at once if it is free. */
  lock(key: string, callback: () => void): void {
    const waiting = this.#locks.get(key);
    if (waiting !== undefined) waiting.push(callback);
    else {
      this.#locks.set(key, []);
      callback();
    }
  }

  /** Unlocks once the changes so far are durable, so that the next holder reads them. */
  unlock(key: string): void {
    this.#activation.cell.whenDurable(() => {
      const next = this.#locks.get(key)?.shift();
      if (next === undefined) this.#locks.delete(key);
      else queueMicrotask(next);
    });
  }

  /** Reads of one pass share a request. Never calls back if the cell closes first. */
  lookUp<Kind extends Marker>(key: string, callback: (marker: Kind | undefined) => void): void {
    if (this.sweepAt === undefined) {
      callback(undefined);
      return;
    }
    if (this.#lookUps === undefined) queueMicrotask(() => void this.#read().catch(ignore));
    this.#lookUps ??= new Map();
    this.#lookUps.set(key, callback as (marker: Marker | undefined) => void);
  }

  write(key: string, marker: Marker, previous: Marker | undefined): void {
    const { cell } = this.#activation;
    const [reviewAt] = marker;
    if (previous === undefined) cell.addRow(key, packRecord(marker));
    else cell.putRow(key, packRecord(marker));
    if (previous?.[0] === reviewAt) return;
    if (previous !== undefined) cell.deleteRow(reviewKey(previous[0], key));
    cell.addRow(reviewKey(reviewAt, key), NOTHING);
    this.#earliestWhileSweeping = Math.min(this.#earliestWhileSweeping, reviewAt);
    if (reviewAt + SWEEP_SLACK_MS >= (this.sweepAt ?? Infinity)) return;
    this.sweepAt = reviewAt + SWEEP_SLACK_MS;
    this.#activation.reschedule();
  }

  sweepIfDue(): boolean {
    const isDue = (this.sweepAt ?? Infinity) <= this.#activation.cell.host.clock.now();
    if (isDue && !this.isSweeping) this.#sweep().catch(ignore);
    return isDue;
  }

  async #read(): Promise<void> {
    const lookUps = [...(this.#lookUps ?? [])];
    this.#lookUps = undefined;
    const rows = await this.#activation.cell.getRows(lookUps.map(([key]) => key));
    lookUps.forEach(([, callback], at) => {
      const row = rows[at];
      callback(row && (unpackRecord(row) as Marker));
    });
  }

  async #sweep(): Promise<void> {
    const { cell } = this.#activation;
    this.isSweeping = true;
    this.#earliestWhileSweeping = Infinity;
    await cell.durable();
    const rows = await cell.readRows({ from: 'x/', to: 'x0', limit: SWEEP_PAGE_ROWS });
    const now = cell.host.clock.now();
    // One that is in use is left for the next sweep.
    const isRipe = (row: Row): boolean => timeOf(row) <= now && !this.isLocked(markerKeyOf(row));
    const [ripe, left] = [rows.filter(isRipe), rows.filter((row) => !isRipe(row))];
    await Promise.all(ripe.map((row) => this.#review(row, now)));
    const hasMore = rows.length === SWEEP_PAGE_ROWS && ripe.length > 0;
    const earliest = Math.min(this.#earliestWhileSweeping, left[0] ? timeOf(left[0]) : Infinity);
    const later = earliest === Infinity ? undefined : Math.max(earliest, now) + SWEEP_SLACK_MS;
    this.sweepAt = hasMore ? Math.floor(now) : later && Math.ceil(later);
    this.isSweeping = false;
    cell.changed();
    this.#activation.reschedule();
  }

  async #review(row: Row, now: number): Promise<void> {
    const { cell } = this.#activation;
    const key = markerKeyOf(row);
    this.lock(key, ignore);
    const marker = await new Promise<Marker | undefined>((resolve) => this.lookUp(key, resolve));
    const isCurrent = marker?.[0] === timeOf(row);
    if (isCurrent && key.startsWith('s/') && !marker[3]) {
      const [, senderId, sequence] = marker as StreamMarker;
      const sender = { id: senderId, partition: partitionOf(senderId) };
      const { store } = cell.host.environment;
      const [unsent] = await cell.read(() => store.getRows(sender, [messageRowKey(sequence)]));
      this.write(key, [Math.ceil(now + STREAM_REVIEW_MS), senderId, sequence, !unsent], marker);
    } else {
      cell.deleteRow(row[0]);
      if (isCurrent) cell.deleteRow(key);
    }
    this.unlock(key);
  }
}

const TIME_DIGITS = 11;

function reviewKey(at: number, markerKey: string): string {
  return `x/${at.toString(36).padStart(TIME_DIGITS, '0')}/${markerKey}`;
}

function timeOf([key]: Row): number {
  return Number.parseInt(key.slice(2, 2 + TIME_DIGITS), 36);
}

function markerKeyOf([key]: Row): string {
  return key.slice(3 + TIME_DIGITS);
}
