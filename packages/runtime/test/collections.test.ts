// StoredMap and StoredLog, case by case. collections-generated.test.ts has the interleavings.

import { inspect } from 'node:util';
import { expect, test } from 'vitest';
import { Grain, grain, persistent, readOnly, StoredLog, StoredMap } from 'windrow';
import { Actor, fail, failureOf, gate, range, script, start } from './support.js';

@grain('Book')
class Book extends Actor {
  @persistent log = new StoredLog<unknown>();
  @persistent map = new StoredMap<string | number, unknown>();
}

async function startBook(options = {}) {
  const started = await start({ grains: [Book], silos: 2, ...options });
  const book = started.client.grain(Book, 'a');
  const run = (body: (self: Book) => unknown) => book.run(script(body));
  const look = (body: (self: Book) => unknown) => book.look(script(body));
  const reloaded = async (body: (self: Book) => unknown) => {
    await started.killOwner(Book);
    await started.cluster.addSilo();
    return look(body);
  };
  return { ...started, book, run, look, reloaded };
}

test('a map is ordered by its keys, numbers first, and is listed by range and prefix', async () => {
  const { run, reloaded, look } = await startBook();
  const keys = [
    -Infinity,
    -2.5,
    0,
    9,
    10,
    2 ** 53,
    '',
    '\0',
    '\0\0',
    '\x01',
    'a',
    'a\0',
    'ab',
    'b',
    'é',
    '😀',
  ];
  await run(({ map }) => keys.toReversed().forEach((key) => void map.set(key, [key])));
  expect(await reloaded(({ map }) => map.list())).toEqual(keys.map((key) => [key, [key]]));
  const listed = (options) =>
    look(async ({ map }) => (await map.list(options)).map(([key]) => key));
  expect(await listed({ prefix: 'a' })).toEqual(['a', 'a\0', 'ab']);
  expect(await listed({ prefix: 'a', from: 'a\0', reverse: true })).toEqual(['ab', 'a\0']);
  expect(await listed({ from: -0, to: 10 })).toEqual([0, 9]);
  expect(await listed({ to: 'b', reverse: true, limit: 2 })).toEqual(['ab', 'a\0']);
  expect(await listed({ limit: 0 })).toEqual([]);
  expect(await look(({ map }) => Promise.all([map.has(9), map.has('9')]))).toEqual([true, false]);
});

test('a log keeps its positions through a trim, and starts again after clearState', async () => {
  const { run, reloaded, admin, book } = await startBook();
  expect(await run(({ log }) => range(5).map((n) => log.append(`${n}`)))).toEqual(range(5));
  await run(({ log }) => log.trim(3));
  const read = async ({ log }) => [
    log.length,
    await log.get(2),
    await log.get(3),
    await log.list(),
  ];
  expect(await reloaded(read)).toEqual([
    5,
    undefined,
    '3',
    [
      [3, '3'],
      [4, '4'],
    ],
  ]);
  expect(await admin.inspect(Book, 'a')).toMatchObject({
    state: { count: 0, items: [] },
    collections: [
      { name: 'log', kind: 'log', first: 3, length: 5 },
      { name: 'map', kind: 'map' },
    ],
  });
  const { items, cursor } = await admin.entries(Book, 'a', 'log', { reverse: true, limit: 1 });
  expect(items).toEqual([[4, '4']]);
  expect(await admin.entries(Book, 'a', 'log', { reverse: true, cursor })).toEqual({
    items: [[3, '3']],
  });
  const streamed = [];
  for await (const entry of book.run(script(({ log }) => log))) streamed.push(entry);
  expect(streamed.map(([position]) => position)).toEqual([3, 4]);
  await run(({ log, ctx }) => [ctx.clearState(), log.append('anew')]);
  expect(await reloaded(({ log }) => log.list())).toEqual([[0, 'anew']]);
});

test('a change to an object that a turn got or set is saved, and it is then frozen', async () => {
  const { run, reloaded } = await startBook();
  const kept = [];
  await run(({ map }) => {
    kept.push({ tags: new Set(), at: new Date(0), inner: { n: 1 } });
    map.set('k', kept[0]);
    kept[0].inner.n = 2;
  });
  await run(async ({ map }) => {
    const [one, other] = await Promise.all([map.get('k'), map.get('k')]);
    expect(other).toBe(one);
    one.tags.add('new');
    expect(await map.list()).toEqual([['k', one]]);
    kept.push(one);
  });
  await failureOf(run(async ({ map }) => [kept.push(await map.get('k')), fail()]));
  for (const value of kept) {
    expect(() => value.inner.n++).toThrow(TypeError);
    expect(() => value.tags.clear()).toThrow(/frozen/);
    expect(() => value.at.setTime(1)).toThrow(/frozen/);
  }
  const stored = { tags: new Set(['new']), at: new Date(0), inner: { n: 2 } };
  expect(await reloaded(({ map }) => map.get('k'))).toEqual(stored);
});

