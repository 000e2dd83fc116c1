// Every error of the runtime. A code is stable, and is what `instanceof` compares, so the check
// holds across processes and across two copies of the package. Browsers load this file too.

const BRAND = Symbol.for('windrow.error');

/** The base of every error that the runtime makes. */
export class WindrowError extends Error {
  static readonly code: string = 'WINDROW';
  /** Stable across releases. */
  readonly code: string;

  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    this.code = new.target.code;
  }

  static override [Symbol.hasInstance](value: unknown): boolean {
    // biome-ignore-start lint/complexity/noThisInStatic: `this` is the subclass being tested
    if (Function.prototype[Symbol.hasInstance].call(this, value)) return true;
    if (!(value instanceof Error && BRAND in value && Object.hasOwn(this, 'code'))) return false;
    return this === WindrowError || (value as { code?: unknown }).code === this.code;
    // biome-ignore-end lint/complexity/noThisInStatic: see above
  }
}

/** An option, a declaration or the store's set-up is wrong. */
export class ConfigurationError extends WindrowError {
  static override readonly code: string = 'CONFIGURATION';
}

/** A grain key or a run id is not a non-empty, well-formed string. */
export class InvalidKeyError extends WindrowError {
  static override readonly code: string = 'INVALID_KEY';
}

/** A job's input failed its schema, or an argument of the API is wrong. */
export class ValidationError extends WindrowError {
  static override readonly code: string = 'VALIDATION';
}

/** No such grain type, method, job, run, silo or dead letter. */
export class NotFoundError extends WindrowError {
  static override readonly code: string = 'NOT_FOUND';
}

/** An idempotency key or a run id was used again for something else. */
export class ConflictError extends WindrowError {
  static override readonly code: string = 'CONFLICT';
}

/** A value cannot be copied or stored. The message names its path. */
export class SerializationError extends WindrowError {
  static override readonly code: string = 'SERIALIZATION';
}

/** A size, a depth or a count is past its limit. */
export class LimitError extends WindrowError {
  static override readonly code: string = 'LIMIT';
}

/** A queue or the store is full. The call did not run, and may be tried again later. */
export class OverloadedError extends WindrowError {
  static override readonly code: string = 'OVERLOADED';
}

/** The caller stopped waiting. A call that had started goes on. */
export class CallTimeoutError extends WindrowError {
  static override readonly code: string = 'CALL_TIMEOUT';
}

/** A turn outlasted `turnTimeout`, and was undone. */
export class TurnTimeoutError extends WindrowError {
  static override readonly code: string = 'TURN_TIMEOUT';
}

/** An attempt outlasted its job's `timeout`. */
export class JobTimeoutError extends WindrowError {
  static override readonly code: string = 'JOB_TIMEOUT';
}

/** The call's silo or connection was lost, or an undo took it. It ran once or not at all. */
export class OutcomeUnknownError extends WindrowError {
  static override readonly code: string = 'OUTCOME_UNKNOWN';
}

/** A call came back to a turn that is waiting for it. */
export class DeadlockError extends WindrowError {
  static override readonly code: string = 'DEADLOCK';
}

/** A stream ended because its grain moved or was undone, or its silo was lost. */
export class StreamClosedError extends WindrowError {
  static override readonly code: string = 'STREAM_CLOSED';
}

/** A follower's next entry is gone, as its log was trimmed past it, cleared or deleted. */
export class LogGapError extends WindrowError {
  static override readonly code: string = 'LOG_GAP';
}

/** The activation has ended or was undone, so its code can no longer commit or call. */
export class DeactivatedError extends WindrowError {
  static override readonly code: string = 'DEACTIVATED';
}

/** The client was closed, or the silo stopped. */
export class ClosedError extends WindrowError {
  static override readonly code: string = 'CLOSED';
}

/** The store cannot be reached. */
export class StoreUnavailableError extends WindrowError {
  static override readonly code: string = 'STORE_UNAVAILABLE';
}

