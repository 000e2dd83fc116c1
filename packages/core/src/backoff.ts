// How long to wait before trying again.

import { WindrowError } from './errors.js';
import { type Duration, invalidOption, toMilliseconds } from './options.js';

/** The wait after failure number `failures`: it doubles from `firstMs` up to `mostMs`. */
export function backoffMs(failures: number, firstMs: number, mostMs: number): number {
  return Math.min(mostMs, firstMs * 2 ** Math.min(failures - 1, 50));
}

const WHAT = 'The delay of a RetryAfterError';

/**
 * Throw this from a job or a record to say when to try again. It uses an attempt, as any error does.
 *
 * @example
 * if (response.status === 429) throw new RetryAfterError('30s');
 */
export class RetryAfterError extends WindrowError {
  static override readonly code: string = 'RETRY_AFTER';
  readonly delayMs: number;

  /** A negative number is zero. */
  constructor(delay: Duration, options?: ErrorOptions) {
    // A Retry-After header has seconds, and any other duration would take them for milliseconds.
    if (typeof delay === 'string' && /^[\d.\s]+$/.test(delay))
      throw invalidOption(WHAT, `given a unit, such as '${delay.trim()}s'`, delay);
    const given = typeof delay === 'number' ? Math.max(0, delay) : delay;
    const delayMs = toMilliseconds(given, WHAT);
    super(`Try again in ${delayMs} ms.`, options);
    this.delayMs = delayMs;
  }
}

Object.defineProperty(RetryAfterError.prototype, 'name', {
  value: 'RetryAfterError',
  writable: true,
  configurable: true,
});
