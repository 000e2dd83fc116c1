// `client.grains.list` and `page`, and indexes through deploys. SEEDS=500 gives a longer run.

import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Grain, grain, IndexNotReadyError, indexed, persistent, StoredLog } from 'windrow';
import { fail, failureOf, range, start } from './support.js';

class Base extends Grain {
  set(fields: object) {
    Object.assign(this, fields);
  }
  refuse(fields: object) {
    this.set(fields);
    fail();
  }
  clear() {
    this.ctx.clearState();
  }
  remind() {
    this.ctx.reminders.set('later', { after: '1d' });
  }
  protected override onActivate() {
    this.ctx.services.activated?.push(this.ctx.key);
  }
}

@grain('Item')
class Plain extends Base {
  @persistent value: unknown = null;
}

@grain('Item')
class Item extends Base {
  @persistent @indexed value: unknown = null;
  @persistent history = new StoredLog();
}

async function all(listing) {
  const items = [];
  for await (const item of listing) items.push(item);
  return items;
}

const keysOf = async (listing) => (await all(listing)).map(({ key }) => key);

test('stored grains are listed in key order, a full page at a time, and none is activated', async () => {
  const activated = [];
  const { client, admin, cluster } = await start({
    grains: [Item],
    silos: 2,
    services: { activated },
  });
  const keys = [...range(600).map((n) => `${n}`.padStart(3, '0')), 'a\0', 'a/b', 'é'];
  await Promise.all(keys.map((key, value) => client.grain(Item, key).set({ value })));
  await client.grain(Item, 'only read').set({});
  await client.grain(Item, 'cleared').set({ value: 1 });
  await client.grain(Item, 'cleared', { idempotencyKey: 'its marker stays' }).clear();
  await client.grain(Item, 'reminded').remind();
  await cluster.advance('1h');
  activated.length = 0;

  const expected = keys.map((key, value) => ({ key, state: { value } }));
  expected.splice(-1, 0, { key: 'reminded', state: { value: null } });
  expect(await all(client.grains.list(Item))).toStrictEqual(expected);
  expect(await keysOf(client.grains.list(Item, { prefix: 'a', reverse: true }))).toEqual([
    'a/b',
    'a\0',
  ]);
  const first = await client.grains.page(Item, { prefix: '0', limit: 50 });
  const second = await client.grains.page(Item, { prefix: '0', limit: 50, cursor: first.cursor });
  expect([...first.items, ...second.items]).toEqual(expected.slice(0, 100));
  expect(second.cursor).toBeUndefined();
  const sparse = await client.grains.page(Item, {
    prefix: '59',
    where: { value: { gte: 0 } },
    limit: 4,
  });
  expect(sparse.items).toEqual(expected.slice(590, 594));
  expect((await client.grains.page('Item', { limit: 1 })).items).toEqual([
    { ...expected[0], version: 1 },
  ]);
  expect([activated, await admin.locate(Item, '000')]).toEqual([[], undefined]);
});

test('each kind of value is found by its order, and commits with its turn', async () => {
  const { client } = await start({ grains: [Item] });
  const long = 'x'.repeat(2000);
  const kinds = [
    [
      -Infinity,
      -(10n ** 30n) - 1n,
      -(10n ** 30n),
      -1.5,
      0,
      1n,
      2 ** 53,
      2n ** 53n + 1n,
      2 ** 53 + 2,
      1e300,
    ],
    ['', '\0', 'a', 'a\0', 'ab', `${long}a`, `${long}b`, 'é'],
    [false, true],
    [new Date(-1), new Date(0), new Date(8e15)],
  ];
  const values = [...kinds.flat(), null, undefined, Number.NaN];
  await Promise.all(values.map((value, at) => client.grain(Item, `${100 + at}`).set({ value })));
  await failureOf(client.grain(Item, '100').refuse({ value: 5 }));
  const found = async (value) =>
    (await all(client.grains.list(Item, { where: { value } }))).map(({ state }) => state.value);
  for (const kind of kinds) {
    for (const [at, value] of kind.entries()) {
      expect(
        await Promise.all(
          [value, { lt: value }, { lte: value }, { gt: value }, { gte: value }].map(found),
        ),
      ).toEqual([
        [value],
        kind.slice(0, at),
        kind.slice(0, at + 1),
        kind.slice(at + 1),
        kind.slice(at),
      ]);
    }
  }
  expect([await found(1), await found(-0), await found({ gt: -2n, lt: 1 })]).toEqual([
    [1n],
    [0],
    [-1.5, 0],
  ]);
});

