// Calls that a gateway makes for one signed-in user. Nothing else can set `ctx.user`.

import { isDeepStrictEqual } from 'node:util';
import { headersOfUser, type User } from '#core';
import { Call } from '../directory/call.js';
import type { CallExtras } from '../transport/protocol.js';
import type { Caller } from './caller.js';
import { OpenedStream } from './stream.js';

export type WebKey = Pick<CallExtras, 'idempotencyKey' | 'keyRetentionMs' | 'argsHash'>;

export class WebCaller {
  readonly extras: CallExtras;
  readonly #caller: Caller;

  /** Throws if the user cannot be copied. */
  constructor(caller: Caller, user: User) {
    this.#caller = caller;
    this.extras = { source: 'web', headers: headersOfUser(user.id) };
    const bytes = caller.codec.encode(user, 'user');
    if (Object.keys(user).length > 1) this.extras.user = bytes;
  }

  /** Whether its calls would see the same `ctx.user`, given that they have the same id. */
  isLike({ extras }: WebCaller): boolean {
    return isDeepStrictEqual(this.extras.user, extras.user);
  }

  /** What the turn threw comes as a `StoredThrow`, and so is told from a refusal of the call. */
  call(
    type: string,
    key: string,
    method: string,
    args: unknown[],
    keyed: WebKey | undefined,
    resolve: (value: unknown) => void,
    reject: (error: unknown) => void,
  ): void {
    const caller = this.#caller;
    try {
      const traits = caller.tracker.view.types.get(type)?.methods.get(method);
      const captured = caller.codec.captureArguments(args);
      const call = new Call(
        caller,
        caller,
        type,
        key,
        method,
        captured,
        caller.codec.lastSizeBytes,
      );
      call.extras = keyed === undefined ? this.extras : { ...this.extras, ...keyed };
      call.isRetryable = keyed !== undefined || traits?.isReadOnly === true;
      if (traits === undefined) call.guess = 'traitsAndTimeout';
      call.resolve = (value) => {
        if (!(value instanceof OpenedStream)) return resolve(value);
        void value[Symbol.asyncIterator]().return();
        reject(new TypeError(`${call.label} gave a stream, which a web caller cannot take.`));
      };
      call.reject = reject;
      caller.begin(call, traits?.timeoutMs ?? caller.settings.callTimeoutMs);
      caller.dispatch(call, undefined);
    } catch (error) {
      reject(error);
    }
  }
}
