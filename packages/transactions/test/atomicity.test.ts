import { expect, expectTypeOf, test, vi } from 'vitest';
import {
  background,
  Grain,
  type GrainRef,
  grain,
  indexed,
  job,
  persistent,
  readOnly,
  StoredLog,
  StoredMap,
  type Transaction,
} from 'windrow';
import { Account, Actor, gate, move, script, start } from './support.js';

const KEYS = [...'abcdefgh'];

test.each([1, 3])('commits on %i silos, and gives the result', async (silos) => {
  const { client, balances, admin, cluster } = await start({ silos });
  const result = await client.transaction(async (tx) => {
    for (const key of KEYS.slice(1)) await move(tx, 'a', key, 10);
    return tx.grain(Account, 'a').balance();
  });
  expectTypeOf(result).toEqualTypeOf<number>();
  expect(result).toBe(30);
  expect(await balances(...KEYS)).toEqual([30, ...Array(7).fill(110)]);
  expect(await admin.inspect(Account, 'h')).toMatchObject({
    state: { cents: 110 },
    lock: undefined,
  });
  const committed = cluster.silos.map((silo) => silo.stats().transactions.committed);
  expect(committed.reduce((a, b) => a + b)).toBe(1);
});

test('a function that calls nothing gives its result', async () => {
  const { client } = await start();
  expect(await client.transaction(() => 7)).toBe(7);
  expect(await client.transaction(() => 8, { idempotencyKey: 'k' })).toBe(8);
});

test('a throw undoes all, whether it is of the function or of a call, caught or not', async () => {
  const { client, balances } = await start();
  const own = new Error('No.');
  const thrown = client.transaction(async (tx) => {
    await move(tx, 'a', 'b', 10);
    throw own;
  });
  await expect(thrown).rejects.toBe(own);
  const overdrawn = client.transaction(async (tx) => {
    await tx.grain(Account, 'b').deposit(500);
    await tx.grain(Account, 'a').withdraw(500);
  });
  await expect(overdrawn).rejects.toThrow(RangeError);
  const caught = client.transaction(async (tx) => {
    await tx.grain(Account, 'b').deposit(500);
    await tx
      .grain(Account, 'a')
      .withdraw(500)
      .catch(() => {});
    return 'fine';
  });
  await expect(caught).rejects.toThrow('a has only 100.');
  const caughtInside = script(async (self) => {
    self.count = 1;
    await self.ctx
      .grain(Account, 'a')
      .withdraw(500)
      .catch(() => {});
  });
  const inside = client.transaction((tx) => tx.grain(Actor, 'a').run(caughtInside));
  await expect(inside).rejects.toThrow('a has only 100.');
  expect(await balances('a', 'b')).toEqual([100, 100]);
  expect((await client.grain(Actor, 'a').read()).count).toBe(0);
});

test('an error that is thrown for a caught one is what the caller gets', async () => {
  const { client } = await start();
  const wrapped = client.transaction((tx) =>
    move(tx, 'a', 'b', 500).catch((cause) => Promise.reject(new Error('Declined.', { cause }))),
  );
  await expect(wrapped).rejects.toThrow('Declined.');
});

test('a call that cannot be made undoes all, even if it is caught', async () => {
  const { client, balances } = await start();
  const attempt = (call: (tx: Transaction) => Promise<unknown>) =>
    client.transaction(async (tx) => {
      await tx.grain(Account, 'a').deposit(1);
      await call(tx).catch(() => {});
    });
  const codeOf = (call: Parameters<typeof attempt>[0]) => attempt(call).catch(({ code }) => code);
  expect(await codeOf((tx) => tx.grain(Account, 'b').deposit(() => 1))).toBe('SERIALIZATION');
  expect(await codeOf((tx) => tx.grain(Account, 'b').depost(1))).toBe('NOT_FOUND');
  expect(await codeOf((tx) => tx.grain('Acount', 'b').deposit(1))).toBe('NOT_FOUND');
  const keyed = (tx: Transaction) => tx.grain(Account, 'b', { idempotencyKey: 'k' }).deposit(1);
  await expect(attempt(keyed)).rejects.toThrow(/takes no idempotencyKey/);
  await expect(attempt((tx) => tx.grain(Actor, 'b').stream(0).next())).rejects.toThrow(/streams/);
  const saves = script((self) => self.ctx.save());
  await expect(attempt((tx) => tx.grain(Actor, 'b').run(saves))).rejects.toThrow(/cannot save/);
  const unstorable = script((self) => void self.items.push(() => 1));
  expect(await codeOf((tx) => tx.grain(Actor, 'b').run(unstorable))).toBe('SERIALIZATION');
  const writes = script((self) => self.count++);
  expect(await codeOf((tx) => tx.grain(Actor, 'b').look(writes))).toBe('READ_ONLY');
  expect(await balances('a', 'b')).toEqual([100, 100]);
  expect(await client.grain(Actor, 'b').read()).toEqual({ count: 0, items: [] });
});

