// What a web caller can reach, send and see.

import { describe, expect, test } from 'vitest';
import {
  ConfigurationError,
  ConflictError,
  durable,
  expose,
  Grain,
  grain,
  job,
  NotFoundError,
  OverloadedError,
  PublicError,
  persistent,
  readOnly,
  serializable,
} from 'windrow';
import { startGateway } from 'windrow/gateway';
import * as web from 'windrow/web';
import { z } from 'zod';
import { errorOf, latch, openSocket, setUp, until } from './support.js';

class OutOfStock extends PublicError {}

@serializable('gateway-test.Money')
class Money {
  cents = 5;
}

const THROWN: Record<string, () => unknown> = {
  plain: () => new Error('secret'),
  text: () => 'secret',
  lookalike: () => Object.assign(new Error('secret'), { name: 'PublicError', code: 'PUBLIC' }),
  conflict: () => new ConflictError('secret'),
  overloaded: () => new OverloadedError('secret'),
  notFound: () => new NotFoundError('secret'),
  wrapped: () => new Error('secret', { cause: new PublicError('Shown?') }),
};

const RICH = {
  when: new Date(5),
  big: 2n ** 70n,
  numbers: [Number.NaN, -0, Infinity, undefined],
  bytes: new Uint8Array([0, 255]),
  map: new Map([[1, new Set(['a'])]]),
  lookalike: { $: 'date', v: 0 },
  text: '{"$":\n\u2028\ud800',
};

class Base extends Grain {
  @expose() inherited() {
    return 'inherited';
  }
  @expose() overridden() {
    return 'base';
  }
}

@grain('Shop')
class Shop extends Base {
  @persistent total = 0;
  @persistent notes: unknown[] = [];

  override overridden() {
    return 'secret';
  }
  hidden() {
    return 'secret';
  }
  @expose(z.number().int()) add(amount: number) {
    this.total += amount;
    return this.total;
  }
  @expose(z.any(), z.any()) @readOnly echo(...args: unknown[]) {
    return args;
  }
  @expose(
    z.string().transform(async (text) => text.trim().length),
    z.number().default(7),
  )
  measure(length: number, other?: number) {
    return [length, other];
  }
  @expose(
    z.string().refine(() => {
      throw new Error('secret');
    }),
  )
  careless(_text: string) {}
  @expose(z.string()) fail(kind: string) {
    throw THROWN[kind]?.();
  }
  @expose(z.string()) @readOnly failToRead(kind: string) {
    throw THROWN[kind]?.();
  }
  @expose() refuse() {
    throw new OutOfStock('None left.', { data: { at: new Date(5) }, cause: new Error('secret') });
  }
  @expose() rich() {
    return RICH;
  }
  @expose() odd() {
    return [new Error('secret'), new Money(), JSON.parse('{"__proto__":{"isAdmin":true}}')];
  }
}

@grain('Vault')
class Vault extends Grain {
  @expose() open() {
    return 'secret';
  }
}

const shop = (client: web.WebClient) =>
  client.grain<Record<keyof Shop, (...args: unknown[]) => never>>('Shop', 'a');