test('misuse is refused, and names its cause', async () => {
  const { client, cluster } = await start({ grains: [Item] });
  const page = (type, options) => client.grains.page(type, options);
  await expect(page(Item, { where: { valeu: 1 } })).rejects.toThrow(
    /no index on valeu.*Did you mean "value"/,
  );
  await expect(page('Item', { where: { history: 1 } })).rejects.toThrow(/no index on history/);
  await expect(page(Item, { where: { value: 1, history: 2 } })).rejects.toThrow(
    /one indexed field/,
  );
  await expect(page(Item, { where: { value: null } })).rejects.toThrow(/a string, a number/);
  await expect(page(Item, { where: { value: { lt: undefined } } })).rejects.toThrow(
    /where.value.lt must be/,
  );
  await expect(page(Item, { where: { value: { gt: 1, lt: 'z' } } })).rejects.toThrow(/of one kind/);
  await expect(page(Item, { where: { value: { under: 1 } } })).rejects.toThrow(/no option "under"/);
  await expect(page(Item, { cursor: 'nonsense' })).rejects.toThrow(/not one that a page/);
  await expect(page('Itme', {})).rejects.toThrow(/Did you mean "Item"/);
  await expect(client.grain(Item, 'a').set({ value: ['tag'] })).rejects.toThrow(
    /value is @indexed/,
  );
  @grain('Unstored')
  class Unstored extends Grain {
    @indexed value = 0;
  }
  await expect(cluster.addSilo({ grains: [Unstored] })).rejects.toThrow(/must be @persistent/);
});

test('no list or index shows an old shape as the new, and none stores the new', async () => {
  @grain('Wallet')
  class Old extends Base {
    @persistent @indexed amount = 0;
  }
  @grain('Wallet', { version: 2, upgrade: ({ amount }) => ({ amount: amount * 100 }) })
  class New extends Base {
    @persistent id = randomUUID();
    @indexed @persistent({ name: 'amount' }) cents = 0;
    @persistent createdAt = new Date();
    @persistent @indexed status = 'open';
    @persistent owner = this.ctx.key;
  }
  const { client, cluster, admin } = await start({ grains: [Old] });
  await client.grain(Old, 'a').set({ amount: 5 });
  await admin.deactivate(Old, 'a');
  const upgraded = [{ key: 'a', state: { cents: 500, status: 'open', owner: 'a' } }];
  const query = (type, where) => all(client.grains.list(type, { where }));
  expect(await all(client.grains.list(New))).toStrictEqual(upgraded);
  await expect(query(New, { cents: 5 })).rejects.toThrow(IndexNotReadyError);

  await cluster.addSilo({ grains: [New] });
  await cluster.settle();
  await expect(query(New, { cents: 500 })).rejects.toThrow(
    /once silos are running that all declare it/,
  );
  await expect(query(Old, { amount: 5 })).rejects.toThrow(IndexNotReadyError);
  await cluster.silos[0].stop();
  await cluster.settle();
  expect([await query(New, { cents: 500 }), await query(New, { cents: 5 })]).toEqual([
    upgraded,
    [],
  ]);
  expect(await query(New, { status: 'open' })).toEqual(upgraded);
  expect(await admin.inspect(Old, 'a')).toMatchObject({ version: 1, state: { amount: 5 } });

  await client.grain(New, 'a').set({ cents: 1 });
  await expect(all(client.grains.list(Old))).rejects.toThrow(/stored at version 2/);
});

