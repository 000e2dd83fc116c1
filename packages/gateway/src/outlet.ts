// The two ends of a subscription inside a gateway, and the source that draws on an iterator.

import { ignore } from '#core';
import { toTaggedJson } from './encode.js';

/** A subscription, as its source sees it. */
export interface Outlet {
  /** It has credit, and its connection is keeping up. If not, `resume` is called once that is so. */
  readonly isReady: boolean;
  /** `items` is JSON, with commas between them. */
  push(items: string, log?: string): void;
  /** Tells a follower where it is, so that it can notice a gap before its first entry too. */
  start(after: number, log: string | undefined): void;
  end(failure?: { error: unknown }): void;
}

export interface Source {
  resume(): void;
  stop(): void;
}

export class IteratorSource implements Source {
  readonly #outlet: Outlet;
  readonly #aborter = new AbortController();
  readonly #iterator: AsyncIterator<unknown>;
  #isPulling = false;

  constructor(outlet: Outlet, open: (signal: AbortSignal) => AsyncIterator<unknown>) {
    this.#outlet = outlet;
    this.#iterator = open(this.#aborter.signal);
  }

  resume(): void {
    if (!this.#isPulling) void this.#pull();
  }

  stop(): void {
    this.#aborter.abort();
    this.#iterator.return?.().catch(ignore);
  }

  async #pull(): Promise<void> {
    const outlet = this.#outlet;
    const { signal } = this.#aborter;
    this.#isPulling = true;
    try {
      while (outlet.isReady && !signal.aborted) {
        const { done, value } = await this.#iterator.next();
        if (signal.aborted) return;
        if (done) return outlet.end();
        outlet.push(toTaggedJson(value));
      }
      this.#isPulling = false;
    } catch (error) {
      if (!signal.aborted) outlet.end({ error });
    }
  }
}
