import { expect, test } from 'vitest';
import { ConfigurationError, type ReminderSchedule, type Tick } from 'windrow';
import { Actor, fail, range, START, script, start } from './support.js';

const set = (schedule: ReminderSchedule, name = 'r') =>
  script(({ ctx }) => ctx.reminders.set(name, schedule));
const at = (seconds: number) => new Date(+START + seconds * 1_000);
const secondsOf = (time: Date) => (+time - +START) / 1_000;

async function startRecording(options: Parameters<typeof start>[0] = {}) {
  const ticks: Tick[] = [];
  const started = await start({
    ...options,
    onReminder(self, name, tick) {
      ticks.push(tick);
      return options.onReminder?.(self, name, tick);
    },
  });
  return { ...started, ticks };
}

test.each<[ReminderSchedule, number[]]>([
  [{ after: '10s' }, [10]],
  [{ at: at(20) }, [20]],
  [{ at: at(-5) }, [0]],
  [{ every: '25s' }, [25, 50]],
  [{ after: 0, every: '25s' }, [0, 25, 50]],
  [{ at: at(5), every: '30s' }, [5, 35]],
  [{ cron: '*/20 * * * * *' }, [20, 40, 60]],
])('%j ticks at %j', async (schedule, seconds) => {
  const { actor, cluster, ticks } = await startRecording({ collectAfter: '1s' });
  await actor.run(set(schedule));
  await cluster.advance('1m');
  expect(ticks.map((tick) => secondsOf(tick.firedAt))).toEqual(seconds);
});

test('set, get, list and delete are synchronous, and setting again replaces', async () => {
  const { actor, cluster, ticks } = await startRecording();
  const schedule = { after: '2s', data: new Map([['n', 1n]]) };
  await actor.run(set({ after: '1s' }));
  const seen = await actor.run(
    script(({ ctx: { reminders } }) => {
      reminders.set('r', schedule);
      reminders.set('gone', { after: 0 });
      return [
        reminders.delete('gone'),
        reminders.get('gone'),
        reminders.get('r'),
        reminders.list(),
      ];
    }),
  );
  const reminder = { name: 'r', schedule, nextAt: at(2) };
  expect(seen).toEqual([true, undefined, reminder, [reminder]]);
  await cluster.advance('1m');
  expect(ticks).toEqual([
    { dueAt: at(2), firedAt: at(2), missed: 0, attempt: 1, data: schedule.data },
  ]);
  expect(await actor.look(script(({ ctx }) => ctx.reminders.list()))).toEqual([]);
});

test('the shortest period is 100 ms', async () => {
  const { actor } = await start();
  await actor.run(set({ every: 100 }));
  await expect(actor.run(set({ every: 99 }))).rejects.toThrow(ConfigurationError);
});

test('ticks count as activity', async () => {
  const { actor, cluster } = await start();
  await actor.run(set({ every: '14m' }));
  const before = await actor.who();
  await cluster.advance('2h');
  expect(await actor.who()).toBe(before);
});

test('after every silo was down one tick comes unprompted, and then the usual pace', async () => {
  const { actor, cluster, ticks } = await startRecording();
  await actor.run(set({ every: 200 }));
  await cluster.kill(cluster.silos[0]);
  await cluster.advance(10_100);
  await cluster.addSilo();
  await cluster.advance(300);
  expect(ticks.map(({ dueAt, missed }) => [secondsOf(dueAt), missed])).toEqual([
    [10, 49],
    [10.2, 0],
    [10.4, 0],
  ]);
});

test('a throwing tick is undone, and retried with backoff until the next is due', async () => {
  const { actor, cluster, ticks, stored } = await startRecording({
    onReminder(self, _name, { dueAt }) {
      self.add();
      self.ctx.send(Actor, 'b').add();
      if (secondsOf(dueAt) > 10) return;
      self.ctx.reminders.delete('r');
      self.ctx.background('undone', () => self.add(100));
      fail();
    },
  });
  await actor.run(set({ every: '10s' }));
  await cluster.advance('25s');
  const seconds = ticks.map(({ firedAt }) => secondsOf(firedAt));
  expect(seconds).toEqual([10, 10.25, 10.75, 11.75, 13.75, 17.75, 20]);
  expect(ticks.map(({ attempt }) => attempt)).toEqual([1, 2, 3, 4, 5, 6, 1]);
  expect([(await stored())?.count, (await stored(Actor, 'b'))?.count]).toEqual([1, 1]);
});

