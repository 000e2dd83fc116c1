import { setImmediate } from 'node:timers/promises';
import { describe, expect, expectTypeOf, test } from 'vitest';
import { Grain, grain, type InterceptedCall, persistent, readOnly } from 'windrow';
import { nextOf, read, until } from './subscriptions.js';
import { Actor, fail, failureOf, gate, Reentrant, range, script, start } from './support.js';

const count = script((self) => self.count);

@grain('Hidden')
class Hidden extends Grain {
  @persistent #count = 0;

  work(id: number) {
    this.ctx.background('work', async () => {
      this.#count = 1;
      await this.ctx.save();
      this.#count = 2;
      await waits[id]?.();
    });
  }
  @readOnly count() {
    return this.#count;
  }
  @readOnly async later() {
    await null;
    return this.#count;
  }
}
const waits: (() => Promise<void>)[] = [];

@grain('Plain', { placement: 'stateless' })
class Plain extends Grain {
  @readOnly one() {
    return 1;
  }
}

describe('a watch', () => {
  test('gives the result now, and whenever it differs', async () => {
    const { client, actor, cluster } = await start();
    const { seen } = read(client.watch(Actor, 'a').look(count));
    const local = read((cluster.silos[0] as typeof client).watch(Actor, 'a').look(count));
    for (const change of [
      () => actor.add(0),
      () => actor.add(),
      () => actor.push('x'),
      actor.add,
    ]) {
      await change();
      await cluster.settle();
    }
    expect(seen).toEqual([0, 1, 2]);
    expect(local.seen).toEqual([0, 1, 2]);
  });

  test('sees fields that are not persistent, timers and reminders', async () => {
    const { client, actor, cluster } = await start({ onReminder: (self) => self.add(10) });
    const memory = { online: 0 };
    const { seen } = read(client.watch(Actor, 'a').look(script((it) => memory.online + it.count)));
    await cluster.settle();
    await actor.run(
      script(({ ctx }) => {
        ctx.timer({ after: '1s' }, () => memory.online++);
        ctx.reminders.set('r', { after: '1d' });
      }),
    );
    await cluster.advance('2d');
    expect(seen).toEqual([0, 1, 11]);
  });

  test('lets a slow reader skip to the latest, and never repeats what it last took', async () => {
    const { client, actor, cluster } = await start();
    const watch = client.watch(Actor, 'a').look(count);
    expect(await nextOf(watch)).toBe(0);
    for (const _ of range(50)) await actor.add();
    await cluster.settle();
    expect(await nextOf(watch)).toBe(50);
    for (const amount of [1, -1]) await actor.add(amount);
    await cluster.settle();
    const next = nextOf(watch);
    await actor.add(7);
    expect(await next).toBe(57);
  });

  test('shows no change that is then undone', async () => {
    const { client, actor, cluster } = await start();
    const watches = client.watch(Actor, 'a');
    const [waiting, overlapping] = [read(watches.look(count)), read(watches.lookNow(count))];
    const { reached, wait, open } = gate();
    const thrower = script(async (self) => {
      self.count = 99;
      await wait();
      fail();
    });
    const failure = failureOf(actor.run(thrower));
    await reached;
    expect(await nextOf(watches.lookNow(script((self) => self.count)))).toBe(0);
    open();
    await failure;
    await actor.add();
    await cluster.settle();
    expect([waiting.seen, overlapping.seen]).toEqual([
      [0, 1],
      [0, 1],
    ]);
  });

  test('shows what background work has saved, and not what it has changed since', async () => {
    const { client, actor, cluster, stored } = await start();
    const { reached, wait, open } = gate();
    const work = async (self: Actor) => {
      self.items.push('saved');
      await self.ctx.save();
      self.items.push('unsaved');
      await wait();
      self.items.push('last');
    };
    await actor.run(script((self) => self.ctx.background('work', () => work(self))));
    await reached;
    const later = script(async (self) => {
      await setImmediate();
      return self.items;
    });
    const [now, awaited] = [script((self) => self.items), later].map((id) =>
      client.watch(Actor, 'a').look(id),
    ) as [AsyncIterableIterator<unknown>, AsyncIterableIterator<unknown>];
    expect([await nextOf(now), await nextOf(awaited)]).toEqual([['saved'], ['saved']]);
    expect((await stored())?.items).toEqual(['saved']);
    open();
    await cluster.settle();
    expect(await nextOf(awaited)).toEqual(['saved', 'unsaved', 'last']);
    expect(await nextOf(now)).toEqual(['saved', 'unsaved', 'last']);
  });

  test('does so for #private fields too', async () => {
    const { client, cluster } = await start({ grains: [Hidden] });
    const { reached, wait, open } = gate();
    await client.grain(Hidden, 'a').work(waits.push(wait) - 1);
    await reached;
    const later = read(client.watch(Hidden, 'a').later());
    expect(await nextOf(client.watch(Hidden, 'a').count())).toBe(1);
    await cluster.settle();
    expect(later.seen).toEqual([]);
    open();
    await cluster.settle();
    expect(later.seen).toEqual([2]);
  });

  test('is evaluated again if a writer comes and goes while it awaits', async () => {
    const { client, actor } = await start();
    const [reader, writer] = [gate(), gate()];
    const slow = script(async (self) => {
      await reader.wait();
      const { count } = self;
      writer.open();
      await setImmediate();
      return count;
    });
    const first = nextOf(client.watch(Actor, 'a').look(slow));
    await reader.reached;
    const passing = script(async (self) => {
      self.count += 100;
      reader.open();
      await writer.wait();
      self.count -= 100;
    });
    await actor.runNow(passing);
    expect(await first).toBe(0);
  });

  test('is not starved by calls that always overlap, and sees none of them half done', async () => {
    const { client, reentrant } = await start();
    let isBusy = true;
    let onStarted = () => {};
    // Each ends only when the next has started, or when none comes.
    const move = script(async (self) => {
      self.count += 1;
      onStarted();
      await new Promise<void>((resolve) => {
        onStarted = resolve;
        setTimeout(resolve, 20);
      });
      self.items = [Number(self.items[0] ?? 0) + 1];
    });
    const loops = range(2).map(async () => {
      while (isBusy) await reentrant.run(move);
    });
    const watch = client.watch(Reentrant, 'a').read();
    for (const _ of range(3)) {
      const { count, items } = await nextOf(watch);
      expect(items[0] ?? 0).toBe(count);
    }
    isBusy = false;
    await Promise.all(loops);
  });

  test('goes on beside an overlapping call that never ends', async () => {
    const { client, reentrant } = await start();
    const { reached, wait, open } = gate();
    const stuck = reentrant.run(script(wait));
    await reached;
    const watch = client.watch(Reentrant, 'a').look(count);
    expect(await nextOf(watch)).toBe(0);
    await reentrant.add();
    expect(await nextOf(watch)).toBe(1);
    open();
    await stuck;
  });

  test('goes before a backlog of calls', async () => {
    const { client, actor } = await start();
    const watch = client.watch(Actor, 'a').look(count);
    await nextOf(watch);
    const gates = range(3).map(gate);
    const calls = gates.map(({ wait }) => actor.run(script((it) => wait().then(() => it.add()))));
    for (const each of gates.slice(0, 2)) each.open();
    expect(await nextOf(watch)).toBeGreaterThan(0);
    gates[2]?.open();
    await Promise.all(calls);
  });

  test('starves no call, though background work stirs it faster than it is evaluated', async () => {
    const { client, actor } = await start();
    let [saves, onSaved] = [0, () => {}];
    const work = async (self: Actor, signal: AbortSignal) => {
      for (; !signal.aborted; onSaved()) {
        saves += 1;
        await self.ctx.save();
        await setImmediate();
      }
    };
    await actor.run(script((self) => self.ctx.background('work', (signal) => work(self, signal))));
    const slow = script(async () => {
      for (const _ of range(2)) {
        await new Promise<void>((resolve) => {
          onSaved = resolve;
          setTimeout(resolve, 200);
        });
      }
      return saves;
    });
    const watch = client.watch(Actor, 'a').look(slow);
    for (const _ of range(3)) await nextOf(watch);
    expect(await actor.run(script((self) => self.ctx.stopBackground('work')))).toBe(true);
  });

  test('goes on through migration, deactivation, a kill, a drain and a time with no silo', async () => {
    const { client, actor, admin, cluster, otherSilo, killOwner } = await start({ silos: 3 });
    const { seen } = read(client.watch(Actor, 'a').look(count));
    const owner = async () => {
      const id = await admin.locate(Actor, 'a');
      return cluster.silos.find((silo) => silo.id === id);
    };
    const upsets = [
      async () => admin.migrate(Actor, 'a', await otherSilo()),
      () => admin.deactivate(Actor, 'a'),
      () => killOwner(),
      async () => (await owner())?.stop(),
      () => killOwner().then(() => cluster.addSilo()),
    ];
    await cluster.settle();
    for (const [at, upset] of upsets.entries()) {
      await upset();
      await actor.add();
      await until(() => seen.includes(at + 1));
    }
    expect(seen).toEqual(range(6));
  });

  test.for(['break', 'abort', 'return'])('leaves nothing behind after %s', async (how) => {
    const { client, actor, admin, cluster } = await start();
    const controller = new AbortController();
    let evaluations = 0;
    const watch = client
      .watch(Actor, 'a', { signal: controller.signal })
      .look(script(() => void evaluations++));
    await watch.next();
    await cluster.advance('1d');
    expect(await admin.locate(Actor, 'a')).toBeDefined();
    const waiting = how === 'break' ? undefined : watch.next();
    if (how === 'abort') {
      controller.abort(new Error('Enough.'));
      await expect(waiting).rejects.toThrow('Enough.');
    } else await watch.return?.();
    if (how === 'return') expect(await waiting).toEqual({ done: true, value: undefined });
    expect(await watch.next()).toEqual({ done: true, value: undefined });
    await actor.add();
    await cluster.advance('1d');
    expect(evaluations).toBe(1);
    expect(await admin.locate(Actor, 'a')).toBeUndefined();
  });

  test('shows the initial state after a delete, and stores nothing', async () => {
    const { client, actor, cluster, stored } = await start();
    await actor.add();
    const watch = client.watch(Actor, 'a').look(count);
    expect(await nextOf(watch)).toBe(1);
    await client.grains.delete(Actor, 'a');
    expect(await nextOf(watch)).toBe(0);
    await cluster.settle();
    expect(await stored()).toBeUndefined();
  });

  test('ends with its client', async () => {
    const { client, cluster } = await start();
    const { ended } = read(client.watch(Actor, 'a').read());
    await cluster.settle();
    await client.close();
    expect(await ended).toMatchObject({ code: 'CLOSED' });
  });

  test('ends with what its method throws, after the values before that', async () => {
    const { client, actor, cluster } = await start();
    const watch = client.watch(Actor, 'a').look(script((it) => (it.count > 1 ? fail() : it.count)));
    await nextOf(watch);
    for (const _ of range(2)) await actor.add().then(() => cluster.settle());
    expect(await nextOf(watch)).toBe(1);
    await expect(watch.next()).rejects.toThrow('On purpose.');
  });

  test("passes the interceptors each time, with its own listener's headers", async () => {
    const banned = new Set<unknown>();
    const guard = (call: InterceptedCall, next: () => Promise<unknown>) =>
      banned.has(call.headers.user) ? fail('Banned.') : next();
    const { client, actor, cluster } = await start({ interceptors: [guard] });
    const mine = script((self) => `${self.ctx.headers.user} ${self.count}`);
    const [ann, bob] = ['ann', 'bob'].map((user) =>
      read(client.watch(Actor, 'a', { headers: { user } }).look(mine)),
    );
    await cluster.settle();
    banned.add('bob');
    await actor.add();
    await cluster.settle();
    expect([ann?.seen, bob?.seen]).toEqual([['ann 0', 'ann 1'], ['bob 0']]);
    expect(await bob?.ended).toMatchObject({ message: 'Banned.' });
  });

  test('shares evaluations among listeners that are alike, and only those', async () => {
    const { client, actor, cluster } = await start();
    let evaluations = 0;
    const mine = script((self) => {
      evaluations += 1;
      return `${self.ctx.headers.user} ${self.count}`;
    });
    const readers = range(100).map((at) =>
      read(client.watch(Actor, 'a', { headers: { user: `${at % 2}` } }).look(mine)),
    );
    await cluster.settle();
    evaluations = 0;
    await actor.add();
    await cluster.settle();
    expect(evaluations).toBe(2);
    for (const [at, { seen }] of readers.entries()) {
      expect(seen).toEqual([`${at % 2} 0`, `${at % 2} 1`]);
    }
  });

  test('refuses what cannot be watched, and runs none of it', async () => {
    const { client, actor } = await start({ grains: [Actor, Plain] });
    const loose = (type: string) =>
      client.watch<Record<string, (id?: unknown) => number>>(type, 'a');
    const streaming = script(async function* () {});
    const cases = [
      [loose('Actor').add?.(), /add is not @readOnly/],
      [loose('Actor').stream?.(), /streams, so it cannot be watched/],
      [loose('Actor').look?.(streaming), /streams, so it cannot be watched/],
      [loose('Actor').look?.(script((self) => self.add())), /is @readOnly, but/],
      [loose('Actor').reed?.(), /no method "reed". Did you mean "read"/],
      [loose('Plain').one?.(), /stateless/],
      [loose('Nope').one?.(), /has ever hosted the grain "Nope"/],
    ] as const;
    for (const [watch, message] of cases) await expect(watch?.next()).rejects.toThrow(message);
    expect(() => client.watch(Actor, '')).toThrow(/key/);
    expect(() => client.watch(Actor, 'a', { timeout: 1 } as never)).toThrow(/no option "timeout"/);
    expect(() => loose('Actor').echo?.(() => {})).toThrow(/args/);
    expect((await actor.read()).count).toBe(0);
  });

  test('has its types from the class', async () => {
    const { client } = await start();
    const watches = client.watch(Hidden, 'a');
    expectTypeOf(watches.count).toEqualTypeOf<() => AsyncIterableIterator<number>>();
    expectTypeOf(watches.later).toEqualTypeOf<() => AsyncIterableIterator<number>>();
    expectTypeOf(client.watch(Actor, 'a').look).parameters.toEqualTypeOf<[id: number]>();
    expectTypeOf(client.watch(Actor, 'a')).not.toHaveProperty('stream');
    expectTypeOf(client.watch(Actor, 'a')).not.toHaveProperty('onActivate');
  });
});
