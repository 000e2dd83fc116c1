// `windrow/web`: a gateway's client, for browsers and any runtime with WebSocket.

import { ConfigurationError } from '#core/errors';
import { ask, checkNames, referenceOf } from './calls.js';
import { Ask } from './protocol.js';
import { jobsOf } from './runs.js';
import { Session } from './session.js';
import { Subscription } from './subscription.js';
import type { WebClient, WebOptions, WebSocketClass, WebStatus } from './types.js';

export {
  AuthenticationError,
  CallTimeoutError,
  ClosedError,
  ConfigurationError,
  ConflictError,
  ForbiddenError,
  IncompatibleError,
  InternalError,
  InvalidKeyError,
  JobRunError,
  LimitError,
  LogGapError,
  NotFoundError,
  OutcomeUnknownError,
  OverloadedError,
  PublicError,
  SerializationError,
  ValidationError,
  WindrowError,
} from '#core/errors';
export type * from './types.js';

/**
 * Connects to a gateway, and again whenever the connection is lost. In a page the URL may be
 * relative.
 *
 * @example const web = connectWeb('https://example.com/windrow', { token });
 */
export function connectWeb(url: string | URL, options: WebOptions): WebClient {
  checkNames(options ?? {}, ['token', 'WebSocket', 'onStatus'], 'connectWeb()');
  if (typeof options?.token !== 'string' && typeof options?.token !== 'function') {
    throw new ConfigurationError(
      'connectWeb() needs a "token": a string, or a function that gives one.',
    );
  }
  const socketClass = options.WebSocket ?? (globalThis as { WebSocket?: WebSocketClass }).WebSocket;
  if (socketClass === undefined) {
    throw new ConfigurationError(
      'This runtime has no WebSocket. Pass one as the option "WebSocket", such as that of "ws".',
    );
  }
  const session = new Session(socketUrlOf(url), options, socketClass);
  return {
    jobs: jobsOf(session),
    get status(): WebStatus {
      return session.status;
    },
    grain(type, key, given) {
      if (given) checkNames(given, ['timeout', 'signal', 'idempotencyKey'], 'web.grain()');
      return referenceOf((name, args) => ask(session, [Ask.call, type, key, name], args, given));
    },
    watch(type, key, given = {}) {
      checkNames(given, ['signal'], 'web.watch()');
      return referenceOf(
        (name, args) => new Subscription(session, [Ask.watch, type, key, name], args, given),
      );
    },
    follow(type, key, given = {}) {
      checkNames(given, ['signal'], 'web.follow()');
      return referenceOf((name, [from = {}]) => {
        const { after } = from as { after?: number };
        checkNames(from as object, ['after'], `${name}()`);
        if (after !== undefined && !(Number.isSafeInteger(after) && after >= -1)) {
          throw new ConfigurationError(`"after" of ${name}() must be a position, or -1.`);
        }
        return new Subscription(session, [Ask.follow, type, key, name], [], { ...given, after });
      });
    },
    close: () => session.close(),
  };
}

function socketUrlOf(given: string | URL): string {
  try {
    const url = new URL(given, (globalThis as { location?: { href: string } }).location?.href);
    if (/^(http|ws)s?:$/.test(url.protocol))
      return url.href.replace(/^http|#.*/g, (it) => (it === 'http' ? 'ws' : ''));
  } catch {
    // The same advice serves.
  }
  throw new ConfigurationError(
    "connectWeb() takes a gateway's URL, such as 'https://example.com/windrow'.",
  );
}
