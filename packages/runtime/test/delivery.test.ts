import { expect, test } from 'vitest';
import { ConflictError, NotFoundError, type Silo } from 'windrow';
import { Actor, fail, failureOf, gate, Reentrant, range, script, start } from './support.js';

test('a repeated key gets the first outcome, for that grain and method, for 24 hours', async () => {
  const { actorWith, client, cluster, killOwner } = await start({ silos: 2 });
  const keyed = actorWith({ idempotencyKey: 'k' });
  expect(await Promise.all([keyed.add(5), keyed.add(5)])).toEqual([5, 5]);
  await killOwner();
  await expect(keyed.add(6)).rejects.toThrow(ConflictError);
  expect(await keyed.push({ a: 1, b: 2 })).toBe(1);
  expect(await keyed.push({ b: 2, a: 1 })).toBe(1);
  expect(await client.grain(Actor, 'b', { idempotencyKey: 'k' }).add(6)).toBe(6);
  await cluster.advance(24 * 3_600_000 - 1);
  expect(await keyed.add(5)).toBe(5);
  await cluster.advance(1);
  expect(await keyed.add(5)).toBe(10);
  expect(await keyed.add(5)).toBe(10);
});

test("a keyed call's error is its outcome, and a result is not changed by its caller", async () => {
  const { actorWith, actor, cluster } = await start();
  let attempts = 0;
  const throws = script((self) => self.add() && fail(`Attempt ${++attempts}.`));
  const local = (cluster.silos[0] as Silo).grain(Actor, 'a', { idempotencyKey: 'list' });
  const list = script(() => [1]);
  for (const _ of range(2)) {
    await expect(actorWith({ idempotencyKey: 'k' }).run(throws)).rejects.toThrow('Attempt 1.');
    expect(((await local.run(list)) as number[]).pop()).toBe(1);
  }
  expect([attempts, (await actor.read()).count]).toEqual([1, 0]);
});

test('a keyed call goes on past its timeout, and a repeat gets its result', async () => {
  const { actor, actorWith } = await start();
  const { wait, open } = gate();
  const slow = script((self) => wait().then(() => self.add()));
  await actor.read();
  await failureOf(actorWith({ idempotencyKey: 'k', timeout: 100 }).run(slow));
  const repeat = actorWith({ idempotencyKey: 'k' }).run(slow);
  await actor.runNow(script(open));
  expect([await repeat, await actor.add()]).toEqual([1, 2]);
});

test('markers outlive clearState(), and are dropped in the end', async () => {
  const { actor, actorWith, client, admin, cluster } = await start();
  const keyed = actorWith({ idempotencyKey: 'k' });
  await keyed.add();
  await client.grain(Actor, 'b').run(script(({ ctx }) => ctx.send(Actor, 'a').add()));
  await cluster.settle();
  await actor.run(script(({ ctx }) => [ctx.clearState(), ctx.deactivate()]));
  expect([await keyed.add(), (await actor.read()).count]).toEqual([1, 0]);
  await cluster.advance('23h');
  expect((await admin.inspect(Actor, 'a')).version).toBe(1);
  await cluster.advance('3h');
  expect((await admin.inspect(Actor, 'a')).version).toBeUndefined();
});

test('messages take effect once and in order, while senders and receivers die', async () => {
  const traps = new Map([100, 400, 700].map((at) => [at, gate()]));
  const { actor, cluster, stored, killOwner } = await start({
    silos: 2,
    interceptors: [
      async ({ method, args }, next) => {
        const result = await next();
        if (method === 'push') await traps.get(args[0] as number)?.wait();
        return result;
      },
    ],
  });
  await actor.run(script(({ ctx }) => range(1_000).map((at) => ctx.send(Actor, 'b').push(at))));
  for (const [at, trap] of traps) {
    await trap.reached;
    traps.delete(at);
    const killed = killOwner(Actor, at === 400 ? 'a' : 'b');
    await expect.poll(() => cluster.silos.length, { interval: 1 }).toBe(1);
    trap.open();
    await Promise.all([killed, cluster.addSilo()]);
  }
  await cluster.settle();
  expect((await stored(Actor, 'b'))?.items).toEqual(range(1_000));
});

test('a sender that is cleared and starts again is still heard', async () => {
  const { actor, admin, cluster, stored } = await start();
  for (const _ of range(3)) {
    await actor.run(script(({ ctx }) => [ctx.send(Actor, 'b').add(), ctx.clearState()]));
    await cluster.settle();
    await admin.deactivate(Actor, 'a');
  }
  expect((await stored(Actor, 'b'))?.count).toBe(3);
});

