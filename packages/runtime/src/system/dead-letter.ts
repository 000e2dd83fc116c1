// A durable message whose attempts are spent, kept as a record of its own until it is dealt with.

import { countKey, digest, grainId, type IndexEntry, NotFoundError, unpackRecord } from '#core';
import type { Request, SystemActivation, SystemGrain, SystemGrainType } from '../extension.js';
import { DEAD_LETTER_TYPE, type MessageFields } from '../record/outbox.js';

export const DEAD_LETTER_INDEX = 'dead-letters';
/** By the digest of the sender's id, and of the receiver's. */
export const PARTY_INDEXES = ['dead-letters/from', 'dead-letters/to'] as const;

export type StoredLetter = [
  senderId: string,
  ...MessageFields,
  error: [name: string, message: string],
  failedAt: number,
];

export const deadLetterType: SystemGrainType = {
  name: DEAD_LETTER_TYPE,
  create: (activation, stored) => new DeadLetter(activation, stored),
};

/**
 * A letter that was dealt with leaves one byte for a while, so that a late "bury" cannot revive it,
 * and so that whoever comes second is told what became of it. Version 0.1 left 0xc0 for both.
 */
const DISCARDED = 0xc2;
const REDRIVEN = 0xc3;
const TOMBSTONE_MS = 7 * 24 * 3_600_000;

export function unpackLetter(stored: Uint8Array | undefined): StoredLetter | undefined {
  return stored === undefined || stored.length === 1
    ? undefined
    : (unpackRecord(stored) as StoredLetter);
}

export function noSuchLetter(id: string, stored: Uint8Array | undefined): NotFoundError {
  const fates: Record<number, string> = {
    [DISCARDED]: 'It has already been discarded.',
    [REDRIVEN]: 'It has already been redriven, so it may have been delivered.',
  };
  const fate = fates[stored?.[0] ?? 0] ?? 'It may have been dealt with.';
  return new NotFoundError(`There is no dead letter "${id}". ${fate}`);
}

export function letterEntries(stored: Uint8Array | undefined): IndexEntry[] {
  const letter = unpackLetter(stored);
  if (letter === undefined) return [];
  const [senderId, type, key] = letter;
  return [
    { name: DEAD_LETTER_INDEX, key: countKey(Math.ceil(letter[8])) },
    { name: PARTY_INDEXES[0], key: digest(senderId) },
    { name: PARTY_INDEXES[1], key: digest(grainId(type, key)) },
  ];
}

class DeadLetter implements SystemGrain {
  readonly #activation: SystemActivation;
  #stored: Uint8Array | undefined;

  constructor(activation: SystemActivation, stored: Uint8Array | undefined) {
    this.#activation = activation;
    this.#stored = stored;
    activation.setIdleTimeout(1_000);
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
    this.#activation.setWake(undefined);
  }

  #bury(stored: Uint8Array): void {
    if (this.#stored !== undefined) return;
    this.#stored = stored;
    this.#activation.setEntries(letterEntries(stored));
  }

  #settle(isRedriven: boolean, now: number): void {
    const tombstone = isRedriven ? REDRIVEN : DISCARDED;
    const letter = unpackLetter(this.#stored);
    // The same call may come again.
    if (letter === undefined && this.#stored?.[0] === tombstone) return;
    if (letter === undefined) throw noSuchLetter(this.#activation.key, this.#stored);
    const [, type, key, method, args, headers, placing] = letter;
    if (isRedriven) this.#activation.forward({ type, key, method, args, headers, placing });
    this.#stored = Uint8Array.of(tombstone);
    this.#activation.setEntries([]);
    this.#activation.setWake(now + TOMBSTONE_MS);
  }
}