test('a one-shot that keeps throwing becomes a dead letter, which can be redriven', async () => {
  const { actor, admin, cluster, ticks, stored } = await startRecording({
    onReminder: (self, _name, { data }) => (ticks.length <= 10 ? fail() : self.push(data)),
  });
  await actor.run(set({ after: 0, data: 'kept' }));
  await cluster.advance('1d');
  const [letter] = await admin.deadLetters();
  expect([ticks.length, letter?.method]).toEqual([10, 'onReminder']);
  expect(letter?.args).toEqual(['r', START, { after: 0, data: 'kept' }]);
  await admin.redrive(letter?.id as string);
  await cluster.settle();
  expect((await stored())?.items).toEqual(['kept']);
});

test('a failing reminder counts its attempts over its due times, until a tick succeeds', async () => {
  let isBroken = true;
  const { actor, admin, cluster, ticks } = await startRecording({
    onReminder: () => isBroken && fail(`Tick ${ticks.length}.`),
  });
  await actor.run(set({ every: '10s' }));
  await cluster.advance('35s');
  await admin.deactivate(Actor, 'a');
  const failure = { attempts: 17, error: { name: 'Error', message: 'Tick 17.' } };
  expect((await admin.reminders()).items).toMatchObject([{ failure }]);
  isBroken = false;
  await cluster.advance('10s');
  expect((await admin.inspect(Actor, 'a')).reminders).toMatchObject([{ failure: undefined }]);
});

test('pages of reminders are in due order, whichever grains have them and whoever pages', async () => {
  const { admin, client, cluster } = await start({ silos: 2 });
  const all: [seconds: number, key: string, name: string][] = [];
  for (const grain of range(30)) {
    // A keyed call gives its grain a wake time that may come before any of its reminders.
    const options = grain % 4 === 0 ? { idempotencyKey: 'k' } : {};
    const own = range(grain === 7 ? 90 : grain % 5).map((n) => {
      const seconds = 40_000 * (1 + ((grain * 7 + n * n * 3) % 11));
      all.push([seconds, `g${grain + 10}`, `r${n + 10}`]);
      return set({ at: at(seconds) }, `r${n + 10}`);
    });
    for (const each of own) await client.grain(Actor, `g${grain + 10}`).run(each);
    await client.grain(Actor, `g${grain + 10}`, options).add();
  }
  all.sort((a, b) => a[0] - b[0] || `${a}`.localeCompare(`${b}`));
  for (const admins of [[admin], cluster.silos.map((silo) => silo.admin)]) {
    for (const limit of [1, 7, all.length]) {
      const listed: unknown[] = [];
      let cursor: string | undefined;
      for (let turn = 0; turn === 0 || cursor !== undefined; turn++) {
        const page = await admins[turn % admins.length]?.reminders({ limit, cursor });
        expect(page?.items).toHaveLength(Math.min(limit, all.length - listed.length));
        for (const { nextAt, key, name } of page?.items ?? [])
          listed.push([secondsOf(nextAt), key, name]);
        cursor = page?.cursor;
      }
      expect(listed).toEqual(all);
    }
  }
});

test('a page of reminders is short, and the next goes on, where very many other grains wake', async () => {
  const { actor, admin, client } = await start();
  await actor.run(set({ after: '1s' }, 'early'));
  await actor.run(set({ after: '1000d' }, 'late'));
  const options = { idempotencyKey: 'k' };
  await Promise.all(range(11_000).map((key) => client.grain(Actor, `${key}`, options).add()));
  const first = await admin.reminders();
  const last = await admin.reminders({ cursor: first.cursor });
  expect([first, last]).toMatchObject([
    { items: [{ name: 'early' }] },
    { items: [{ name: 'late' }], cursor: undefined },
  ]);
});

test('what a handler does to its own reminder stands, also before a save()', async () => {
  const { actor, cluster, ticks } = await startRecording({
    async onReminder(self) {
      if (self.add() < 3) self.ctx.reminders.set('r', { after: '7s', every: '1s' });
      else self.ctx.reminders.delete('r');
      if (self.count === 2) await self.ctx.save();
    },
  });
  await actor.run(set({ after: '1s' }));
  await cluster.advance('1m');
  expect(ticks.map(({ dueAt }) => secondsOf(dueAt))).toEqual([1, 8, 15]);
});

