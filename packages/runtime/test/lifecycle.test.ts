import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { CallTimeoutError, ClosedError, Grain, grain, NotFoundError } from 'windrow';
import { Actor, aborted, fail, failureOf, gate, range, script, start } from './support.js';

test('a grain is collected when idle, and a call puts that off', async () => {
  const reasons: string[] = [];
  @grain('Brief', { collectAfter: '1m' })
  class Brief extends Actor {}
  const { actor, admin, client, cluster } = await start({
    grains: [Actor, Brief],
    onDeactivate: (_, reason) => reasons.push(reason),
  });
  await Promise.all([actor.add(), client.grain(Brief, 'a').add()]);
  await cluster.advance('14m');
  expect(await admin.locate(Brief, 'a')).toBeUndefined();
  await actor.read();
  await cluster.advance('14m');
  expect(await admin.locate(Actor, 'a')).toBe(cluster.silos[0]?.id);
  await cluster.advance('1m');
  expect([await admin.locate(Actor, 'a'), reasons]).toEqual([undefined, ['idle', 'idle']]);
  expect(await actor.add()).toBe(2);
});

test('deactivate, migrate and stop each give their reason, and keep the state', async () => {
  const reasons: string[] = [];
  const { actor, admin, cluster, otherSilo } = await start({
    silos: 2,
    onDeactivate: (_, reason) => reasons.push(reason),
  });
  const where = () => actor.run(script((self) => self.add() && self.ctx.siloId));
  await actor.run(script(({ ctx }) => ctx.deactivate()));
  const [first, second] = [await where(), await otherSilo()];
  await actor.run(script(({ ctx }) => ctx.migrate()));
  expect(await where()).toBe(second);
  await admin.migrate(Actor, 'a', first as string);
  expect(await admin.locate(Actor, 'a')).toBe(first);
  await expect(admin.migrate(Actor, 'a', 'nowhere')).rejects.toThrow(NotFoundError);
  await expect(actor.run(script(({ ctx }) => ctx.migrate('nowhere')))).rejects.toThrow(
    NotFoundError,
  );
  await cluster.silos.find(({ id }) => id === first)?.stop();
  expect([await where(), await actor.add()]).toEqual([second, 4]);
  expect(reasons).toEqual(['requested', 'migration', 'migration', 'shutdown']);
});

test('calls that race deactivations, migrations and drains each run once, in order', async () => {
  const { cluster, client, admin, otherSilo } = await start({
    silos: 2,
    onActivate: () => setImmediate(),
    onDeactivate: () => setImmediate(),
  });
  const callers = [client, cluster.silos[0] as typeof client];
  const calls: Promise<unknown>[] = [];
  let [count, isMoving] = [0, true];
  const load = (async () => {
    for (; isMoving; count++) {
      for (const [at, caller] of callers.entries()) {
        const options = count % 5 === 0 ? { idempotencyKey: `${at}/${count}` } : undefined;
        calls.push(caller.grain(Actor, 'a', options).push([at, count]));
      }
      if (count % 3 === 0) await setImmediate();
    }
  })();
  for (const _ of range(4)) {
    await admin.migrate(Actor, 'a', await otherSilo());
    await admin.deactivate(Actor, 'a');
    await admin.migrate(Actor, 'a', cluster.silos[1]?.id as string);
    await cluster.silos[1]?.stop();
    await cluster.addSilo();
  }
  isMoving = false;
  await load;
  await Promise.all(calls);
  const items = (await client.grain(Actor, 'a').read()).items as number[][];
  for (const caller of [0, 1]) {
    expect(items.filter(([at]) => at === caller).map((item) => item[1])).toEqual(range(count));
  }
});

test('each of 10,000 calls gets the error of onActivate, and a later one tries afresh', async () => {
  let isBroken = true;
  const { actor } = await start({
    onActivate: () => setImmediate().then(() => isBroken && fail()),
  });
  const errors = await Promise.all(range(10_000).map(() => failureOf(actor.add())));
  expect(new Set(errors.map(({ message }) => message))).toEqual(new Set(['On purpose.']));
  isBroken = false;
  expect(await actor.add()).toBe(1);
});

test('hooks that never return are left behind, and can no longer commit', async () => {
  const [first, last] = [gate(), gate()];
  let [activations, lateSave] = [0, Promise.resolve<unknown>(undefined)];
  const { actor, admin } = await start({
    turnTimeout: 200,
    deactivationTimeout: 50,
    onActivate: (self) => activations++ === 0 && self.add(100) && first.wait(),
    onDeactivate(self, _, signal) {
      self.add(100);
      lateSave = aborted(signal).then(() => failureOf(self.ctx.save()));
      return last.wait();
    },
  });
  expect((await failureOf(actor.add())).code).toBe('TURN_TIMEOUT');
  expect(await actor.add()).toBe(1);
  await admin.deactivate(Actor, 'a');
  expect(await lateSave).toMatchObject({ code: 'DEACTIVATED' });
  expect(await actor.add()).toBe(2);
  last.open();
});

