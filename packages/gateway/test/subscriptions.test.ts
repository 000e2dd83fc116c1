// Watches and follows through a gateway: whose they are, when they end, and what they cost.

import { describe, expect, test } from 'vitest';
import {
  CallTimeoutError,
  ClosedError,
  expose,
  Grain,
  grain,
  OutcomeUnknownError,
  OverloadedError,
  PublicError,
  persistent,
  readOnly,
  StoredLog,
  StoreUnavailableError,
  serializable,
} from 'windrow';
import {
  ForbiddenError,
  InternalError,
  LimitError,
  LogGapError,
  NotFoundError,
  ValidationError,
} from 'windrow/web';
import { z } from 'zod';
import { errorOf, holdSeconds, latch, openSocket, proxyTo, setUp, take, until } from './support.js';

const counts = { decoded: 0, encoded: 0 };

class Counted {
  constructor(readonly text: string) {}
  toJSON() {
    counts.encoded += 1;
    return this.text;
  }
}
serializable('gateway-test.Counted', {
  encode: (value: Counted) => value.text,
  decode: (text: string) => {
    counts.decoded += 1;
    return new Counted(text);
  },
})(Counted);

@grain('Room')
class Room extends Grain {
  @persistent @expose() messages = new StoredLog<unknown>();
  @persistent audit = new StoredLog<string>();
  @persistent @expose() hands: Record<string, number> = {};

  @expose(z.any()) post(...texts: unknown[]) {
    for (const text of texts) this.messages.append(text);
  }
  postCounted(text: string) {
    this.messages.append(new Counted(text));
  }
  deal(hands: Record<string, number>) {
    this.hands = hands;
  }
  trim(before: number) {
    this.messages.trim(before);
  }
  erase() {
    this.ctx.clearState();
  }
  @expose() @readOnly count() {
    return this.messages.length;
  }
  @expose() @readOnly hand() {
    const hand = this.hands[this.ctx.user.id];
    if (hand === -1) throw new PublicError('You are out.');
    if (hand === -2) throw new NotFoundError('secret');
    return hand;
  }
  @expose() @readOnly me() {
    return this.ctx.user;
  }
}

async function start(options = {}, hosting = {}) {
  const bed = await setUp({ grains: [Room], ...options }, hosting);
  const follow = (web = bed.connect(), after?: number) =>
    web.follow<Room>('Room', 'a').messages({ after });
  return { ...bed, follow, room: bed.cluster.client.grain(Room, 'a') };
}

const LONG = 'x'.repeat(10_000);

describe('watch', () => {
  test('is evaluated for each listener, and ends with what its method throws', async () => {
    const { connect, room } = await start();
    await room.deal({ a: 1, b: 2 });
    const [a, b] = ['a', 'b'].map((user) => connect(user).watch<Room>('Room', 'a').hand());
    expect([await take(a, 1), await take(b, 1)]).toEqual([[1], [2]]);
    await room.deal({ a: 1, b: 3 });
    expect(await take(b, 1)).toEqual([3]);
    await room.deal({ a: -1, b: -2 });
    await expect(a.next()).rejects.toThrow('You are out.');
    await expect(b.next()).rejects.toThrow(InternalError);
    expect(await a.next()).toEqual({ done: true, value: undefined });
  });

  test('a slow reader skips to the latest, and a reconnect repeats nothing', async () => {
    const { gateway, connect, room } = await start();
    const proxy = await proxyTo(gateway);
    const web = connect('alice', proxy.url);
    const watch = () => web.watch<Room>('Room', 'a').count();
    const [slow, quick] = [watch(), watch()];
    await Promise.all([slow.next(), quick.next()]);
    for (let count = 1; count <= 3; count++) {
      await room.post('a');
      expect(await take(quick, 1)).toEqual([count]);
    }
    await web.grain<Room>('Room', 'a').count();
    expect(await take(slow, 1)).toEqual([3]);
    const next = slow.next();
    proxy.cut();
    proxy.heal();
    await watch().next();
    await room.post('a');
    expect((await next).value).toBe(4);
  });

  test('a misuse is named, and a signal ends it', async () => {
    const { connect } = await start();
    const web = connect();
    await expect(web.watch<Room>('Room', 'a').post().next()).rejects.toThrow(
      /Only a @readOnly method/,
    );
    await expect(
      web.follow<{ count: StoredLog<number> }>('Room', 'a').count().next(),
    ).rejects.toThrow(ValidationError);
    await expect(web.follow<Room>('Room', 'a').audit().next()).rejects.toThrow(NotFoundError);
    await expect(
      web.follow<{ hands: StoredLog<number> }>('Room', 'a').hands().next(),
    ).rejects.toThrow(/Only a @persistent StoredLog/);
    const log = web.follow<Room>('Room', 'a');
    expect(() => log.messages(3 as never)).toThrow(/must be an object/);
    expect(() => web.jobs.get('a').stream(3 as never)).toThrow(/must be an object/);
    const aborter = new AbortController();
    const watch = web.watch<Room>('Room', 'a', { signal: aborter.signal }).count();
    await watch.next();
    const failure = errorOf(watch.next());
    aborter.abort('enough');
    expect(await failure).toBe('enough');
  });

  test('ctx.user follows what authenticate gives', async () => {
    let role = 'admin';
    const { gateway, connect } = await start({ authenticate: (id: string) => ({ id, role }) });
    const watch = connect().watch<Room>('Room', 'a').me();
    expect(await take(watch, 1)).toEqual([{ id: 'alice', role: 'admin' }]);
    role = 'guest';
    await gateway.recheck('alice');
    expect(await take(watch, 1)).toEqual([{ id: 'alice', role: 'guest' }]);
  });
});