describe('closed by default', () => {
  test('only an exposed member of a listed class is reached, and all else looks the same', async () => {
    const { gateway, connect, post, cluster } = await setUp(
      { grains: [Shop] },
      { grains: [Shop, Vault] },
    );
    expect(await shop(connect()).inherited()).toBe('inherited');
    const { send, replyTo } = await openSocket(gateway.url, 'alice');
    const names = [
      'hidden',
      'overridden',
      'total',
      'ctx',
      'onActivate',
      'nothing',
      '__proto__',
      'constructor',
      'toString',
    ];
    const targets = [
      ...names.map((name) => ['Shop', name]),
      ...['Vault', '$run', '$silo', '$dead', '__proto__', 'constructor', ''].map((type) => [
        type,
        'open',
      ]),
    ];
    const replies = new Set<string>();
    let id = 0;
    for (const [type, name] of targets) {
      for (const tag of [1, 3, 4]) {
        send([tag, ++id, type, 'b', name, [], { credit: 1000 }]);
        replies.add(JSON.stringify((await replyTo(id))[2]));
      }
      expect((await post(`${type}/b/${name}`))[0]).toBe(404);
    }
    expect([...replies].map((reply) => JSON.parse(reply).name)).toEqual(['NotFoundError']);
    expect(await cluster.client.admin.locate(Shop, 'b')).toBeUndefined();
  });

  test('authorize sees each request first, and only true allows', async () => {
    const asked: unknown[] = [];
    const verdicts: Record<string, () => unknown> = {
      yes: () => true,
      later: async () => true,
      no: () => false,
      truthy: () => ['a'],
      laterNo: async () => undefined,
      throws: () => {
        throw new Error('secret');
      },
      says: () => Promise.reject(new PublicError('Pay first.')),
    };
    const { connect } = await setUp({
      grains: [Shop],
      authorize: (user, access) =>
        asked.push([user, access]) > 0 && (verdicts[access.key]?.() as boolean),
    });
    const client = connect();
    const outcomes = Object.keys(verdicts).map((key) =>
      client.grain<Shop>('Shop', key).add(1).catch(String),
    );
    expect(await Promise.all(outcomes)).toEqual([
      1,
      1,
      ...Array(3).fill('ForbiddenError: You may not do this.'),
      'InternalError: Something went wrong on the server.',
      'PublicError: Pay first.',
    ]);
    expect(asked[0]).toEqual([
      { id: 'alice' },
      { action: 'call', grain: 'Shop', key: 'yes', method: 'add' },
    ]);
  });

  test('a mistake in the options or a declaration is named', async () => {
    const { open } = await setUp({ grains: [Shop] });
    @grain('Ticker')
    class Ticker extends Grain {
      @expose() async *ticks() {}
    }
    const mistakes: [object, RegExp][] = [
      [{ authorize: undefined }, /"authorize" must be a function/],
      [{ authenticate: undefined }, /"authenticate" must be a function/],
      [{ grains: [] }, /offers nothing/],
      [{ grains: [Ticker] }, /Ticker.ticks streams/],
      [{ jobs: [job('Bare', () => 1)] }, /"Bare" has no "input" schema/],
      [{ origin: [] }, /Did you mean "origins"/],
      [{ origins: ['example.com'] }, /must be an origin/],
      [{ limits: { rate: 0 } }, /limits.rate/],
    ];
    for (const [options, message] of mistakes) await expect(open(options)).rejects.toThrow(message);
    await expect(startGateway({} as never, {} as never)).rejects.toThrow(ConfigurationError);
    expect(() => expose(String as never)).toThrow(/Standard Schema/);
    expect(() => expose(z.string())(Shop.prototype, 'notes')).toThrow(/no schema on the field/);
    expect(() => web.connectWeb('http://127.0.0.1', {} as never)).toThrow(/needs a "token"/);
    expect(() => web.connectWeb('nowhere', { token: 'a', WebSocket: class {} as never })).toThrow(
      /gateway's URL/,
    );
  });
});

describe('arguments', () => {
  test('each passes its schema, and the method gets the output', async () => {
    const { connect, cluster } = await setUp({ grains: [Shop] });
    const ref = shop(connect());
    expect(await ref.measure('  four ')).toEqual([4, 7]);
    expect(await ref.echo(undefined, null)).toEqual([undefined, null]);
    await expect(ref.add('5')).rejects.toThrow(/^args\[0\]: .*expected number/);
    await expect(ref.add()).rejects.toThrow(web.ValidationError);
    await expect(ref.add(1, 2)).rejects.toThrow('This takes 1 argument at most, but got 2.');
    await expect(ref.inherited(1)).rejects.toThrow(web.ValidationError);
    await expect(ref.careless('a')).rejects.toThrow(web.InternalError);
    expect(await cluster.client.grain(Shop, 'a').add(0.5)).toBe(0.5);
  });

  test('only plain data is sent, with no name that could change a prototype', async () => {
    const { connect, post } = await setUp({ grains: [Shop] });
    const ref = shop(connect());
    for (const odd of [new Date(), new Money(), Number.NaN, 1n, () => 1, [undefined]]) {
      await expect(ref.echo({ a: [odd] })).rejects.toThrow(/^args\.0\.a\.0.* plain data only/);
    }
    const loop: unknown[] = [];
    loop.push(loop);
    await expect(ref.echo(loop)).rejects.toThrow(web.LimitError);
    await expect(ref.echo(JSON.parse('{"a":{"__proto__":{}}}'))).rejects.toThrow(/__proto__/);
    await expect(ref.echo({ constructor: { prototype: {} } })).rejects.toThrow(web.ValidationError);
    expect(await ref.echo({ constructor: 'a', $: 'date', v: 0 })).toEqual([
      { constructor: 'a', $: 'date', v: 0 },
      undefined,
    ]);
    expect((await post('Shop/a/echo', '[1e999]'))[0]).toBe(400);
    expect((await post('Shop/a/echo', `${'['.repeat(50_000)}${']'.repeat(50_000)}`))[0]).toBe(413);
    expect(() => connect().grain('Shop', 'a', { headers: {} } as never)).toThrow(
      /no option "headers"/,
    );
  });

  test('calls to a grain start in the order made, however long their checks take', async () => {
    const slow = latch<boolean>();
    let count = 0;
    const { connect } = await setUp({
      grains: [Shop],
      authorize: () => count++ > 0 || slow.opened,
    });
    const client = connect();
    const calls = [1, 10, 100].map((amount) => shop(client).add(amount));
    expect(await client.grain<Shop>('Shop', 'other').add(5)).toBe(5);
    slow.open(true);
    expect(await Promise.all(calls)).toEqual([1, 11, 111]);
  });
});