test('each tick of 500 reminders takes effect once while silos join, leave and die', async () => {
  const { client, cluster } = await start({ silos: 3, onReminder: (self) => self.add() });
  const actors = range(500).map((key) => client.grain(Actor, `${key}`));
  await Promise.all(actors.map((actor) => actor.run(set({ every: '1s' }))));
  for (const round of range(4)) {
    const advanced = cluster.advance('1s');
    await (round % 2 ? cluster.silos[0]?.stop() : cluster.kill(cluster.silos[0]));
    await Promise.all([advanced, cluster.addSilo()]);
    await cluster.settle();
  }
  const states = await Promise.all(actors.map((actor) => actor.read()));
  expect(new Set(states.map(({ count }) => count))).toEqual(new Set([4]));
});

test('20,000 overdue reminders all fire, and calls are served meanwhile', async () => {
  const { client, cluster, ticks } = await startRecording();
  const remind = set({ after: '1s' });
  await Promise.all(range(20_000).map((key) => client.grain(Actor, `${key}`).run(remind)));
  await cluster.kill(cluster.silos[0]);
  await cluster.advance('1h');
  await cluster.addSilo();
  await expect.poll(() => ticks.length, { interval: 1 }).toBeGreaterThan(0);
  await client.grain(Actor, 'a').add();
  expect(ticks.length).toBeLessThan(20_000);
  await expect.poll(() => ticks.length, { timeout: 30_000 }).toBe(20_000);
});

test.each([
  ['2027-03-13T12:00Z', '30 2 * * *', ['2027-03-14T07', '2027-03-15T06']],
  ['2027-11-06T12:00Z', '30 1 * * *', ['2027-11-07T05', '2027-11-08T06']],
])('from %s, "%s" in New York ticks once a day', async (now, cron, hours) => {
  const { actor, cluster, ticks } = await startRecording({ now: new Date(now) });
  await actor.run(set({ cron, timeZone: 'America/New_York' }));
  await cluster.advance('2d');
  expect(ticks.map(({ firedAt }) => firedAt.toISOString().slice(0, 13))).toEqual(hours);
});

test('a reminder that onActivate sets each time keeps the tick that woke the grain', async () => {
  const { actor, cluster, ticks } = await startRecording({
    onActivate: ({ ctx }) => ctx.reminders.set('r', { every: '1h' }),
  });
  await actor.read();
  await cluster.advance('3h');
  expect(ticks.map(({ dueAt }) => secondsOf(dueAt))).toEqual([3_600, 7_200, 10_800]);
});

test('a schedule that onActivate sets again goes on, and another replaces it', async () => {
  let schedule: ReminderSchedule = { every: '30d', data: { a: 1, b: 2 } };
  const { actor, cluster, ticks } = await startRecording({
    onActivate: ({ ctx }) => ctx.reminders.set('r', schedule),
  });
  for (const week of range(10)) {
    if (week === 3) schedule = { data: { b: 2, a: 1 }, every: '30d' };
    if (week === 9) schedule = { every: '5d' };
    await actor.read();
    await cluster.advance('7d');
  }
  expect(ticks.map(({ dueAt }) => secondsOf(dueAt) / 86_400)).toEqual([30, 60, 68]);
});

test('reminders past the size limit are refused where they are set', async () => {
  const { actor } = await start({ limits: { messageBytes: 4_096 } });
  const data = 'x'.repeat(1_500);
  for (const name of ['a', 'b', 'b']) await actor.run(set({ after: '1h', data }, name));
  await expect(actor.run(set({ after: '1h', data }, 'c'))).rejects.toThrow('limits.messageBytes');
  await actor.run(script(({ ctx }) => ctx.reminders.delete('a')));
  await actor.run(set({ after: '1h', data }, 'c'));
});

test('a grain that is loaded ahead of its tick waits for it, and is collected after', async () => {
  let activations = 0;
  const onActivate = () => void activations++;
  const { actor, cluster, ticks } = await startRecording({ collectAfter: '100ms', onActivate });
  await actor.run(set({ after: '10s' }));
  await cluster.advance('9500ms');
  await expect.poll(() => activations, { timeout: 10_000 }).toBe(2);
  await cluster.advance('1s');
  expect([ticks.length, activations]).toEqual([1, 2]);
  expect(await cluster.client.admin.locate(Actor, 'a')).toBeUndefined();
});
