// The caller's end of a streaming method. Each item is asked for, which is the backpressure.

import { ignore, ValidationError } from '#core';
import { Call, type Link } from '../directory/call.js';
import type { Caller, Holder } from './caller.js';

const DONE: IteratorReturnResult<undefined> = { done: true, value: undefined };

/**
 * What a call resolves to when its method began a stream. A caller who awaits a method that returns
 * one gets this, so it can be looped over, and shows nothing of the connection.
 */
export class OpenedStream implements AsyncIterable<unknown> {
  readonly #opener: Call;
  readonly #link: Link;
  readonly #number: number;

  constructor(opener: Call, link: Link, number: number) {
    this.#opener = opener;
    this.#link = link;
    this.#number = number;
  }

  get opener(): Call {
    return this.#opener;
  }

  /** A call that is addressed to this stream. */
  newCall(): Call {
    const { owner, binder, type, key, method } = this.#opener;
    const call = new Call(owner, binder, type, key, method, this.#number, 0);
    call.link = this.#link;
    return call;
  }

  [Symbol.asyncIterator](): RemoteStream {
    return new RemoteStream(Promise.resolve(this));
  }
}

export class RemoteStream implements AsyncIterableIterator<unknown> {
  readonly #opening: Promise<OpenedStream>;
  #previous: Promise<unknown> = Promise.resolve();
  #isDone = false;
  #stopListening: () => void = ignore;

  constructor(opening: Promise<OpenedStream>) {
    this.#opening = opening;
    // A failure to open is reported by next().
    opening.then((opened) => this.#listen(opened), ignore);
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  next(): Promise<IteratorResult<unknown>> {
    const result = this.#previous.then(() => this.#pull());
    this.#previous = result.catch(ignore);
    return result;
  }

  /** Does not wait for a pending `next()`, which may be waiting for ever. */
  async return(): Promise<IteratorResult<unknown>> {
    if (this.#finish()) await this.#close();
    return DONE;
  }

  #listen(opened: OpenedStream): void {
    const signal = opened?.opener?.signal;
    if (signal === undefined || this.#isDone) return;
    const close = (): void => void this.#close();
    signal.addEventListener('abort', close);
    this.#stopListening = (): void => signal.removeEventListener('abort', close);
  }

  async #pull(): Promise<IteratorResult<unknown>> {
    if (this.#isDone) return DONE;
    try {
      // An item comes in an array of its own, and the end as nothing.
      const item = (await this.#ask('next')) as [unknown] | undefined;
      if (item !== undefined) return { done: false, value: item[0] };
      this.#finish();
      return DONE;
    } catch (error) {
      if (!this.#finish()) return DONE;
      void this.#close();
      throw error;
    }
  }

  #finish(): boolean {
    const wasOpen = !this.#isDone;
    this.#isDone = true;
    this.#stopListening();
    return wasOpen;
  }

  #close(): Promise<unknown> {
    return this.#ask('close').catch(ignore);
  }

  async #ask(kind: 'next' | 'close'): Promise<unknown> {
    const opened = await this.#opening;
    if (!(opened instanceof OpenedStream)) {
      throw new ValidationError(
        'This method does not stream. Await it, or make it an async *method.',
      );
    }
    const { binder, signal } = opened.opener;
    const caller = opened.opener.owner as Caller;
    const holder = binder === caller ? undefined : (binder as Holder);
    return new Promise((resolve, reject) => {
      const call = opened.newCall();
      call.extras = { kind };
      call.resolve = resolve;
      call.reject = reject;
      if (kind === 'next') call.signal = signal;
      holder?.adoptCall(call);
      caller.begin(call, kind === 'next' ? Infinity : caller.settings.callTimeoutMs);
      caller.dispatch(call, holder);
    });
  }
}
