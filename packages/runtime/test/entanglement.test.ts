// Overlapping turns whose changes cancel, so that the state looks as if neither had made one.

import { expect, test } from 'vitest';
import { type Actor, fail, failureOf, gate, Reentrant, script, start } from './support.js';

/** A turn that stops, makes its change, and stops again. */
function change(amount: number, end: () => unknown = () => undefined) {
  const [before, after] = [gate(), gate()];
  async function body(self: Actor) {
    await before.wait();
    self.add(amount);
    await after.wait();
    return end();
  }
  function make() {
    before.open();
    return after.reached;
  }
  return { body, begun: before.reached, make, end: after.open };
}

test.each([
  ['after', ['deposit', 'withdrawal']],
  ['before', ['withdrawal', 'deposit']],
] as const)('a keyed call that cancels a change made %s it is not lost', async (_, order) => {
  const { client, cluster, stored, killOwner } = await start({ silos: 2 });
  const turns = { deposit: change(10), withdrawal: change(-10) };
  const calls = Object.entries(turns).map(([idempotencyKey, { body }]) =>
    client.grain(Reentrant, 'a', { idempotencyKey }).run(script(body)),
  );
  await Promise.all([turns.deposit.begun, turns.withdrawal.begun]);
  for (const name of order) await turns[name].make();
  turns.withdrawal.end();
  await client.grain(Reentrant, 'b').add();
  const killed = killOwner(Reentrant);
  await expect.poll(() => cluster.silos.length).toBe(1);
  turns.deposit.end();
  await Promise.all([killed, ...calls]);
  expect((await stored(Reentrant))?.count ?? 0).toBe(0);
});

test("an interleaving call that cancels a running turn's change is committed", async () => {
  const { actor, stored } = await start();
  const [exclusive, interleaving] = [change(10), change(-10)];
  const first = actor.run(script((self) => self.add(5) && exclusive.body(self)));
  const second = actor.runNow(script(interleaving.body));
  await interleaving.begun;
  await exclusive.make();
  await interleaving.make();
  interleaving.end();
  await second;
  expect(await stored()).toMatchObject({ count: 5 });
  exclusive.end();
  await first;
});

test('undoing a tick does not keep its part of changes that cancel', async () => {
  const [call, tick] = [change(10), change(-10, fail)];
  const { reentrant } = await start({
    onReminder: (self, _name, { attempt }) => attempt === 1 && tick.body(self),
  });
  const deposit = failureOf(reentrant.run(script(call.body)));
  await reentrant.run(script(({ ctx }) => ctx.reminders.set('once', { after: 0 })));
  await tick.begun;
  await call.make();
  await tick.make();
  tick.end();
  await reentrant.echo(1);
  call.end();
  expect((await deposit).code).toBe('OUTCOME_UNKNOWN');
});

test.each(['has ended', 'still runs'])(
  'undoing a tick does not erase a later call that cancels it and %s',
  async (when) => {
    const [tick, rest] = [change(10, fail), gate()];
    const { reentrant } = await start({
      onReminder: (self, _name, { attempt }) => attempt === 1 && tick.body(self),
    });
    await reentrant.run(script(({ ctx }) => ctx.reminders.set('once', { after: 0 })));
    await tick.make();
    const withdrawal = failureOf(
      reentrant.run(
        script((self) => {
          self.add(-10);
          tick.end();
          return when === 'still runs' && rest.wait();
        }),
      ),
    );
    await reentrant.echo(1).catch(() => {});
    await reentrant.echo(2);
    rest.open();
    expect((await withdrawal).code).toBe('OUTCOME_UNKNOWN');
  },
);

test('a turn that puts back its own change is answered beside a keyed call', async () => {
  const { actor, actorWith } = await start();
  const keyed = gate();
  const call = actorWith({ idempotencyKey: 'k' }).run(script((self) => self.add() && keyed.wait()));
  await keyed.reached;
  const putBack = script(async (self) => {
    for (const amount of [5, -5]) await Promise.resolve(self.add(amount));
    return self.count;
  });
  expect(await actor.runNow(putBack)).toBe(1);
  keyed.open();
  await call;
});
