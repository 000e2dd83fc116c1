// Tokens, and calls that are sent again.

import { randomUUID } from 'node:crypto';
import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus';
import { describe, expect, test, vi } from 'vitest';
import { expose, Grain, grain, persistent, readOnly, StoredLog } from 'windrow';
import { AuthenticationError, CallTimeoutError, OutcomeUnknownError } from 'windrow/web';
import { z } from 'zod';
import {
  errorOf,
  holdSeconds,
  latch,
  openSocket,
  portOf,
  proxyTo,
  setUp,
  take,
  until,
} from './support.js';

let gate = latch();
let stateless = 0;

@grain('List')
class List extends Grain {
  @persistent items: unknown[] = [];
  @persistent @expose() log = new StoredLog<unknown>();

  @expose(z.any()) push(item: unknown) {
    this.log.append(item);
    return this.items.push(item);
  }
  @expose(z.string().transform((text) => ({ text, id: randomUUID() }))) pushStamped(item: unknown) {
    return this.items.push(item);
  }
  @expose() @readOnly all() {
    return this.items;
  }
  async block() {
    await gate.opened;
  }
}

@grain('Worker', { placement: 'stateless' })
class Worker extends Grain {
  @expose() work() {
    return ++stateless;
  }
}

async function withLostAnswer(
  options = {},
  token: Parameters<Awaited<ReturnType<typeof setUp>>['connect']>[0] = 'alice',
) {
  const bed = await setUp({ grains: [List, Worker], ...options });
  const proxy = await proxyTo(bed.gateway);
  const web = bed.connect(token, proxy.url);
  const list = web.grain<List>('List', 'a');
  await list.all();
  proxy.dropReplies();
  const stored = bed.cluster.client.grain(List, 'a');
  const untilStored = (count: number) => until(async () => (await stored.all()).length === count);
  return { ...bed, proxy, web, list, stored, untilStored };
}

describe('a call whose answer was lost', () => {
  test('takes effect once, though its schema gives other arguments each time', async () => {
    const { proxy, list, stored, untilStored } = await withLostAnswer();
    const calls = Promise.all([list.push(1), list.pushStamped('two')]);
    await untilStored(2);
    proxy.heal();
    expect([await calls, await list.push(3)]).toEqual([[1, 2], 3]);
    expect(await stored.all()).toHaveLength(3);
  });

  test('is in doubt, not refused, if its repeat is turned away', async () => {
    let isAllowed = true;
    const { proxy, list, untilStored } = await withLostAnswer({ authorize: () => isAllowed });
    const failure = errorOf(list.push(1));
    await untilStored(1);
    isAllowed = false;
    proxy.heal();
    expect(await failure).toMatchObject({ code: 'OUTCOME_UNKNOWN', cause: { code: 'FORBIDDEN' } });
  });

  test('is in doubt if the next gateway does not offer it', async () => {
    const { gateway } = await setUp({ grains: [List] });
    const { send, replyTo } = await openSocket(gateway.url, 'alice');
    send([1, 1, 'List', 'a', 'removed', [], { isRepeat: true }]);
    expect((await replyTo(1))[2]).toMatchObject({ name: 'OutcomeUnknownError' });
  });

  test('is not made again on a stateless grain', async () => {
    const { proxy, web } = await withLostAnswer();
    const failure = errorOf(web.grain<Worker>('Worker', 'a').work());
    await until(() => stateless === 1);
    proxy.heal();
    expect([await failure, stateless]).toEqual([expect.any(OutcomeUnknownError), 1]);
  });

  test('is not made again as another user', async () => {
    let token = 'alice';
    const { proxy, list, untilStored } = await withLostAnswer({}, () => token);
    const failure = errorOf(list.push(1));
    await untilStored(1);
    token = 'bob';
    proxy.heal();
    expect(await failure).toBeInstanceOf(OutcomeUnknownError);
    expect(await list.all()).toEqual([1]);
  });

  test('is not made again after so long that its key may be forgotten', async () => {
    const { proxy, list, untilStored } = await withLostAnswer();
    const failure = errorOf(list.push(1));
    await untilStored(1);
    const now = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + 11 * 60_000);
    proxy.heal();
    expect(await failure.finally(() => now.mockRestore())).toBeInstanceOf(OutcomeUnknownError);
  });

  test('keeps its place when its first copy is withdrawn from the mailbox', async () => {
    const { cluster, open, gateway } = await setUp({ grains: [List] });
    const stored = cluster.client.grain(List, 'a');
    gate = latch();
    await stored.all();
    const blocked = stored.block();
    const doomed = await cluster.addSilo({ grains: [Worker] });
    const first = await openSocket((await open({}, doomed)).url, 'alice', 'tab');
    first.send([1, 1, 'List', 'a', 'push', [1]], [1, 9, 'List', 'b', 'all', []]);
    await first.replyTo(9);
    const second = await openSocket(gateway.url, 'alice', 'tab');
    second.send(
      [1, 1, 'List', 'a', 'push', [1], { isRepeat: true }],
      [1, 2, 'List', 'a', 'push', [2]],
      [1, 9, 'List', 'b', 'all', []],
    );
    await second.replyTo(9);
    await cluster.kill(doomed);
    gate.open();
    await Promise.all([blocked, second.replyTo(2)]);
    expect(await stored.all()).toEqual([1, 2]);
  });
});

const SEEDS = Array.from({ length: Number(process.env.GATEWAY_SEEDS ?? 3) }, (_, at) => at + 1);

