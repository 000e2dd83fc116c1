import { execFileSync } from 'node:child_process';
import { runInNewContext } from 'node:vm';
import { describe, expect, test, vi } from 'vitest';
import { ConfigurationError, LimitError, SerializationError } from '../errors.js';
import { REFERENCE } from '../reference.js';
import { Codec, isPlainPrimitive, packFrame, serializable, unpackFrame } from './index.js';
import { binder, codec, copiesOf, nested } from './test-support/values.js';

@serializable('Money')
class Money {
  constructor(readonly cents: number) {}
}

describe('a copy equals its value', () => {
  test.each<[string, unknown]>([
    ['negative zero', [-0, 0, { a: -0 }]],
    ['odd numbers', [Number.NaN, -Infinity, 2 ** 53, -(2 ** 31) - 1, 64, 127, 5e-324]],
    ['undefined', { a: undefined, b: [undefined] }],
    ['lone surrogates', { a: 1, '\ud800': 'x\udfff', z: 'y'.repeat(500).concat('\ud800') }],
    ['names that msgpackr reads', { toJSON: 1, hasOwnProperty: 2, length: 3, '': 4 }],
    ['bigints', [0n, 2n ** 63n - 1n, 2n ** 63n, -(2n ** 63n) - 1n, -(7n ** 100_000n)]],
    ['dates', [new Date(0), new Date(-8.64e15), new Date(Number.NaN)]],
    ['collections', new Map<unknown, unknown>([[{ a: 1 }, new Set([1n, [new Map()]])]])],
    ['a RegExp', /a\/[\ud800]/giu],
    ['holes', Object.assign(new Array(4), { 1: 'a' })],
    ['bytes', [Buffer.from('ab'), Uint8Array.of(1), new ArrayBuffer(3), Buffer.alloc(0)]],
    ['views', [Float64Array.of(1, -0, 3).subarray(1), new DataView(new ArrayBuffer(9), 2, 3)]],
    ['a marked class', { price: new Money(5) }],
    ['many keys', Object.fromEntries(Array.from({ length: 70_000 }, (_, at) => [`k${at}`, at]))],
  ])('%s', (_, value) => {
    for (const copy of copiesOf(value)) expect(copy).toStrictEqual(value);
  });

  test('__proto__ and constructor stay fields', () => {
    const text = '{"a":[1],"__proto__":{"admin":true},"b":{"constructor":null}}';
    for (const copy of copiesOf(JSON.parse(text))) {
      expect(JSON.stringify(copy)).toBe(text);
      expect(Object.getPrototypeOf(copy)).toBe(Object.prototype);
    }
  });

  test('an object with no prototype has none', () => {
    for (const copy of copiesOf(Object.assign(Object.create(null), { a: 1 }))) {
      expect(Object.getPrototypeOf(copy)).toBe(null);
      expect(copy.a).toBe(1);
    }
  });

  test('values of another realm', () => {
    const source = '({ a: [1], b: new Map([[1, new Date(5)]]), c: Int8Array.of(1), d: /x/ })';
    const expected = { a: [1], b: new Map([[1, new Date(5)]]), c: Int8Array.of(1), d: /x/ };
    for (const copy of copiesOf(runInNewContext(source))) expect(copy).toStrictEqual(expected);
  });

  test('a reference is rebuilt by the binder', () => {
    const identity = { type: 'Account', key: 'a' };
    const get = (_: object, name: unknown) => (name === REFERENCE ? identity : () => {});
    for (const copy of copiesOf([new Proxy(Object.create(null), { get })])) {
      expect(copy).toEqual([{ bound: 'Account/a' }]);
    }
  });

  test("a byte order mark survives without msgpackr's addon", () => {
    const script = `
      const { Codec } = await import(process.argv[1]);
      const codec = new Codec({ messageBytes: 1000, nesting: 1 });
      console.log(codec.decode(codec.encode('\\ufeff'.padEnd(100), 'text')).length);`;
    const module = new URL('index.ts', import.meta.url).href;
    const args = ['--import', 'tsx', '--input-type=module', '-e', script, module];
    const env = { ...process.env, MSGPACKR_NATIVE_ACCELERATION_DISABLED: 'true', FORCE_COLOR: '0' };
    expect(execFileSync(process.execPath, args, { env, encoding: 'utf8' })).toBe('100\n');
  });
});

describe('a copy shares nothing', () => {
  test('with later changes to the value', () => {
    const [plain, bytes] = [{ list: [1] }, Buffer.from([1])];
    const captured = [codec.capture(plain, 'a'), codec.capture(bytes, 'b')];
    plain.list.push(2);
    bytes.fill(9);
    const restored = captured.map((one) => codec.restore(one, binder));
    expect(restored).toEqual([{ list: [1] }, Buffer.from([1])]);
  });

  test.each([1, 5000])('between two uses of a part with %i items', (length) => {
    const part = new Array(length).fill(1);
    for (const [first, second] of copiesOf([part, part])) {
      expect(first).toEqual(second);
      expect(first).not.toBe(second);
    }
  });

  test('with a shared buffer', () => {
    const bytes = codec.encode({ text: 'x'.repeat(200) }, 'state');
    expect(bytes.buffer.byteLength).toBe(bytes.byteLength);
  });
});

