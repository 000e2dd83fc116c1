import { expect, test, vi } from 'vitest';
import { ConflictError, ignore, type Store, UNFINISHED_IMPORT } from '#core';
import { create, joinRequest, TestWriter } from '../../../cluster-tests/support/store-fixtures.js';
import { PAGE_BYTES_TARGET } from '../src/snapshot.js';
import { fillTarget } from '../src/target.js';
import {
  catalogOf,
  contentsOf,
  copy,
  newPlace,
  placeIn,
  placeWith,
  snapshotOf,
  thing,
  transfer,
} from './support.js';

const SILO = { info: '{}', leaseMs: 600_000 };

/** `around` is given each call to the store, or to its membership. */
function intercepted(store: Store, around: (name: string, call: () => unknown) => unknown): Store {
  const wrap = (target) =>
    new Proxy(target, {
      get(_, name: string) {
        if (name === 'membership') return wrap(target.membership);
        if (typeof target[name] !== 'function') return target[name];
        if (name === 'onReconnect') return target[name].bind(target);
        return (...args) => around(name, () => target[name](...args));
      },
    });
  return wrap(store);
}

/** Renews its lease whenever anyone looks. */
async function keepRunning({ store }: { store: Store }, info = '{}') {
  const { incarnation } = await TestWriter.join(store, 'silo', { ...SILO, info });
  const read = store.membership.read.bind(store.membership);
  let leaseMs = SILO.leaseMs;
  store.membership.read = async () => {
    await store.membership.renew(incarnation, ++leaseMs, 0, { epoch: '', version: 0 });
    return read();
  };
}

test('a copy has every record, row, entry and wake time, and an identity of its own', async () => {
  const parts = [
    thing('long', 'x', 4_500),
    ...Array.from({ length: 1_200 }, (_, n) => thing(`${n}`, 'y', n % 3)),
  ];
  const [from, to] = [await placeWith(...parts), newPlace()];
  const before = from.database.keys();
  const onProgress = vi.fn();
  const totals = await copy(from, to, transfer({}, { onProgress }));
  expect(totals).toMatchObject({ records: 1_201, grains: 1_201, rows: 5_700 });
  expect(onProgress.mock.calls.length).toBeGreaterThan(2);
  expect(await contentsOf(to)).toEqual(parts.sort(([a], [b]) => (a < b ? -1 : 1)));
  expect(to.database.counts()).toMatchObject({ records: 1_201, due: 1_201, index: 1_201 });
  expect(from.database.keys()).toEqual(before);
  const [old, fresh] = await Promise.all([from, to].map(({ store }) => store.membership.read()));
  expect(fresh).toMatchObject({ leases: [], roster: { catalog: ['grain:Thing'] } });
  expect(fresh.epoch).not.toBe(old.epoch);
  expect(fresh.roster.secret).not.toBe(old.roster.secret);
});

test('no read or write holds more than one large value, wherever they come', async () => {
  const large = 'x'.repeat(PAGE_BYTES_TARGET);
  const many = (count, make) => Array.from({ length: count }, (_, n) => make(n));
  const log = thing('log', 'small', 3_000);
  log[1].push(...many(6, (n) => [`z${n}`, Uint8Array.from(Buffer.from(large))]));
  const big = (n) => [`Thing/b${n}`, [], [Uint8Array.from(Buffer.from(large)), [], 0]];
  const from = await placeWith(...many(700, (n) => thing(`a${n}`)), ...many(6, big), log);
  const to = newPlace();
  const [reads, writes] = [[], vi.spyOn(to.store, 'apply')];
  const store = intercepted(from.store, async (_, call) => reads[reads.push(await call()) - 1]);
  await copy({ ...from, store }, to);
  const largeIn = (value) =>
    value instanceof Uint8Array
      ? Number(value.length >= large.length)
      : Object.values(typeof value === 'object' ? (value ?? {}) : {}).reduce(
          (n, it) => n + largeIn(it),
          0,
        );
  for (const counts of [reads.map(largeIn), writes.mock.calls.map(largeIn)]) {
    expect(counts.filter((count) => count > 0)).toEqual(Array(12).fill(1));
  }
});