test('grains that are collected together may call each other from onDeactivate', async () => {
  const keys = ['a', 'b', 'c'];
  const { client, cluster, stored, logs } = await start({
    silos: 2,
    onDeactivate: ({ ctx }) =>
      ctx.key === 'a' && Promise.all(['b', 'c'].map((key) => ctx.grain(Actor, key).add())),
  });
  await Promise.all(keys.map((key) => client.grain(Actor, key).add()));
  await cluster.advance('15m');
  const states = await Promise.all(keys.map((key) => stored(Actor, key)));
  expect([states.map((state) => state?.count), logs]).toEqual([[1, 2, 2], []]);
});

test('stop() lets a running turn finish, and at its timeout gives one up', async () => {
  const { cluster, client, admin } = await start({ silos: 2 });
  const [silo, other] = cluster.silos;
  const [brief, endless] = [gate(), gate()];
  for (const key of ['a', 'b']) await admin.migrate(Actor, key, silo?.id as string);
  const finishing = client
    .grain(Actor, 'a')
    .run(script((self) => brief.wait().then(() => self.add())));
  const stuck = failureOf(client.grain(Actor, 'b').run(script(endless.wait)));
  const queued = ['a', 'b'].map((key) => client.grain(Actor, key).add());
  await Promise.all([brief.reached, endless.reached]);
  const stopped = silo?.stop({ timeout: 1_000 });
  await expect.poll(async () => (await admin.silos())[0]?.status, { interval: 1 }).toBe('draining');
  brief.open();
  await stopped;
  expect([await finishing, ...(await Promise.all(queued))]).toEqual([1, 2, 1]);
  expect((await stuck).code).toBe('OUTCOME_UNKNOWN');
  expect(await admin.silos()).toMatchObject([{ id: other?.id }]);
  await expect(silo?.grain(Actor, 'a').add()).rejects.toThrow(ClosedError);
});

test('a type with no host for the moment waits for one, up to callTimeout', async () => {
  const { actor, actorWith, cluster } = await start();
  await cluster.silos[0]?.stop();
  const waiting = actor.add();
  const error = await failureOf(actorWith({ timeout: 100 }).add());
  expect(error).toBeInstanceOf(CallTimeoutError);
  expect(error.message).toContain('No running silo hosts Actor');
  await cluster.addSilo();
  expect(await waiting).toBe(1);
});

test('each placement picks its silo, among those that host the type', async () => {
  class Placed extends Grain {
    where() {
      return this.ctx.siloId;
    }
  }
  @grain('Hash')
  class Hash extends Placed {}
  @grain('Local', { placement: 'local' })
  class Local extends Placed {}
  @grain('Least', { placement: 'leastLoaded' })
  class Least extends Placed {}
  @grain('Worker', { placement: 'stateless' })
  class Worker extends Placed {}
  const grains = [Hash, Local, Least, Worker];
  const { cluster, client, admin } = await start({ silos: 2, grains });
  const [ids, hosts] = [cluster.silos.map(({ id }) => id), cluster.silos];
  const outsider = await cluster.addSilo({ grains: [] });
  const hashed = await Promise.all(range(40).map((at) => outsider.grain(Hash, `${at}`).where()));
  expect(new Set(hashed)).toEqual(new Set(ids));
  expect(await Promise.all(hosts.map((silo) => silo.grain(Worker, 'w').where()))).toEqual(ids);
  expect(await Promise.all(hosts.map((silo) => silo.grain(Local, silo.id).where()))).toEqual(ids);
  expect(await hosts[1]?.grain(Local, ids[0] as string).where()).toBe(ids[0]);
  expect(ids).toContain(await outsider.grain(Local, 'far').where());
  await expect
    .poll(async () => (await admin.silos()).filter((silo) => silo.activations > 5))
    .toHaveLength(2);
  const empty = await cluster.addSilo();
  expect(await client.grain(Least, 'a').where()).toBe(empty.id);
});

test('a grain that deactivates itself in onActivate first serves the call that woke it', async () => {
  const { actorWith, admin, cluster } = await start({ onActivate: ({ ctx }) => ctx.deactivate() });
  expect(await actorWith({ timeout: '5s' }).add()).toBe(1);
  await cluster.settle();
  expect(await admin.locate(Actor, 'a')).toBeUndefined();
});

test('a message from onDeactivate is delivered without waking its sender again', async () => {
  const { actor, cluster, stored } = await start({
    silos: 2,
    onDeactivate: ({ ctx }) => ctx.key === 'a' && ctx.send(Actor, 'b').add(),
  });
  await actor.add();
  await cluster.advance('1d');
  expect((await stored(Actor, 'b'))?.count).toBe(1);
});

test('the last silo stops although each onDeactivate calls the other grain', async () => {
  const { client, cluster, logs } = await start({
    onDeactivate: ({ ctx }) => ctx.grain(Actor, ctx.key === 'a' ? 'b' : 'a').add(),
  });
  await Promise.all(['a', 'b'].map((key) => client.grain(Actor, key).add()));
  await cluster.silos[0]?.stop({ timeout: '10s' });
  expect(logs.join()).not.toContain('timed out');
});

test('a turn that waits for an interleaving call gets it while its grain stops', async () => {
  const { actor } = await start();
  const { wait, open, reached } = gate();
  const call = actor.run(
    script((self) => Promise.all([self.ctx.deactivate(), wait(), self.add()])),
  );
  await reached;
  await Promise.all([actor.runNow(script(open)), call]);
  expect(await actor.add()).toBe(2);
});
