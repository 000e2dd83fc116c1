import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { CallTimeoutError, DeadlockError, Grain, grain, timeout } from 'windrow';
import { Actor, aborted, failureOf, gate, Reentrant, range, script, start } from './support.js';

test('a call holds its grain across awaits', async () => {
  const { actor } = await start();
  const increment = script(async (self) => {
    const seen = self.count;
    await setImmediate();
    self.count = seen + 1;
  });
  await Promise.all(range(50).map(() => actor.run(increment)));
  expect((await actor.read()).count).toBe(50);
});

test('100 callers on several silos make one activation of a cold grain', async () => {
  let activations = 0;
  const { cluster } = await start({ silos: 3, onActivate: () => activations++ });
  const counts = await Promise.all(
    range(100).map((at) => cluster.silos[at % 3]?.grain(Actor, 'a').add()),
  );
  expect([activations, new Set(counts).size]).toEqual([1, 100]);
});

test('calls to a reentrant grain overlap', async () => {
  const { reentrant } = await start();
  const { wait, open } = gate();
  const first = reentrant.run(script(() => wait().then(() => 'first')));
  await reentrant.run(script(open));
  expect(await first).toBe('first');
});

test('readers overlap each other, and do not pass a waiting writer', async () => {
  const { actor } = await start();
  const [first, second] = [gate(), gate()];
  const readers = [first, second].map(({ wait }) =>
    actor.look(script((self) => wait().then(() => self.count))),
  );
  await Promise.all([first.reached, second.reached]);
  const [writer, lateReader] = [actor.add(), actor.read()];
  await actor.runNow(script(() => [first.open(), second.open()]));
  expect(await Promise.all([...readers, writer])).toEqual([0, 0, 1]);
  expect((await lateReader).count).toBe(1);
});

test('an interleaving call passes a running turn and its queue, and blocks nothing', async () => {
  const { actor } = await start();
  const [exclusive, interleaving] = [gate(), gate()];
  const calls = [actor.run(script(exclusive.wait)), actor.add()];
  const passing = actor.runNow(script(interleaving.wait));
  await interleaving.reached;
  exclusive.open();
  expect(await Promise.all(calls)).toEqual([undefined, 1]);
  interleaving.open();
  await passing;
});

test('a caller that times out aborts the signal, and the turn goes on', async () => {
  const { actor, actorWith } = await start();
  const slow = script(async (self) => {
    await aborted(self.ctx.signal);
    self.count = 7;
  });
  await actor.read();
  await expect(actorWith({ timeout: 500 }).run(slow)).rejects.toThrow(CallTimeoutError);
  expect((await actor.read()).count).toBe(7);
});

test('a call that times out or is aborted in the queue never runs', async () => {
  const { actor, actorWith } = await start();
  const { wait, open, reached } = gate();
  const blocker = actor.run(script(wait));
  await reached;
  const controller = new AbortController();
  const canceled = failureOf(actorWith({ signal: controller.signal }).add());
  await expect(actorWith({ timeout: 20 }).add()).rejects.toThrow(CallTimeoutError);
  controller.abort(new Error('No longer wanted.'));
  expect((await canceled).message).toBe('No longer wanted.');
  await expect(actorWith({ signal: controller.signal }).add()).rejects.toThrow('No longer');
  await Promise.all([actor.runNow(script(open)), blocker]);
  expect((await actor.read()).count).toBe(0);
});

test('@timeout replaces callTimeout, and the option of a call replaces both', async () => {
  const { wait, open } = gate();
  @grain('Slow')
  class Slow extends Grain {
    @timeout('1m') patient() {
      return wait();
    }
    plain() {}
  }
  const { client } = await start({ grains: [Slow], callTimeout: 30 });
  const patient = client.grain<Slow>('Slow', 'a').patient();
  await expect(client.grain(Slow, 'a').plain()).rejects.toThrow(CallTimeoutError);
  await expect(client.grain(Slow, 'a', { timeout: 30 }).patient()).rejects.toThrow(
    CallTimeoutError,
  );
  open();
  await patient;
});