describe('rights that go', () => {
  const verdicts = {
    'says no': [() => false, ForbiddenError],
    throws: [() => Promise.reject(new Error('secret')), InternalError],
    hangs: [() => latch().opened, InternalError],
  } as const;

  test.each(Object.entries(verdicts))(
    'end a subscription within a minute if authorize %s',
    async (_name, [verdict, type]) => {
      const pass = holdSeconds();
      let isRevoked = false;
      const authorize = (_user: unknown, { key, action }: never) =>
        !isRevoked || key === 'b' || action === 'call' || verdict();
      const { connect, follow, room } = await start({ authorize });
      const web = connect();
      const [watch, log, other] = [
        web.watch<Room>('Room', 'a').count(),
        follow(web),
        web.watch<Room>('Room', 'b').count(),
      ];
      await room.post('a');
      await Promise.all([watch.next(), log.next(), other.next()]);
      isRevoked = true;
      const failures = Promise.all([errorOf(watch.next()), errorOf(log.next())]);
      for (let second = 0; second < 50; second += 5) {
        pass(5);
        await web.grain<Room>('Room', 'b').count();
      }
      expect(await failures).toEqual([expect.any(type), expect.any(type)]);
      await web.grain<Room>('Room', 'b').post('b');
      expect(await take(other, 1)).toEqual([1]);
    },
  );

  test('close the connection if authenticate hangs', async () => {
    const pass = holdSeconds();
    let count = 0;
    const { gateway } = await start({
      authenticate: (id: string) => (count++ === 0 ? { id } : latch().opened),
    });
    const { send, replyTo, closed } = await openSocket(gateway.url, 'alice');
    for (let id = 1; id <= 4; id++) {
      send([1, id, 'Room', 'a', 'count', []]);
      await replyTo(id);
      pass(10);
    }
    expect(await closed).toBe(1013);
  });

  test.for([
    CallTimeoutError,
    ClosedError,
    OutcomeUnknownError,
    OverloadedError,
    StoreUnavailableError,
  ])('are kept if authenticate cannot reach the cluster, and throws %o', async (type) => {
    let failureCount = 0;
    const { gateway, connect, post, room } = await start({
      authenticate: (id: string) => (failureCount-- > 0 ? Promise.reject(new type('')) : { id }),
    });
    const statuses: string[] = [];
    const web = connect('alice', gateway.url, { onStatus: (it: string) => statuses.push(it) });
    const watch = web.watch<Room>('Room', 'a').count();
    await watch.next();
    failureCount = 1;
    expect(await post('Room/a/count')).toMatchObject([503, {}]);
    failureCount = 2;
    await gateway.recheck('alice');
    await room.post('a');
    expect(await take(watch, 1)).toEqual([1]);
    expect(statuses).not.toContain('refused');
  });

  test("are noticed when a TestCluster's time moves", async () => {
    let isAllowed = true;
    const { connect, cluster } = await start({ authorize: () => isAllowed });
    const watch = connect().watch<Room>('Room', 'a').count();
    await watch.next();
    isAllowed = false;
    const pass = cluster.advance('1m');
    await expect(watch.next()).rejects.toThrow(ForbiddenError);
    await pass;
  }, 20_000);
});