/** Stored data or a peer is of a version that this code does not know, or is damaged. */
export class IncompatibleError extends WindrowError {
  static override readonly code: string = 'INCOMPATIBLE';
}

/** A peer did not prove that it knows the cluster's secret, or a gateway refused a token. */
export class AuthenticationError extends WindrowError {
  static override readonly code: string = 'AUTHENTICATION';
}

/** Silo after silo died while hosting this grain, so it is no longer activated. */
export class QuarantinedError extends WindrowError {
  static override readonly code: string = 'QUARANTINED';
}

/** An index is still being filled, or not every silo declares it yet. Try again later. */
export class IndexNotReadyError extends WindrowError {
  static override readonly code: string = 'INDEX_NOT_READY';
}

/** A `@readOnly` method tried to change something durable. */
export class ReadOnlyError extends WindrowError {
  static override readonly code: string = 'READ_ONLY';
}

/** A run or a call was canceled. */
export class CanceledError extends WindrowError {
  static override readonly code: string = 'CANCELED';
}

/** An attempt's silo died or stopped before the attempt ended. */
export class InterruptedError extends WindrowError {
  static override readonly code: string = 'INTERRUPTED';
}

/** Throw this from a job to end its attempts. */
export class NonRetryableError extends WindrowError {
  static override readonly code: string = 'NON_RETRYABLE';
}

/** A durable job's code left its history, or awaited something unrecorded. */
export class DurableReplayMismatchError extends WindrowError {
  static override readonly code: string = 'DURABLE_REPLAY_MISMATCH';
}

/** A run failed or was canceled. `cause` is the run's own error. */
export class JobRunError extends WindrowError {
  static override readonly code: string = 'JOB_RUN';
  readonly runId: string;
  readonly status: 'failed' | 'canceled';

  constructor(
    message: string,
    details: { runId: string; status: 'failed' | 'canceled'; cause?: unknown },
  ) {
    super(message, { cause: details.cause });
    this.runId = details.runId;
    this.status = details.status;
  }
}

/** A gateway's `authorize` refused the request. */
export class ForbiddenError extends WindrowError {
  static override readonly code: string = 'FORBIDDEN';
}

/** What a web caller gets in place of an error that it may not see. */
export class InternalError extends WindrowError {
  static override readonly code: string = 'INTERNAL';
}

/**
 * The one error whose message web callers see, with its `data`.
 *
 * @example throw new PublicError('The room is full.', { data: { seats: 8 } });
 */
export class PublicError extends WindrowError {
  static override readonly code: string = 'PUBLIC';
  readonly data: unknown;

  constructor(message: string, options?: ErrorOptions & { data?: unknown }) {
    super(message, options);
    this.data = options?.data;
  }
}

/** By name, so that the codec can give a decoded error its class. */
export const errorClasses: Readonly<Record<string, { prototype: WindrowError }>> = {
  WindrowError,
  AuthenticationError,
  CallTimeoutError,
  CanceledError,
  ClosedError,
  ConfigurationError,
  ConflictError,
  DeactivatedError,
  DeadlockError,
  DurableReplayMismatchError,
  ForbiddenError,
  IncompatibleError,
  InternalError,
  IndexNotReadyError,
  InterruptedError,
  InvalidKeyError,
  JobRunError,
  JobTimeoutError,
  LimitError,
  LogGapError,
  NonRetryableError,
  NotFoundError,
  OutcomeUnknownError,
  OverloadedError,
  PublicError,
  QuarantinedError,
  ReadOnlyError,
  SerializationError,
  StoreUnavailableError,
  StreamClosedError,
  TurnTimeoutError,
  ValidationError,
};

// Named by key, since a minifier renames classes.
for (const [name, { prototype }] of Object.entries(errorClasses)) {
  Object.defineProperty(prototype, 'name', { value: name, writable: true, configurable: true });
}
Object.defineProperty(WindrowError.prototype, BRAND, { value: true });
