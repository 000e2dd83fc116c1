// What the driver asked for, and what it was told.

import type { Script } from './purses.js';

export type Expectation =
  { status: 'succeeded'; result: unknown; mayBeInterrupted?: boolean } | { status: 'canceled' };

export interface Operation {
  /** From 1. It is also what the operation writes. */
  id: number;
  kind: string;
  /** The grain that it is about, if any. */
  key: string;
  /** Places in one order of all beginnings and ends. `endedAt` is `Infinity` until it ends. */
  beganAt: number;
  endedAt: number;
  outcome: 'pending' | 'ok' | 'failed';
  value?: unknown;
  error?: unknown;
  /** It had an idempotency key, or only reads, so the runtime retries it through failures. */
  isRetried?: boolean;
  /** The call that the same caller made just before it, to the same grain, without waiting. */
  follows?: Operation | undefined;
  /** The run that it started, once that is surely accepted. */
  run?: { id: string; expected: Expectation } | undefined;
  /** A run that waits for ever unless this operation reaches its end. */
  waitingRunId?: string;
  /** What it does to purses. Its value is what it saw at each step. */
  script?: Script;
}

export class History {
  readonly operations: Operation[] = [];
  readonly registers = new Set<string>();
  readonly witnesses = new Set<string>();
  readonly accounts = new Set<string>();
  readonly purses = new Set<string>();
  readonly tickers = new Set<string>();
  /** The ids of dead letters that are yet to be sent again. */
  readonly letters: string[] = [];
  /** Wrong answers that the driver could tell by itself. */
  readonly violations: string[] = [];
  readonly #doubts: { from: number; to: number }[] = [];
  #moment = 0;

  get failed(): Operation[] {
    return this.operations.filter(({ outcome }) => outcome === 'failed');
  }

  get hasGoneBack(): boolean {
    return this.#doubts.length > 0;
  }

  /** The operations that were under way during some `goBack`. */
  get inDoubt(): Operation[] {
    return this.operations.filter(({ beganAt, endedAt }) =>
      this.#doubts.some(({ from, to }) => endedAt > from && beganAt <= to),
    );
  }

  /** The store loses no write but those made during `fault`. */
  async goBack(fault: () => Promise<unknown>): Promise<void> {
    const doubt = { from: this.#moment, to: Infinity };
    this.#doubts.push(doubt);
    await fault();
    doubt.to = this.#moment;
  }

  /** Never rejects. */
  async record(
    kind: string,
    key: string,
    work: (operation: Operation) => Promise<unknown>,
  ): Promise<void> {
    const operation: Operation = {
      id: this.operations.length + 1,
      kind,
      key,
      beganAt: ++this.#moment,
      endedAt: Infinity,
      outcome: 'pending',
    };
    this.operations.push(operation);
    try {
      operation.value = await work(operation);
      operation.outcome = 'ok';
    } catch (error) {
      operation.error = error;
      operation.outcome = 'failed';
    }
    operation.endedAt = ++this.#moment;
  }
}

export function labelOf({ id, kind, key }: Operation): string {
  return `${kind} #${id}${key === '' ? '' : ` on ${key}`}`;
}

export function codeOf(error: unknown): string | undefined {
  return (error as { code?: string } | undefined)?.code;
}
