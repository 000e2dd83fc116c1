import fc from 'fast-check';
import { pino } from 'pino';
import { expect, onTestFinished, test, vi } from 'vitest';
import {
  ConflictError,
  durable,
  Grain,
  grain,
  indexed,
  job,
  persistent,
  StoredLog,
  serializable,
} from 'windrow';
import { TestCluster } from 'windrow/testing';
import { addressOf, Codec, digest, REFERENCE } from '#core';
import { MemoryDatabase } from '#store-local';
import { LEASES_KEY } from '../../store-local/src/keys.js';
import { LocalStore } from '../../store-local/src/local-store.js';
import { Rewriter } from '../src/rewrite.js';
import { renamePart } from '../src/shapes.js';
import {
  catalogOf,
  contentsOf,
  copy,
  newPlace,
  placeIn,
  placeWith,
  thing,
  transfer,
} from './support.js';

@serializable('rename.Box')
class Box {
  constructor(readonly held: unknown) {}
}

const codec = new Codec({ messageBytes: 2 ** 24, nesting: 200 });
const referenceTo = (type, key) => Object.create(null, { [REFERENCE]: { value: { type, key } } });

test('a value is rewritten to just the bytes that code with the new name would make', () => {
  let name = '';
  // Gives whichever name is current as it is encoded.
  const moving = Object.create(null, { [REFERENCE]: { get: () => ({ type: name, key: 'Öld' }) } });
  const lookalike = codec.encode(referenceTo('Öld', 'k'), 'value');
  const leaves = [
    fc.constantFrom(moving, new Box([moving]), referenceTo('Öld2', 'k'), 'Öld', 'Öld/k', 'Öld.m'),
    fc.constantFrom(lookalike, Buffer.from(lookalike).toString('latin1'), ['call', 'Öld.m']),
    fc.constantFrom(undefined, -0, '\ud83d', [1, 'Öld', 'k', 'm', lookalike]),
    fc.oneof(fc.double(), fc.maxSafeInteger(), fc.bigInt(), fc.date(), fc.string({ size: '+2' })),
  ];
  const values = fc.anything({
    values: leaves,
    withMap: true,
    withSet: true,
    withNullPrototype: true,
    withSparseArray: false,
  });
  const rewriter = new Rewriter(new Map([['Öld', 'A much longer name than the old one was']]));
  const property = fc.property(values, (value) => {
    name = 'Öld';
    const rewritten = renamePart(rewriter, [
      'Holder/k',
      [['any', codec.encode(value, 'value')]],
    ])[1][0][1];
    name = 'A much longer name than the old one was';
    expect(Buffer.from(rewritten)).toEqual(Buffer.from(codec.encode(value, 'value')));
  });
  fc.assert(property, { seed: 1, numRuns: 400 });
});

test.each([
  [{ Thin: 'New' }, /no grain type "Thin" to rename. Did you mean "Thing"/],
  [{ Thing: 'Other' }, /their grains would mix/],
  [{ Thing: 'Thing' }, /to itself/],
  [{ Thing: 'New', Other: 'New' }, /both be renamed/],
  [{ Thing: 'a/b' }, /The new name of "Thing" must be/],
  [{ $run: 'Run' }, /A grain type to rename must be/],
])('%o is refused before anything is written', async (rename, message) => {
  const [from, to] = [await placeWith(thing('a')), newPlace()];
  const request = { nonce: 'n', info: '{}', leaseMs: 0, names: ['grain:Other'], proposal: {} };
  const { number, reading } = await from.store.membership.join(request);
  await from.store.membership.leave({ epoch: reading.epoch, number });
  await expect(async () => copy(from, to, transfer(rename))).rejects.toThrow(message);
  expect(to.database.keys()).toEqual([]);
});

test('bytes that name the type and cannot be read are refused', async () => {
  const from = await placeWith(thing('a', 'not a Thing that MessagePack knows'));
  await expect(copy(from, newPlace(), transfer({ Thing: 'New' }))).rejects.toThrow(/"Thing\/a"/);
});