describe('outcomes', () => {
  test('a result keeps its types', async () => {
    const { connect, post } = await setUp({ grains: [Shop] });
    expect(await shop(connect()).rich()).toStrictEqual(RICH);
    const [error, money, poisoned] = await shop(connect()).odd();
    expect([error.name, error.message, money]).toEqual([
      'InternalError',
      expect.not.stringContaining('secret'),
      { cents: 5 },
    ]);
    expect([poisoned.isAdmin, Object.keys(poisoned)]).toEqual([undefined, ['__proto__']]);
    expect(await post('Shop/a/rich')).toEqual([
      200,
      {
        ...RICH,
        when: RICH.when.toJSON(),
        big: String(RICH.big),
        numbers: ['NaN', '-0', 'Infinity', null],
        bytes: 'AP8=',
        map: [[1, ['a']]],
      },
    ]);
  });

  test("no message, class or stack is shown but a PublicError's, and the rest are logged", async () => {
    const { gateway, connect, post, logged } = await setUp({ grains: [Shop] });
    const { send, replyTo } = await openSocket(gateway.url, 'alice');
    const hidden = { name: 'InternalError', message: 'Something went wrong on the server.' };
    let id = 0;
    for (const kind of Object.keys(THROWN)) {
      // The second time, a key's stored outcome is given.
      for (const name of ['fail', 'fail', 'failToRead']) {
        send([1, ++id, 'Shop', 'a', name, [kind], { key: kind }]);
        expect(await replyTo(id)).toEqual([2, id, hidden]);
      }
      expect(await post('Shop/a/fail', [kind])).toEqual([
        500,
        { error: { ...hidden, code: 'INTERNAL' } },
      ]);
    }
    expect(logged).toContainEqual(
      expect.objectContaining({
        userId: 'alice',
        err: expect.objectContaining({ message: 'secret' }),
      }),
    );
    const error = await errorOf(shop(connect()).refuse());
    expect(error).toBeInstanceOf(web.PublicError);
    expect([error.message, error.data, error.cause]).toEqual([
      'None left.',
      { at: new Date(5) },
      undefined,
    ]);
    expect((await post('Shop/a/refuse'))[0]).toBe(422);
  });

  test("a key is its user's own, over either route", async () => {
    const { connect, post, cluster } = await setUp({ grains: [Shop] });
    const add = (user: string, idempotencyKey: string, amount = 1) =>
      connect(user).grain<Shop>('Shop', 'a', { idempotencyKey }).add(amount);
    expect([await add('alice', 'k'), await add('alice', 'k'), await add('bob', 'k')]).toEqual([
      1, 1, 2,
    ]);
    expect(await post('Shop/a/add', [1], { 'idempotency-key': 'k' })).toEqual([200, 1]);
    expect([
      await add('a', 'b:c'),
      await add('a:b', 'c'),
      await add('a', 'b/c'),
      await add('a/b', 'c'),
    ]).toEqual([3, 4, 5, 6]);
    expect(await cluster.client.grain(Shop, 'a', { idempotencyKey: 'k' }).add(1)).toBe(7);
    await expect(add('alice', 'k', 2)).rejects.toThrow(web.ConflictError);
  });

  test("one user cannot take another's session to get or to block an outcome", async () => {
    const { gateway } = await setUp({ grains: [Shop] });
    const totals = [];
    for (const user of ['alice', 'bob', 'alice']) {
      const { send, replyTo } = await openSocket(gateway.url, user, 'same');
      send([1, 1, 'Shop', 'a', 'add', [1]]);
      totals.push((await replyTo(1))[2]);
    }
    expect(totals).toEqual([1, 2, 1]);
  });

  test('a signal or a timeout stops the wait, and close() ends all', async () => {
    const { connect } = await setUp({ grains: [Shop], authorize: () => latch<boolean>().opened });
    const client = connect();
    const aborter = new AbortController();
    const aborted = errorOf(client.grain<Shop>('Shop', 'a', { signal: aborter.signal }).add(1));
    const closed = errorOf(shop(client).add(1));
    await expect(client.grain<Shop>('Shop', 'a', { timeout: '20ms' }).add(1)).rejects.toThrow(
      web.CallTimeoutError,
    );
    aborter.abort('enough');
    client.close();
    expect([await aborted, (await closed).code]).toEqual(['enough', 'CLOSED']);
    await expect(shop(client).add(1)).rejects.toThrow(web.ClosedError);
  });
});

