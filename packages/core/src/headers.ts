// The one check of headers, for calls and for runs. A web user's id flows among them, under a name
// that users' code can neither see nor set.

import { invalidOption } from './options.js';
import type { Headers } from './reference.js';
import type { User } from './services.js';

const HEADERS_LENGTH_MAX = 64 * 1024;
/** Stored, so it never changes. */
const USER_ID = '\0user';

/** Headers whose user the runtime has put there. Users' code is never given one. */
const vouched = new WeakSet<Headers>();

/** Gives a copy. */
export function checkHeaders(headers: Headers, what = 'headers'): Headers {
  const isObject = typeof headers === 'object' && headers !== null && !Array.isArray(headers);
  const texts: unknown[] = isObject ? Object.entries(headers).flat() : [undefined];
  const isText = (text: unknown): boolean => typeof text === 'string' && text.isWellFormed();
  if (!texts.every(isText) || Object.hasOwn(headers, '__proto__')) {
    throw invalidOption(what, 'an object whose values are strings', headers);
  }
  if (USER_ID in headers && !vouched.has(headers)) throw reservedNameError(what);
  if (texts.join('').length > HEADERS_LENGTH_MAX) {
    throw invalidOption(what, 'at most 65,536 characters in all', headers);
  }
  return { ...headers };
}

export function headersOfUser(id: string): Headers {
  return mergeHeaders({ [USER_ID]: id }, undefined);
}

export function userOf(headers: Headers | undefined): Pick<User, 'id'> | undefined {
  const id = headers?.[USER_ID];
  return id === undefined ? undefined : { id };
}

/** What users' code sees of them. */
export function shownHeaders(headers: Headers): Headers {
  if (!(USER_ID in headers)) return headers;
  const { [USER_ID]: _, ...shown } = headers;
  return Object.freeze(shown);
}

/** Lays what users' code has given over those that flow. The user stays that of `flowing`. */
export function mergeHeaders(flowing: Headers, given: Headers | undefined): Headers {
  if (given && Object.hasOwn(given, USER_ID)) throw reservedNameError('headers');
  const merged = given ? { ...flowing, ...given } : flowing;
  if (USER_ID in merged) vouched.add(merged);
  return merged;
}

/** `given` in place of all that is shown of `flowing`. */
export function replaceHeaders(flowing: Headers, given: Headers): Headers {
  const user = userOf(flowing);
  return user === undefined ? given : mergeHeaders(headersOfUser(user.id), given);
}

function reservedNameError(what: string): Error {
  return invalidOption(what, 'free of the name that Windrow keeps for itself', USER_ID);
}
