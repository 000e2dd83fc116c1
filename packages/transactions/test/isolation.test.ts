import { expect, test, vi } from 'vitest';
import { DeadlockError, type Transaction } from 'windrow';
import {
  Account,
  Actor,
  gate,
  move,
  Reentrant,
  script,
  start,
  track,
  untilWaiting,
} from './support.js';

const PATIENT = { timeout: 30_000, interval: 5 };

/** Starts a transaction that stops, the first time, between its two parts. */
async function pausedIn(
  { client }: Awaited<ReturnType<typeof start>>,
  before: (tx: Transaction) => unknown,
  after: (tx: Transaction) => unknown = () => {},
) {
  const pause = gate();
  const state = { attempts: 0, open: pause.open };
  const ended = client.transaction(async (tx) => {
    state.attempts += 1;
    await before(tx);
    await pause.wait();
    return after(tx);
  });
  ended.catch(() => {});
  await pause.reached;
  return Object.assign(state, { ended });
}

const fail = () => Promise.reject(new Error('No.'));

test.each([true, false])('every other turn waits for the lock (commits: %s)', async (commits) => {
  const started = await start();
  const { client, reentrant, admin } = started;
  const watch = client.watch(Reentrant, 'a').read();
  expect((await watch.next()).value.count).toBe(0);
  const add = (tx: Transaction) => tx.grain(Reentrant, 'a').add(5);
  const held = await pausedIn(started, add, commits ? add : fail);
  const count = script((self) => self.count);
  const others = [reentrant.lookNow(count), reentrant.runNow(count), reentrant.look(count)];
  const watched = watch.next();
  const areSettled = [...others, watched].map(track);
  // Behind the others, so they have all arrived once it has.
  const later = client.transaction((tx) => tx.grain(Reentrant, 'a').add(1));
  await untilWaiting(client, 'a', 1, Reentrant);
  expect(await admin.inspect(Reentrant, 'a')).toMatchObject({
    state: undefined,
    lock: { isPrepared: false, startedBy: undefined, startedAt: started.cluster.now() },
  });
  expect(areSettled.map((isSettled) => isSettled())).toEqual([false, false, false, false]);
  held.open();
  expect(await Promise.all(others)).toEqual(Array(3).fill(commits ? 10 : 0));
  expect(await later).toBe(commits ? 11 : 1);
  expect(commits ? [10, 11] : [1]).toContain((await watched).value.count);
  await watch.return?.();
});

test('a subscription that was waiting gives no item of an open transaction', async () => {
  const started = await start();
  const [changed, seen] = [gate(), gate()];
  const items = started.actor.subscribe(
    script(async function* (self) {
      await changed.wait();
      seen.wait();
      yield self.count;
    }),
  );
  const item = items.next();
  item.catch(() => {});
  await changed.reached;
  const changes = script(async (self) => {
    self.count = 5;
    changed.open();
    await seen.reached;
    self.count = 0;
  });
  const held = await pausedIn(started, (tx) => tx.grain(Actor, 'a').run(changes), fail);
  held.open();
  await expect(item).rejects.toThrow(/stream/);
});

test('a lock waits for turns that overlap, and lets in the calls that they need', async () => {
  const { client, reentrant } = await start();
  const slow = gate();
  const callsBack = script(async (self) => {
    await slow.wait();
    return self.ctx.grain(Reentrant, 'a').add(1);
  });
  const running = reentrant.run(callsBack);
  await slow.reached;
  const locking = client.transaction((tx) => tx.grain(Reentrant, 'a').add(10));
  await client.transaction((tx) => tx.grain(Account, 'a').balance());
  slow.open();
  expect([await running, await locking]).toEqual([1, 11]);
});

test('a grain can be called twice at once, and re-entered as its class allows', async () => {
  const { client } = await start();
  const twice = client.transaction((tx) =>
    Promise.all([tx.grain(Account, 'a').sendTo('b', 1), tx.grain(Account, 'a').sendTo('b', 2)]),
  );
  expect(await twice).toEqual([101, 103]);
  const loop = (type: typeof Actor) => {
    const back = script((self) => self.ctx.grain(type, 'a').add());
    const out = script((self) => self.ctx.grain(Actor, 'b').run(back));
    return client.transaction((tx) => tx.grain(type, 'a').run(out));
  };
  expect(await loop(Reentrant)).toBe(1);
  await expect(loop(Actor)).rejects.toThrow(DeadlockError);
});

