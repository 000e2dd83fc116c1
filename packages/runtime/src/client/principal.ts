// Whoever starts a transaction, and the references whose calls go through its scope.

import type { CallOptions, Headers } from '#core';
import type { Call } from '../directory/call.js';
import type { CallSource } from '../extension.js';
import type { CallScope, Principal, References, Waiter } from '../locking.js';
import type { Caller, Holder } from './caller.js';
import { makeReference } from './reference.js';

/** `holder` is left out for a client. */
export function principalOf(caller: Caller, holder: Holder | undefined): Principal {
  return {
    scope: holder?.scope,
    referencesIn: (scope) => new ScopedHolder(caller, holder, scope),
    ready: () =>
      holder &&
      new Promise((onDurable, reject) => {
        const onLost = (): void => reject(holder.deactivatedError());
        if (holder.isAlive === false) onLost();
        else holder.gate({ onDurable, onLost });
      }),
  };
}

/** A bad key or type fails the holder's transaction, or `allSettled` could commit the rest. */
export function referenceFor(
  caller: Caller,
  holder: Holder,
  type: unknown,
  key: string,
  options: CallOptions | undefined,
): object {
  try {
    return makeReference(caller, holder, type, key, options, undefined);
  } catch (error) {
    holder.scope?.onMisuse(error);
    throw error;
  }
}

class ScopedHolder implements Holder, References {
  readonly source: CallSource;
  readonly scope: CallScope;
  readonly #caller: Caller;
  readonly #outer: Holder | undefined;

  constructor(caller: Caller, outer: Holder | undefined, scope: CallScope) {
    this.source = outer?.source ?? 'client';
    this.scope = scope;
    this.#caller = caller;
    this.#outer = outer;
  }

  grain(type: unknown, key: string, options?: CallOptions): object {
    return referenceFor(this.#caller, this, type, key, options);
  }

  bindReference(type: string, key: string): object {
    return this.grain(type, key);
  }

  adoptCall(call: Call): Headers | undefined {
    return this.#outer?.adoptCall(call);
  }

  gate(waiter: Waiter): void {
    if (this.#outer === undefined) waiter.onDurable();
    else this.#outer.gate(waiter);
  }

  deactivatedError(): Error {
    return (this.#outer as Holder).deactivatedError();
  }
}