test('a message waits out an outage of its receiver, however long', async () => {
  const { client, cluster, stored } = await start({ grains: [Actor] });
  const receivers = await cluster.addSilo({ grains: [Reentrant] });
  await receivers.stop();
  await client.grain(Actor, 'a').run(script(({ ctx }) => ctx.send(Reentrant, 'a').add()));
  await cluster.advance('3h');
  await cluster.addSilo({ grains: [Reentrant] });
  await expect.poll(() => stored(Reentrant), { timeout: 10_000 }).toMatchObject({ count: 1 });
});

test('a throwing message is undone, tried 10 times, buried, and can be redriven', async () => {
  let [attempts, isBroken] = [0, true];
  const { actor, admin, cluster, stored } = await start({ silos: 2 });
  const fragile = script((self) => {
    self.push('fragile');
    self.ctx.send(Actor, 'c').add();
    if (isBroken) fail(`Attempt ${++attempts}.`);
  });
  await actor.run(
    script(({ ctx }) => {
      const receiver = ctx.send(Actor, 'b');
      return [receiver.push('first'), receiver.run(fragile), receiver.push('last')];
    }),
  );
  await cluster.advance('10s');
  expect((await stored(Actor, 'b'))?.items).toEqual(['first']);
  await cluster.advance('1h');
  const letters = await admin.deadLetters();
  expect(letters).toMatchObject([
    { key: 'b', method: 'run', args: [fragile], error: { message: 'Attempt 10.' } },
  ]);
  isBroken = false;
  const id = letters[0]?.id as string;
  await admin.redrive(id);
  await expect(admin.redrive(id)).rejects.toThrow(NotFoundError);
  await cluster.settle();
  expect((await stored(Actor, 'b'))?.items).toEqual(['first', 'last', 'fragile']);
  expect([(await stored(Actor, 'c'))?.count, await admin.deadLetters()]).toEqual([1, []]);
});

test('of a redrive and a discard at once, the second is told what the first did', async () => {
  const { actor, admin, cluster } = await start();
  await actor.run(script(({ ctx }) => ctx.send(Actor, 'b').run(script(() => fail()))));
  await cluster.advance('1h');
  const id = (await admin.deadLetters())[0]?.id as string;
  expect(await Promise.allSettled([admin.redrive(id), admin.discard(id)])).toMatchObject([
    { status: 'fulfilled' },
    { reason: { code: 'NOT_FOUND', message: expect.stringContaining('already been redriven') } },
  ]);
});

test('a grain may send to itself, and headers travel with the message', async () => {
  const { actorWith, cluster, stored } = await start();
  const note = script((self) => self.push(self.ctx.headers.user));
  const sends = script(({ ctx }) => [
    ctx.send(Actor, 'a').run(note),
    ctx.tell(Actor, 'a').run(note),
  ]);
  expect(await actorWith({ headers: { user: 'ann' } }).run(sends)).toEqual([undefined, undefined]);
  await cluster.settle();
  expect((await stored())?.items).toEqual(['ann', 'ann']);
});

test('a mistake in a one-way call throws where it is made, or is logged', async () => {
  const { actor, cluster, logs } = await start();
  const run = (body: (self: Actor) => unknown) => failureOf(actor.run(script(body)));
  expect((await run(({ ctx }) => ctx.send<Actor>('Actr', 'b').add())).message).toContain('"Actor"');
  expect((await run(({ ctx }) => ctx.send(Actor, 'b').push(fail))).code).toBe('SERIALIZATION');
  expect((await run(({ ctx }) => ctx.tell(Actor, 'b').push(fail))).code).toBe('SERIALIZATION');
  await actor.run(script(({ ctx }) => ctx.tell(Actor, 'b').run(script(() => fail('Unheard.')))));
  await cluster.settle();
  expect(logs.join()).toContain('Unheard.');
});

test('a backlog too large to keep in memory is read back in order, also after a kill', async () => {
  let isDown = true;
  const { actor, cluster, stored, killOwner } = await start({
    silos: 2,
    interceptors: [
      (call, next) => {
        if (call.source !== 'message') return next();
        call.args = [(call.args[0] as string).trim()];
        return isDown && call.key === 'b' ? fail() : next();
      },
    ],
  });
  const send = (key: string) =>
    script(({ ctx }) => range(300).map((at) => ctx.send(Actor, key).push(`${at}`.padEnd(60_000))));
  await actor.run(send('b'));
  await actor.run(send('c'));
  // On a slow machine, so many bytes outlast the cluster's patience with a busy grain.
  const itemsOf = (key: string) =>
    expect.poll(async () => (await stored(Actor, key))?.items, { timeout: 30_000 });
  await itemsOf('c').toEqual(range(300).map(String));
  await killOwner();
  isDown = false;
  await cluster.advance('1m');
  await itemsOf('b').toEqual(range(300).map(String));
});
