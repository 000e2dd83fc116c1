// A durable message whose attempts are spent, kept as a record of its own until it is dealt with.

import { type Headers, NotFoundError, unpackRecord } from '#core';
import { DEAD_LETTER_TYPE } from '../cell/outbox.js';
import type { Cell, Placing, Request, Resident, ResidentType } from '../extension.js';

export const DEAD_LETTER_INDEX = 'dead-letters';

export type StoredLetter = [
  senderId: string,
  type: string,
  key: string,
  method: string,
  args: Uint8Array,
  headers: Headers | undefined,
  placing: Placing | undefined,
  error: [name: string, message: string],
  failedAt: number,
];

export const deadLetterType: ResidentType = {
  name: DEAD_LETTER_TYPE,
  create: (cell, stored) => new DeadLetter(cell, stored),
};

/** A letter that was dealt with leaves this for a while, so that a late "bury" cannot revive it. */
const TOMBSTONE = new Uint8Array([0xc0]);
const TOMBSTONE_MS = 7 * 24 * 3_600_000;

export function unpackLetter(stored: Uint8Array | undefined): StoredLetter | undefined {
  return stored === undefined || stored.length === 1
    ? undefined
    : (unpackRecord(stored) as StoredLetter);
}

class DeadLetter implements Resident {
  readonly #cell: Cell;
  #stored: Uint8Array | undefined;

  constructor(cell: Cell, stored: Uint8Array | undefined) {
    this.#cell = cell;
    this.#stored = stored;
    cell.setIdleTimeout(1_000);
  }

  receive(request: Request): void {
    if (request.method === 'bury') this.#bury(request.args[0] as Uint8Array);
    else this.#settle(request.method === 'redrive', request.args[0] as number);
    request.resolve(undefined);
  }

  save(): Uint8Array | undefined {
    return this.#stored;
  }

  wake(): void {
    this.#stored = undefined;
    this.#cell.setWake(undefined);
  }

  #bury(stored: Uint8Array): void {
    if (this.#stored !== undefined) return;
    this.#stored = stored;
    this.#cell.setIndex({
      name: DEAD_LETTER_INDEX,
      score: Math.ceil(unpackLetter(stored)?.[8] ?? 0),
    });
  }

  #settle(isRedriven: boolean, now: number): void {
    if (this.#stored === undefined)
      throw new NotFoundError(`There is no dead letter "${this.#cell.key}".`);
    const letter = unpackLetter(this.#stored);
    if (letter === undefined) return;
    const [, type, key, method, args, headers, placing] = letter;
    if (isRedriven) this.#cell.forward({ type, key, method, args, headers, placing });
    this.#stored = TOMBSTONE;
    this.#cell.setIndex(null);
    this.#cell.setWake(now + TOMBSTONE_MS);
  }
}