test('an older one takes the lock from a younger, which is run again', async () => {
  const started = await start();
  const older = await pausedIn(
    started,
    (tx) => tx.grain(Account, 'a').withdraw(10),
    (tx) => tx.grain(Account, 'b').deposit(10),
  );
  const younger = await pausedIn(
    started,
    (tx) => tx.grain(Account, 'b').withdraw(1),
    (tx) => tx.grain(Account, 'a').deposit(1),
  );
  older.open();
  expect(await older.ended).toBe(110);
  younger.open();
  expect(await younger.ended).toBe(91);
  expect([older.attempts, younger.attempts]).toEqual([1, 2]);
  expect(await started.balances('a', 'b')).toEqual([91, 109]);
});

test('what an attempt throws after it has lost a lock is not reported', async () => {
  const started = await start({ silos: 3 });
  const { admin } = started.client;
  for (const [at, key] of ['a', 'b'].entries())
    await admin.migrate(Account, key, started.cluster.silos[at]?.id as string);
  const older = await pausedIn(
    started,
    () => {},
    (tx) => move(tx, 'a', 'b', 10),
  );
  let first = 0;
  const audit = await pausedIn(
    started,
    async (tx) => {
      first = await tx.grain(Account, 'a').balance();
    },
    async (tx) => {
      const total = first + (await tx.grain(Account, 'b').balance());
      if (total !== 200) throw new Error(`The total is ${total}.`);
      return total;
    },
  );
  older.open();
  await older.ended;
  audit.open();
  expect([await audit.ended, audit.attempts]).toEqual([200, 2]);
});

test.each([1, 3])('those in opposite orders all finish, on %i silos', async (silos) => {
  const { client, balances } = await start({ silos });
  const keys = [...'abc'];
  const transfers = Array.from({ length: 60 }, (_, at) => {
    const [from, to] = [keys[at % 3], keys[(at + 1 + (at % 2)) % 3]] as [string, string];
    const idempotencyKey = at % 5 === 0 ? `${at}` : undefined;
    return client.transaction((tx) => move(tx, from, to, 1), { idempotencyKey });
  });
  await Promise.all(transfers);
  expect(await balances(...keys)).toEqual([100, 100, 100]);
});

test('an audit finds the exact total, and is not starved by a stream of transfers', async () => {
  const { client } = await start();
  const keys = Array.from({ length: 20 }, (_, at) => `${at}`);
  let [isDone, count] = [false, 0];
  const streams = Array.from({ length: 16 }, async () => {
    while (!isDone) {
      const [from, to] = [keys[(++count * 7) % 20], keys[(count * 11 + 3) % 20]] as [
        string,
        string,
      ];
      await client
        .transaction((tx) => move(tx, from, to, 1))
        .catch((it) => expect(it).toBeInstanceOf(RangeError));
    }
  });
  const totals: number[] = [];
  while (totals.length < 5 || count < 300) {
    const audit = client.transaction(async (tx) => {
      let total = 0;
      for (const key of keys) total += await tx.grain(Account, key).balance();
      return total;
    });
    totals.push(await audit);
  }
  isDone = true;
  await Promise.all(streams);
  expect(new Set(totals)).toEqual(new Set([2_000]));
});

test('a cycle through a plain call is broken by running the transaction again', async () => {
  const started = await start();
  const held = await pausedIn(
    started,
    (tx) => tx.grain(Account, 'a').withdraw(10),
    (tx) => tx.grain(Actor, 'a').add(),
  );
  const calling = gate();
  const plain = started.actor.run(
    script((self) => {
      void calling.wait();
      return self.ctx.grain(Account, 'a').deposit(1);
    }),
  );
  await calling.reached;
  held.open();
  expect([await plain, await held.ended, held.attempts]).toEqual([101, 1, 2]);
  expect(await started.balances('a')).toEqual([91]);
});

