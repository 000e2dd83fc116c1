import { runInNewContext } from 'node:vm';
import { describe, expect, test } from 'vitest';
import { errorClasses, JobRunError, type WindrowError } from '../errors.js';
import { Codec, serializable } from './index.js';
import { binder, codec, copiesOf, nested } from './test-support/values.js';

@serializable('Declined')
class Declined extends RangeError {
  override name = 'Declined';
  readonly shortfall = 5n;
}

function thrownCopy(thrown: unknown, through = codec) {
  return through.restore(through.captureError(thrown), binder) as Error & Record<string, unknown>;
}

describe('an error keeps its class, name, message, stack, cause and fields', () => {
  test.each<Error>([
    Object.assign(new TypeError('a', { cause: new Error('b') }), { code: 'E', at: new Date(0) }),
    new AggregateError([new URIError('a'), 2], 'many'),
    new DOMException('stopped', 'AbortError'),
    AbortSignal.abort().reason,
    new JobRunError('failed', { runId: 'r', status: 'failed', cause: new Declined('no') }),
    new Declined('no'),
    ...Object.values(errorClasses)
      .filter((type) => type !== JobRunError)
      .map((type) => new (type as typeof WindrowError)('a')),
  ])('$name', (error) => {
    for (const copy of [...copiesOf(error), thrownCopy(error)]) {
      expect(Object.getPrototypeOf(copy)).toBe(Object.getPrototypeOf(error));
      expect({ ...copy }).toStrictEqual({ ...error });
      for (const name of ['name', 'message', 'stack', 'cause', 'errors', 'code']) {
        expect(Reflect.get(copy, name)).toStrictEqual(Reflect.get(error, name));
      }
      expect(codec.encode(copy, 'a')).toEqual(codec.encode(error, 'a'));
    }
  });
});

test('an unmarked class becomes its nearest known ancestor, with its name', () => {
  class Refused extends TypeError {}
  // The name of one of our own errors.
  Refused.prototype.name = 'ValidationError';
  const copy = thrownCopy(new Refused('no'));
  expect(Object.getPrototypeOf(copy)).toBe(TypeError.prototype);
  expect(copy.name).toBe('ValidationError');
});

test('so does a marked class that the receiver does not know', () => {
  const bytes = Buffer.from(codec.encode(new Declined('no'), 'error'));
  bytes.write('Reclined', bytes.indexOf('Declined'));
  const copy = codec.decode(bytes, binder);
  expect(Object.getPrototypeOf(copy)).toBe(RangeError.prototype);
  expect(copy).toMatchObject({ name: 'Declined', message: 'no', shortfall: 5n });
});

test('an error of another realm keeps its class', () => {
  expect(thrownCopy(runInNewContext('new RangeError("far")'))).toBeInstanceOf(RangeError);
});

describe('captureError', () => {
  test.each([undefined, null, 'text', 7, { status: 404 }])('keeps a thrown %o', (thrown) => {
    expect(thrownCopy(thrown)).toEqual(thrown);
  });

  test('replaces only what cannot be copied', () => {
    const error = Object.assign(new Declined('no'), { details: { id: 1, retry() {} } });
    error.cause = error;
    Object.defineProperty(error, 'lazy', { enumerable: true, get: () => JSON.parse('') });
    const copy = thrownCopy(error);
    expect(copy).toBeInstanceOf(Declined);
    expect(copy.stack).toBe(error.stack);
    expect({ ...copy }).toEqual({
      name: 'Declined',
      shortfall: 5n,
      details: { id: 1, retry: '[a function, not copied]' },
      cause: '[a cycle]',
      lazy: '[unreadable]',
    });
  });

  test.each([2000, 100_000])('cuts an error to a limit of %i bytes', (messageBytes) => {
    const small = new Codec({ messageBytes, nesting: 200 });
    const fields = { body: Buffer.alloc(200_000), code: 'E_BIG' };
    const copy = thrownCopy(Object.assign(new TypeError('é'.repeat(200_000)), fields), small);
    expect(small.lastSizeBytes).toBeLessThanOrEqual(messageBytes);
    expect(copy).toBeInstanceOf(TypeError);
    expect(copy.message).toMatch(/^é+… \[cut\]$/);
    expect(copy).toMatchObject({ body: '[an instance of Buffer, too large]', code: 'E_BIG' });
  });

  test('keeps the start of an endless chain of causes', () => {
    const copy = thrownCopy(nested(1000, (cause) => new RangeError('link', { cause })));
    expect(copy.cause).toBeInstanceOf(RangeError);
  });

  test('survives a value that throws at every touch', () => {
    const { proxy, revoke } = Proxy.revocable({}, {});
    revoke();
    expect(thrownCopy(proxy).message).toBe('A value that cannot be copied was thrown.');
    expect(thrownCopy(Symbol())).toBe('[a symbol, not copied]');
  });
});
