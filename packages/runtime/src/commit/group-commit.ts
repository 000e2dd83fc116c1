// All that a silo writes in one pass of the event loop goes out together, in batches of bounded
// size. An operation is sent again until its outcome is known.

import Denque from 'denque';
import type { Logger } from 'pino';
import {
  type Batch,
  type Batching,
  backoffMs,
  type Operation,
  type Outcome,
  type Timer,
  type Writer,
} from '#core';
import type { Environment } from '../base/environment.js';
import { type Attempt, BatchBuilder, type Committer, type FinalOutcome, isRider } from './batch.js';

/** Several small batches let the store work on one while the silo works on the next. */
const USUAL_BATCHING: Batching = { operationsTarget: 64, inFlightMax: 8 };
const BATCH_OPERATIONS_MAX = 256;
const BATCH_BYTES_TARGET = 4 * 1024 * 1024;
/**
 * Transactions come in many small steps, so each pass would send a batch of a few operations, which
 * costs more than they do. Theirs wait for the batch in flight, up to this many and this long.
 */
const COMPANY_OPERATIONS = 48;
const COMPANY_WAIT_MS = 2;

export interface WriterSource {
  readonly writer: Writer;
  readonly isMember: boolean;
  onEpochOver(): void;
}

export class GroupCommit {
  operationCount = 0;
  /** A larger one could only be sent again for ever. The rest of a batch is for its company. */
  readonly operationBytesMax: number;
  readonly takesConditionalCommits: boolean;
  readonly #environment: Environment;
  readonly #source: WriterSource;
  readonly #log: Logger;
  readonly #batching: Batching;
  readonly #ready = new Denque<Committer>();
  readonly #retries = new Denque<Attempt>();
  /** Batches that have come back. One is settled in each pass of the event loop. */
  readonly #returned = new Denque<() => void>();
  #hasSettledInPass = false;
  #inFlightCount = 0;
  #round = 0;
  #failureCount = 0;
  #isScheduled = false;
  #companyWait: Timer | undefined;
  /** Rises when the incarnation ends. Older batches are then forgotten. */
  #generation = 0;
  #lastToken = 0;

  constructor(environment: Environment, source: WriterSource, log: Logger) {
    this.#environment = environment;
    this.#source = source;
    this.takesConditionalCommits = environment.store.takesConditionalCommits;
    this.#log = log;
    this.#batching = environment.store.batching ?? USUAL_BATCHING;
    this.operationBytesMax = ((environment.store.batchBytesMax ?? Infinity) * 7) / 8;
  }

  /** Names a claim. */
  nextToken(): number {
    return ++this.#lastToken;
  }

  enqueue(committer: Committer): void {
    this.#ready.push(committer);
    this.#schedule();
  }

  /** For an operation that no open record owns. It is dropped if the incarnation ends first. */
  apply(operation: Operation): Promise<FinalOutcome> {
    return new Promise((resolve) => {
      this.enqueue({ takeOperation: () => operation, onOutcome: resolve, onFull: () => true });
    });
  }

  reset(): void {
    this.#generation += 1;
    const committers = [
      ...this.#ready.toArray(),
      ...this.#retries.toArray().map((each) => each.committer),
    ];
    this.#ready.clear();
    this.#retries.clear();
    for (const committer of committers) committer.onOutcome('refused');
  }

