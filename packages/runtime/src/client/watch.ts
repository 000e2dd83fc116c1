// The reader of a watch. It holds one value, the latest, so a slow reader skips the others.

import { unpackRecord } from '#core';
import type { Caller } from './caller.js';
import { type LiveRequest, Subscription } from './subscription.js';

export interface WatchRequest extends LiveRequest {
  method: string;
  args: unknown[];
}

/** A `@readOnly` method's result: now, and whenever it changes. It starts at the first `next()`. */
export function watchMethod(caller: Caller, request: WatchRequest): AsyncIterableIterator<unknown> {
  return new WatchReader(caller, request);
}

class WatchReader extends Subscription<unknown> {
  protected readonly hasBacklog = false;
  readonly #args: Uint8Array;
  #latest: Uint8Array | undefined;
  #given: Uint8Array | undefined;

  constructor(caller: Caller, request: WatchRequest) {
    super(caller, request, 'watch', request.method);
    this.#args = caller.codec.encode(request.args, 'args', 1);
  }

  protected takeArguments(): unknown[] {
    return this.caller.codec.decode(this.#args, this.caller) as unknown[];
  }

  protected keep(push: Uint8Array): void {
    // It may have changed and changed back, or be the first value of a new call.
    const isNew = this.#given === undefined || Buffer.compare(push, this.#given) !== 0;
    this.#latest = isNew ? push : undefined;
    this.release(push);
  }

  protected take(): [unknown] | undefined {
    if (this.#latest === undefined) return undefined;
    this.#given = this.#latest;
    this.#latest = undefined;
    return [this.caller.roomyCodec.restore(unpackRecord(this.#given), this.caller)];
  }

  protected clear(): void {
    this.#latest = this.#given = undefined;
  }
}
