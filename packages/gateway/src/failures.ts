// What a web caller is told of a failure. Only two kinds of message ever leave: a PublicError's, and
// those written in this package. An error of the cluster may quote anything, whatever its class.

import type { Logger } from 'pino';
import {
  CallTimeoutError,
  ConflictError,
  JobRunError,
  LogGapError,
  NotFoundError,
  OutcomeUnknownError,
  OverloadedError,
  PublicError,
  StoredThrow,
  StoreUnavailableError,
  type WindrowError,
} from '#core';
import type { WireError } from '#web/protocol';

type ErrorClass = { prototype: WindrowError };

/** The gateway's own answer to a request. It is no Error, as a flood would pay for the stacks. */
export class Refusal implements WireError {
  readonly name: string;

  constructor(
    type: ErrorClass,
    readonly message: string,
    readonly cause: WireError | undefined = undefined,
  ) {
    this.name = type.prototype.name;
  }
}

const HIDDEN: WireError = { name: 'InternalError', message: 'Something went wrong on the server.' };

export const NO_SUCH_RUN = 'You have no run with this id.';

/** What the cluster may say of a request, as against what users' code throws. */
const VERDICTS: [typeof WindrowError, Refusal][] = (
  [
    [CallTimeoutError, 'The call got no answer in time. If it had started, it goes on.'],
    [OutcomeUnknownError, 'The call ran once or not at all.'],
    [OverloadedError, 'The server is too busy, and the call did not run. Try it later.'],
    [ConflictError, 'This idempotency key or run id was used before, for something else.'],
    [LogGapError, 'The log was trimmed past this position, was erased, or has not got so far.'],
    [StoreUnavailableError, 'The server cannot reach its data. Try again later.'],
    [NotFoundError, 'The server has no such run, grain or member.'],
  ] as [typeof WindrowError, string][]
).map(([type, message]) => [type, new Refusal(type, message)]);

/** For what users' code has thrown or returned. */
export function publicFormOf(error: unknown): WireError {
  for (let at = error, depth = 0; depth < 100; depth++) {
    if (at instanceof PublicError)
      return { name: 'PublicError', message: at.message, data: at.data };
    // A child's failure that its parent did not catch.
    if (!(at instanceof JobRunError)) break;
    at = at.cause;
  }
  return HIDDEN;
}

/** `thrown` is a `StoredThrow` if it comes from users' code. What is hidden is logged. */
export function explain(thrown: unknown, log: Logger, about: object): WireError {
  if (thrown instanceof Refusal) return thrown;
  const isUsers = thrown instanceof StoredThrow;
  const err = isUsers ? thrown.error : thrown;
  const verdict = isUsers ? undefined : VERDICTS.find(([type]) => err instanceof type);
  const shown = verdict?.[1] ?? publicFormOf(err);
  if (shown === HIDDEN)
    log.error({ err, ...about }, 'A web request failed. Its caller was not told why.');
  return shown;
}

/** A repeat that is turned away says nothing of the first try. */
export function inDoubt(cause: WireError): Refusal {
  const message =
    'The connection was lost with this call unanswered, and it could not be sent again. It ran once or not at all.';
  return new Refusal(OutcomeUnknownError, message, cause);
}