test('bad arguments are named', async () => {
  const { client } = await start();
  await expect(client.transaction('pay' as never)).rejects.toThrow(/must be a function/);
  await expect(client.transaction(() => 1, { timeot: 1 } as never)).rejects.toThrow(/"timeout"/);
  await expect(client.transaction(() => 1, { timeout: 'soon' })).rejects.toThrow(/a duration/);
  await expect(client.transaction(() => 1, { idempotencyKey: '' })).rejects.toThrow(/non-empty/);
});

@grain('Shop')
class Shop extends Grain {
  @persistent @indexed orders = 0;
  @persistent log = new StoredLog<string>();
  @persistent byId = new StoredMap<string, { count: number }>();
  @persistent rings = 0;

  async order(id: string) {
    this.orders += 1;
    this.log.append(id);
    const known = await this.byId.get('all');
    if (known) known.count += 1;
    else this.byId.set('all', { count: 1 });
    this.ctx.reminders.set(id, { after: '1m' });
    this.ctx.send(Actor, 'inbox').push(`sent ${id}`);
    this.ctx.tell(Actor, 'inbox').push(`told ${id}`);
    this.ctx.trigger('Ship', id);
  }
  override onReminder() {
    this.rings += 1;
  }
  @readOnly async all() {
    const { orders, rings } = this;
    return { orders, rings, log: await this.log.list(), ...(await this.byId.get('all')) };
  }
}

test.each([undefined, 'key'])('all kinds of change commit, or none (key: %s)', async (key) => {
  const ship = job('Ship', (ctx, id: string) => ctx.grain(Actor, 'inbox').push(`shipped ${id}`));
  const { client, cluster } = await start({ grains: [Shop], jobs: [ship] });
  const inbox = async () => (await client.grain(Actor, 'inbox').read()).items.toSorted();
  const listed = async () => {
    const { items } = await client.grains.page(Shop, { where: { orders: { gt: 0 } } });
    return items.map((item) => item.key);
  };
  const shops = ['a', 'b', 'c'];
  const order = (id: string, last: () => unknown) =>
    client.transaction(
      async (tx) => {
        for (const shop of [...shops, 'a']) await tx.grain(Shop, shop).order(id);
        await last();
      },
      { idempotencyKey: key && id },
    );
  await expect(order('no', () => Promise.reject(new Error('No.')))).rejects.toThrow('No.');
  const pause = gate();
  const ordered = order('yes', pause.wait);
  await pause.reached;
  expect([await inbox(), await listed()]).toEqual([[], []]);
  expect(await client.admin.inspect(Shop, 'a')).toMatchObject({ reminders: [] });
  pause.open();
  await ordered;
  await cluster.advance('2m');
  const once = { orders: 1, count: 1, rings: 1, log: [[0, 'yes']] };
  const twice = { orders: 2, count: 2, rings: 1, log: [...once.log, [1, 'yes']] };
  const all = await Promise.all(shops.map((shop) => client.grain(Shop, shop).all()));
  expect(all).toEqual([twice, once, once]);
  const each = (verb: string) => Array(4).fill(`${verb} yes`);
  const expected = [...each('sent'), ...each('shipped'), ...each('told')];
  await vi.waitFor(async () => expect(await inbox()).toEqual(expected), { timeout: 30_000 });
  expect(await listed()).toEqual(['b', 'c', 'a']);
});

