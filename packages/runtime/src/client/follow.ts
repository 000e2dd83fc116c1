// The reader of a log. What it has been sent counts against the window until it has been read.

import Denque from 'denque';
import { unpackRecord } from '#core';
import type { FollowStart, LogPage } from '../transport/log-page.js';
import type { Caller } from './caller.js';
import { type LiveRequest, Subscription } from './subscription.js';

export interface FollowRequest extends LiveRequest, FollowStart {
  field: string;
}

export interface LogBatch {
  /** Names one life of the log. `undefined` until its first entry. */
  log: string | undefined;
  /** The position of the first value. Each batch starts where the last one ended. */
  from: number;
  values: unknown[];
  sizeBytes: number;
  /** Of the log, as far as it was durable. */
  first: number;
  length: number;
}

/** A log's entries in batches. The first comes at once, and may be empty. */
export function followLog(caller: Caller, request: FollowRequest): AsyncIterableIterator<LogBatch> {
  return new BatchReader(caller, request);
}

export function followEntries(
  caller: Caller,
  request: FollowRequest,
): AsyncIterableIterator<[number, unknown]> {
  return new EntryReader(caller, request);
}

abstract class LogReader<Item> extends Subscription<Item> {
  readonly #unread = new Denque<[push: Uint8Array, page: LogPage]>();
  #start: FollowStart;

  constructor(caller: Caller, request: FollowRequest) {
    super(caller, request, 'follow', request.field);
    this.#start = { after: request.after, log: request.log };
  }

  protected get hasBacklog(): boolean {
    return !this.#unread.isEmpty();
  }

  protected get page(): LogPage | undefined {
    return this.#unread.peekFront()?.[1];
  }

  protected takeArguments(): unknown[] {
    return [this.#start];
  }

  protected keep(push: Uint8Array): void {
    const page = unpackRecord(push) as LogPage;
    const [log, from, values] = page;
    this.#start = { after: from + values.length - 1, log: log || undefined };
    this.#unread.push([push, page]);
  }

  protected clear(): void {
    this.#unread.clear();
  }

  protected dropPage(): void {
    const [push] = this.#unread.shift() as [Uint8Array, LogPage];
    this.release(push);
  }

  protected decode(bytes: Uint8Array): unknown {
    return this.caller.codec.decode(bytes, this.caller);
  }
}

class BatchReader extends LogReader<LogBatch> {
  protected take(): [LogBatch] | undefined {
    if (this.page === undefined) return undefined;
    const [log, from, encoded, first, length] = this.page;
    this.dropPage();
    const values = encoded.map((bytes) => this.decode(bytes));
    const sizeBytes = encoded.reduce((sum, bytes) => sum + bytes.length, 0);
    return [{ log: log || undefined, from, values, sizeBytes, first, length }];
  }
}

class EntryReader extends LogReader<[number, unknown]> {
  #at = 0;

  protected take(): [[number, unknown]] | undefined {
    for (let { page } = this; page !== undefined; page = this.page) {
      const [, from, values] = page;
      const bytes = values[this.#at];
      if (bytes !== undefined) return [[from + this.#at++, this.decode(bytes)]];
      this.#at = 0;
      this.dropPage();
    }
    return undefined;
  }
}
