// `client.watch` and `client.follow`: references whose members each begin a subscription.

import { checkOptionNames, type FollowOptions, type LiveOptions, toWholeNumber } from '#core';
import type { Caller } from './caller.js';
import { followEntries } from './follow.js';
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

export function followReference(
  caller: Caller,
  type: unknown,
  key: string,
  options: LiveOptions = {},
): object {
  checkOptionNames(options, ['signal', 'headers'], 'follow()');
  return makeReference(caller, undefined, type, key, options, (target, field, [given = {}]) => {
    checkOptionNames(given, ['after'], `follow().${field}()`);
    const { after } = given as FollowOptions;
    if (after !== undefined) toWholeNumber(after, 'after', -1);
    return followEntries(caller, { ...requestOf(target), field, after });
  });
}

function requestOf({ type, key, options }: Target): LiveRequest {
  const headers = options?.headers;
  return { type, key, signal: options?.signal, extras: headers && { headers } };
}