test("a participant's calls join, also through a stateless grain and a stored reference", async () => {
  @grain('Router', { placement: 'stateless' })
  class Router extends Grain {
    pay(from: string, to: string) {
      return this.ctx.grain(Account, from).sendTo(to, 10);
    }
    account(key: string) {
      return this.ctx.grain(Account, key);
    }
  }
  const { client, balances } = await start({ grains: [Router] });
  const pay = (last: number) =>
    client.transaction(async (tx) => {
      await tx.grain(Router, 'r').pay('a', 'b');
      await (await tx.grain(Router, 'r').account('c')).withdraw(last);
    });
  await expect(pay(500)).rejects.toThrow('c has only 100.');
  expect(await balances('a', 'b', 'c')).toEqual([100, 100, 100]);
  await pay(1);
  expect(await balances('a', 'b', 'c')).toEqual([90, 110, 99]);
});

test('calls that are not awaited are part of it, with those that follow from them', async () => {
  const { client, balances } = await start();
  await client.transaction((tx) => void move(tx, 'a', 'b', 10));
  expect(await balances('a', 'b')).toEqual([90, 110]);
  const forgetful = (cents: number) =>
    script((self) => {
      self.count += 1;
      void self.ctx.grain(Account, 'a').sendTo('b', cents);
    });
  await client.transaction((tx) => tx.grain(Actor, 'a').run(forgetful(10)));
  const failing = client.transaction((tx) => void tx.grain(Actor, 'a').run(forgetful(500)));
  await expect(failing).rejects.toThrow('a has only 80.');
  expect(await balances('a', 'b')).toEqual([80, 120]);
  expect((await client.grain(Actor, 'a').read()).count).toBe(1);
});

test.each([true, false])('code that outlives it can do nothing (commits: %s)', async (commits) => {
  const { client, balances, cluster } = await start();
  const late = gate();
  let outcomes: Promise<PromiseSettledResult<unknown>[]> | undefined;
  const lingers = script(({ ctx }) => {
    const acts = [
      () => ctx.grain(Account, 'b').deposit(1),
      () => ctx.send(Account, 'b').deposit(1),
      () => ctx.tell(Account, 'b').deposit(1),
      () => ctx.reminders.set('r', { after: 1 }),
      () => ctx.transaction((tx) => tx.grain(Account, 'b').deposit(1)),
    ];
    outcomes = Promise.allSettled(acts.map((act) => late.wait().then(act as () => unknown)));
  });
  let kept!: GrainRef<Account>;
  const ended = client.transaction(async (tx) => {
    kept = tx.grain(Account, 'b');
    await tx.grain(Actor, 'a').run(lingers);
    if (!commits) throw new Error('No.');
  });
  await ended.catch(() => {});
  await expect(kept.deposit(1)).rejects.toThrow(commits ? /outlived its transaction/ : 'No.');
  late.open();
  expect((await outcomes)?.map(({ status }) => status)).toEqual(Array(5).fill('rejected'));
  await cluster.settle();
  expect(await balances('b')).toEqual([100]);
});

test('an abort is an undo, and one that changed nothing keeps the instance', async () => {
  const reasons: string[] = [];
  const { client, actor } = await start({ onDeactivate: (_, reason) => reasons.push(reason) });
  const abort = (amount: number) =>
    client
      .transaction(async (tx) => {
        await tx.grain(Actor, 'a').add(amount);
        throw new Error('No.');
      })
      .catch(() => {});
  const first = await actor.who();
  await abort(0);
  expect([await actor.who(), reasons]).toEqual([first, []]);
  await abort(1);
  expect(await actor.who()).not.toBe(first);
  expect([await actor.read(), reasons]).toEqual([{ count: 0, items: [] }, ['undo']]);
});