test('a record that a scan gives twice is copied once', async () => {
  const parts = [thing('a', 'x', 2_500), thing('b')];
  const [from, to] = [await placeWith(...parts), newPlace()];
  const scan = from.store.scan.bind(from.store);
  from.store.scan = async (...args) => {
    const page = await scan(...args);
    return { ...page, records: [...page.records, ...page.records] };
  };
  await copy(from, to);
  expect(await contentsOf(to)).toEqual(parts);
});

test('a scan that has lost its connection is not trusted', async () => {
  const from = await placeWith(thing('a'));
  from.store.onReconnect = queueMicrotask;
  await expect(copy(from, newPlace())).rejects.toThrow(/connection to the store was lost/);
});

test('lost requests and lost replies change nothing', async () => {
  const parts = [thing('a', 'x', 2_500), thing('b')];
  const [from, to] = [await placeWith(...parts), newPlace()];
  let count = 0;
  const store = intercepted(to.store, async (name, call) => {
    const fate = ['apply', 'forget'].includes(name) ? count++ % 3 : 2;
    const result = fate === 0 ? undefined : await call();
    if (fate === 2) return result;
    throw new Error('Lost.');
  });
  await copy(from, { ...to, store });
  expect(await contentsOf(to)).toEqual(parts);
});

test('a target that is emptied or full ends the import', async () => {
  const [from, emptied, full] = [await placeWith(thing('a')), newPlace(), newPlace()];
  const onProgress = () => emptied.database.clear();
  await expect(copy(from, emptied, transfer({}, { onProgress }))).rejects.toThrow(/was emptied/);
  full.store.apply = async ({ operations }) => operations.map(() => 'full');
  await expect(copy(from, full)).rejects.toThrow(/is full/);
});

test('a source must exist, be stopped, and not be the target', async () => {
  const [from, to] = [await placeWith(thing('a')), newPlace()];
  await expect(copy(newPlace(), to)).rejects.toThrow(/There is no cluster/);
  await expect(copy(from, placeIn(from.database))).rejects.toThrow(/onto itself/);
  await keepRunning(from);
  await expect(copy(from, to)).rejects.toThrow(/is running. Stop all/);
  expect(to.database.keys()).toEqual([]);
});

test('a killed silo counts as stopped, and as a death of what it held', async () => {
  const [from, to] = [newPlace(), newPlace()];
  const silo = await TestWriter.join(from.store, 'silo', { ...SILO, leaseMs: 100 });
  await silo.apply(create('Thing/held', { deaths: 1 }), create('Thing/bare', { body: undefined }));
  await copy(from, to);
  expect((await contentsOf(to)).map(([id, , content]) => [id, content[2]])).toEqual([
    ['Thing/held', 2],
  ]);
});

test.each(['starts and stops', 'wakes'])('a silo that %s meanwhile is noticed', async (what) => {
  const [from, to] = [await placeWith(thing('a')), newPlace()];
  const { membership } = from.store;
  const frozen = what === 'wakes' && (await TestWriter.join(from.store, 'frozen', SILO));
  from.clock.aheadMs = 2 * SILO.leaseMs;
  const stir = async () => {
    if (frozen) await membership.renew(frozen.incarnation, 1, 0, { epoch: '', version: 0 });
    else await membership.leave((await TestWriter.join(from.store, 'brief', SILO)).incarnation);
  };
  // A frozen silo may have committed before the last read, and renew only after it.
  const onProgress = () => void (frozen ? setImmediate(stir) : stir());
  await expect(copy(from, to, transfer({}, { onProgress }))).rejects.toThrow(/started or woke/);
  expect(await catalogOf(to)).toContain(UNFINISHED_IMPORT);
  await expect(copy(to, newPlace())).rejects.toThrow(/an import that has not finished/);
});

