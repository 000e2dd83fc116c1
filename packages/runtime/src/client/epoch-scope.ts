// The calls of work that an extension has begun, and cannot stop: a job's handler, say. Once the
// store has lost writes, that work may rest on them, so it makes no more.

import { type CallOptions, ClosedError } from '#core';
import type { Waiter } from '../commit/gate.js';
import type { CallSource, EpochScope } from '../extension.js';
import type { Principal } from '../locking.js';
import type { Caller, Holder } from './caller.js';
import { principalOf } from './principal.js';
import { makeReference } from './reference.js';

export class EpochHolder implements Holder, EpochScope {
  readonly source: CallSource;
  readonly #caller: Caller;
  readonly #lossCount: number;

  constructor(caller: Caller, source: CallSource) {
    this.source = source;
    this.#caller = caller;
    this.#lossCount = caller.lossCount;
  }

  get isOver(): boolean {
    return this.#caller.lossCount !== this.#lossCount;
  }

  grain(type: unknown, key: string, options?: CallOptions): object {
    return makeReference(this.#caller, this, type, key, options, undefined);
  }

  bindReference(type: string, key: string): object {
    return this.grain(type, key);
  }

  principal(): Principal {
    return principalOf(this.#caller, this);
  }

  adoptCall(): undefined {
    return undefined;
  }

  gate(waiter: Waiter): void {
    if (this.isOver) waiter.onLost();
    else waiter.onDurable();
  }

  deactivatedError(): Error {
    return new ClosedError('The store has lost writes since this work began, so it cannot go on.');
  }
}