test.each(SEEDS)(
  'calls and followers go through cuts, restarts and kills (seed %i)',
  async (seed) => {
    const generator = xoroshiro128plus(seed);
    const pick = (count: number) => uniformInt(generator, 0, count - 1);
    const authorize = () =>
      pick(3) > 0 || new Promise<boolean>((resolve) => setTimeout(resolve, pick(3), true));
    const bed = await setUp({ grains: [List], authorize, limits: { requests: 8 } }, { silos: 2 });
    const { cluster, open, connect } = bed;
    let { gateway } = bed;
    const proxy = await proxyTo(gateway);
    const webs = ['a', 'b'].map((user) => connect(user, proxy.url));
    const COUNT = 150;
    const followed = webs.map((web) => take(web.follow<List>('List', 'a').log(), 2 * COUNT));
    const faults = [
      () => proxy.cut(),
      () => proxy.dropReplies(),
      () => cluster.addSilo().then(() => cluster.kill(cluster.silos[0])),
      async () => {
        await gateway.close();
        gateway = await open({ port: portOf(gateway) });
      },
    ];
    const calls: Promise<number>[][] = [[], []];
    for (let at = 0; at < COUNT; at++) {
      for (const [user, web] of webs.entries())
        calls[user]?.push(web.grain<List>('List', 'a').push([user, at]));
      if (at % 40 === 20) await calls[pick(2)]?.[at - pick(15)];
      if (at % 40 === 21) await faults[pick(faults.length)]?.();
      if (at % 40 > 21) await new Promise(setImmediate);
      if (at % 40 === 29) proxy.heal();
    }
    const places = await Promise.all(calls.map((own) => Promise.all(own)));
    const items = await cluster.client.grain(List, 'a').all();
    expect(items).toHaveLength(2 * COUNT);
    for (const [user, own] of places.entries()) {
      expect(own).toEqual(own.toSorted((a, b) => a - b));
      expect(own.map((place) => items[place - 1])).toEqual(own.map((_, at) => [user, at]));
      expect(await followed[user]).toEqual([...items.entries()]);
    }
  },
);

describe('tokens', () => {
  const authenticate = (token: string) => {
    if (token === 'throws') throw new Error(`${token} is secret`);
    return ({ good: { id: 'alice' }, noId: {}, odd: { id: 'a', save() {} } } as never)[token];
  };

  test.each(['unknown', 'throws', 'noId', 'odd', ''])(
    '"%s" is refused, and the next use tries again',
    async (bad) => {
      const { connect, post, logged } = await setUp({ grains: [List], authenticate });
      let token = bad;
      const web = connect(() => token);
      const list = web.grain<List>('List', 'a');
      await expect(list.all()).rejects.toThrow(AuthenticationError);
      expect(web.status).toBe('refused');
      expect((await post('List/a/all', [], { authorization: `Bearer ${bad}` }))[0]).toBe(401);
      token = 'good';
      expect(await list.all()).toEqual([]);
      expect(JSON.stringify(logged)).not.toContain('throws');
    },
  );

  test('a function that fails is told of at first, and waited out later', async () => {
    const { gateway, connect } = await setUp({ grains: [List] });
    const proxy = await proxyTo(gateway);
    let failuresLeft = 1;
    const token = async () =>
      failuresLeft-- > 0 ? Promise.reject(new Error('Offline.')) : 'alice';
    const list = connect(token, proxy.url).grain<List>('List', 'a');
    expect(await errorOf(list.all())).toMatchObject({
      code: 'AUTHENTICATION',
      cause: { message: 'Offline.' },
    });
    await list.all();
    failuresLeft = 2;
    proxy.cut();
    proxy.heal();
    expect([await list.push(1), failuresLeft]).toEqual([1, -1]);
  });

  test('one that has expired is replaced unseen, or else ends the subscriptions', async () => {
    let [valid, held] = ['first', 'first'];
    const { gateway, connect } = await setUp({
      grains: [List],
      authenticate: (token) => (token === valid ? { id: 'a' } : undefined),
    });
    const web = connect(() => held);
    const watch = web.watch<List>('List', 'a').all();
    expect(await take(watch, 1)).toEqual([[]]);
    [valid, held] = ['second', 'second'];
    await gateway.recheck();
    await web.grain<List>('List', 'a').push(1);
    expect(await take(watch, 1)).toEqual([[1]]);
    valid = 'third';
    await gateway.recheck('a');
    await expect(watch.next()).rejects.toThrow(AuthenticationError);
  });
});

describe('silence', () => {
  test('each end notices a dead connection within 30 s, and leaves a quiet one alone', async () => {
    const pass = holdSeconds();
    const { gateway, connect } = await setUp({ grains: [List] });
    const proxy = await proxyTo(gateway);
    const statuses: string[] = [];
    const web = connect('alice', proxy.url, {
      onStatus: (status: string) => statuses.push(status),
    });
    const list = web.grain<List>('List', 'a');
    const mute = await openSocket(gateway.url, 'bob');
    await list.all();
    for (let round = 0; round < 3; round++) {
      pass(9);
      await list.all();
    }
    expect([await mute.closed, statuses]).toEqual([1012, ['open']]);
    proxy.stall();
    const call = list.push(1);
    pass(29);
    expect(web.status).toBe('connecting');
    proxy.heal();
    expect(await call).toBe(1);
  });

  test('with no gateway, a call fails after 30 s, and is not sent later', async () => {
    const pass = holdSeconds();
    const { gateway, connect } = await setUp({ grains: [List] });
    const proxy = await proxyTo(gateway);
    proxy.cut();
    const list = connect('alice', proxy.url).grain<List>('List', 'a');
    const failure = errorOf(list.push(1));
    pass(31);
    expect(await failure).toBeInstanceOf(CallTimeoutError);
    proxy.heal();
    expect(await list.all()).toEqual([]);
  });
});