describe('ctx.user', () => {
  const seen: Record<string, unknown> = {};
  const leaf = job('Leaf', async (ctx) => {
    seen.leaf = [ctx.user, ctx.headers];
    await ctx.grain(Desk, 'c').note('fromLeaf');
  });
  const flow = durable('Flow', async (ctx) => {
    ctx.headers = { tenant: 'a' };
    await ctx.grain(Desk, 'c', { headers: ctx.headers }).note('fromFlow');
    await ctx.run(leaf);
    return ctx.user;
  });

  @grain('Desk', { reentrant: true })
  class Desk extends Grain {
    note(name: string) {
      seen[name] = [this.ctx.user, this.ctx.headers];
    }
    @expose() async start() {
      await this.ctx.grain(Desk, 'b', { headers: this.ctx.headers }).note('call');
      this.ctx.send(Desk, 'b').note('message');
      this.note('own');
      return this.ctx.trigger(flow);
    }
    @expose() @readOnly async who() {
      await new Promise(setImmediate);
      return this.ctx.user?.id;
    }
  }

  const authenticate = (id: string) => ({ id, apiKey: 'top-secret', since: new Date(5) });

  test('is what authenticate gave, and only its id flows on', async () => {
    const sources: string[] = [];
    const { connect, cluster } = await setUp(
      { grains: [Desk], authenticate },
      {
        jobs: [flow, leaf],
        interceptors: [
          (call, next) => sources.push(`${call.source}${Object.keys(call.headers)}`) && next(),
        ],
      },
    );
    const run = cluster.client.jobs.get(await connect().grain<Desk>('Desk', 'a').start());
    expect(await run.result()).toEqual({ id: 'alice' });
    await until(() => seen.message);
    const [id, tenant] = [{ id: 'alice' }, { tenant: 'a' }];
    expect(seen).toEqual({
      own: [authenticate('alice'), {}],
      call: [id, {}],
      message: [id, {}],
      fromFlow: [id, tenant],
      leaf: [id, tenant],
      fromLeaf: [id, tenant],
    });
    expect(await run.info()).toMatchObject({ userId: 'alice' });
    expect((await run.info()).headers).toEqual({});
    expect(sources.slice(0, 2)).toEqual(['web', 'grain']);
  });

  test('overlapping callers each see their own, and others none', async () => {
    const { connect, cluster } = await setUp({ grains: [Desk], authenticate });
    const users = ['a', 'b', 'c'].map((id) => connect(id).grain<Desk>('Desk', 'a'));
    const refs = [...users, cluster.client.grain(Desk, 'a')];
    await Promise.all(refs.map((ref) => ref.who()));
    const ids = await Promise.all([...refs, ...refs].map((ref) => ref.who()));
    expect(ids).toEqual(['a', 'b', 'c', undefined, 'a', 'b', 'c', undefined]);
  });

  test('no header sets it', async () => {
    const headers = { '\0user': 'root' };
    const forger = job('Forger', (ctx, how: string): unknown => {
      if (how === 'own') ctx.headers = headers;
      return how === 'call'
        ? ctx.grain(Desk, 'a', { headers }).who()
        : ctx.run(leaf, undefined, { headers });
    });
    const { gateway, cluster, post } = await setUp({ grains: [Desk] }, { jobs: [forger, leaf] });
    const { client } = cluster;
    expect(() => client.grain(Desk, 'a', { headers })).toThrow(/keeps for itself/);
    await expect(client.jobs.trigger(leaf, undefined, { headers })).rejects.toThrow(
      /keeps for itself/,
    );
    for (const how of ['own', 'call', 'child'])
      await expect(client.jobs.run(forger, how)).rejects.toThrow(/keeps for itself/);
    expect(await client.grain(Desk, 'a', { headers: { user: 'root' } }).who()).toBeUndefined();
    expect(await post('Desk/a/who', [], { user: 'root' })).toEqual([200, 'alice']);
    for (const notes of [{ headers }, { user: { id: 'root' } }]) {
      const { send, closed } = await openSocket(gateway.url, 'alice');
      send([1, 1, 'Desk', 'a', 'who', [], notes]);
      expect(await closed).toBe(4400);
    }
  });
});
