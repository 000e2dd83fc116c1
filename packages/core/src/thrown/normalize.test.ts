import { inspect } from 'node:util';
import { runInNewContext } from 'node:vm';
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import fc from 'fast-check';
import { pino } from 'pino';
import { describe, expect, test } from 'vitest';
import { serializable } from '../codec/index.js';
import { binder, codec, nested } from '../codec/test-support/values.js';
import { JobRunError, NonRetryableError, WindrowError } from '../errors.js';
import { messageOf } from '../message-of.js';
import { normalizeThrown } from './normalize.js';

const tracer = new NodeTracerProvider().getTracer('test');

function fail(): never {
  throw new Error('from inside');
}

function revoked() {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
}

/** Does all that Windrow does with an error, and gives what the caller and the log get. */
function handle(thrown: unknown) {
  const error = normalizeThrown(thrown) as Error;
  let line = '';
  const log = pino({}, { write: (text) => (line = text) });
  log.error({ err: error });
  const span = tracer.startSpan('call');
  span.recordException(error);
  span.end();
  void [error instanceof WindrowError, String(error), inspect(error, { depth: 6 })];
  void `${error.name} ${error.message} ${error.stack}`;
  expect(messageOf(error)).toBeTypeOf('string');
  const copy = codec.restore(codec.captureError(error), binder) as Error;
  return { error, copy, logged: JSON.parse(line).err };
}

serializable('URL', { encode: (url: URL) => url.href, decode: (href) => new URL(href) })(URL);

@serializable('thrown.Coin')
class Coin {
  cents = 5n;
}

@serializable('thrown.Refused')
class Refused extends RangeError {
  #secret = 'kept';
  override get message() {
    return this.#secret;
  }
  get code() {
    return this.#secret;
  }
  override toString() {
    return fail();
  }
  [inspect.custom]() {
    fail();
  }
}

test.each([
  new TypeError('a', { cause: new Error('b') }),
  Object.assign(new NonRetryableError('a'), { status: 402 }),
  new JobRunError('a', { runId: 'r', status: 'failed' }),
  AbortSignal.abort().reason,
  'text',
  7n,
])('%s is left as it is', (thrown) => {
  expect(handle(thrown).error).toBe(thrown);
});

describe('an odd error keeps what can be read', () => {
  test.each([
    [null, ''],
    [402, '402'],
    [{ reason: 'no' }, "{ reason: 'no' }"],
  ])('a message of %o', (message, text) => {
    const thrown = Object.assign(new TypeError('x'), { message, status: 1 });
    const { copy, logged } = handle(thrown);
    expect(copy).toBeInstanceOf(TypeError);
    expect(copy).toMatchObject({ message: text, stack: thrown.stack, status: 1 });
    expect(logged.message).toBe(text);
  });

  test('a frozen error, with a frozen cause', () => {
    const cause = Object.freeze(new RangeError('inner'));
    const fields = {
      at: new Date(5),
      coin: new Coin(),
      seen: new Map([[1, new Set([Buffer.from('a')])]]),
      parts: [/a/g, new Uint16Array([1])],
    };
    const thrown = Object.freeze(Object.assign(new NonRetryableError('outer', { cause }), fields));
    const { error, copy, logged } = handle(thrown);
    expect(error).toBeInstanceOf(NonRetryableError);
    expect({ ...copy }).toStrictEqual({ ...thrown });
    expect(copy.stack).toBe(thrown.stack);
    expect(copy.cause).toBeInstanceOf(RangeError);
    expect(logged.message).toBe('outer: inner');
  });

  test('a class with private fields, getters and hooks that throw', () => {
    const { copy, logged } = handle(new Refused());
    expect(copy).toBeInstanceOf(Refused);
    expect([copy.message, logged.message]).toEqual(['kept', 'kept']);
  });

  test('a getter is read once', () => {
    let reads = 0;
    const get = () => (reads++ === 0 ? 'once' : fail());
    const thrown = Object.defineProperty(new Error(), 'detail', { get, enumerable: true });
    expect(handle(thrown).copy).toMatchObject({ detail: 'once' });
  });

  test('cycles, and parts that cannot be read', () => {
    const thrown = new AggregateError([revoked(), Symbol('s')], 'many');
    thrown.errors.push(thrown);
    expect(handle(thrown).copy).toMatchObject({
      errors: ['[unreadable]', '[a symbol, not copied]', '[a cycle]'],
    });
  });

  test('an error of another realm, and a frozen DOMException', () => {
    expect(handle(runInNewContext('new RangeError("far")')).copy).toBeInstanceOf(RangeError);
    const { copy } = handle(Object.freeze(new DOMException('late', 'TimeoutError')));
    expect(copy).toBeInstanceOf(DOMException);
    expect(copy).toMatchObject({ name: 'TimeoutError', message: 'late' });
  });

  test('endless and exponential values are cut', () => {
    const endless = (): object => ({
      get left() {
        return endless();
      },
      get right() {
        return endless();
      },
    });
    const chain = nested(20_000, (cause) => new Error('link', { cause }));
    for (const detail of [endless(), chain, new Array(2 ** 32 - 1)]) {
      const thrown = Object.assign(new TypeError('big'), { detail, code: 'E_BIG' });
      expect(handle(thrown).copy).toMatchObject({ message: 'big', code: 'E_BIG' });
    }
  });
});