test('what is listed, read by a reader, or in a log is frozen, but a field is not', async () => {
  const { run, look, reloaded } = await startBook();
  await run(async (self) => {
    const entry = { items: self.items };
    self.log.append(entry);
    self.map.set('k', { items: self.items });
    expect(() => Object.assign(entry, { n: 1 })).toThrow(TypeError);
    const read = [
      await self.log.get(0),
      (await self.log.list())[0][1],
      (await self.map.list())[0][1],
    ];
    expect(read.map(({ items }) => Object.isFrozen(items))).toEqual([true, true, true]);
  });
  await run(({ items }) => items.push('later'));
  expect(await look(async ({ map }) => Object.isFrozen(await map.get('k')))).toBe(true);
  expect(await reloaded(async (self) => [await self.log.get(0), self.items])).toEqual([
    { items: [] },
    ['later'],
  ]);
});

test('a throw undoes a change made in place, with the writes beside it', async () => {
  const { run, look } = await startBook();
  await run(({ map, log }) => [map.set('k', { n: 1 }), log.append('first')]);
  await failureOf(run(async ({ map }) => [(await map.get('k')).n++, fail()]));
  await failureOf(run(({ map, log }) => [map.clear(), log.trim(1), log.append('undone'), fail()]));
  await run(({ log }) => log.append('second'));
  expect(await look(async ({ map, log }) => [await map.list(), await log.list()])).toEqual([
    [['k', { n: 1 }]],
    [
      [0, 'first'],
      [1, 'second'],
    ],
  ]);
});

test('a loop sees what it writes ahead of itself, over many pages', async () => {
  const { run } = await startBook();
  await run(({ map }) => range(500).forEach((n) => void map.set(2 * n, n)));
  const visit = async (map) => {
    const seen = [];
    for await (const [key, value] of map) {
      seen.push([key, value]);
      map.set(key, 'visited');
      if (key % 100 === 0) [map.set(key + 1, 'new'), map.delete(key + 2), map.set(key + 4, 'set')];
      if (key === 998) map.set(2000, 'last');
    }
    return seen;
  };
  const plain = new Map(range(500).map((n) => [2 * n, n]));
  const expected = (await visit(plain)).sort(([a], [b]) => a - b);
  expect(await run(({ map }) => visit(map))).toEqual(expected);
});

test('a turn takes thousands of entries off both ends, one read at a time', async () => {
  const { run, reloaded } = await startBook();
  await run(({ map }) => range(6000).forEach((n) => void map.set(n, { n })));
  const taken = await run(async ({ map }) => {
    const keys = [];
    for (const n of range(5998)) {
      const [[key]] = await map.list({ limit: 1, reverse: n % 2 === 1 });
      keys.push(key);
      map.delete(key);
    }
    return keys;
  });
  expect(taken).toEqual(range(2999).flatMap((n) => [n, 5999 - n]));
  expect(await reloaded(({ map }) => map.list())).toEqual([2999, 3000].map((n) => [n, { n }]));
});

test('a key that is set among deleted ones is listed, also by a read under way', async () => {
  const { run } = await startBook();
  await run(({ map }) => range(10).forEach((n) => void map.set(n, n)));
  const firsts = await run(async ({ map }) => {
    const first = async () => (await map.list({ limit: 1 }))[0][0];
    for (const n of range(8)) map.delete(n);
    const keys = [await first(), await first()];
    map.set(5, 5);
    keys.push(await first());
    const reading = first();
    map.set(2, 2);
    return [...keys, await reading];
  });
  expect(firsts).toEqual([8, 8, 5, 2]);
});

test('a collection that a method returns is a stream, also to a caller who awaits it', async () => {
  const { run } = await startBook();
  const stream = await run(async ({ log }) => [log.append('one'), log][1]);
  expect(inspect(stream, { depth: null })).toBe('OpenedStream {}');
  const streamed = [];
  for await (const entry of stream) streamed.push(entry);
  expect(streamed).toEqual([[0, 'one']]);
});

test('background work keeps its latest objects over a save, and not all that it ever had', async () => {
  const { run, reloaded } = await startBook();
  const [done, values] = [gate(), range(1500).map((n) => ({ n }))];
  await run((self) =>
    self.ctx.background('fill', async () => {
      values.forEach((value, n) => void self.map.set(n, value));
      await self.ctx.save();
      values[1499].n = -1;
      await self.ctx.save();
      await done.wait();
    }),
  );
  await done.reached;
  expect([values[0], values[1499]].map(Object.isFrozen)).toEqual([true, false]);
  expect(await reloaded(({ map }) => map.get(1499))).toEqual({ n: -1 });
});

