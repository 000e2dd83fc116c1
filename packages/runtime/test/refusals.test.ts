// Mistakes and limits. Each gets a clear error, and harms nothing else.

import { describe, expect, test } from 'vitest';
import {
  type CallOptions,
  ConfigurationError,
  Grain,
  grain,
  InvalidKeyError,
  LimitError,
  OverloadedError,
  persistent,
  readOnly,
  type SiloOptions,
  startSilo,
  timeout,
  WindrowError,
} from 'windrow';
import { Actor, failureOf, gate, range, script, start } from './support.js';

const MIB = 1024 * 1024;

@grain('Actor')
class Twin extends Grain {}
class Unmarked extends Actor {}

test.each<[object, string]>([
  [{ grain: [] }, 'Did you mean "grains"?'],
  [{ grains: Actor }, 'grains must be an array'],
  [{ grains: [Unmarked] }, "a class marked @grain('Name')"],
  [{ grains: [Actor, Twin] }, 'Two grain classes have the name "Actor"'],
  [{ callTimeout: 'soon' }, 'callTimeout must be a duration'],
  [{ turnTimeout: -1 }, 'turnTimeout'],
  [{ collectAfter: Number.NaN }, 'collectAfter'],
  [{ limits: { mailbox: 0 } }, 'limits.mailbox'],
  [{ interceptors: [1] }, 'interceptors'],
  [{ logger: console }, 'a pino logger'],
  [{ port: 65_536 }, 'port'],
  [{ cluster: '' }, 'cluster'],
  [{ tls: {} }, 'key and cert'],
])('startSilo() refuses %o', async (options, message) => {
  const error = await failureOf(startSilo(options as SiloOptions));
  expect(error).toBeInstanceOf(ConfigurationError);
  expect(error.message).toContain(message);
});

test('a wrong declaration throws where it is made', () => {
  const options = [
    { placement: 'near' },
    { version: 0 },
    { reentrant: 1 },
    { upgrade: 1 },
    { v: 1 },
  ];
  for (const each of options) expect(() => grain('A', each as object)).toThrow(ConfigurationError);
  for (const name of ['', 'a/b', '$a']) expect(() => grain(name)).toThrow(ConfigurationError);
  expect(() => timeout('never')).toThrow(ConfigurationError);
  expect(() => {
    // biome-ignore lint/complexity/noStaticOnlyClass: the mistake under test
    class Wrong {
      @readOnly static make() {}
    }
    return Wrong;
  }).toThrow('@readOnly is for public methods');
  expect(() => new Actor().ctx).toThrow('TestCluster');
});

test('a class that cannot be activated fails each call, with the reason', async () => {
  @grain('Stateless', { placement: 'stateless' })
  class Stateless extends Grain {
    @persistent count = 0;
    add() {}
  }
  @grain('Early')
  class Early extends Actor {
    reminders = this.ctx.reminders.list();
  }
  @grain('Unstorable')
  class Unstorable extends Actor {
    @persistent callback = () => {};
  }
  const { client } = await start({ grains: [Early, Unstorable] });
  await expect(start({ grains: [Stateless] })).rejects.toThrow('cannot be @persistent');
  await expect(client.grain(Early, 'a').add()).rejects.toThrow('before onActivate');
  await expect(client.grain(Unstorable, 'a').add()).rejects.toThrow('callback is a function');
});

test('an unknown type or method is refused at once, with the nearest name', async () => {
  const { client, admin } = await start({ grains: [Actor] });
  const untyped = client.grain<Record<string, () => unknown>>('Actor', 'a');
  await expect(client.grain<Actor>('Acter', 'a').add()).rejects.toThrow('Did you mean "Actor"?');
  await expect(admin.locate('Acter', 'a')).rejects.toThrow('Did you mean "Actor"?');
  await expect(untyped.ad?.()).rejects.toThrow('Did you mean "add"?');
  for (const name of ['onActivate', 'onDeactivate', 'onReminder', 'ctx', 'count']) {
    await expect(untyped[name]?.()).rejects.toMatchObject({ code: 'NOT_FOUND' });
  }
});

test('a key is any well-formed text of 1 to 1,024 bytes', async () => {
  const { client, admin } = await start();
  const keys = ['é'.repeat(512), ' ', 'a/b', '{a}', '__proto__', '\0', '😀', 'A', 'a'];
  for (const key of keys) {
    expect(await client.grain(Actor, key).push(key)).toBe(1);
    await admin.deactivate(Actor, key);
    const seen = await client
      .grain(Actor, key)
      .run(script((self) => [self.ctx.key, ...self.items]));
    expect(seen).toEqual([key, key]);
  }
  expect(() => client.grain(Actor, `${keys[0]}a`)).toThrow(LimitError);
  for (const key of ['', '\ud800', 5, undefined]) {
    expect(() => client.grain(Actor, key as string)).toThrow(InvalidKeyError);
  }
});