describe('what is not an error', () => {
  test('a plain object stays one, and reads as its message', () => {
    for (const base of [{}, Object.create(null)]) {
      const { error, copy } = handle(Object.freeze(Object.assign(base, { message: 'declined' })));
      expect(copy).toStrictEqual({ message: 'declined' });
      expect(messageOf(error)).toBe('declined');
    }
    expect(messageOf({ status: 404 })).toBe('{ status: 404 }');
  });

  test('an instance with a message becomes an error', () => {
    class Declined {
      message = 'declined';
      status = 402;
    }
    const { copy } = handle(new Declined());
    expect(copy).toBeInstanceOf(Error);
    expect(copy).toMatchObject({ name: 'Declined', message: 'declined', status: 402 });
  });

  test.each([undefined, null])('%s becomes an error that says so', (thrown) => {
    expect(handle(thrown).copy.message).toBe(`${thrown} was thrown.`);
  });
});

const traps = ['get', 'has', 'ownKeys', 'getPrototypeOf', 'getOwnPropertyDescriptor', 'set'];
const names = ['name', 'message', 'stack', 'cause', 'errors', 'code', 'issues', 'detail'];
const hooks = ['toString', 'valueOf', 'toJSON', 'constructor', '__proto__', 'hasOwnProperty'];
const keys = [...names, ...hooks, Symbol.toPrimitive, Symbol.toStringTag, inspect.custom, Symbol()];
const bases: (() => object)[] = [
  () => new Error('plain'),
  () => new (class extends TypeError {})('sub'),
  () => new AggregateError([]),
  () => Object.create(AggregateError.prototype),
  () => Object.create(DOMException.prototype),
  () => Object.setPrototypeOf(new Error('bare'), null),
  () => Object.setPrototypeOf(new Error('lost'), revoked()),
  () => new DOMException('dom'),
  () => new NonRetryableError('ours'),
  () => new Refused(),
  () => new Coin(),
  () => new URL('https://example.com'),
  () => new (class Other {})(),
  () => ({}),
  () => Object.create(null),
  () => [Symbol(), Object.create(null)],
  () => new Map([[revoked(), fail]]),
  () => new Date(Number.NaN),
  () => Buffer.alloc(0),
  () => () => 1,
];

// Makers and not values, since fast-check could not print these.
type Maker = (root?: object) => unknown;
const { odd } = fc.letrec<{ odd: Maker; object: Maker }>((tie) => ({
  odd: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom<Maker>(
      ...[undefined, null, 402, -0, 5n, '', 'text', '\ud800', Symbol(), fail].map((it) => () => it),
      revoked,
      (root) => root,
    ),
    { arbitrary: tie('object'), weight: 3 },
  ),
  object: fc
    .record({
      base: fc.constantFrom(...bases),
      members: fc.array(
        fc.record({
          key: fc.constantFrom(...keys),
          make: tie('odd'),
          how: fc.constantFrom('value', 'list', 'getter', 'throwing'),
          enumerable: fc.boolean(),
          isInherited: fc.boolean(),
        }),
        { maxLength: 3 },
      ),
      finish: fc.constantFrom('', '', '', '', '', '', 'freeze', 'freeze', 'proxy', ...traps),
    })
    .map(({ base, members, finish }) => {
      const make: Maker = (root) => {
        const object = base();
        for (const { key, make, how, enumerable, isInherited } of members) {
          const value = make(root ?? object);
          const member = {
            value: { value },
            list: { value: [value] },
            getter: { get: () => value },
            throwing: { get: fail },
          }[how];
          const holder = isInherited ? Object.create(Object.getPrototypeOf(object)) : object;
          try {
            Object.defineProperty(holder, key, { ...member, enumerable, configurable: true });
          } catch {
            // Node formats a stack before it lets one be replaced, and an odd message stops that.
          }
          if (isInherited) Object.setPrototypeOf(object, holder);
        }
        if (finish === 'freeze') return Object.freeze(object);
        return finish === '' ? object : new Proxy(object, { [finish]: fail });
      };
      const recipe = () => `${base} ${finish} ${fc.stringify(members)}`;
      return Object.assign(make, { [fc.toStringMethod]: recipe });
    }),
}));

test('no generated value throws again', () => {
  fc.assert(
    fc.property(odd, (make) => {
      handle(make());
      expect(messageOf(make())).toBeTypeOf('string');
      codec.restore(codec.captureError(make()), binder);
    }),
    { numRuns: Number(process.env.RUNS ?? 5000) },
  );
}, 170_000);