test('a grain whose own transaction needs it gets a DeadlockError', async () => {
  const { client, actor, reentrant, balances } = await start();
  const needs = (work: (tx: Transaction) => unknown) =>
    script((self) =>
      self.ctx.transaction(async (tx) => {
        await tx.grain(Account, 'a').deposit(1);
        await work(tx);
      }),
    );
  const direct = reentrant.run(needs((tx) => tx.grain(Reentrant, 'a').add()));
  await expect(direct).rejects.toThrow(/started this transaction/);
  const back = script((self) => self.ctx.grain(Actor, 'a').add());
  const indirect = actor.run(needs((tx) => tx.grain(Actor, 'b').run(back)));
  await expect(indirect).rejects.toThrow(DeadlockError);
  // The grain that waits for the one that started it.
  const inner = needs((tx) => tx.grain(Actor, 'c').add());
  const outer = client
    .grain(Actor, 'c')
    .run(script((self) => self.ctx.grain(Actor, 'd').run(inner)));
  await expect(outer).rejects.toThrow(DeadlockError);
  expect(await balances('a')).toEqual([100]);
});

test('a lock names the grain that started its transaction', async () => {
  const { actor, admin } = await start();
  const pause = gate();
  const running = actor.run(
    script((self) => self.ctx.transaction((tx) => move(tx, 'a', 'b', 1).then(pause.wait))),
  );
  await pause.reached;
  const { lock } = await admin.inspect(Account, 'b');
  expect(lock).toMatchObject({ startedBy: { grain: 'Actor', key: 'a' }, waiting: 0 });
  pause.open();
  await running;
});

test('a grain with background work refuses to join, and work that it starts waits', async () => {
  const { client, actor } = await start();
  const work = gate();
  const starts = script((self) => self.ctx.background('work', work.wait));
  const hasStarted = track(work.reached);
  const aborted = client.transaction((tx) => tx.grain(Actor, 'a').run(starts).then(fail));
  await expect(aborted).rejects.toThrow('No.');
  await client.transaction(async (tx) => {
    await tx.grain(Actor, 'a').run(starts);
    await tx.grain(Actor, 'a').add();
    expect(hasStarted()).toBe(false);
  });
  await work.reached;
  const add = () => client.transaction((tx) => tx.grain(Actor, 'a').add());
  await expect(add()).rejects.toThrow(/has background work running/);
  work.open();
  await vi.waitFor(add, PATIENT);
  expect((await actor.read()).count).toBe(2);
});

test('at its timeout it is undone, though its function never ends', async () => {
  const { client, balances } = await start();
  const stuck = client.transaction(
    async (tx) => {
      await tx.grain(Account, 'a').withdraw(10);
      await client.grain(Account, 'a').balance();
    },
    { timeout: 200 },
  );
  await expect(stuck).rejects.toThrow(/did not reach its commit in 200 ms/);
  expect(await balances('a')).toEqual([100]);
});

test('a move, a stop and a deletion wait for the lock, and fail nothing', async () => {
  const started = await start();
  const { client, admin, cluster, balances } = started;
  await balances('a', 'b', 'c');
  const held = await pausedIn(
    started,
    async (tx) => [await move(tx, 'a', 'b', 10), await tx.grain(Account, 'c').deposit(1)],
    (tx) => move(tx, 'a', 'b', 10),
  );
  const waiting = client.transaction((tx) => move(tx, 'a', 'b', 1));
  await untilWaiting(client, 'a', 1);
  const owner = await admin.locate(Account, 'a');
  const others = Promise.all([
    admin.migrate(Account, 'a', cluster.silos.find(({ id }) => id !== owner)?.id as string),
    admin.deactivate(Account, 'b'),
    client.grains.delete(Account, 'c'),
  ]);
  await admin.inspect(Account, 'c');
  held.open();
  await Promise.all([held.ended, waiting, others]);
  expect([held.attempts, await balances('a', 'b', 'c')]).toEqual([1, [79, 121, 100]]);
});

test('one whose grain is lost with its silo is run again', async () => {
  const started = await start();
  const held = await pausedIn(
    started,
    (tx) => tx.grain(Account, 'a').withdraw(10),
    (tx) => tx.grain(Account, 'a').withdraw(10),
  );
  await started.killOwner(Account as never, 'a');
  held.open();
  expect([await held.ended, held.attempts]).toEqual([80, 2]);
});

test('no more may wait for a lock than for a mailbox', async () => {
  const started = await start({ limits: { mailbox: 3 } });
  const deposit = (tx: Transaction) => tx.grain(Account, 'a').deposit(1);
  const held = await pausedIn(started, deposit);
  const waiting = [1, 2, 3].map(() => started.client.transaction(deposit));
  await untilWaiting(started.client, 'a', 3);
  await expect(started.client.transaction(deposit)).rejects.toThrow(/limits.mailbox/);
  held.open();
  expect(await Promise.all(waiting)).toEqual([102, 103, 104]);
});