test('an index is not ready while a grain cannot be read, until that is deleted', async () => {
  @grain('Item', { version: 2, upgrade: ({ value }) => ({ value: value.length }) })
  class Fussy extends Item {}
  const { client, cluster, logs } = await start({ grains: [Plain] });
  await client.grain(Plain, 'good').set({ value: 'abc' });
  await client.grain(Plain, 'bad').set({ value: undefined });
  await cluster.silos[0].stop();
  await cluster.addSilo({ grains: [Fussy] });
  await cluster.settle();
  const query = () => keysOf(client.grains.list(Fussy, { where: { value: 3 } }));
  await expect(query()).rejects.toThrow(/being filled/);
  expect(logs.join()).toMatch(/"grain":"Item\/bad".*cannot be indexed/);
  await client.grains.delete(Fussy, 'bad');
  expect(await query()).toEqual(['good']);
});

test('through writes, deploys, rollbacks and kills, a query is right or refused, and ends right', {
  timeout: 3_600_000,
}, async () => {
  const key = fc.nat(11).map((n) => `k${n}`);
  const steps = fc.array(
    fc.oneof(
      {
        weight: 6,
        arbitrary: fc.tuple(
          fc.constant('write'),
          fc.array(fc.tuple(key, fc.nat(9)), { minLength: 1 }),
        ),
      },
      fc.tuple(fc.constantFrom('delete', 'deactivate'), key),
      {
        weight: 3,
        arbitrary: fc.tuple(fc.constantFrom('stop', 'kill'), fc.constantFrom(Plain, Item, Item)),
      },
    ),
    { minLength: 12, maxLength: 24 },
  );
  const counts = { right: 0, refused: 0 };
  const property = fc.asyncProperty(steps, async (given) => {
    const { client, cluster, admin } = await start({ grains: [Plain], silos: 2 });
    const model = new Map();
    const check = async () => {
      const expected = [...model]
        .filter(([, value]) => value >= 3)
        .sort((a, b) => a[1] - b[1] || (a[0] < b[0] ? -1 : 1));
      expect(await keysOf(client.grains.list(Item))).toEqual([...model.keys()].sort());
      const found = await all(client.grains.list(Item, { where: { value: { gte: 3 } } }));
      expect(found.map(({ key, state }) => [key, state.value])).toEqual(expected);
    };
    let writeCount = 0;
    for (const [kind, argument] of [...given, ['stop', Item], ['stop', Item]]) {
      if (kind === 'write') {
        for (const [each, value] of argument) model.set(each, value);
        const write = ([each, value]) =>
          client.grain(Plain, each, { idempotencyKey: `${writeCount++}` }).set({ value });
        await Promise.all([...argument.map(write), cluster.settle()]);
      } else if (kind === 'delete')
        await client.grains.delete(Plain, argument).then(() => model.delete(argument));
      else if (kind === 'deactivate') await admin.deactivate(Plain, argument);
      else {
        await cluster.addSilo({ grains: [argument] });
        await (kind === 'kill' ? cluster.kill(cluster.silos[0]) : cluster.silos[0].stop());
      }
      await check().then(
        () => counts.right++,
        (error) => (error instanceof IndexNotReadyError ? counts.refused++ : Promise.reject(error)),
      );
    }
    await cluster.settle();
    await check();
    await cluster.stop();
  });
  await fc.assert(property, { seed: 2, numRuns: Number(process.env.SEEDS ?? 15) });
  expect(Math.min(counts.right, counts.refused)).toBeGreaterThan(20);
});

test('a record is refused if its class has a collection for its plain field, or the reverse', async () => {
  @grain('Item')
  class WithArray extends Base {
    @persistent value: unknown = null;
    @persistent history = [];
  }
  @grain('Item', { version: 2 })
  class Raised extends Item {}
  const arrays = await start({ grains: [WithArray] });
  await arrays.client.grain(WithArray, 'a').set({ history: [1] });
  await expect(arrays.client.grains.page(Item)).rejects.toThrow(/other than a StoredLog/);
  expect(await all(arrays.client.grains.list(Raised))).toEqual([
    { key: 'a', state: { value: null } },
  ]);
  const logs = await start({ grains: [Item] });
  await logs.client.grain(Item, 'a').set({ value: 1 });
  await expect(logs.client.grains.page(WithArray)).rejects.toThrow(/history as a collection/);
});
