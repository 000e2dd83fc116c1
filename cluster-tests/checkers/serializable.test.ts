// The checker of transactions, on histories with one known anomaly each.

import { expect, test } from 'vitest';
import type { Operation } from './history.js';
import { checkSerializable } from './serializable.js';

/** A step is `[key, length seen]`, with an amount if it appends. The times are moments. */
type Given = [steps: [string, number, number?][], beganAt?: number, endedAt?: number];

/** Ids start at 2 and step by 8, so that none echoes. */
function check(lists: Record<string, number[]>, given: Given[], more: Partial<Operation> = {}) {
  const idOf = (at: number) => 2 + 8 * at;
  const amountOf = (at: number, key: string) => given[at]?.[0].find(([it]) => it === key)?.[2] ?? 0;
  const centsOf = (key: string, length?: number) =>
    (lists[key] ?? []).slice(0, length).reduce((sum, at) => sum + amountOf(at, key), 0);
  const operations = given.map(([steps, beganAt, endedAt], at): Operation => {
    const id = idOf(at);
    const last = (key: string, length: number) => (lists[key] ?? []).map(idOf)[length - 1];
    return {
      ...{ id, kind: 'transaction', key: '', outcome: 'ok' },
      ...{ beganAt: beganAt ?? at + 1, endedAt: endedAt ?? at + 100 },
      value: steps.map(([key, length]) => [length, last(key, length), centsOf(key, length)]),
      script: {
        ...{ id, style: 'serial', isDoomed: false },
        steps: steps.map(([key, , amount]) => ({ key, amount })),
      },
      ...(at === given.length - 1 && more),
    };
  });
  const purses = Object.entries(lists).map(
    ([key, list]) => [key, { list: list.map(idOf), cents: centsOf(key), echoes: [] }] as const,
  );
  return [...checkSerializable(operations, new Map(purses as never))].join('\n');
}

const transfer = (x: number, y: number): Given => [
  [
    ['x', x, -5],
    ['y', y, 5],
  ],
];
const read = (x: number, y: number): Given[0] => [
  ['x', x],
  ['y', y],
];

test('a serial history passes', () => {
  const history: Given[] = [transfer(0, 0), transfer(1, 1), [read(1, 1)]];
  expect(check({ x: [0, 1], y: [0, 1] }, history, { kind: 'audit' })).toBe('');
});

test('writes in opposite orders are a cycle', () => {
  expect(check({ x: [0, 1], y: [1, 0] }, [transfer(0, 1), transfer(1, 0)])).toMatch(/a cycle/);
});

test('write skew is a cycle', () => {
  const skewed = (reads: string, writes: string): Given => [
    [
      [reads, 0],
      [writes, 0, 0],
    ],
  ];
  expect(check({ x: [1], y: [0] }, [skewed('x', 'y'), skewed('y', 'x')])).toMatch(/did not see/);
});

test('half of a transfer is a cycle, and a wrong total', () => {
  const found = check({ x: [0], y: [0] }, [transfer(0, 0), [read(1, 0)]], { kind: 'audit' });
  expect(found).toMatch(/total of -5.*a cycle/s);
});

test('a stale read is a cycle only by real time', () => {
  const lists = { x: [0], y: [0] };
  expect(check(lists, [transfer(0, 0), [read(0, 0)]])).toBe('');
  expect(check(lists, [transfer(0, 0), [read(0, 0), 101, 102]])).toMatch(/ended before/);
});

test('a part, a loss, a repeat and a read of what never committed are each found', () => {
  expect(check({ x: [0], y: [] }, [transfer(0, 0)], { outcome: 'failed' })).toMatch(/only some/);
  expect(check({ x: [], y: [] }, [transfer(0, 0)])).toMatch(/is lost/);
  expect(check({ x: [0, 0], y: [0, 0] }, [transfer(0, 0)])).toMatch(/twice/);
  expect(check({ x: [], y: [] }, [[read(1, 0)]])).toMatch(/saw x/);
});