test('bad options of a call are refused', async () => {
  const { actorWith } = await start();
  for (const options of [
    { timeout: 0 },
    { signal: 1 },
    { headers: { a: 1 } },
    { idempotencyKey: '' },
    { a: 1 },
  ]) {
    expect(() => actorWith(options as CallOptions)).toThrow(WindrowError);
  }
});

test('a message and a state may each have 16 MiB', async () => {
  const { actor, admin } = await start();
  const [below, above] = [16 * MIB - 64, 16 * MIB + 1];
  expect(await actor.echo(new Uint8Array(below))).toHaveProperty('length', below);
  await expect(actor.echo(new Uint8Array(above))).rejects.toThrow(LimitError);
  await expect(actor.run(script(() => 'x'.repeat(above)))).rejects.toThrow(LimitError);
  await actor.push('x'.repeat(below));
  await expect(actor.push('x'.repeat(65))).rejects.toThrow(LimitError);
  await admin.deactivate(Actor, 'a');
  expect(await actor.push(1)).toBe(2);
});

test('a value may have 200 levels, whichever way it travels', async () => {
  const { actor, actorWith, cluster } = await start();
  const nested = (levels: number) => range(levels).reduce<unknown>((inner) => [inner], 0);
  const keyed = actorWith({ idempotencyKey: 'k' });
  for (const each of [actor, keyed, keyed])
    expect(await each.echo(nested(200))).toEqual(nested(200));
  await expect(actor.echo(nested(201))).rejects.toThrow(LimitError);
  const send = (levels: number) => script(({ ctx }) => ctx.send(Actor, 'a').push(nested(levels)));
  await expect(actor.run(send(201))).rejects.toThrow(LimitError);
  await actor.run(send(199));
  await cluster.settle();
  await expect(actor.push(nested(200))).rejects.toThrow(LimitError);
  expect(await actor.run(script(({ items }) => items))).toEqual(nested(200));
});

test('a mailbox holds 100,000 calls', async () => {
  const { cluster } = await start();
  const actor = cluster.silos[0]?.grain(Actor, 'a');
  const { wait, open, reached } = gate();
  const blocker = actor?.run(script(wait));
  await reached;
  const calls = range(100_000).map(() => actor?.add());
  await expect(actor?.add()).rejects.toThrow(OverloadedError);
  open();
  expect((await Promise.all([blocker, ...calls])).at(-1)).toBe(100_000);
});

test('limits are options, and that of a mailbox bounds undelivered messages too', async () => {
  const { actor } = await start({ limits: { mailbox: 3, messageBytes: 1_000, nesting: 2 } });
  const send = (count: number) =>
    script(({ ctx }) => range(count).map(() => ctx.send(Actor, 'b').add()));
  await expect(actor.echo([[[0]]])).rejects.toThrow(LimitError);
  await expect(actor.echo('x'.repeat(1_001))).rejects.toThrow(LimitError);
  await actor.run(send(3));
  await expect(actor.run(send(4))).rejects.toThrow(OverloadedError);
});

describe('the size of a commit', () => {
  const limits = { commitBytes: 1_000_000, messageBytes: 200_000 };
  const sendAll = (self: Actor, count: number) => {
    for (const at of range(count)) self.ctx.send(Actor, `r${at}`).push('x'.repeat(100_000));
  };

  test('a turn that sends more than the limit is refused and undone', async () => {
    const { actor, client, cluster } = await start({ limits });
    const error = await failureOf(actor.run(script((self) => sendAll(self, 11))));
    expect(error).toMatchObject({ code: 'LIMIT', message: expect.stringMatching(/commitBytes/) });
    await cluster.settle();
    expect((await client.grain(Actor, 'r0').read()).items).toEqual([]);
  });

  test('a turn that saves on the way may send more', async () => {
    const { actor, client, cluster } = await start({ limits });
    const inParts = async (self: Actor) => {
      for (const _ of range(3)) {
        for (const _ of range(6)) self.ctx.send(Actor, 'sum').echo('x'.repeat(150_000));
        self.ctx.send(Actor, 'sum').add();
        await self.ctx.save();
      }
    };
    await actor.run(script(inParts));
    await cluster.settle();
    expect((await client.grain(Actor, 'sum').read()).count).toBe(3);
  });
});
