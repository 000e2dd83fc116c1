import { expect, test } from 'vitest';
import { CallTimeoutError, OutcomeUnknownError } from '#core';
import type { Books } from './app.js';
import type { Operation } from './history.js';
import { checkErrors, checkLinearizable, checkMirror, checkMoney, checkTicks } from './rules.js';

function operation(id: number, beganAt: number, endedAt: number, rest: Partial<Operation>) {
  return { id, kind: 'append', key: 'k', outcome: 'ok', beganAt, endedAt, ...rest } as Operation;
}

const rulesOf = (violations: Iterable<string>) => [...violations].map((it) => it.split(':')[0]);
const first = operation(1, 1, 2, { value: 1 });
const read = (value: unknown, beganAt: number) => operation(2, beganAt, 9, { kind: 'read', value });
const unknown = operation(2, 0, 0.5, { outcome: 'failed' });

test.each<[string, Operation[], number[], string[]]>([
  ['a read that overlaps an append may miss it', [first, read([0, undefined], 0)], [1], []],
  ['a failed append may take effect late', [first, unknown], [1, 2], []],
  ['a stale read', [first, read([0, undefined], 3)], [1], ['linearizable']],
  ['a read of what was then lost', [first, read([2, 7], 3)], [1], ['linearizable']],
  ['a lost append', [first], [], ['linearizable']],
  ['an entry from nowhere', [first], [1, 5], ['linearizable']],
  ['a doubled append', [first], [1, 1], ['once']],
  [
    'a call that overtakes its predecessor',
    [operation(2, 2, 4, { value: 1, follows: operation(1, 1, 3, { value: 2 }) })],
    [2],
    ['order'],
  ],
])('%s', (_, operations, log, expected) => {
  expect(rulesOf(checkLinearizable('k', operations, log))).toEqual(expected);
});

test('a mirror may lag, but not lead', () => {
  expect(rulesOf(checkMirror('k', [1, 2], [1]))).toEqual([]);
  expect(rulesOf(checkMirror('k', [1], [1, 2]))).toEqual(['durable']);
});

test('a transfer needs both its halves', () => {
  const books = (given: Partial<Books>) =>
    ({ balance: 0, entries: [], sent: {}, received: {}, runs: {}, ...given }) as Books;
  const payer = books({ balance: -5, entries: [1], sent: { b: [1] } });
  const payee = books({ balance: 5, entries: [-1], received: { a: [1] } });
  const verdict = (a: Books, b: Books) =>
    rulesOf(checkMoney([{ ...first, kind: 'transfer' }], new Map(Object.entries({ a, b }))));
  expect(verdict(payer, payee)).toEqual([]);
  expect(verdict(payer, books({}))).toEqual(['money', 'money', 'messages']);
  expect(verdict(books({}), books({}))).toEqual(['durable']);
});

test('ticks keep to their grid', () => {
  const verdict = (dueAt: number, firedAt: number, missed: number) => {
    const ticks = [
      { dueAt: 0, firedAt: 0, missed: 0 },
      { dueAt, firedAt, missed },
    ];
    return rulesOf(checkTicks('t', { ticks, steps: 6, rings: 1, isDone: true }, [1, 2]));
  };
  expect(verdict(900, 950, 2)).toEqual([]);
  expect(verdict(0, 5, 0)).toEqual(['ticks']);
  expect(verdict(300, 299, 0)).toEqual(['ticks']);
});

test('only a call that is not retried may have an unknown outcome', () => {
  const verdict = (error: Error, isRetried: boolean) =>
    rulesOf(checkErrors([{ ...unknown, error, isRetried }], []));
  expect(verdict(new OutcomeUnknownError('?'), false)).toEqual([]);
  expect(verdict(new OutcomeUnknownError('?'), true)).toEqual(['errors']);
  expect(verdict(new CallTimeoutError('?'), true)).toEqual([]);
  expect(verdict(new TypeError('?'), false)).toEqual(['errors']);
});