  get #queuedCount(): number {
    return this.#ready.length + this.#retries.length;
  }

  #schedule(): void {
    if (this.#isScheduled || this.#queuedCount === 0) return;
    this.#isScheduled = true;
    this.#environment.systemClock.defer(this.#flush);
  }

  readonly #flush = (): void => {
    this.#isScheduled = false;
    if (!this.#waitsForCompany) this.#sendAll();
    else this.#companyWait ??= this.#environment.systemClock.after(COMPANY_WAIT_MS, this.#sendAll);
  };

  readonly #sendAll = (): void => {
    this.#companyWait?.cancel();
    this.#companyWait = undefined;
    if (!this.#source.isMember) this.reset();
    while (this.#queuedCount > 0 && this.#inFlightCount < this.#batching.inFlightMax)
      this.#sendBatch();
  };

  get #waitsForCompany(): boolean {
    const { length } = this.#ready;
    if (this.#inFlightCount === 0 || length === 0 || length >= COMPANY_OPERATIONS) return false;
    for (let at = 0; at < length; at++) if (!this.#ready.peekAt(at)?.seeksCompany) return false;
    return this.#retries.isEmpty();
  }

  #fillBatch(): BatchBuilder {
    const share = Math.min(BATCH_OPERATIONS_MAX, this.#queuedCount / 4);
    const bytesTarget = Math.min(BATCH_BYTES_TARGET, this.operationBytesMax / 16);
    const batch = new BatchBuilder(Math.max(this.#batching.operationsTarget, share), bytesTarget);
    for (let retry = this.#retries.peekFront(); retry; retry = this.#retries.peekFront()) {
      const { committer, operation } = retry;
      if (batch.isFull && !isRider(operation)) break;
      this.#retries.shift();
      batch.add(committer, operation);
    }
    while (!batch.isFull && !this.#ready.isEmpty()) batch.take(this.#ready.shift() as Committer);
    for (const attempt of batch.cutAtRepeat().reverse()) this.#retries.unshift(attempt);
    return batch;
  }

  #sendBatch(): void {
    const { committers, operations } = this.#fillBatch();
    if (operations.length === 0) return;
    const generation = this.#generation;
    const batch = { writer: this.#source.writer, round: this.#round, operations };
    this.#inFlightCount += 1;
    this.operationCount += operations.length;
    this.#environment.store.apply(batch).then(
      (outcomes) => this.#pace(() => this.#settle(generation, committers, batch, outcomes)),
      (err: unknown) => {
        if (this.#failureCount === 0) this.#log.warn({ err }, 'A write failed, and is retried.');
        this.#settle(generation, committers, batch, []);
      },
    );
  }

  /** So that what one batch sets going leaves for the store before the next is looked at. */
  #pace(settle: () => void): void {
    if (this.#hasSettledInPass) this.#returned.push(settle);
    else {
      this.#hasSettledInPass = true;
      this.#environment.systemClock.defer(this.#endPass);
      settle();
    }
  }

  readonly #endPass = (): void => {
    this.#hasSettledInPass = false;
    const next = this.#returned.shift();
    if (next === undefined) return;
    this.#flush();
    this.#pace(next);
  };

  #settle(
    generation: number,
    committers: Committer[],
    { operations, round }: Batch,
    outcomes: Outcome[],
  ): void {
    this.#inFlightCount -= 1;
    const again: Attempt[] = [];
    for (let at = 0; at < committers.length; at++) {
      const committer = committers[at] as Committer;
      const outcome = outcomes[at] ?? 'unknown';
      if (outcome === 'unknown') this.#round = Math.max(this.#round, round + 1);
      if (outcome === 'epochOver' && generation === this.#generation) this.#source.onEpochOver();
      if (outcome === 'epochOver' || generation !== this.#generation)
        committer.onOutcome('refused');
      else if (outcome !== 'unknown' && outcome !== 'full') committer.onOutcome(outcome);
      else if (outcome === 'unknown' || committer.onFull()) {
        again.push({ committer, operation: operations[at] as Operation });
      }
    }
    if (again.length > 0) this.#retryLater(again, outcomes.includes('full'));
    else this.#failureCount = 0;
    this.#schedule();
  }

  #retryLater(attempts: Attempt[], isFull: boolean): void {
    const generation = this.#generation;
    if (isFull && this.#failureCount === 0) {
      this.#log.error('The store is out of memory. Writes wait until it has room.');
    }
    this.#environment.systemClock.after(backoffMs(++this.#failureCount, 10, 200), () => {
      for (const attempt of attempts) {
        if (generation === this.#generation) this.#retries.push(attempt);
        else attempt.committer.onOutcome('refused');
      }
      this.#schedule();
    });
  }
}