test.each([
  [
    'a write by a reader',
    'look',
    (it) => it.log.append(1),
    /@readOnly, so it cannot append to log/,
  ],
  [
    'an assignment',
    'run',
    (it) => void Object.assign(it, { map: new StoredMap() }),
    /cannot be assigned/,
  ],
  ['a nested one', 'run', (it) => it.items.push(it.log), /whole initial value of a @persistent/],
  ['one in no field', 'run', () => new StoredLog().append(1), /is not stored/],
  [
    'a key that is no key',
    'run',
    (it) => it.map.set(Number.NaN, 1),
    /string or a number, but got NaN/,
  ],
  ['half a surrogate pair', 'run', (it) => it.map.get('\ud800'), /half a surrogate/],
  ['a long key', 'run', (it) => it.map.set('é'.repeat(513), 1), /1024 bytes/],
  [
    'a value that cannot be stored',
    'run',
    (it) => it.log.append({ f() {} }),
    /log\[0\]\.f is a function/,
  ],
  [
    'one that becomes so',
    'run',
    (it) => {
      const value = {};
      it.map.set(1, value);
      value.f = fail;
    },
    /is a function/,
  ],
  ['a misspelt option', 'run', (it) => it.log.list({ revers: true }), /Did you mean "reverse"/],
  ['a position that is none', 'run', (it) => it.log.trim('3'), /whole number/],
  [
    'too much at once',
    'run',
    (it) => range(9999).map(() => it.log.append('x'.repeat(99))),
    /commitBytes/,
  ],
])('%s is refused, and stores nothing', async (_, kind, body, message) => {
  const book = await startBook({ limits: { commitBytes: 100_000, messageBytes: 100_000 } });
  await expect(book[kind](body)).rejects.toThrow(message);
  expect(await book.stored(Book)).toBeUndefined();
});

test('an upgrade moves an array and a Map into collections, renames one and drops one', async () => {
  @grain('Shop')
  class Old extends Grain {
    @persistent sales = range(3000);
    @persistent stock = new Map([['pear', { count: 2 }]]);
    @persistent notes = new StoredLog<string>();
    @persistent scrap = new StoredLog<string>();
    touch() {
      this.notes.append('kept');
      this.scrap.append('dropped');
    }
  }
  const fields = () =>
    class extends Grain {
      @persistent sales = new StoredLog<number>();
      @persistent stock = new StoredMap<string, object>();
      @persistent remarks = new StoredLog<string>();
      @readOnly async read() {
        return [
          this.sales.length,
          await this.sales.get(2999),
          await this.stock.list(),
          await this.remarks.list(),
        ];
      }
    };
  @grain('Shop', { retired: ['notes', 'scrap'] })
  class Unversioned extends fields() {}
  @grain('Shop', {
    version: 2,
    upgrade: ({ notes, scrap: _, ...rest }) => {
      notes.append('upgraded');
      return { ...rest, remarks: notes };
    },
  })
  class New extends fields() {}

  const { cluster, client, admin } = await start({ grains: [Old] });
  const redeploy = async (type) => {
    await cluster.silos[0].stop();
    await cluster.addSilo({ grains: [type] });
  };
  await client.grain(Old, 'a').touch();
  await redeploy(Unversioned);
  await expect(client.grain(New, 'a').read()).rejects.toThrow(
    /sales as something other than a StoredLog. Raise the version/,
  );
  for (const _ of range(2)) {
    await redeploy(New);
    expect(await client.grain(New, 'a').read()).toEqual([
      3000,
      2999,
      [['pear', { count: 2 }]],
      [
        [0, 'kept'],
        [1, 'upgraded'],
      ],
    ]);
  }
  const { version, collections } = await admin.inspect(New, 'a');
  expect([version, collections.map(({ name }) => name)]).toEqual([
    2,
    ['sales', 'stock', 'remarks'],
  ]);
});

test('many reminders move to rows, and still tick once each, in order, through a kill', async () => {
  const onReminder = (self, name) => void self.items.push(Number(name));
  const { run, look, cluster, admin, reloaded } = await startBook({ onReminder });
  await run(({ ctx }) =>
    range(300).forEach((n) => void ctx.reminders.set(`${n}`, { after: 1000 + n })),
  );
  await run(({ ctx }) => [ctx.reminders.delete('7'), ctx.reminders.set('0', { after: '1h' })]);
  await failureOf(run(({ ctx }) => [ctx.reminders.delete('8'), fail()]));
  expect(await reloaded(({ ctx }) => ctx.reminders.list().length)).toBe(299);
  expect((await admin.inspect(Book, 'a')).reminders).toHaveLength(299);
  await cluster.advance('2h');
  expect(await look(({ items }) => items)).toEqual([...range(300).filter((n) => n && n !== 7), 0]);
  await run(({ ctx }) => ctx.reminders.set('again', { after: '1h' }));
  expect(await reloaded(({ ctx }) => ctx.reminders.list().map(({ name }) => name))).toEqual([
    'again',
  ]);
});
