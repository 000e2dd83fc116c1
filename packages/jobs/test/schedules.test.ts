// Schedules made at run time, and overlap. Those that jobs declare are also in limits.test.ts.

import { expect, test } from 'vitest';
import { ConflictError, durable, job, NotFoundError, ValidationError } from 'windrow';
import { collect, positive, range, redeploy, setUp } from './support.js';

const cron = '0 * * * *';
const hour = (n: number) => new Date(Date.UTC(2027, 2, 13, n));
const report = job('Report', (_ctx, tenant: string) => tenant);
const declared = job('Declared', () => {}, { schedule: { cron } });

test('it outlasts restarts, a repeat changes nothing, and a change holds from then on', async () => {
  const { cluster, jobs } = await setUp({ jobs: [report], silos: 2 });
  const schedule = { cron, input: 'a', tags: { tenant: 'a' } };
  await jobs.schedules.set('for/a', report, schedule);
  await cluster.advance('90m');
  await redeploy(cluster);
  await jobs.schedules.set('for/a', 'Report', schedule);
  await cluster.advance('30m');
  await jobs.schedules.set('for/a', report, { ...schedule, cron: '0 */2 * * *', input: 'b' });
  await cluster.advance('2h');
  await jobs.schedules.delete('for/a');
  await jobs.schedules.delete('for/a');
  await cluster.advance('1d');
  const runs = await collect(jobs.list({ tags: { tenant: 'a' } }));
  expect(runs.map(({ id, result }) => [id, result])).toEqual(
    [4, 2, 1].map((n) => [`for/a@${hour(n).toISOString()}`, n === 4 ? 'b' : 'a']),
  );
  expect(await jobs.schedules.get('for/a')).toBeUndefined();
});

test('a pause outlasts a set and a deploy, and a resume goes on from now', async () => {
  const { cluster, jobs } = await setUp({ jobs: [report, declared] });
  const set = () => jobs.schedules.set('a', report, { cron, input: 'a', misfire: 'all' });
  await set();
  for (const id of ['a', 'Declared']) await jobs.schedules.pause(id);
  await set();
  await redeploy(cluster);
  await cluster.advance('3.5h');
  expect(await jobs.schedules.get('a')).toMatchObject({ paused: true, nextAt: undefined });
  for (const id of ['a', 'Declared']) await jobs.schedules.resume(id);
  await cluster.advance('1h');
  expect((await collect(jobs.list())).map(({ createdAt }) => createdAt)).toEqual([
    hour(4),
    hour(4),
  ]);
});

test.each([
  ['once', 1],
  ['skip', 0],
  ['all', 5],
] as const)(
  'when its job has a host again, misfire %s gives %i at once',
  async (misfire, count) => {
    const { cluster, jobs } = await setUp({ jobs: [report] });
    await jobs.schedules.set('a', report, { cron, input: 'a', misfire });
    await redeploy(cluster, { jobs: [] });
    await cluster.advance('5.5h');
    await jobs.schedules.set('a', report, { cron, input: 'a', misfire });
    await cluster.addSilo();
    await expect
      .poll(async () => (await jobs.schedules.get('a'))?.nextAt, { timeout: 20_000 })
      .toEqual(hour(6));
    await cluster.settle();
    expect(await collect(jobs.list())).toHaveLength(count);
  },
);

test.each([
  ['skip', [4, 1]],
  ['allow', [5, 4, 3, 2, 1]],
] as const)('with overlap %s, long runs start at hours %j', async (overlap, hours) => {
  const long = durable('Long', (ctx) => ctx.sleep('150m'), { schedule: { cron, overlap } });
  const { cluster, jobs } = await setUp({ jobs: [long] });
  await jobs.schedules.set('own', long, { cron, overlap });
  await cluster.advance('90m');
  await redeploy(cluster);
  await cluster.advance('4h');
  const runs = await collect(jobs.list());
  for (const id of ['Long', 'own']) {
    const own = runs.filter((run) => run.id.startsWith(id));
    expect(own.map(({ createdAt }) => createdAt)).toEqual(hours.map(hour));
  }
});

test('overlap skips the times at which a canceled run still compensates', async () => {
  const long = durable('Long', (ctx) => ctx.sleep('1d').finally(() => ctx.sleep('90m')));
  const { cluster, jobs } = await setUp({ jobs: [long] });
  await jobs.schedules.set('own', long, { cron, overlap: 'skip' });
  await cluster.advance('70m');
  await jobs.get(`own@${hour(1).toISOString()}`).cancel();
  await cluster.advance('2h');
  expect(await collect(jobs.list())).toMatchObject([
    { createdAt: hour(3), status: 'suspended' },
    { createdAt: hour(1), status: 'canceled' },
  ]);
});

test('they are listed by page with the declared ones, but not with those that a deploy removed', async () => {
  const gone = job('B', () => {}, { schedule: { cron } });
  const { cluster, jobs } = await setUp({ jobs: [report, declared, gone] });
  const ids = range(4).map((n) => `é${n}`);
  for (const id of ids) await jobs.schedules.set(id, report, { cron, input: id });
  await redeploy(cluster, { jobs: [report, declared, job('B', () => {})] });
  const first = await jobs.schedules.page({ limit: 3 });
  const last = await jobs.schedules.page({ limit: 2, cursor: first.cursor });
  expect([...first.schedules, ...last.schedules].map(({ id }) => id)).toEqual(['Declared', ...ids]);
  expect(last.cursor).toBeUndefined();
  expect((await collect(jobs.schedules.list())).slice(0, 2)).toMatchObject([
    { job: 'Declared', isDeclared: true, paused: false, nextAt: hour(1), overlap: 'allow' },
    { job: 'Report', isDeclared: false, cron, timeZone: 'UTC', misfire: 'once', input: 'é0' },
  ]);
});

test('mistakes are refused, and store nothing', async () => {
  const checked = job('Checked', () => {}, { input: positive(true) });
  const { schedules } = (await setUp({ jobs: [declared, checked] })).jobs;
  await expect(schedules.set('Declared', declared, { cron })).rejects.toThrow(ConflictError);
  await expect(schedules.delete('Declared')).rejects.toThrow(ConflictError);
  await expect(schedules.pause('a')).rejects.toThrow(NotFoundError);
  await expect(schedules.set('a', 'Unknown', { cron })).rejects.toThrow(NotFoundError);
  await expect(schedules.set('a', 'Checked', { cron, input: -1 })).rejects.toThrow(ValidationError);
  await expect(schedules.set('a', declared, { cron: 'often' })).rejects.toThrow(/cron/);
  const queued = { cron, overlap: 'queue' } as never;
  await expect(schedules.set('a', declared, queued)).rejects.toThrow(/'allow' or 'skip'/);
  await expect(schedules.set('a'.repeat(513), declared, { cron })).rejects.toThrow(/512 bytes/);
  await expect(schedules.page({ cursor: '!' })).rejects.toThrow(/"cursor"/);
  expect(await collect(schedules.list())).toHaveLength(1);
});