describe('a refusal names the path', () => {
  class Cart {}
  class Tally extends Map {}
  class List extends Array {}
  class Euro extends Money {}
  const cycle = { items: [{}] };
  cycle.items[0] = { owner: cycle };
  const heavyCycle: unknown[] = ['x'.repeat(1_000_000)];
  heavyCycle.push(heavyCycle);

  test.each<[unknown, string]>([
    [{ items: [0, { callback() {} }] }, 'args[0].items[1].callback is a function'],
    [{ 'a b': Symbol() }, 'args[0]["a b"] is a symbol'],
    [new Map([['k', Promise.resolve()]]), 'args[0].get("k") is a promise'],
    [new Map([[new Cart(), 1]]), 'args[0].keys()[0] is an instance of Cart'],
    [new Set([1, new WeakMap()]), 'args[0].values()[1] is an instance of WeakMap'],
    [new Tally(), 'args[0] is an instance of Tally'],
    [new List(), 'args[0] is an instance of List'],
    [new Euro(1), 'args[0] is an instance of Euro'],
    [new URL('redis://user:secret@localhost'), 'args[0] is an instance of URL,'],
    [Object.create({ a: 1 }), 'args[0] is an object with a prototype of its own'],
    [Object(1), 'args[0] is an instance of Number'],
    [new Error('x', { cause: () => {} }), 'args[0].cause is a function'],
    [cycle, 'args[0].items[0].owner refers back to args[0],'],
    [heavyCycle, 'args[0][1] refers back to args[0],'],
    [
      Object.defineProperty({}, 'total', { enumerable: true, get: () => JSON.parse('') }),
      'args[0].total cannot be copied',
    ],
  ])('case %#', (value, message) => {
    expect(() => codec.captureArguments([value])).toThrow(SerializationError);
    expect(() => codec.captureArguments([value])).toThrow(message);
  });
});

describe('limits', () => {
  test.each<[string, (inner: unknown) => unknown]>([
    ['arrays', (inner) => [inner]],
    ['objects', (inner) => ({ inner })],
    ['maps', (inner) => new Map([[1, inner]])],
    ['errors', (cause) => new Error('x', { cause })],
  ])('200 levels of %s pass and 201 fail', (_, wrap) => {
    expect(copiesOf(nested(200, wrap))).toHaveLength(3);
    expect(codec.captureArguments([nested(200, wrap)])).toBeDefined();
    expect(() => codec.encode(nested(201, wrap), 'state')).toThrow(LimitError);
    expect(() => codec.captureArguments([nested(201, wrap)])).toThrow(LimitError);
  });

  test('a large part that passed near the top fails when it is used deeper', () => {
    const part = nested(150, (inner) => [inner, 'padding']);
    const value = [part, nested(50, (inner) => [inner ?? part])];
    expect(() => codec.capture(value, 'result')).toThrow(/nested deeper/);
  });

  test('16 MiB passes and one byte more fails', () => {
    const headerBytes = 5;
    const text = 'x'.repeat(16 * 2 ** 20 - headerBytes);
    expect(codec.restore(codec.capture(text, 'result'), binder) === text).toBe(true);
    expect(codec.lastSizeBytes).toBe(16 * 2 ** 20);
    expect(() => codec.capture(`${text}x`, 'result')).toThrow(LimitError);
  });

  test('shared parts that double at each level are refused after few reads', () => {
    let reads = 0;
    const leaf = Object.defineProperty({}, 'a', { enumerable: true, get: () => reads++ });
    const value = nested(100, (inner) => [inner ?? leaf, inner ?? leaf]);
    expect(() => codec.capture(value, 'result')).toThrow(LimitError);
    expect(reads).toBeLessThan(1000);
  });

  test('a vast sparse array is refused', () => {
    expect(() => codec.capture(new Array(2 ** 32 - 1), 'result')).toThrow(LimitError);
  });

  test('what is stored stays readable under lower limits', () => {
    const strict = new Codec({ messageBytes: 1, nesting: 1 });
    expect(strict.decode(codec.encode([['abc']], 'state'), binder)).toEqual([['abc']]);
  });
});

describe('@serializable', () => {
  test('a name unknown to the receiver fails that value, and not its frame', () => {
    const frame = Buffer.from(packFrame([codec.capture(new Money(1), 'a'), 'next']));
    frame.write('Honey', frame.indexOf('Money'));
    const [unknown, next] = unpackFrame(frame);
    expect(next).toBe('next');
    expect(() => codec.restore(unknown, binder)).toThrow(SerializationError);
    expect(() => codec.restore(unknown, binder)).toThrow('"Honey"');
  });

  test('works when called as an experimental decorator, and in a second copy', async () => {
    class Point {}
    serializable('Point')(Point);
    vi.resetModules();
    const second = await import('./index.js');
    expect(second.Codec).not.toBe(Codec);
    const other = new second.Codec({ messageBytes: 100, nesting: 1 });
    expect(other.decode(codec.encode(new Point(), 'a'), binder)).toBeInstanceOf(Point);
  });

  test('refuses a taken name, a missing name, and a class whose contents would be lost', () => {
    expect(() => serializable('Money')(class Cash {})).toThrow('both Money and Cash');
    expect(() => serializable(Money as never)).toThrow(ConfigurationError);
    expect(() => serializable('Tally')(class extends Map {})).toThrow('extends Map');
  });
});

test('isPlainPrimitive', () => {
  const plain = [undefined, null, true, 0, Number.NaN, 1.5, '', 'é😀'];
  const others = [-0, '\ud800', 'x'.repeat(10_000), {}, [], Symbol(), () => {}];
  expect(plain.filter(isPlainPrimitive)).toEqual(unpackFrame(packFrame(plain)));
  expect(others.filter(isPlainPrimitive)).toEqual([]);
});
