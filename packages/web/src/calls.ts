// Makes a promise of a request, and a reference of a function that takes a member's name.

import ms from 'ms';
import { CallTimeoutError, ConfigurationError, InvalidKeyError } from '#core/errors';
import { type Address, Request } from './request.js';
import type { Session } from './session.js';
import type { WebCallOptions } from './types.js';

/** What `await`, serializers and test libraries look for. Answering would start a call. */
const PROBED_NAME = /^(then|toJSON|asymmetricMatch|nodeType|tagName|\$\$typeof|@@.*|__.*)$/;
const TIMER_MS_MAX = 2 ** 31 - 1;

export function checkNames(options: object, known: string[], what: string): void {
  if (typeof options !== 'object' || options === null) {
    throw new ConfigurationError(`The options of ${what} must be an object.`);
  }
  const odd = Object.keys(options).find((name) => !known.includes(name));
  if (odd === undefined) return;
  throw new ConfigurationError(`${what} has no option "${odd}". It takes: ${known.join(', ')}.`);
}

export function referenceOf<Ref>(member: (name: string, args: unknown[]) => unknown): Ref {
  const get = (known: Record<string | symbol, unknown>, name: string | symbol): unknown => {
    if (name in known || typeof name === 'symbol' || PROBED_NAME.test(name)) return known[name];
    known[name] = (...args: unknown[]) => member(name, args);
    return known[name];
  };
  return new Proxy({}, { get }) as Ref;
}

export function ask(
  session: Session,
  address: Address,
  args: unknown[],
  options?: WebCallOptions,
): Promise<unknown> {
  return new Promise((onAnswer, onFailure) => {
    if (options === undefined) {
      session.send(new Request(address, args, undefined, { onAnswer, onFailure }));
      return;
    }
    const { signal, timeout, idempotencyKey: key } = options;
    if (key !== undefined && (typeof key !== 'string' || key === '')) {
      throw new InvalidKeyError('An idempotencyKey must be a non-empty string.');
    }
    const timeoutMs = typeof timeout === 'string' ? ms(timeout as ms.StringValue) : timeout;
    if (timeout !== undefined && !((timeoutMs as number) > 0)) {
      throw new ConfigurationError(
        "timeout must be a duration, such as 250 (milliseconds) or '30s'.",
      );
    }
    signal?.throwIfAborted();
    let timer: ReturnType<typeof setTimeout> | undefined;
    const onAbort = (): void => session.abandon(request, signal?.reason);
    const ending =
      (settle: (outcome: unknown) => void) =>
      (outcome: unknown): void => {
        clearTimeout(timer);
        signal?.removeEventListener('abort', onAbort);
        settle(outcome);
      };
    const listener = { onAnswer: ending(onAnswer), onFailure: ending(onFailure) };
    const request = new Request(address, args, key === undefined ? undefined : { key }, listener);
    session.send(request);
    if (request.isSettled) return;
    signal?.addEventListener('abort', onAbort);
    if (timeoutMs === undefined || timeoutMs > TIMER_MS_MAX) return;
    const message = 'The call got no answer in time. If it had been sent, it goes on.';
    timer = setTimeout(() => session.abandon(request, new CallTimeoutError(message)), timeoutMs);
  });
}