test('a target that is in use is refused, and left as it was', async () => {
  const [from, filled, running, importing] = [
    await placeWith(thing('a')),
    await placeWith(thing('b')),
    newPlace(),
    newPlace(),
  ];
  await keepRunning(running);
  await keepRunning(importing, '{"metadata":{"import":true}}');
  const { version } = await filled.store.membership.read();
  await expect(copy(from, filled)).rejects.toThrow(/is not empty/);
  await expect(copy(from, running)).rejects.toThrow(/is running/);
  await expect(copy(from, importing)).rejects.toThrow(/Another import/);
  expect(await filled.store.membership.read()).toMatchObject({ version });
  expect(await catalogOf(running)).toEqual([]);
});

test('a silo that starts just before an import joins keeps its cluster', async () => {
  const [from, to] = [await placeWith(thing('a')), newPlace()];
  const store = intercepted(to.store, async (name, call) => {
    if (name === 'join') await keepRunning(to);
    return call();
  });
  await expect(copy(from, { ...to, store })).rejects.toThrow(/is running/);
  expect(await catalogOf(to)).toEqual([]);
  expect(to.database.counts().records).toBe(0);
});

test('a stray mark in the catalog is no licence to delete', async () => {
  const [from, to] = [await placeWith(thing('a')), await placeWith(thing('real'))];
  await to.store.membership.join(
    joinRequest('late', { ...SILO, leaseMs: 0, names: [UNFINISHED_IMPORT] }),
  );
  await expect(copy(from, to)).rejects.toThrow(/is not empty/);
  expect(await contentsOf(to)).toEqual([thing('real')]);
});

test('of two imports that start together, one wins whole', async () => {
  const [parts, to] = [[thing('a'), thing('b')], newPlace()];
  const sources = await Promise.all(parts.map((part) => placeWith(part)));
  const results = await Promise.allSettled(sources.map((from) => copy(from, to)));
  const winner = results.findIndex(({ status }) => status === 'fulfilled');
  expect(results[1 - winner].reason).toBeInstanceOf(ConflictError);
  expect((await contentsOf(to)).map(([id]) => id)).toEqual([parts[winner][0]]);
});

test('wherever an import freezes, the next takes over, and the two never mix', async () => {
  const first = [thing('a', 'first', 2), thing('both', 'first', 3)];
  const second = [thing('b', 'second'), thing('both', 'second', 1)];
  const fill = (store, parts) =>
    fillTarget(store, 'cluster', snapshotOf(parts.map((part) => [part])), undefined);
  const winners = [];
  for (let freezeAt = 0; ; freezeAt++) {
    const to = newPlace();
    // So that the frozen one has an earlier failure's records to delete.
    await fill(to.store, [thing('stale'), null]).catch(ignore);
    let [count, onFrozen, thaw] = [0, ignore, ignore];
    const frozen = new Promise((resolve) => (onFrozen = () => resolve(true)));
    const thawed = new Promise((resolve) => (thaw = resolve));
    const store = intercepted(to.store, async (_, call) => {
      if (count++ >= freezeAt) await Promise.all([onFrozen(), thawed]);
      return call();
    });
    const late = fill(store, first).then(() => 'done', String);
    if ((await Promise.race([frozen, late])) === 'done') break;
    to.clock.aheadMs += 60_000;
    const next = await fill(to.store, second).then(() => 'done', String);
    thaw();
    const outcomes = [await late, next].join(' | ');
    // The first may have written its last record, and have only its name to take out.
    expect(outcomes).toMatch(/^Conflict.*\| done$|\| Conflict.*not empty/);
    // A late claim changes nothing, but counts as one more dead owner.
    const withoutDeaths = (parts) => parts.map((part) => part.with(2, part[2].with(2, 0)));
    const expected = next === 'done' ? second : first;
    expect(withoutDeaths(await contentsOf(to))).toEqual(withoutDeaths(expected));
    winners.push(next === 'done' ? 'second' : 'first');
  }
  expect(winners.filter((it) => it === 'second').length).toBeGreaterThan(20);
  expect(winners.at(-1)).toBe('first');
});
