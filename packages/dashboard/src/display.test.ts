import { expect, test } from 'vitest';
import { toDisplayJson } from './display.js';

const shared = { a: 1 };
const loop: Record<string, unknown> = {};
loop.self = loop;

test.each<[string, unknown, unknown]>([
  ['plain data', { a: [1, 'x', null, true] }, { a: [1, 'x', null, true] }],
  ['undefined', [undefined, { a: undefined }], [null, { a: null }]],
  ['numbers', [NaN, -Infinity, 2n ** 64n], ['NaN', '-Infinity', '18446744073709551616n']],
  ['dates', [new Date(0), new Date(NaN)], ['1970-01-01T00:00:00.000Z', 'Invalid Date']],
  ['a pattern', /a+/g, '/a+/g'],
  ['a map', new Map([[1n, new Set(['x'])]]), { $map: [['1n', { $set: ['x'] }]] }],
  ['a view of bytes', Buffer.from('xhix').subarray(1, 3), { $bytes: 'aGk=' }],
  ['a buffer', Uint8Array.of(104, 105).buffer, { $bytes: 'aGk=' }],
  ['a typed array', Float64Array.of(0.5, NaN), { $Float64Array: [0.5, 'NaN'] }],
  ['one object twice', [shared, shared], [{ a: 1 }, { a: 1 }]],
  ['a cycle', loop, { self: '[circular]' }],
])('shows %s', (_, value, shown) => {
  expect(toDisplayJson(value)).toStrictEqual(shown);
});

test('an error keeps its fields, its cause and its members', () => {
  const cause = new AggregateError([new TypeError('one')], 'several');
  const error = Object.assign(new Error('declined', { cause }), { cents: 5n });
  expect(toDisplayJson(error)).toMatchObject({
    name: 'Error',
    message: 'declined',
    cents: '5n',
    stack: error.stack,
    cause: { name: 'AggregateError', errors: [{ name: 'TypeError', message: 'one' }] },
  });
});

test('a field named __proto__ stays a field', () => {
  const text = '{"__proto__":{"a":1}}';
  expect(JSON.stringify(toDisplayJson(JSON.parse(text)))).toBe(text);
});
