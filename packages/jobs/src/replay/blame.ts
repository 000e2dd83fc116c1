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

const PERMANENT = [
  NonRetryableError,
  ConfigurationError,
  ConflictError,
  InvalidKeyError,
  LimitError,
  NotFoundError,
  SerializationError,
  ValidationError,
];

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

export function isPermanent(error: unknown, isDurable: boolean): boolean {
  if (PERMANENT.some((type) => error instanceof type)) return true;
  if (!isDurable) return false;
  const errors: unknown[] = error instanceof AggregateError ? error.errors : [error];
  return errors.length > 0 && errors.every((member) => member instanceof JobRunError);
}
