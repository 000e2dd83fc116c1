// The reader's end of a watch, a follow or a run's feed. The gateway pushes as far as it has been
// given credit, and the reader gives more as it takes items.

import { Ask, CREDIT_MAX, CREDIT_MIN, type Notes } from './protocol.js';
import { type Address, type Listener, Request } from './request.js';
import type { Feed, Session } from './session.js';

type Result = IteratorResult<unknown>;
type Failure = { error: unknown } | undefined;

const DONE: Result = { done: true, value: undefined };

export interface SubscriptionOptions {
  after?: Notes['after'];
  signal?: AbortSignal | undefined;
  /** Whether an abort ends it with no error. */
  endsQuietly?: boolean;
}

export class Subscription implements AsyncIterableIterator<unknown>, Feed, Listener {
  readonly #session: Session;
  readonly #options: SubscriptionOptions;
  /** A watch keeps only its latest value. */
  readonly #isWatch: boolean;
  readonly #window: number;
  readonly #cursor: Pick<Notes, 'after' | 'log'>;
  readonly #readers: [resolve: (result: Result) => void, reject: (error: unknown) => void][] = [];
  #request: Request | undefined;
  #batches: { items: unknown[]; at: number; length: number }[] = [];
  #phase: 'new' | 'open' | 'ended' = 'new';
  #failure: Failure;
  #heldLength = 0;
  #owedLength = 0;
  #lastLine = '';

  constructor(session: Session, address: Address, args: unknown[], options: SubscriptionOptions) {
    this.#session = session;
    this.#options = options;
    this.#isWatch = address[0] === Ask.watch;
    this.#window = this.#isWatch ? 2 * CREDIT_MIN : CREDIT_MAX;
    this.#cursor = { after: options.after };
    try {
      this.#request = new Request(address, args, undefined, this);
    } catch (error) {
      this.onEnd({ error });
    }
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#readers.push([resolve, reject]);
      if (this.#phase === 'new') this.#start();
      this.#serve();
    });
  }

  async return(): Promise<Result> {
    this.#leave(undefined);
    return DONE;
  }

  prepare(): Request {
    const request = this.#request as Request;
    this.#owedLength = 0;
    request.notes = { ...request.notes, ...this.#cursor, credit: this.#window - this.#heldLength };
    return request;
  }

  onAnswer(): void {
    this.#repay(0);
  }

  onFailure(error: unknown): void {
    this.onEnd({ error });
  }

  onStart(cursor: Notes): void {
    Object.assign(this.#cursor, cursor);
  }

  onItems(items: unknown[], log: string | undefined, line: string): void {
    const { length } = line;
    if (this.#isWatch) {
      // It is sent again after a reconnect, changed or not.
      if (line !== this.#lastLine) this.#batches = [{ items, at: 0, length: 0 }];
      this.#lastLine = line;
      this.#repay(length);
    } else {
      const last = items.at(-1) as [Notes['after'], unknown];
      this.#cursor.after = last[0];
      this.#cursor.log = log;
      this.#heldLength += length;
      this.#batches.push({ items, at: 0, length });
    }
    this.#serve();
  }

  onEnd(failure: Failure): void {
    this.#phase = 'ended';
    this.#failure = failure;
    this.#options.signal?.removeEventListener('abort', this.#onAbort);
    this.#serve();
  }

  #start(): void {
    const { signal } = this.#options;
    this.#phase = 'open';
    try {
      signal?.addEventListener('abort', this.#onAbort);
      if (signal?.aborted) this.#onAbort();
      else this.#session.send(this.prepare(), this);
    } catch (error) {
      this.onEnd({ error });
    }
  }

  readonly #onAbort = (): void => {
    this.#leave(this.#options.endsQuietly ? undefined : { error: this.#options.signal?.reason });
  };

  #leave(failure: Failure): void {
    if (this.#request !== undefined) this.#session.leave(this.#request);
    this.#batches = [];
    this.onEnd(failure);
  }

  #serve(): void {
    while (this.#readers.length > 0) {
      const [batch] = this.#batches;
      if (batch === undefined && this.#phase !== 'ended') return;
      const [resolve, reject] = this.#readers.shift() ?? [];
      if (batch !== undefined) {
        resolve?.({ done: false, value: batch.items[batch.at++] });
        if (batch.at < batch.items.length) continue;
        this.#batches.shift();
        this.#heldLength -= batch.length;
        this.#repay(batch.length);
      } else if (this.#failure === undefined) resolve?.(DONE);
      else {
        reject?.(this.#failure.error);
        this.#failure = undefined;
      }
    }
  }

  #repay(length: number): void {
    this.#owedLength += length;
    if (this.#owedLength < this.#window / 2) return;
    if (this.#session.grant((this.#request as Request).id, this.#owedLength)) this.#owedLength = 0;
  }
}
