// Traces what a handler threw back to the steps that failed, and decides whether a retry can help.

import {
  ConfigurationError,
  ConflictError,
  InvalidKeyError,
  JobRunError,
  LimitError,
  NonRetryableError,
  NotFoundError,
  SerializationError,
  ValidationError,
} from '#core';

const REFUSALS = [
  ConfigurationError,
  ConflictError,
  InvalidKeyError,
  LimitError,
  NotFoundError,
  SerializationError,
  ValidationError,
];

/** Refusals of what a run itself asked for. The same classes from elsewhere may pass in time. */
const ownRefusals = new WeakSet<object>();

/** The steps whose errors are `thrown`, its causes, or its members. */
export function blame(
  thrown: unknown,
  stepsByError: ReadonlyMap<unknown, number> | undefined,
): number[] {
  const blamed: number[] = [];
  const suspects = new Set([thrown]);
  for (const suspect of suspects) {
    const step = stepsByError?.get(suspect);
    if (step !== undefined) blamed.push(step);
    else if (suspect instanceof Error) {
      if (suspect.cause !== undefined) suspects.add(suspect.cause);
      if (suspect instanceof AggregateError)
        for (const error of suspect.errors) suspects.add(error);
    }
  }
  return blamed;
}

/** Whether a call to a run would get this error again. */
export function isRefusal(error: unknown): error is Error {
  return REFUSALS.some((type) => error instanceof type);
}

/** Notes that the runtime refused the run's own request or value, so that no retry follows. */
export function asOwn(error: unknown): unknown {
  if (isRefusal(error)) ownRefusals.add(error);
  return error;
}

/** Runs a check of the run's own request or value. */
export function checkOwn<Value>(check: () => Value): Value {
  try {
    return check();
  } catch (error) {
    throw asOwn(error);
  }
}

export function endsAttempts(error: unknown, isDurable: boolean): boolean {
  if (error instanceof NonRetryableError) return true;
  const errors: unknown[] = error instanceof AggregateError ? error.errors : [error];
  const isFinal = (member: unknown): boolean =>
    ownRefusals.has(member as object) || (isDurable && member instanceof JobRunError);
  return errors.length > 0 && errors.every(isFinal);
}
