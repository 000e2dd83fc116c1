// The contract of Store.apply.

import { expect, test } from 'vitest';
import {
  ALL_ROWS,
  at,
  bytes,
  claim,
  commit,
  contentsOf,
  create,
  defer,
  entry,
  granted,
  purge,
  rows,
  TestWriter,
} from '../../support/store-fixtures.js';
import type { ContractContext } from './context.js';

const EVERYTHING = { wakeAt: 5, entries: [entry('runs', 7)], newRows: rows({ k: 'v' }) };
const NOTHING = { records: [undefined], rows: [[]], due: [], index: [], counts: [0] };

export function writeContract({ open }: ContractContext): void {
  const twoWriters = async (): Promise<[TestWriter, TestWriter]> => [
    await TestWriter.join(await open(), 'a'),
    await TestWriter.join(await open(), 'b'),
  ];
  const contents = ({ store }: TestWriter): ReturnType<typeof contentsOf> =>
    contentsOf(store, ['x'], ['runs']);

  test('a claim loads, and loses to a living owner or a later token', async () => {
    const [a, b] = await twoWriters();
    const lost = { claimed: false, owner: a.incarnation };
    expect(await a.apply(claim('x', 5), commit('x', 1, { token: 5, body: 'one' }))).toEqual([
      granted(0),
      'done',
    ]);
    expect(await b.apply(claim('x', 9))).toEqual([lost]);
    expect(await a.apply(claim('x', 4), claim('x', 5), claim('x', 6))).toEqual([
      lost,
      granted(1, 'one'),
      granted(1, 'one'),
    ]);
    expect(await a.apply(commit('x', 2, { token: 5 }))).toEqual(['refused']);
  });

  test('a stale view does not take a newer silo for dead', async () => {
    const [a, b] = await twoWriters();
    await b.apply(claim('x'));
    expect(await a.outlive(1).apply(claim('x'))).toEqual([
      { claimed: false, owner: b.incarnation },
    ]);
  });

  test('taking over from the dead counts a death once, and fences them', async () => {
    const [a, b] = await twoWriters();
    await a.apply(create('x'));
    expect(await b.outlive(2).apply(claim('x'), claim('x'))).toEqual([
      granted(1, 'made', 1),
      granted(1, 'made', 1),
    ]);
    expect(await a.apply(commit('x', 2, { body: 'late' }), create('x'))).toEqual([
      'refused',
      'refused',
    ]);
    await b.apply(commit('x', 2, { release: true }));
    expect(await a.apply(claim('x', 2))).toEqual([granted(2, 'made', 1)]);
    await a.apply(commit('x', 3, { token: 2, deaths: 0 }));
    expect(await a.apply(claim('x', 2))).toEqual([granted(3, 'made')]);
  });

  test('a commit needs the record, and the next number', async () => {
    const [a] = await twoWriters();
    expect(await a.apply(commit('x', 1))).toEqual(['refused']);
    expect(
      await a.apply(claim('x'), ...[0, 2, 1, 2, 1, 4].map((number) => commit('x', number))),
    ).toEqual([granted(0), 'refused', 'refused', 'done', 'done', 'refused', 'refused']);
  });

  test('a repeat succeeds and changes nothing, released or not', async () => {
    const [a, b] = await twoWriters();
    await a.apply(create('x', EVERYTHING));
    const before = await contents(a);
    const other = { body: 'other', wakeAt: null, entries: [], deleteRows: ['k'] };
    expect(await a.apply(create('x', other))).toEqual(['done']);
    expect(await contents(a)).toEqual(before);
    const release = commit('x', 2, { release: true });
    expect(await a.apply(release, { ...release, deleteRows: ['k'] }, commit('x', 3))).toEqual([
      'done',
      'done',
      'refused',
    ]);
    expect(await contents(a)).toEqual({
      ...before,
      records: [{ ...before.records[0], owner: undefined }],
    });
    await b.apply(claim('x'));
    expect(await a.apply(release)).toEqual(['refused']);
  });

  test('a create is refused where there is a record, even a vacant or empty one', async () => {
    const [a, b] = await twoWriters();
    await a.apply(create('x', { release: true }), claim('y'));
    expect(await b.apply(create('x'))).toEqual(['refused']);
    expect(await a.apply(create('x', { token: 2 }), create('y'))).toEqual(['refused', 'refused']);
  });

  test('a conditional commit needs the one before it, unless it is a repeat', async (context) => {
    const [a, b] = await twoWriters();
    if (!a.store.takesConditionalCommits) context.skip();
    const after = (id: string) => create(id, { isConditional: true });
    expect(await a.apply(after('x'), after('y'))).toEqual(['refused', 'refused']);
    expect(await a.apply(commit('p', 1), after('x'), after('y'), create('z'))).toEqual([
      ...['refused', 'refused', 'refused'],
      'done',
    ]);
    expect(await contents(a)).toEqual(NOTHING);
    const train = [create('p', { release: true }), after('x'), after('y')];
    expect(await a.apply(train)).toEqual(['done', 'done', 'done']);
    await b.apply(claim('p'));
    expect(await a.apply(train)).toEqual(['refused', 'done', 'done']);
  });

  test('undefined leaves a part, and null or an empty body removes it', async () => {
    const [a] = await twoWriters();
    await a.apply(create('x', EVERYTHING), commit('x', 2));
    expect(await contents(a)).toEqual({
      records: [
        { owner: a.incarnation, body: bytes('made'), entries: EVERYTHING.entries, deaths: 0 },
      ],
      rows: [rows({ k: 'v' })],
      due: [{ ...at('x'), at: 5 }],
      index: [{ ...at('x'), ...entry('runs', 7) }],
      counts: [1],
    });
    await a.apply(commit('x', 3, { body: '', wakeAt: null, entries: [], deleteRows: ['k'] }));
    expect(await contents(a)).toEqual({
      ...NOTHING,
      records: [{ owner: a.incarnation, body: undefined, entries: [], deaths: 0 }],
    });
  });

  test('a release with no body deletes the record and all beside it', async () => {
    const [a] = await twoWriters();
    await a.apply(create('x', EVERYTHING));
    await a.apply(commit('x', 2, { ...EVERYTHING, wakeAt: 6, body: '', release: true }));
    expect(await contents(a)).toEqual(NOTHING);
  });

  test('rows are deleted, put and added, in that order', async () => {
    const [a] = await twoWriters();
    await a.apply(create('x', { newRows: rows({ a: '1', ab: '2', b: '3' }) }));
    await a.apply(
      commit('x', 2, {
        deleteRows: ['a', 'b', 'c'],
        putRows: [...rows({ b: '4' }), ...rows({ b: '' })],
        newRows: rows({ c: '5' }),
      }),
    );
    expect(await a.store.readRows(at('x'), ALL_ROWS)).toEqual(rows({ ab: '2', b: '', c: '5' }));
    await a.apply(commit('x', 3, { deleteRows: ['ab', 'b', 'c'], putRows: rows({ z: '\0' }) }));
    expect(await a.store.readRows(at('x'), ALL_ROWS)).toEqual(rows({ z: '\0' }));
  });

  test('a defer moves only the wake time that it expects, for anyone', async () => {
    const [a, b] = await twoWriters();
    await a.apply(create('x', EVERYTHING));
    expect(
      await b.apply(defer('x', 4, 8), defer('x', 5, 9), defer('x', 5, 7), defer('y', 5, 9)),
    ).toEqual(['refused', 'done', 'refused', 'refused']);
    expect(await a.apply(commit('x', 2))).toEqual(['done']);
    expect((await contents(a)).due).toEqual([{ ...at('x'), at: 9 }]);
  });

  test('a purge needs a vacant record with that index entry', async () => {
    const [a, b] = await twoWriters();
    await a.apply(create('x', EVERYTHING), create('y', { ...EVERYTHING, release: true }));
    expect(
      await b.apply(
        purge('x', 'runs', 7),
        purge('y', 'runs', 8),
        purge('y', 'run', 7),
        purge('y', 'runs', 7),
      ),
    ).toEqual(['refused', 'refused', 'refused', 'done']);
    expect(await b.outlive(2).apply(purge('x', 'runs', 7), purge('x', 'runs', 7))).toEqual([
      'done',
      'refused',
    ]);
    expect(await contents(a)).toEqual(NOTHING);
  });

  test('a delayed claim does not land after its release', async () => {
    const [a, b] = await twoWriters();
    const delayed = { writer: a.writer, round: a.round++, operations: [claim('x')] };
    await a.apply(claim('x'), commit('x', 1, { body: 'kept', release: true }));
    await TestWriter.join(a.store, 'c');
    expect(await a.store.apply(delayed)).toEqual(['unknown']);
    expect(await b.apply(claim('x'))).toEqual([granted(1, 'kept')]);
  });

  test('batches of one round do not bounce each other, and an empty one is fine', async () => {
    const [a] = await twoWriters();
    const batches = Array.from({ length: 50 }, (_, n) => a.apply(create(`x${n}`)));
    expect((await Promise.all([...batches, a.apply()])).flat()).toEqual(Array(50).fill('done'));
  });

  test('of writers that race for the same records, in any order, one gets each', async () => {
    const writers = [...(await twoWriters()), await TestWriter.join(await open(), 'c')];
    const ids = Array.from({ length: 200 }, (_, n) => `x${n}`);
    const orders = [ids, ids.toReversed(), ids.toSorted()];
    for (const make of [create, (id: string) => claim(`claimed ${id}`)]) {
      const outcomes = await Promise.all(
        writers.map((writer, at) => writer.apply(orders[at].map((id) => make(id)))),
      );
      const won = outcomes.flatMap((each, at) =>
        orders[at].filter((_, n) => each[n] === 'done' || each[n].claimed),
      );
      expect(won.sort()).toEqual(ids.toSorted());
    }
  });

  test('a record has several entries, which a commit replaces and a purge can name', async () => {
    const [a, b] = await twoWriters();
    const [one, two, three] = [entry('runs', 7), entry('tags', 1), { name: 'é', key: '' }];
    const hits = async () =>
      (await a.store.readIndex({ names: ['runs'], limit: 9 })).concat(
        await a.store.readIndex({ names: ['tags'], limit: 9 }),
        await a.store.readIndex({ names: ['é'], limit: 9 }),
      );
    await a.apply(create('x', { entries: [one, two] }));
    expect(await hits()).toEqual([one, two].map((it) => ({ ...at('x'), ...it })));
    await a.apply(commit('x', 2, { entries: [three, two], deaths: 5, release: true }));
    expect(await hits()).toEqual([two, three].map((it) => ({ ...at('x'), ...it })));
    expect(await a.store.countIndex(['runs', 'tags', 'é'])).toEqual([0, 1, 1]);
    expect(await b.apply(claim('x'))).toEqual([
      { ...granted(2, 'made', 5), entries: [three, two] },
    ]);
    await b.apply(commit('x', 3, { release: true }));
    expect(await a.apply(purge('x', 'runs', 7), purge('x', 'tags', 1))).toEqual([
      'refused',
      'done',
    ]);
    expect(await hits()).toEqual([]);
  });

  test('ranges of rows are deleted last, from their first key to just before their end', async () => {
    const [a] = await twoWriters();
    await a.apply(create('x', { newRows: rows({ a: '1', b: '2', 'b\xff': '3', c: '4', e: '5' }) }));
    const deleteRanges = [
      ['b', 'c'],
      ['d', 'e\0'],
    ];
    await a.apply(
      create('y', { newRows: rows({ b: '1' }) }),
      commit('x', 2, { deleteRanges, newRows: rows({ bb: '6', f: '7' }) }),
    );
    expect(await a.store.readRows(at('x'), ALL_ROWS)).toEqual(rows({ a: '1', c: '4', f: '7' }));
    expect(await a.store.readRows(at('y'), ALL_ROWS)).toEqual(rows({ b: '1' }));
  });

  test('a sweep deletes only records with a dead owner and no body', async () => {
    const [a, b] = await twoWriters();
    const empties = Array.from({ length: 40 }, (_, i) => `empty é${i}`);
    await a.apply(
      empties.map((id) => claim(id)),
      create('x', { ...EVERYTHING, body: '' }),
      create('small'),
      create('large', { body: 'l'.repeat(5000) }),
    );
    await b.apply(claim('living'));
    await b.outlive(2).sweepAll(25);
    expect(await contents(b)).toEqual(NOTHING);
    const found = await b.store.readRecords(['small', 'large', 'living', ...empties].map(at));
    expect(found.map(Boolean)).toEqual([true, true, true, ...empties.map(() => false)]);
  });

  test('a 16 MiB body and row, and 100,000 rows, fit in one commit', async () => {
    const [a] = await twoWriters();
    const large = Buffer.alloc(16 * 2 ** 20, 'large\0');
    const many = Array.from({ length: 100_000 }, (_, i): [string, Uint8Array] => [
      `${100_000 + i}`,
      bytes('v'),
    ]);
    expect(
      await a.apply(create('x', { body: large, putRows: [['large', large]], newRows: many })),
    ).toEqual(['done']);
    const [record] = await a.store.readRecords([at('x')]);
    const found = await a.store.readRows(at('x'), ALL_ROWS);
    expect(found).toHaveLength(100_001);
    expect([record?.body, found.at(-1)?.[1]].map((value) => value && large.equals(value))).toEqual([
      true,
      true,
    ]);
    await a.apply(commit('x', 2, { body: '', release: true }));
    expect(await contents(a)).toEqual(NOTHING);
  });
}
