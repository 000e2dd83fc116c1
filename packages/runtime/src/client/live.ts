// `client.watch`: a reference whose members each begin a subscription.

import { checkOptionNames, type LiveOptions } from '#core';
import type { Caller } from './caller.js';
import { makeReference, type Target } from './reference.js';
import type { LiveRequest } from './subscription.js';
import { watchMethod } from './watch.js';

export function watchReference(
  caller: Caller,
  type: unknown,
  key: string,
  options: LiveOptions = {},
): object {
  checkOptionNames(options, ['signal', 'headers'], 'watch()');
  return makeReference(caller, undefined, type, key, options, (target, method, args) =>
    watchMethod(caller, { ...requestOf(target), method, args }),
  );
}

function requestOf({ type, key, options }: Target): LiveRequest {
  const headers = options?.headers;
  return { type, key, signal: options?.signal, extras: headers && { headers } };
}
