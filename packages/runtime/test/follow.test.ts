import { describe, expect, expectTypeOf, test } from 'vitest';
import { grain, type InterceptedCall, persistent, StoredLog, StoredMap } from 'windrow';
import type { TestClusterOptions } from 'windrow/testing';
import { nextOf, read, until } from './subscriptions.js';
import { Actor, fail, failureOf, gate, range, script, start } from './support.js';

@grain('Room')
class Room extends Actor {
  @persistent lines = new StoredLog<string>();
  @persistent seats = new StoredMap<string, number>();

  say(...lines: string[]) {
    for (const line of lines) this.lines.append(line);
  }
  fill(count: number, length: number) {
    for (const _ of range(count)) this.lines.append('x'.repeat(length));
  }
  trim(before: number) {
    this.lines.trim(before);
  }
  clear() {
    this.ctx.clearState();
  }
}

const inRoom = (body: (self: Room) => unknown) => script((self) => body(self as Room));
const GAP = { code: 'LOG_GAP' };

async function begin(options: TestClusterOptions = {}) {
  const bed = await start({ grains: [Room], ...options });
  return { ...bed, room: bed.client.grain(Room, 'a'), logs: bed.client.follow(Room, 'a') };
}

describe('a follow', () => {
  test('gives the entries so far, or after a position, and then each new one', async () => {
    const { room, logs, cluster } = await begin();
    const early = read(logs.lines());
    await cluster.settle();
    await room.say('a', 'b');
    const local = (cluster.silos[0] as typeof cluster.client).follow(Room, 'a');
    const late = [read(local.lines()), read(logs.lines({ after: -1 }))];
    const [from1, from2] = [0, 1].map((after) => read(logs.lines({ after })));
    await cluster.advance('1d');
    await room.say('c');
    await cluster.settle();
    const all = [...['a', 'b', 'c'].entries()];
    for (const { seen } of [early, ...late]) expect(seen).toEqual(all);
    expect([from1?.seen, from2?.seen]).toEqual([all.slice(1), all.slice(2)]);
  });

  test('shows no entry that is then undone', async () => {
    const { room, logs, cluster } = await begin();
    const { reached, wait, open } = gate();
    const thrower = inRoom(async (self) => {
      self.say('saved');
      await self.ctx.save();
      self.say('undone');
      await wait();
      fail();
    });
    const failure = failureOf(room.run(thrower));
    await reached;
    const lines = logs.lines();
    expect(await nextOf(lines)).toEqual([0, 'saved']);
    open();
    await failure;
    await room.say('next');
    await cluster.settle();
    expect(await nextOf(lines)).toEqual([1, 'next']);
  });

  test('goes on through a move, a kill and a drain, with entries unread', async () => {
    const { room, logs, admin, cluster, otherSilo, killOwner } = await begin({ silos: 3 });
    const [slow, prompt] = [logs.lines(), read(logs.lines())];
    await room.fill(10, 1);
    await nextOf(slow);
    const upsets = [
      async () => admin.migrate(Room, 'a', await otherSilo(Room)),
      () => killOwner(Room),
      () =>
        cluster.addSilo().then(() => Promise.all(cluster.silos.slice(0, 2).map((it) => it.stop()))),
    ];
    for (const upset of upsets) await upset().then(() => room.fill(10, 1));
    for (const at of range(39)) expect((await nextOf(slow))[0]).toBe(at + 1);
    await until(() => prompt.seen.length >= 40);
    expect(prompt.seen.map(([position]) => position)).toEqual(range(40));
  });

  test('sends a reader that has stopped about a megabyte, and slows no other', async () => {
    const { room, logs, cluster } = await begin();
    const [stopped, prompt] = [logs.lines(), read(logs.lines())];
    await room.say('first');
    await nextOf(stopped);
    for (const _ of range(10)) await room.fill(50, 10_000);
    await cluster.settle();
    expect(prompt.seen).toHaveLength(501);
    // What it has not been sent is gone now, so what it then gets is all that it held.
    await room.trim(501);
    await cluster.settle();
    const { seen, ended } = read(stopped);
    expect(await ended).toMatchObject(GAP);
    expect(seen.length).toBeGreaterThan(100);
    expect(seen.length).toBeLessThan(140);
    expect(seen.map(([position]) => position - 1)).toEqual(range(seen.length));
  });

  test('starts at the first entry that is kept, and outlasts a trim behind it', async () => {
    const { room, logs, cluster } = await begin();
    await room.say('a', 'b', 'c');
    await room.trim(2);
    const { seen } = read(logs.lines());
    await cluster.settle();
    await room.run(inRoom((self) => self.trim(self.lines.append('d') + 1)));
    await room.say('e');
    await cluster.settle();
    expect(seen.join(' ')).toBe('2,c 3,d 4,e');
  });

  test('refuses a position that is trimmed, or that the log lacks', async () => {
    const { room, logs } = await begin();
    await room.say('a', 'b', 'c');
    await room.trim(2);
    for (const after of [-1, 0, 3])
      expect(await read(logs.lines({ after })).ended).toMatchObject(GAP);
    expect(await nextOf(logs.lines({ after: 1 }))).toEqual([2, 'c']);
  });

  test.for([
    ['clearState', 'there'],
    ['clearState', 'away'],
    ['delete', 'there'],
    ['delete', 'away'],
  ])('fails at a %s while its reader is %s', async ([how, where]) => {
    const { room, logs, admin, client, cluster } = await begin();
    await room.say('a', 'b');
    const lines = logs.lines();
    await nextOf(lines);
    // With an entry unread it does not subscribe again.
    if (where === 'away') await admin.deactivate(Room, 'a');
    await (how === 'delete' ? client.grains.delete(Room, 'a') : room.clear());
    await room.say('c', 'd', 'e');
    await cluster.settle();
    const { seen, ended } = read(lines);
    expect(await ended).toMatchObject({ ...GAP, message: expect.stringContaining('cleared') });
    expect(seen).toEqual([[1, 'b']]);
  });

  test('leaves nothing behind after a break or an abort', async () => {
    const { room, logs, client, admin, cluster } = await begin();
    const controller = new AbortController();
    await room.say('a', 'b');
    const lines = client.follow(Room, 'a', { signal: controller.signal }).lines();
    await nextOf(lines);
    for await (const _ of logs.lines()) break;
    controller.abort(new Error('Enough.'));
    await cluster.advance('1d');
    expect(await admin.locate(Room, 'a')).toBeUndefined();
    await expect(lines.next()).rejects.toThrow('Enough.');
  });

  test('passes the interceptors', async () => {
    const guard = (call: InterceptedCall, next: () => Promise<unknown>) =>
      call.method === 'lines' && call.headers.user !== 'ann' ? fail('Banned.') : next();
    const { room, client, logs } = await begin({ interceptors: [guard] });
    await room.say('a');
    await expect(logs.lines().next()).rejects.toThrow('Banned.');
    const allowed = client.follow(Room, 'a', { headers: { user: 'ann' } });
    expect(await nextOf(allowed.lines())).toEqual([0, 'a']);
  });

  test('refuses what is no log, and has its types from the class', async () => {
    const { client, logs } = await begin();
    const loose = client.follow<Record<string, StoredLog<unknown>>>('Room', 'a');
    for (const name of ['seats', 'items', 'say']) {
      await expect(loose[name]?.().next()).rejects.toThrow(/is not a StoredLog/);
    }
    await expect(loose.line?.().next()).rejects.toThrow(/Did you mean "lines"/);
    for (const after of [-2, 0.5, '1'])
      expect(() => logs.lines({ after } as never)).toThrow(/after/);
    expect(() => logs.lines({ from: 1 } as never)).toThrow(/no option "from"/);
    expectTypeOf<keyof typeof logs>().toEqualTypeOf<'lines'>();
    expectTypeOf(logs.lines).returns.toEqualTypeOf<
      AsyncIterableIterator<[position: number, value: string]>
    >();
  });
});