function textOf(parts): string {
  return JSON.stringify(parts, (_, it) =>
    it instanceof Uint8Array || it?.type === 'Buffer' ? Buffer.from(it).toString('latin1') : it,
  );
}

function labelOf(value) {
  const identity = value[REFERENCE];
  return identity ? `${identity.type}("${identity.key}")` : value;
}

function appNamed(name: string) {
  const hooks = { onCredit() {}, isBroken: true, ticks: [] };

  @grain(name)
  class Account extends Grain {
    @persistent @indexed cents = 0;
    @persistent log = new StoredLog();
    @persistent friends = new Map();
    @persistent motto = 'Account';

    credit(cents, from) {
      this.cents += cents;
      this.friends.set(from, new Box({ from }));
      hooks.onCredit();
      return { cents: this.cents, from };
    }
    note(from) {
      this.log.append(from);
      this.pay('told', 'credit');
    }
    async notes() {
      return (await this.log.list()).join();
    }
    pay(to, method) {
      this.ctx.send(Account, to)[method](1, this.ctx.grain(Account, this.ctx.key));
    }
    fragile(cents, from) {
      if (hooks.isBroken) throw new Error('Broken.');
      this.credit(cents, from);
    }
    remind(at) {
      this.ctx.reminders.set(at, { after: at, data: this.ctx.grain(Account, 'data') });
    }
    override onReminder(_, { data }) {
      if (hooks.isBroken) throw new Error('Broken.');
      hooks.ticks.push(`${data}`);
    }
    order() {
      return this.ctx.trigger(describe, this.ctx.grain(Account, 'ordered'));
    }
    read() {
      const friends = [...this.friends].map(([key, box]) => `${key} ${box.held.from}`);
      return { cents: this.cents, friends, motto: this.motto };
    }
  }

  const describe = job('Account', async (_, value) => labelOf(value));
  const produce = job('Produce', async function* (ctx) {
    yield ctx.grain(Account, 'yielded');
    yield [ctx.grain(Account, 'long'), 'x'.repeat(300)];
  });
  const saga = durable('Saga', async (ctx, { payer }) => {
    const seen = [];
    for (let n = 0; n < 40; n++) seen[0] = (await ctx.grain(Account, 'saga').credit(1, payer)).from;
    for await (const item of ctx.stream(produce, undefined)) seen.push([item].flat()[0]);
    seen.push(await ctx.run(describe, payer, { id: `child of ${ctx.runId}` }));
    seen.push(await ctx.waitFor('first'), await ctx.waitFor('second'));
    return [...seen.map(labelOf), (await ctx.grain(Account, 'saga').credit(1, payer)).cents];
  });
  const once = durable('Once', (ctx) =>
    ctx.grain(Account, 'once').credit(5, ctx.grain(Account, 'x')),
  );
  const again = durable('Again', async (ctx, isLast) => {
    if (isLast) return;
    await ctx.grain(Account, 'again').credit(1, 'a secret');
    await ctx.continueAsNew(true);
  });
  const echo = durable('Echo', async (ctx, input) => {
    await ctx.waitFor('go');
    return `${labelOf(input[0])} ${input[1].length}`;
  });
  return {
    Account,
    hooks,
    saga,
    once,
    echo,
    describe,
    jobs: [describe, produce, saga, once, echo, again],
  };
}

/** A cluster with no silo yet, which may begin as a renamed copy of a stopped one. */
async function begin(name: string, earlier?) {
  const spy = vi.spyOn(MemoryDatabase.prototype, 'mapOf');
  const now = earlier?.cluster.now();
  const cluster = await TestCluster.start({ silos: 0, now, logger: pino({ level: 'silent' }) });
  const [database] = spy.mock.contexts;
  const place = placeIn(database);
  spy.mockRestore();
  onTestFinished(() => cluster.stop());
  await earlier?.cluster.stop();
  if (earlier) await copy(earlier.place, place, transfer({ [earlier.name]: name }));
  const app = appNamed(name);
  const host = (only?) => cluster.addSilo({ grains: [app.Account], jobs: app.jobs, ...only });
  const account = (key, options?) => cluster.client.grain(app.Account, key, options);
  return { ...app, ...cluster.client, name, cluster, database, place, host, account };
}