test('a turn past turnTimeout frees the grain, and can no longer commit or call', async () => {
  const { actor, stored } = await start({ turnTimeout: 50 });
  const [stuck, done] = [gate(), gate()];
  let late: unknown[] = [];
  const call = actor.run(
    script(async (self) => {
      self.count = 100;
      await stuck.wait();
      const attempts = [self.ctx.save(), self.ctx.grain(Actor, 'b').add()];
      late = [self.ctx.signal.aborted, ...(await Promise.all(attempts.map(failureOf)))];
      done.open();
    }),
  );
  const queued = actor.add();
  expect((await failureOf(call)).code).toBe('TURN_TIMEOUT');
  expect(await queued).toBe(1);
  stuck.open();
  await done.wait();
  expect(late).toMatchObject([true, { code: 'DEACTIVATED' }, { code: 'DEACTIVATED' }]);
  expect(await stored()).toMatchObject({ count: 1 });
});

test('cycles fail with a DeadlockError that names them, and harm nothing else', async () => {
  const { client } = await start({
    silos: 3,
    onActivate: (self) => self.ctx.key === 'hook' && self.ctx.grain(Actor, 'hook').add(),
  });
  const call = (key: string, next: number) =>
    script((self) => self.ctx.grain(Actor, key).run(next));
  const at = (key: string) => client.grain(Actor, key);
  const nothing = script(() => {});
  const [left, right] = [gate(), gate()];
  const crossing = (own: typeof left, other: typeof left, key: string) =>
    script(async (self) => {
      own.open();
      await other.wait();
      return self.ctx.grain(Actor, key).add();
    });
  const callsBack = script(async function* (self) {
    yield await self.ctx.grain(Actor, 'reader').add();
  });
  const errors = await Promise.all(
    [
      at('a').run(call('b', call('c', call('a', nothing)))),
      at('self').run(call('self', nothing)),
      at('hook').add(),
      Promise.all([
        at('x').run(crossing(left, right, 'y')),
        at('y').run(crossing(right, left, 'x')),
      ]),
      at('reader').run(script((self) => self.ctx.grain(Actor, 'source').stream(callsBack).next())),
    ].map(failureOf),
  );
  for (const error of errors) expect(error).toBeInstanceOf(DeadlockError);
  expect(errors[0]?.message).toContain(
    'Actor("a").run -> Actor("b").run -> Actor("c").run -> Actor("a").run',
  );
  expect(await at('a').add()).toBe(1);
}, 10_000);

test('a call may come back to a reentrant grain, an interleaving method, or by tell', async () => {
  const { actor, reentrant, cluster } = await start({ silos: 2 });
  const viaOther = (back: (self: Actor) => unknown) =>
    script((self) => self.ctx.grain(Actor, 'other').run(script(back)));
  expect(await reentrant.run(viaOther(({ ctx }) => ctx.grain(Reentrant, 'a').add()))).toBe(1);
  const add = script((self) => self.add());
  expect(await actor.run(viaOther(({ ctx }) => ctx.grain(Actor, 'a').runNow(add)))).toBe(1);
  expect(await actor.run(viaOther(({ ctx }) => ctx.tell(Actor, 'a').add()))).toBeUndefined();
  await cluster.settle();
  expect((await actor.read()).count).toBe(2);
});

test('overlapping calls each see their own headers, which flow to the calls they make', async () => {
  const { client } = await start({ silos: 2 });
  const user = script((self) => self.ctx.headers.user);
  const both = script(async (self) => {
    await setImmediate();
    return [self.ctx.headers.user, await self.ctx.grain(Actor, 'b').run(user)];
  });
  const as = (name?: string) =>
    client.grain(Reentrant, 'a', name ? { headers: { user: name } } : undefined).run(both);
  expect(await Promise.all([as('ann'), as(), as('bo')])).toEqual([
    ['ann', 'ann'],
    [undefined, undefined],
    ['bo', 'bo'],
  ]);
});

test('interceptors wrap calls and messages in order, and may refuse or change them', async () => {
  const seen: string[] = [];
  const { actor, actorWith, cluster } = await start({
    interceptors: [
      (call, next) => {
        seen.push(`${call.grain}/${call.key}.${call.method}(${call.args})`);
        if (call.headers.role === 'guest') throw new Error('Not allowed.');
        return next();
      },
      async ({ method }, next) => (method === 'add' ? `${await next()}!` : next()),
    ],
  });
  await expect(actorWith({ headers: { role: 'guest' } }).add(5)).rejects.toThrow('Not allowed.');
  expect(await actor.add(2)).toBe('2!');
  await actor.run(script((self) => self.ctx.send(Actor, 'b').push('x')));
  await cluster.settle();
  expect(seen).toEqual(['Actor/a.add(5)', 'Actor/a.add(2)', expect.anything(), 'Actor/b.push(x)']);
});