describe('follow', () => {
  test('entries are fetched and encoded once, for early and late followers alike', async () => {
    const { connect, follow, room } = await start();
    await room.postCounted('first');
    Object.assign(counts, { decoded: 0, encoded: 0 });
    const webs = ['a', 'b', 'c'].map((user) => connect(user));
    const early = [...webs, ...webs].map((web) => follow(web));
    await Promise.all(early.map((log) => log.next()));
    await room.postCounted('second');
    for (const log of early) expect(await take(log, 1)).toEqual([[1, 'second']]);
    expect(await take(follow(), 2)).toEqual([
      [0, 'first'],
      [1, 'second'],
    ]);
    expect(counts).toEqual({ decoded: 2, encoded: 2 });
  });

  test('one who catches up from far behind then shares with the rest', async () => {
    const { follow, room } = await start();
    await room.post(...Array(300).fill(LONG));
    const [ahead, behind] = [follow(undefined, 298), follow()];
    await ahead.next();
    expect((await take(behind, 300)).map(([position]) => position)).toEqual([...Array(300).keys()]);
    counts.encoded = 0;
    await room.postCounted('new');
    expect([await take(ahead, 1), await take(behind, 1), counts.encoded]).toEqual([
      [[300, 'new']],
      [[300, 'new']],
      1,
    ]);
  });

  test('what was trimmed or erased is not given from memory, and a gap is an error', async () => {
    const { gateway, connect, follow, room } = await start();
    const proxy = await proxyTo(gateway);
    await room.post('a', 'b', 'c');
    const [present, away] = [follow(), follow(connect('bob', proxy.url))];
    await Promise.all([take(present, 3), take(away, 3)]);
    await room.trim(2);
    expect(await take(follow(), 1)).toEqual([[2, 'c']]);
    await expect(follow(undefined, 0).next()).rejects.toThrow(LogGapError);
    await expect(follow(undefined, 7).next()).rejects.toThrow(LogGapError);
    proxy.cut();
    await room.erase();
    await room.post('v', 'w', 'x', 'y', 'z');
    await expect(present.next()).rejects.toThrow(LogGapError);
    expect(await take(follow(), 1)).toEqual([[0, 'v']]);
    proxy.heal();
    await expect(away.next()).rejects.toThrow(LogGapError);
  });

  test('a trim past one that has had no entry yet is an error too', async () => {
    const { gateway, connect, follow, room } = await start();
    const proxy = await proxyTo(gateway);
    const web = connect('bob', proxy.url);
    const failure = errorOf(follow(web).next());
    await web.watch<Room>('Room', 'a').count().next();
    await web.grain<Room>('Room', 'a').count();
    proxy.cut();
    await room.post('a', 'b');
    await room.trim(1);
    proxy.heal();
    expect(await failure).toBeInstanceOf(LogGapError);
  });

  test('it outlasts a cluster with no silo', async () => {
    const pass = holdSeconds();
    const { cluster, gateway, connect, follow } = await start({}, { callTimeout: 200 });
    const web = connect();
    await cluster.kill(cluster.silos[0]);
    const log = follow(web);
    let isDone = false;
    const first = log.next().finally(() => {
      isDone = true;
    });
    const bare = await openSocket(gateway.url, 'bob');
    for (const id of [1, 2]) {
      bare.send([4, id, 'Room', 'a', 'messages', [], { credit: 1 }]);
      await until(() => bare.heard.some(([tag, of]) => tag === 2 && of === id));
    }
    await (await cluster.addSilo()).grain(Room, 'a', { timeout: '30s' }).post('a');
    await until(() => isDone || void pass(0.1));
    expect((await first).value).toEqual([0, 'a']);
  });

  test('one that stops reading is sent no more than its credit, slows no other, and misses nothing', async () => {
    const pass = holdSeconds();
    const { gateway, follow, room } = await start();
    const bare = await openSocket(gateway.url, 'bob');
    bare.send([4, 1, 'Room', 'a', 'messages', [], { credit: 50_000 }]);
    await room.post('first');
    const [slow, quick] = [follow(), follow()];
    await Promise.all([slow.next(), quick.next()]);
    for (let round = 0; round < 4; round++) {
      await room.post(...Array(100).fill(LONG));
      await take(quick, 100);
      pass(1);
    }
    expect(JSON.stringify(bare.heard).length).toBeLessThan(100_000);
    expect((await take(slow, 400)).map(([position]) => position - 1)).toEqual([
      ...Array(400).keys(),
    ]);
  });

  test('many who start at different places and stop reading hold up nobody', async () => {
    const { gateway, follow, room } = await start();
    await room.post(...Array(250).fill('a'));
    const rooms = Array.from({ length: 250 }, (_, id) => [
      4,
      id,
      'Room',
      'a',
      'messages',
      [],
      { after: 248 - id, credit: 1 },
    ]);
    const bare = await openSocket(gateway.url, 'bob');
    bare.send(...rooms);
    expect(await take(follow(), 250)).toHaveLength(250);
    await until(() => bare.heard.filter(([tag]) => tag === 3).length === 250);
  });
});

test('a connection and a user have only so many subscriptions, and leaving frees one', async () => {
  const { connect } = await start({ limits: { subscriptions: 2, userSubscriptions: 3 } });
  const [one, two] = [connect(), connect()];
  const open = async (web: typeof one) => {
    const watch = web.watch<Room>('Room', 'a').count();
    await watch.next();
    return watch;
  };
  const [first] = [await open(one), await open(one)];
  await expect(open(one)).rejects.toThrow(LimitError);
  await open(two);
  await expect(open(two)).rejects.toThrow(LimitError);
  await open(connect('bob'));
  await first?.return?.();
  await open(one);
});
