import { expect, test } from 'vitest';
import { CallTimeoutError, StreamClosedError } from 'windrow';
import { Actor, aborted, fail, failureOf, gate, script, start } from './support.js';

const counting = script(async function* (self) {
  try {
    for (;;) yield self.add();
  } finally {
    self.push(`closed, aborted: ${self.ctx.signal.aborted}`);
  }
});

test('each item is a durable turn that the caller asks for, and leaving runs finally', async () => {
  const { actor, stored } = await start();
  const seen: unknown[] = [];
  for await (const item of actor.stream(counting)) {
    seen.push([item, (await stored())?.count, await actor.add(10)]);
    if (seen.length === 2) break;
  }
  expect(seen).toEqual([
    [1, 1, 11],
    [12, 12, 22],
  ]);
  expect(await stored()).toEqual({ count: 22, items: ['closed, aborted: true'] });
});

test('a stream carries undefined, ends, and passes on an error or a bad item', async () => {
  const { actor } = await start();
  const of = (last: () => unknown) =>
    actor.stream(
      script(async function* () {
        yield undefined;
        yield last();
      }),
    );
  const items = [];
  for await (const item of of(() => 1n)) items.push(item);
  expect(items).toEqual([undefined, 1n]);
  for (const [last, message] of [
    [fail, 'On purpose.'],
    [Symbol, 'cannot be copied'],
  ] as const) {
    const stream = of(last);
    await stream.next();
    await expect(stream.next()).rejects.toThrow(message);
    expect((await stream.next()).done).toBe(true);
  }
});

test('the timeout covers opening, and not the wait for an item', async () => {
  const { actor, actorWith } = await start();
  const [item, blocker] = [gate(), gate()];
  await actor.read();
  const slow = script(async function* () {
    yield await item.wait().then(() => 'late');
  });
  const next = actorWith({ timeout: 500 }).subscribe(slow).next();
  await item.reached;
  const blocked = actor.run(script(blocker.wait));
  await expect(actorWith({ timeout: 550 }).stream(slow).next()).rejects.toThrow(CallTimeoutError);
  blocker.open();
  await blocked;
  item.open();
  expect((await next).value).toBe('late');
});

test.each(['return', 'abort', 'crash'])('a waiting subscriber leaves by %s', async (way) => {
  const { cluster, admin } = await start({ silos: 2 });
  const [host, caller] = cluster.silos;
  await admin.migrate(Actor, 'a', host?.id as string);
  const [waiting, ended, controller] = [gate(), gate(), new AbortController()];
  const stream = caller?.grain(Actor, 'a', { signal: controller.signal }).subscribe(
    script(async function* ({ ctx }) {
      try {
        waiting.open();
        yield await aborted(ctx.signal);
      } finally {
        ended.open();
      }
    }),
  );
  const next = stream?.next().catch(() => 'rejected');
  await waiting.wait();
  if (way === 'return') await stream?.return?.();
  else if (way === 'abort') controller.abort();
  else await cluster.kill(caller);
  await ended.wait();
  expect(await next).toEqual(way === 'return' ? { done: true } : 'rejected');
  await cluster.advance('16m');
  expect(await admin.locate(Actor, 'a')).toBeUndefined();
});

test('an open stream prevents collection, and ends when its grain moves or dies', async () => {
  const { actor, admin, cluster, otherSilo, killOwner } = await start({ silos: 2 });
  const between = actor.stream(counting);
  await between.next();
  await cluster.advance('1d');
  expect((await between.next()).value).toBe(2);
  const { wait, reached } = gate();
  const deaf = script(async function* () {
    yield await wait();
  });
  const waiting = failureOf(actor.subscribe(deaf).next());
  await reached;
  await admin.migrate(Actor, 'a', await otherSilo());
  expect(await waiting).toBeInstanceOf(StreamClosedError);
  await expect(between.next()).rejects.toThrow(StreamClosedError);
  const again = actor.stream(counting);
  await again.next();
  await killOwner();
  await expect(again.next()).rejects.toThrow(StreamClosedError);
});