test('state, keys, messages, dead letters and reminders go on under the new name', async () => {
  const old = await begin('Account');
  await old.host();
  await old.account('a', { idempotencyKey: 'k' }).credit(10, old.account('b'));
  await old.account('sender').pay('a', 'credit');
  await old.account('sender').pay('dead', 'fragile');
  await old.account('a').remind('1s');
  await old.account('a').remind('3h');
  await old.cluster.advance('10m');
  await old.account('sender').pay('unsent', 'fragile');
  await old.cluster.settle();

  const next = await begin('Wallet', old);
  const stored = await contentsOf(next.place);
  expect(new Set(textOf(stored).match(/.{7}Account/g))).toEqual(new Set(['¥motto§Account']));
  expect(await catalogOf(next.place)).not.toContain('grain:Account');
  const keys = stored.flatMap(([, , [, entries]]) => entries.map(({ key }) => key));
  expect(keys).toEqual(expect.arrayContaining([digest('Wallet/sender'), digest('Wallet/dead')]));

  next.hooks.isBroken = false;
  await next.host();
  const keyed = next.account('a', { idempotencyKey: 'k' });
  const { cents, from } = await keyed.credit(10, next.account('b'));
  expect([cents, `${from}`]).toEqual([10, 'Wallet("b")']);
  await expect(keyed.credit(10, next.account('c'))).rejects.toThrow(ConflictError);
  const letters = await next.admin.deadLetters();
  expect(letters.map(({ grain }) => grain)).toEqual(['Wallet', 'Wallet']);
  for (const { id } of letters) await next.admin.redrive(id);
  await next.cluster.advance('3h');
  expect(next.hooks.ticks).toEqual(['Wallet("data")', 'Wallet("data")']);
  const friends = ['Wallet("b") Wallet("b")', 'Wallet("sender") Wallet("sender")'];
  expect(await next.account('a').read()).toEqual({ cents: 11, friends, motto: 'Account' });
  for (const key of ['dead', 'unsent']) {
    expect(await next.account(key).read()).toMatchObject({ cents: 1, friends: [friends[1]] });
  }
});

test('a waiting run replays through two renames, and repeats no call', async () => {
  const old = await begin('Account');
  await old.host();
  const run = await old.jobs.trigger(old.saga, { z: 1, payer: old.account('p') }, { id: 'r' });
  await run.send('second', old.account('event'));
  await old.cluster.settle();
  await old.cluster.silos[0].stop();
  await old.host({ jobs: [] });
  const orderId = await old.account('a').order();

  const next = await begin('Börse', await begin('Wallet', old));
  await next.host();
  const start = (key) =>
    next.jobs.trigger(next.saga, { z: 1, payer: next.account(key) }, { id: 'r' });
  await expect(start('another')).rejects.toThrow(ConflictError);
  const again = await start('p');
  await again.send('first', 'first');
  const seen = ['Börse("p")', 'Börse("yielded")', 'Börse("long")', 'Account("p")'];
  expect(await again.result()).toEqual([...seen, 'first', 'Börse("event")', 41]);
  await next.cluster.advance('1m');
  expect(await next.jobs.get(orderId).result()).toBe('Börse("ordered")');
});

test("a run's call that took effect, and whose answer was lost, is not made again", async () => {
  const old = await begin('Account');
  const runner = await old.host({ grains: [] });
  await old.host({ jobs: [] });
  const killed = new Promise((resolve) => {
    old.hooks.onCredit = () => resolve(old.cluster.kill(runner));
  });
  await runner.jobs.trigger(old.once, undefined, { id: 'r' }).catch(() => {});
  await killed;
  expect(await old.account('once').read()).toMatchObject({ cents: 5 });
  expect((await old.jobs.get('r').info()).status).not.toBe('succeeded');

  const next = await begin('Wallet', old);
  await next.host();
  expect(await next.jobs.get('r').result()).toMatchObject({ cents: 5 });
  expect(await next.account('once').read()).toMatchObject({ cents: 5 });
});