test('what onActivate does is not part of it', async () => {
  const { client, actor, balances } = await start({
    async onActivate(self) {
      if (self.items.length === 0) self.items.push(await self.ctx.grain(Account, 'z').deposit(1));
    },
  });
  const failing = client.transaction(async (tx) => {
    await tx.grain(Actor, 'a').add();
    throw new Error('No.');
  });
  await expect(failing).rejects.toThrow('No.');
  expect([await actor.read(), await balances('z')]).toEqual([{ count: 0, items: [101] }, [101]]);
});

test('interceptors see each call, and cannot make a result of a throw or try it again', async () => {
  const seen: string[] = [];
  const { client, balances } = await start({
    interceptors: [
      async ({ method, source, headers, key }, next) => {
        if (method !== 'balance') seen.push(`${method} ${source} ${headers.who}`);
        if (key === 'barred') throw new Error('Barred.');
        return next()
          .catch(next)
          .catch(() => 'fine');
      },
    ],
  });
  const send = (to: string, cents: number, idempotencyKey?: string) =>
    client.transaction(
      (tx) => tx.grain(Account, 'a', { headers: { who: 'me' } }).sendTo(to, cents),
      { idempotencyKey },
    );
  await send('b', 10);
  expect(seen).toEqual(['sendTo client me', 'deposit grain me']);
  await expect(send('b', 500)).rejects.toThrow('a has only 90.');
  await expect(send('barred', 10, 'k')).rejects.toThrow('Barred.');
  // A refusal is not remembered.
  expect(await send('b', 10, 'k')).toBe(120);
  expect(await balances('a', 'b')).toEqual([80, 120]);
});

test('one that a participant starts is part of the outer one', async () => {
  const { client, actor, balances } = await start();
  const pays = script((self) => self.ctx.transaction((tx) => move(tx, 'a', 'b', 10)));
  expect(await actor.run(pays)).toBe(110);
  const outer = client.transaction(async (tx) => {
    expect(await tx.grain(Actor, 'a').run(pays)).toBe(120);
    throw new Error('No.');
  });
  await expect(outer).rejects.toThrow('No.');
  const keyed = script((self) => self.ctx.transaction(() => 1, { idempotencyKey: 'k' }));
  const inner = client.transaction((tx) => tx.grain(Actor, 'a').run(keyed));
  await expect(inner).rejects.toThrow(/inside another takes no idempotencyKey/);
  expect(await balances('a', 'b')).toEqual([90, 110]);
});

test('a @background method that it starts is stored with the commit, or not at all', async () => {
  const started: string[] = [];
  @grain('Importer')
  class Importer extends Grain {
    @background async load(name: string) {
      started.push(name);
    }
  }
  const { client } = await start({ grains: [Importer] });
  const load = (name: string, cents: number) =>
    client.transaction(async (tx) => {
      await tx.grain(Importer, 'i').load(name);
      await tx.grain(Account, 'a').withdraw(cents);
    });
  await expect(load('no', 500)).rejects.toThrow(RangeError);
  await load('yes', 5);
  await vi.waitFor(() => expect(started).toEqual(['yes']), 30_000);
});

test('a follower sees an entry only once it has committed', async () => {
  const { client } = await start({ grains: [Shop], jobs: [job('Ship', () => {})] });
  const entries = client.follow(Shop, 'a').log();
  const next = entries.next();
  const order = (id: string, cents: number) =>
    client.transaction(async (tx) => {
      await tx.grain(Shop, 'a').order(id);
      await tx.grain(Account, 'a').withdraw(cents);
    });
  await expect(order('no', 500)).rejects.toThrow(RangeError);
  await order('yes', 5);
  expect((await next).value).toEqual([0, 'yes']);
  await entries.return?.();
});

test('takes 1,000 grains, and refuses more than 10,000', async () => {
  const { client, balances } = await start();
  const depositIn = (count: number) =>
    client.transaction(
      (tx) =>
        Promise.all(
          Array.from({ length: count }, (_, at) => tx.grain(Account, `${at}`).deposit(1)),
        ),
      { timeout: '1m' },
    );
  await depositIn(1_000);
  await expect(depositIn(10_001)).rejects.toThrow(/may take 10,000 grains/);
  expect(await balances('0', '999', '1000')).toEqual([101, 101, 100]);
});
