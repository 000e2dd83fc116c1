// A marker is a row that says "this has taken effect", committed with the effect: one for each
// keyed call, and one for each stream of durable messages. Beside it is a row, ordered by time,
// that says when to look at dropping it. A marker is read and written only under its lock.

import { ignore, packRecord, partitionOf, type Row, unpackRecord } from '#core';
import type { AppClock } from '../base/checked-clock.js';
import { pagesOf } from '../commit/rows.js';
import type { Claim } from '../extension.js';
import type { OpenRecord } from '../record/open-record.js';
import { DELIVERY_LIFE_MS, messageRowKey } from '../record/outbox.js';

/** Sweeps come this long after the first marker may go, so that each takes many. */
const SWEEP_SLACK_MS = 3_600_000;
const SWEEP_PAGE_ROWS = 500;
const TIME_DIGITS = 11;
const NOTHING = new Uint8Array(1);

/** Twice a delivery's life, which leaves room for clocks that disagree. */
export const STREAM_REVIEW_MS = 2 * DELIVERY_LIFE_MS;

/** In place of a hash of the arguments: the try was revoked, so no copy that comes later matches. */
export const REVOKED = '';
/** Likewise: the call ran, and its grain has since been deleted. */
export const ERASED = '-';

export type CallMarker = [
  reviewAt: number,
  argsHash: string,
  verdict: number,
  payload: unknown,
  /** Each caller's last try. */
  claims?: Claim[],
  isFinished?: boolean,
];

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
  /** `undefined` if there are none. */
  sweepAt: number | undefined;
  isSweeping = false;
  readonly #record: Pick<OpenRecord, 'rows' | 'read' | 'changed' | 'whenDurable'>;
  readonly #onSweepAt: () => void;
  /** Those who wait for each lock that is held. */
  readonly #locks = new Map<string, (() => void)[]>();
  #earliestWhileSweeping = Infinity;
  #sweeping: Promise<void> | undefined;

  constructor(record: OpenRecord, onSweepAt: () => void) {
    this.#record = record;
    this.#onSweepAt = onSweepAt;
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

  unlock(key: string): void {
    const next = this.#locks.get(key)?.shift();
    if (next === undefined) this.#locks.delete(key);
    else queueMicrotask(next);
  }

  /** Never calls back if the record closes first. */
  lookUp<Kind extends Marker>(key: string, callback: (marker: Kind | undefined) => void): void {
    const found = (row?: Uint8Array): void => callback(row && (unpackRecord(row) as Kind));
    if (this.sweepAt === undefined) found();
    else this.#record.rows.get(key).then(found, ignore);
  }

  write(key: string, marker: Marker, previous: Marker | undefined): void {
    const { rows } = this.#record;
    const [reviewAt] = marker;
    if (previous === undefined) rows.add(key, packRecord(marker));
    else rows.put(key, packRecord(marker));
    if (previous?.[0] === reviewAt) return;
    if (previous !== undefined) rows.delete(reviewKey(previous[0], key));
    rows.add(reviewKey(reviewAt, key), NOTHING);
    this.#earliestWhileSweeping = Math.min(this.#earliestWhileSweeping, reviewAt);
    if (reviewAt + SWEEP_SLACK_MS >= (this.sweepAt ?? Infinity)) return;
    this.sweepAt = reviewAt + SWEEP_SLACK_MS;
    this.#onSweepAt();
  }

  sweepIfDue(clock: AppClock): boolean {
    const isDue = (this.sweepAt ?? Infinity) <= clock.now();
    if (isDue && !this.isSweeping) this.#sweeping = this.#sweep(clock).catch(ignore);
    return isDue;
  }

  /** Takes no lock, as calls that wait behind the deletion hold some. No turn or sweep may start. */
  async eraseOutcomes(): Promise<void> {
    const { rows } = this.#record;
    await this.#sweeping;
    for await (const page of pagesOf((it) => rows.list(it), {
      from: 'k/',
      to: 'k0',
      limit: Infinity,
    })) {
      for (const [key, row] of page) {
        const marker = unpackRecord(rows.unconfirmed(key) ?? row) as CallMarker;
        if (marker[1] === REVOKED || marker[1] === ERASED) continue;
        rows.put(key, packRecord(marker.with(1, ERASED).with(3, undefined)));
      }
      await new Promise<void>((resolve) => this.#record.whenDurable(resolve));
    }
  }

  async #sweep(clock: AppClock): Promise<void> {
    this.isSweeping = true;
    this.#earliestWhileSweeping = Infinity;
    const rows = await this.#record.rows.list({ from: 'x/', to: 'x0', limit: SWEEP_PAGE_ROWS });
    const now = clock.now();
    // One that is in use is left for the next sweep.
    const isRipe = (row: Row): boolean =>
      timeOf(row) <= clock.sureNow() && !this.#locks.has(markerKeyOf(row));
    const [ripe, left] = [rows.filter(isRipe), rows.filter((row) => !isRipe(row))];
    await Promise.all(ripe.map((row) => this.#review(row, now)));
    const hasMore = rows.length === SWEEP_PAGE_ROWS && ripe.length > 0;
    const earliest = Math.min(this.#earliestWhileSweeping, left[0] ? timeOf(left[0]) : Infinity);
    const later = earliest === Infinity ? undefined : Math.max(earliest, now) + SWEEP_SLACK_MS;
    this.sweepAt = hasMore ? Math.floor(now) : later && Math.ceil(later);
    this.isSweeping = false;
    this.#record.changed();
    this.#onSweepAt();
  }

  async #review(row: Row, now: number): Promise<void> {
    const key = markerKeyOf(row);
    this.lock(key, ignore);
    const marker = await new Promise<Marker | undefined>((resolve) => this.lookUp(key, resolve));
    const isCurrent = marker?.[0] === timeOf(row);
    const again = Math.ceil(now + STREAM_REVIEW_MS);
    if (isCurrent && key.startsWith('s/') && !marker[3]) {
      const [, id, sequence] = marker as StreamMarker;
      const isUnsent = await this.#hasRow([id, messageRowKey(sequence)]);
      this.write(key, [again, id, sequence, !isUnsent], marker);
    } else if (isCurrent && marker[4] && !marker[5]) {
      const [, argsHash, verdict, payload, claims = []] = marker as CallMarker;
      const isClaimed = (await Promise.all(claims.map((it) => this.#hasRow(it)))).includes(true);
      this.write(key, [again, argsHash, verdict, payload, claims, !isClaimed], marker);
    } else {
      this.#record.rows.delete(row[0]);
      if (isCurrent) this.#record.rows.delete(key);
    }
    this.unlock(key);
  }

  async #hasRow([id, row]: [string, string, ...unknown[]]): Promise<boolean> {
    const address = { id, partition: partitionOf(id) };
    return (await this.#record.read((store) => store.getRows(address, [row])))[0] !== undefined;
  }
}

function reviewKey(at: number, markerKey: string): string {
  return `x/${at.toString(36).padStart(TIME_DIGITS, '0')}/${markerKey}`;
}

function timeOf([key]: Row): number {
  return Number.parseInt(key.slice(2, 2 + TIME_DIGITS), 36);
}

function markerKeyOf([key]: Row): string {
  return key.slice(3 + TIME_DIGITS);
}