test("a run's input survives growing or shrinking past what its record holds", async () => {
  const lengths = [4_070, 4_076, 4_082];
  let life = await begin('Account');
  await life.host();
  for (const length of lengths) {
    await life.jobs.trigger(life.echo, [life.account('k'), 'x'.repeat(length)], {
      id: `${length}`,
    });
  }
  for (const name of ['AccountWithALongerName', 'A']) {
    life = await begin(name, life);
    await life.host();
    for (const length of lengths) await life.jobs.get(`${length}`).send('unheard');
  }
  for (const length of lengths) {
    await life.jobs.get(`${length}`).send('go');
    expect(await life.jobs.get(`${length}`).result()).toBe(`A("k") ${length}`);
  }
});

test("a deleted run's earlier calls are forgotten by the renamed grain", async () => {
  const old = await begin('Account');
  await old.host();
  await old.jobs.run('Again', false, { id: 'r' });
  const next = await begin('Wallet', old);
  const markers = async () => {
    const range = { from: 'k/', to: 'k0', limit: 9 };
    return textOf(await next.place.store.readRows(addressOf('Wallet', 'again'), range));
  };
  expect(await markers()).toContain('a secret');
  await next.host();
  await next.jobs.get('r').delete();
  await expect.poll(markers, { timeout: 30_000 }).not.toContain('a secret');
});

test('a fork that has yet to start repeats no call', async () => {
  const old = await begin('Account');
  await old.host();
  const run = await old.jobs.trigger(old.once, undefined, { id: 'r' });
  await run.result();
  await old.cluster.silos[0].stop();
  await old.host({ jobs: [] });
  // With no host for the job, its start stays an unsent message.
  run.fork({ from: (await run.history()).length }).catch(() => {});
  const unsent = () =>
    old.place.store.readRows(addressOf('$run', 'r'), { from: 'm/', to: 'm0', limit: 9 });
  await expect.poll(unsent, { timeout: 30_000 }).toHaveLength(1);

  const next = await begin('Wallet', old);
  await next.host();
  await next.cluster.advance('1m');
  expect((await next.jobs.counts()).Once).toMatchObject({ succeeded: 2, failed: 0 });
  expect(await next.account('once').read()).toMatchObject({ cents: 5 });
});

test('a transaction that is cut short after any write ends whole under the new name', async () => {
  const old = await begin('Account');
  const keys = ['a', 'b', 'c', 'd', 'e', 'f'];
  const crashes = [];
  const { apply } = LocalStore.prototype;
  const spy = vi.spyOn(LocalStore.prototype, 'apply').mockImplementation(function (batch) {
    const outcomes = apply.call(this, batch);
    if (!batch.operations.some(({ kind }) => kind === 'commit')) return outcomes;
    const crash = newPlace();
    for (const [key, value] of old.database.mapOf('default').range('', '\xff', Infinity)) {
      if (key !== LEASES_KEY) crash.database.mapOf('default').set(key, value);
    }
    crashes.push(crash);
    return outcomes;
  });
  onTestFinished(() => spy.mockRestore());
  await Promise.all([old.host(), old.host()]);
  await old.cluster.client.transaction(async (tx) => {
    for (const key of keys) {
      await tx.grain(old.Account, key).credit(7, old.account('payer'));
      await tx.grain(old.Account, key).note(old.account('payer'));
    }
  });
  await old.cluster.settle();
  spy.mockRestore();

  const totals = [];
  for (const place of crashes) {
    const next = await begin('Wallet', { ...old, place });
    const text = textOf(await contentsOf(next.place));
    expect(text.replaceAll('motto§Account', '')).not.toContain('Account');
    await next.host();
    const notes = await Promise.all(keys.map((key) => next.account(key).notes()));
    await next.cluster.advance('10s');
    const { items } = await next.grains.page(next.Account, { where: { cents: 7 } });
    const count = notes[0] === '' ? 0 : keys.length;
    expect(notes).toEqual(keys.map(() => (count ? '0,Wallet("payer")' : '')));
    expect([items.length, (await next.account('told').read()).cents]).toEqual([count, count]);
    totals.push(count);
    await next.cluster.stop();
  }
  expect(new Set(totals)).toEqual(new Set([0, keys.length]));
});
