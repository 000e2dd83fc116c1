// The operations of one batch as it is filled, and those who wait for their outcomes.

import type { Operation, Outcome } from '#core';

/** What a store may add to an operation, and to a row, as it sends it. */
const OPERATION_BYTES = 256;
const ROW_BYTES = 8;

export type FinalOutcome = Exclude<Outcome, 'unknown' | 'full' | 'epochOver'>;

/** Has at most one operation queued or in flight. */
export interface Committer {
  /** Built as its batch leaves, so that it holds everything up to then. */
  takeOperation(previous: Operation | undefined): Operation | undefined;
  /** Its operation may wait a moment for company, while a batch is in flight. */
  readonly seeksCompany?: boolean;
  /** Those whose operations go right behind the one just taken, each on condition of the last. */
  takeRiders?(): Committer[] | undefined;
  onOutcome(outcome: FinalOutcome): void;
  /** The store is out of memory. Returns whether to keep trying. */
  onFull(): boolean;
}

export interface Attempt {
  committer: Committer;
  operation: Operation;
}

export class BatchBuilder {
  readonly committers: Committer[] = [];
  readonly operations: Operation[] = [];
  readonly #countMax: number;
  readonly #bytesTarget: number;
  #sizeBytes = 0;

  constructor(countMax: number, bytesTarget: number) {
    this.#bytesTarget = bytesTarget;
    this.#countMax = countMax;
  }

  get isFull(): boolean {
    return this.operations.length >= this.#countMax || this.#sizeBytes >= this.#bytesTarget;
  }

  add(committer: Committer, operation: Operation): void {
    this.committers.push(committer);
    this.operations.push(operation);
    this.#sizeBytes += sizeOf(operation);
  }

  /** From the first rider that cannot go, the rest are refused, since they may depend on it. */
  take(committer: Committer): void {
    let isUnbroken = this.#tryTake(committer);
    const riders = committer.takeRiders?.();
    if (riders === undefined) return;
    for (const rider of riders) {
      isUnbroken &&= this.#sizeBytes < this.#bytesTarget && this.#tryTake(rider);
      if (!isUnbroken) rider.onOutcome('refused');
    }
  }

  /** A batch has one operation on a record. Takes out a second, with its leader and all after it. */
  cutAtRepeat(): Attempt[] {
    const { operations, committers } = this;
    const ids = new Set<string>();
    let end = operations.findIndex(({ id }, at) => ids.add(id).size === at);
    if (end < 0) return [];
    while (isRider(operations[end])) end -= 1;
    const cut = committers.splice(end);
    return operations
      .splice(end)
      .map((operation, at) => ({ committer: cut[at] as Committer, operation }));
  }

  #tryTake(committer: Committer): boolean {
    const operation = committer.takeOperation(this.operations.at(-1));
    if (operation !== undefined) this.add(committer, operation);
    return operation !== undefined;
  }
}

export function isRider(operation: Operation | undefined): boolean {
  return operation?.kind === 'commit' && operation.isConditional;
}

export function sizeOf(operation: Operation): number {
  let sizeBytes = OPERATION_BYTES + operation.id.length;
  if (operation.kind !== 'commit') return sizeBytes;
  const { body, putRows, newRows, deleteRows, deleteRanges, entries } = operation;
  if (putRows)
    for (const [key, value] of putRows) sizeBytes += 2 * (ROW_BYTES + key.length) + value.length;
  if (newRows)
    for (const [key, value] of newRows) sizeBytes += ROW_BYTES + key.length + value.length;
  if (deleteRows) for (const key of deleteRows) sizeBytes += ROW_BYTES + key.length;
  if (deleteRanges) for (const key of deleteRanges.flat()) sizeBytes += ROW_BYTES + key.length;
  if (entries) for (const { name, key } of entries) sizeBytes += 3 * name.length + key.length;
  return sizeBytes + (body?.length ?? 0);
}
