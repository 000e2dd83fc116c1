// The contract of the paged reads, and of keeping users' text apart.

import { expect, test } from 'vitest';
import { countOfKey, countsBetween, type DueEntry, type IndexHit, queryAfter } from '#core';
import {
  ALL_PARTITIONS,
  ALL_ROWS,
  at,
  bytes,
  commit,
  contentsOf,
  create,
  entry,
  rows,
  TestWriter,
  textOf,
} from '../../support/store-fixtures.js';
import type { ContractContext } from './context.js';

/** In the order of their UTF-8 bytes, which is neither JavaScript's nor a locale's. */
const AWKWARD_IDS = [
  '\0',
  'Z',
  'a',
  'a\0',
  'a\0b',
  'ab',
  '{x}',
  '}{',
  'é'.repeat(600),
  '\uffff',
  '😀',
];

export function readContract({ open }: ContractContext): void {
  const oneWriter = async (suffix?: string): Promise<TestWriter> =>
    TestWriter.join(await open(suffix), 'a');

  test('rows are read by range and by key', async () => {
    const a = await oneWriter();
    await a.apply(create('x', { newRows: rows({ a: '1', 'a ': '2', b: '3', c: '4' }) }));
    const keys = async (from: string, to: string, limit = 9): Promise<string[]> =>
      (await a.store.readRows(at('x'), { from, to, limit })).map(([key]) => key);
    expect(await keys('a', 'c')).toEqual(['a', 'a ', 'b']);
    expect(await keys('a', 'c', 2)).toEqual(['a', 'a ']);
    expect(await keys('a\0', 'b\0')).toEqual(['a ', 'b']);
    expect(await keys('c', 'a')).toEqual([]);
    const values = await Promise.all([
      a.store.getRows(at('x'), ['c', 'aa', 'a', '']),
      a.store.getRows(at('y'), ['c']),
    ]);
    expect(values.flat().map(textOf)).toEqual(['4', undefined, '1', undefined, undefined]);
  });

  test('keys of any bytes are in order, and are read backward', async () => {
    const a = await oneWriter();
    const keys = ['\x01', 'a', 'a\x01', 'a\x01\x01', 'a\x80', 'a\xff', '\xff\xff'];
    await a.apply(
      create('x', { newRows: keys.map((key) => [key, bytes(key)]) }),
      keys.map((key, n) => create(`${9 - n}`, { entries: [{ name: 'i', key }] })),
    );
    const read = async (query: object): Promise<string[]> =>
      (await a.store.readRows(at('x'), { ...ALL_ROWS, ...query })).map(([key]) => key);
    expect(await read({})).toEqual(keys);
    expect(await read({ descending: true, limit: 2 })).toEqual(['\xff\xff', 'a\xff']);
    expect(await read({ from: 'a', to: 'a\x80', descending: true })).toEqual(
      keys.slice(1, 4).reverse(),
    );
    expect((await a.store.getRows(at('x'), keys)).map(textOf)).toEqual(keys);
    const hits = await a.store.readIndex({ names: ['i'], limit: 9 });
    expect(hits.map(({ key }) => key)).toEqual(keys);
    const equal = await a.store.readIndex({ names: ['i'], from: 'a', to: 'a\x01', limit: 9 });
    expect(equal.map(({ key }) => key)).toEqual(['a']);
  });

  test('a scan gives every record of its cluster', async () => {
    const [a, other] = [await oneWriter(), await oneWriter('other')];
    const ids = [...AWKWARD_IDS, ...Array.from({ length: 100 }, (_, n) => `${n}`)];
    await Promise.all([a.apply(ids.map((id) => create(id))), other.apply(create('stranger'))]);
    const found = new Map();
    let cursor: string | undefined;
    do {
      const page = await a.store.scan(cursor, 30);
      for (const record of page.records) found.set(record.id, record);
      cursor = page.cursor;
    } while (cursor !== undefined);
    const plain = { wakeAt: undefined, bodyBytes: 4, mayHaveRows: false };
    expect(found).toEqual(new Map(ids.map((id) => [id, { ...at(id), ...plain }])));
  });

  test('a scan tells of wake times, rows and the size of bodies', async () => {
    const a = await oneWriter();
    await a.apply(
      create('large', { body: new Uint8Array(5_000), wakeAt: 0 }),
      create('rows', { newRows: [['k', Uint8Array.of(1)]], wakeAt: 8.64e15 }),
      create('claimed', { body: undefined }),
    );
    const found = new Map();
    let cursor: string | undefined;
    do {
      const page = await a.store.scan(cursor, 30);
      for (const it of page.records) found.set(it.id, [it.wakeAt, it.bodyBytes, it.mayHaveRows]);
      cursor = page.cursor;
    } while (cursor !== undefined);
    expect(Object.fromEntries(found)).toEqual({
      large: [0, 5_000, false],
      rows: [8.64e15, 4, true],
      claimed: [undefined, 0, false],
    });
  });

  test('a page of rows ends with the one that brings it to bytesMax', async () => {
    const a = await oneWriter();
    const keys = ['a', 'a\x01', 'ab', 'b', 'c'];
    await a.apply(create('x', { newRows: keys.map((key) => [key, new Uint8Array(10)]) }));
    const read = async (query: object): Promise<string[]> =>
      (await a.store.readRows(at('x'), { from: '', to: 'c', limit: 9, ...query })).map(([k]) => k);
    expect(await read({ bytesMax: 1 })).toEqual(['a']);
    expect(await read({ bytesMax: 20 })).toEqual(['a', 'a\x01']);
    expect(await read({ bytesMax: 21, descending: true })).toEqual(['b', 'ab', 'a\x01']);
    expect(await read({ bytesMax: 99, limit: 3 })).toEqual(keys.slice(0, 3));
    expect(await read({ bytesMax: 99 })).toEqual(keys.slice(0, 4));
  });

  test('due entries come earliest first, from the partitions asked for', async () => {
    const a = await oneWriter();
    const times = [-5, 0, 2 ** 32 - 1, 2 ** 32, 8.64e15];
    await a.apply(times.map((wakeAt) => create(`${wakeAt}`, { wakeAt })));
    const due = async (until: number, partitions = ALL_PARTITIONS): Promise<number[]> =>
      (await a.store.readDue({ partitions, until, limit: 9 })).map((entry) => entry.at);
    expect(await due(Infinity)).toEqual(times);
    expect(await due(2 ** 32 - 1)).toEqual(times.slice(0, 3));
    const others = ALL_PARTITIONS.filter((partition) => partition !== at('0').partition);
    expect(await due(Infinity, others)).not.toContain(0);
    expect(await due(Infinity, [])).toEqual([]);
  });

  test('any id is kept apart, and ties page in the order of its bytes', async () => {
    const a = await oneWriter();
    // Too varied to compress, and as long as the port allows.
    const key = Array.from({ length: 1100 }, (_, i) =>
      String.fromCharCode(1 + ((i * i * 31) % 251) + (i % 3)),
    ).join('');
    const index = { name: 'é'.repeat(512), key };
    await a.apply(
      AWKWARD_IDS.map((id) =>
        create(id, { body: id, wakeAt: 5, entries: [index], newRows: rows({ [key]: id }) }),
      ),
    );
    const found = await contentsOf(a.store, AWKWARD_IDS);
    expect(found.records.map((record) => textOf(record?.body))).toEqual(AWKWARD_IDS);
    expect(found.rows).toEqual(AWKWARD_IDS.map((id) => rows({ [key]: id })));
    const due: DueEntry[] = [];
    const hits: IndexHit[] = [];
    for (let page = 0; page < 7; page++) {
      due.push(
        ...(await a.store.readDue({
          partitions: ALL_PARTITIONS,
          until: 5,
          after: due.at(-1),
          limit: 2,
        })),
      );
      hits.push(
        ...(await a.store.readIndex(
          queryAfter({ names: [index.name], descending: true, limit: 2 }, hits.at(-1)),
        )),
      );
    }
    expect(due).toEqual(AWKWARD_IDS.map((id) => ({ ...at(id), at: 5 })));
    expect(hits).toEqual(AWKWARD_IDS.map((id) => ({ ...at(id), ...index })).reverse());
  });

  test('indexes are merged, bounded and counted', async () => {
    const a = await oneWriter();
    const nameOf = (score: number): string => (score < 200 ? 'run' : `run${score % 3}`);
    const all = [...Array(300).keys()];
    await a.apply(
      all.map((score) => create(`r${score}`, { entries: [entry(nameOf(score), score)] })),
    );
    const names = ['run', 'run0', 'run1', 'run2', ...all.slice(0, 100).map((i) => `none${i}`)];
    const scores = async (query: object): Promise<number[]> =>
      (await a.store.readIndex({ names, limit: 250, ...query })).map(({ key }) => countOfKey(key));
    expect(await scores({})).toEqual(all.slice(0, 250));
    expect(await scores({ ...countsBetween(199, 201), descending: true })).toEqual([201, 200, 199]);
    expect(
      await scores(queryAfter(countsBetween(9, 10), { ...entry('run', 2), id: 'gone' })),
    ).toEqual([9, 10]);
    expect(await scores({ names: ['run1'], limit: 2 })).toEqual([202, 205]);
    await a.apply(commit('r0', 2, { entries: [entry('run1', 0)] }));
    expect(await a.store.countIndex(['run', 'run1', 'none'])).toEqual([199, 34, 0]);
    const [capped, none] = await a.store.countIndex(['run', 'none'], 5);
    expect([capped >= 5, none]).toEqual([true, 0]);
  });

  test('bytes are copied in and out', async () => {
    const a = await oneWriter();
    const given = Buffer.from('same');
    await a.apply(create('x', { body: given, newRows: [['k', given]] }));
    given.fill(0);
    for (let pass = 0; pass < 2; pass++) {
      const values = [
        (await a.store.readRecords([at('x')]))[0]?.body,
        (await a.store.readRows(at('x'), ALL_ROWS))[0]?.[1],
        (await a.store.getRows(at('x'), ['k']))[0],
      ];
      expect(values).toEqual(Array(3).fill(bytes('same')));
      for (const value of values) value?.fill(0);
    }
  });

  test('clusters share nothing, whatever their names', async () => {
    const writers = await Promise.all(['', '*', ':{all}', '%2A', '/../é'].map(oneWriter));
    for (const [score, each] of writers.entries()) {
      expect(each.writer.number).toBe(1);
      expect(
        await each.apply(create('x', { body: '', wakeAt: score, entries: [entry('runs', score)] })),
      ).toEqual(['done']);
    }
    await (await TestWriter.join(await open('*'), 'b')).outlive(2).sweepAll(1000);
    const found = await Promise.all(writers.map(({ store }) => contentsOf(store, [], ['runs'])));
    expect(found.map(({ due }) => due.map((entry) => entry.at))).toEqual([[0], [], [2], [3], [4]]);
    expect(found.map(({ counts }) => counts[0])).toEqual([1, 0, 1, 1, 1]);
  });

  test('a store with no limit reports no pressure, and a closed one rejects', async () => {
    const a = await oneWriter();
    expect(await a.store.memoryPressure()).toBe(0);
    await Promise.all([a.store.close(), a.store.close()]);
    await expect(a.apply(create('x'))).rejects.toThrow(/closed/);
    await expect(a.store.membership.read()).rejects.toThrow(/closed/);
  });
}
