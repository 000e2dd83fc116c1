import { expect, test, vi } from 'vitest';
import { Account, type Actor, gate, move, script, start, track } from './support.js';

test('a repeat gets the result or the error, and runs nothing, for 24 hours', async () => {
  const { client, cluster, balances } = await start();
  const work = vi.fn(move);
  const pay = (idempotencyKey: string, cents: number) =>
    client.transaction((tx) => work(tx, 'a', 'b', cents), { idempotencyKey });
  expect(await pay('one', 10)).toBe(110);
  await expect(pay('two', 95)).rejects.toThrow('a has only 90.');
  await client.grain(Account, 'a').deposit(100);
  await cluster.addSilo();
  for (const silo of cluster.silos.slice(0, 2)) await cluster.kill(silo);
  await cluster.advance('23h');
  expect(await pay('one', 10)).toBe(110);
  await expect(pay('two', 95)).rejects.toThrow(RangeError);
  expect([work.mock.calls.length, await balances('a', 'b')]).toEqual([2, [190, 110]]);
  await cluster.advance('2h');
  expect([await pay('one', 10), await pay('two', 95)]).toEqual([120, 215]);
});

test('a repeat waits for the first that is running', async () => {
  const { client, balances } = await start();
  const pause = gate();
  const work = vi.fn(async (tx) => [await move(tx, 'a', 'b', 10), await pause.wait()]);
  const pay = () => client.transaction(work, { idempotencyKey: 'k' });
  const first = pay();
  await pause.reached;
  const repeats = Promise.all([pay(), pay()]);
  const isSettled = track(repeats);
  const hurried = client.transaction(work, { idempotencyKey: 'k', timeout: 50 });
  await expect(hurried).rejects.toThrow(/with the same key/);
  expect(isSettled()).toBe(false);
  pause.open();
  expect([await first, ...(await repeats)]).toEqual(Array(3).fill([110, undefined]));
  expect([work.mock.calls.length, await balances('a', 'b')]).toEqual([1, [90, 110]]);
});

test('of two that run under one key, as after a failover, one commits', async () => {
  const { client, cluster, balances } = await start({ silos: 1 });
  const pause = gate();
  const slow = client.transaction((tx) => pause.wait().then(() => move(tx, 'a', 'b', 10)), {
    idempotencyKey: 'k',
  });
  await pause.reached;
  await cluster.addSilo();
  await cluster.kill(cluster.silos[0]);
  expect(await client.transaction((tx) => move(tx, 'a', 'b', 20), { idempotencyKey: 'k' })).toBe(
    120,
  );
  pause.open();
  expect([await slow, await balances('a', 'b')]).toEqual([120, [80, 120]]);
});

test('a timeout is no outcome, and a result that cannot be stored undoes all', async () => {
  const { client, balances } = await start();
  const stuck = client.transaction(() => new Promise(() => {}), {
    idempotencyKey: 'k',
    timeout: 50,
  });
  await expect(stuck).rejects.toMatchObject({ code: 'CALL_TIMEOUT' });
  const odd = client.transaction((tx) => move(tx, 'a', 'b', 10).then(() => () => {}), {
    idempotencyKey: 'k',
  });
  await expect(odd).rejects.toMatchObject({ code: 'SERIALIZATION' });
  expect(await balances('a', 'b')).toEqual([100, 100]);
});

test.each([
  ['calls', (_: Actor) => {}],
  ['uses its ctx', (self: Actor) => self.ctx.reminders.list()],
])('the end of the grain that started it is no outcome, if it then %s', async (_, act) => {
  const { client, actor, balances } = await start();
  const pause = gate();
  const options = { idempotencyKey: 'k' };
  let first: Promise<unknown> | undefined;
  const startsAndThrows = script(async (self) => {
    const work = (tx) =>
      pause
        .wait()
        .then(() => act(self))
        .then(() => move(tx, 'a', 'b', 10));
    first = self.ctx.transaction(work, options);
    await pause.reached;
    self.count += 1;
    throw new Error('No.');
  });
  await expect(actor.run(startsAndThrows)).rejects.toThrow('No.');
  pause.open();
  await expect(first).rejects.toMatchObject({ code: 'DEACTIVATED' });
  expect(await client.transaction((tx) => move(tx, 'a', 'b', 10), options)).toBe(110);
  expect(await balances('a', 'b')).toEqual([90, 110]);
});