test('a watch reads collections as last saved, beside a writer', async () => {
  const { room, client } = await begin();
  await room.run(inRoom((self) => self.seats.set('ann', self.lines.append('saved'))));
  const { reached, wait, open } = gate();
  const writer = inRoom(async (self) => {
    self.seats.delete('ann');
    self.seats.set('bob', self.lines.append('unsaved'));
    await wait();
  });
  const writing = room.run(writer);
  await reached;
  const all = inRoom(async (self) => [
    await self.seats.get('ann'),
    await self.seats.list(),
    await self.lines.list(),
  ]);
  const watch = client.watch(Room, 'a').lookNow(all);
  expect(JSON.stringify(await nextOf(watch))).toBe('[0,[["ann",0]],[[0,"saved"]]]');
  open();
  await writing;
  expect(await nextOf(watch)).toMatchObject([undefined, [['bob', 1]], { length: 2 }]);
});

test('subscribers see a transaction only once it has committed', async () => {
  const { room, client, logs, cluster } = await begin();
  const length = inRoom((self) => self.lines.length);
  const [watched, followed] = [read(client.watch(Room, 'a').lookNow(length)), read(logs.lines())];
  await cluster.settle();
  for (const line of ['aborted', 'committed']) {
    await client
      .transaction(async (tx) => {
        for (const key of ['a', 'b']) await tx.grain(Room, key).say(line);
        if (line === 'aborted') fail();
      })
      .catch((error) => expect(error.message).toBe('On purpose.'));
    await cluster.settle();
  }
  expect([watched.seen, followed.seen]).toEqual([[0, 1], [[0, 'committed']]]);
  await client.transaction((tx) => tx.grain(Room, 'a').say('alone'));
  await cluster.settle();
  expect([watched.seen.at(-1), followed.seen.at(-1)]).toEqual([2, [1, 'alone']]);
  expect(await room.look(length)).toBe(2);
});

test('no follower sees a transaction that is aborted after its grain has prepared', async () => {
  const { client, cluster, admin } = await begin({ silos: 3 });
  const silos = [...cluster.silos];
  const keys = ['a', 'b', 'c'];
  for (const [at, key] of keys.entries()) {
    await client.grain(Room, key).add();
    await admin.migrate(Room, key, silos[at]?.id as string);
  }
  const followers = keys.map((key) => read(client.follow(Room, key).lines()));
  await cluster.settle();
  let attemptCount = 0;
  await client.transaction(
    async (tx) => {
      const isFirst = attemptCount++ === 0;
      for (const key of keys) await tx.grain(Room, key).say(isFirst ? 'aborted' : 'committed');
      if (isFirst) await cluster.kill(silos[1] as (typeof silos)[0]);
    },
    { idempotencyKey: 'k' },
  );
  await until(() => followers.every(({ seen }) => seen.length > 0));
  expect(followers.map(({ seen }) => seen)).toEqual(keys.map(() => [[0, 'committed']]));
});
