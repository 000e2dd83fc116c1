import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pino } from 'pino';
import {
  afterAll,
  afterEach,
  beforeAll,
  beforeEach,
  expect,
  onTestFinished,
  test,
  vi,
} from 'vitest';
import * as api from 'windrow';
import { TestCluster } from 'windrow/testing';
import * as start from '../../packages/windrow/src/start.js';
import { Account, approval, double, failOnce } from '../apps/cli-app.js';
import { FROM_SOURCE, scratchFolder, spawnWindrow, windrow } from '../support/cli.js';
import { startRedis, type TestRedis } from '../support/redis.js';

const notes = api.durable('Notes', async function* (ctx) {
  const all: string[] = [];
  ctx.onQuery('note', (at: number) => all[at]);
  while (all.length < 2) {
    all.push(await ctx.waitFor<string>('note'));
    yield all.at(-1);
  }
  return all.join('');
});

/** Fails with its child. From `'top'` that child is a grandchild, under a run that succeeds. */
const order = api.durable('Order', async (ctx, step?: 'top' | 'middle'): Promise<string> => {
  if (step === 'middle') return (await ctx.trigger(failOnce)).id;
  return step ? ctx.get(await ctx.run('Order', 'middle')).result() : ctx.run(failOnce);
});

let redis: TestRedis;
let silo: api.Silo;
let cluster = '';

beforeAll(async () => {
  redis = await startRedis();
});
afterAll(() => redis.stop());

beforeEach(async ({ task }) => {
  cluster = task.id;
  vi.stubEnv('WINDROW_STORE', redis.url);
  vi.stubEnv('WINDROW_CLUSTER', cluster);
  const logger = pino({ level: 'info' }, { write: () => {} });
  silo = await api.startSilo({
    cluster,
    logger,
    grains: [Account],
    jobs: [double, failOnce, approval, notes, order],
  });
});
afterEach(async () => {
  vi.unstubAllEnvs();
  await silo.stop();
});

async function json(...args: string[]) {
  const { code, out, err } = await windrow(...args, '--json');
  expect({ code, err }).toEqual({ code: 0, err: '' });
  return JSON.parse(out);
}

async function suspended(id: string) {
  const run = await silo.jobs.trigger(approval, undefined, { id });
  for await (const event of run.watch()) {
    if (event.type === 'status' && event.status === 'suspended') break;
  }
  return run;
}

test('silos lists the cluster', async () => {
  expect((await json('silos')).items).toMatchObject([{ id: silo.id, grains: ['Account'] }]);
  const [heading, row] = (await windrow('silos')).out.split('\n');
  expect(row?.slice(heading?.indexOf('STATUS'))).toMatch(/^active /);
});

test('call prints results, streams and values that JSON lacks', async () => {
  expect(await windrow('call', 'Account', 'a', 'deposit', '-5')).toEqual({
    code: 0,
    out: '-5\n',
    err: '',
  });
  expect((await windrow('call', 'Account', 'a', 'count', '3')).out).toBe('1\n2\n3\n');
  expect(await json('call', 'Account', 'a', 'exotic')).toEqual({
    at: '1970-01-01T00:00:00.000Z',
    big: '12n',
    map: { $map: [['a', 1]] },
    absent: null,
  });
  const keyed = ['call', 'Account', 'b', 'deposit', '2', '--idempotency-key', 'k'];
  expect([await json(...keyed), await json(...keyed)]).toEqual([2, 2]);

  const file = join(scratchFolder(), 'input.json');
  writeFileSync(file, '\ufeff{"name":\r\n"café"}\r\n');
  expect(await json('call', 'Account', 'a', 'echo', `@${file}`)).toEqual({ name: 'café' });
});

test.each([
  [['call', 'Account', 'a', 'fail', '"no funds"'], 1, 'RangeError: no funds'],
  [['run', 'FailOnce'], 1, 'card declined'],
  [['call', 'Account', '', 'deposit', '1'], 2, 'key'],
  [['call', 'Acount', 'a', 'deposit', '1'], 3, '"Account"'],
  [['call', 'Account', 'a', 'depsit', '1'], 3, '"deposit"'],
  [['call', 'Account', 'a', 'toString'], 3, 'toString'],
  [['run', 'Duoble'], 3, '"Double"'],
  [['runs', '--job', 'Duoble'], 3, '"Double"'],
  [['runs', 'show', 'nothing'], 3, 'nothing'],
  [['runs', 'cancel', 'nothing'], 3, 'nothing'],
  [['dead-letters', 'redrive', 'nothing'], 3, 'nothing'],
  [['run', 'Approval', '--id', 'slow', '--timeout', '1ms'], 4, 'runs show slow'],
])('%j exits with %i', async (args, code, text) => {
  const outcome = await windrow(...args);
  expect(outcome.err).toMatch(/^windrow: [^\n]+\n$/);
  expect(outcome).toEqual({ code, out: '', err: expect.stringContaining(text) });
});

test('run keeps progress off standard output', async () => {
  expect(await windrow('run', 'Double', '21')).toEqual({ code: 0, out: '42\n', err: '' });
  const { out, err } = await windrow('run', 'Double', '4', '--progress');
  expect(out).toBe('8\n');
  expect(err).toContain('half \\u001b[2J way');
  expect(err).toContain('succeeded');
});

test('Ctrl-C stops the wait, and leaves the run alone', async () => {
  const env = { WINDROW_STORE: redis.url, WINDROW_CLUSTER: cluster };
  const waiting = spawnWindrow(['run', 'Approval', '-', '--id', 'kept'], { env, input: '[1]\n' });
  await vi.waitUntil(async () => (await silo.jobs.counts()).Approval?.suspended, 30_000);
  waiting.kill('SIGINT');
  expect(await waiting.ended).toMatchObject({
    code: 130,
    err: expect.stringContaining('runs show kept'),
  });
  expect(await silo.jobs.get('kept').info()).toMatchObject({ status: 'suspended', input: [1] });
});

test('an endless stream ends when its reader has had enough', async () => {
  const env = { WINDROW_STORE: redis.url, WINDROW_CLUSTER: cluster };
  const command = ['sh', '-c', '"$@" | head -n 2', 'sh', ...FROM_SOURCE];
  const piped = spawnWindrow(['call', 'Account', 'a', 'count', '1e15'], { env, command });
  expect(await piped.ended).toEqual({ code: 0, out: '1\n2\n', err: '' });
});

test('runs show says what a run waits for, and send ends the wait', async () => {
  const run = await suspended('order-1');
  expect((await windrow('runs', 'show', 'order-1')).out).toMatch(/Waiting for +waitFor approved/);
  expect((await windrow('runs', 'send', 'order-1', 'approved', '{"by":7}')).code).toBe(0);
  expect(await run.result()).toEqual({ by: 7 });
  const shown = await json('runs', 'show', 'order-1', '--history');
  expect(shown).toMatchObject({ status: 'succeeded', result: { by: 7 } });
  expect(shown.history.at(-1).type).toBe('ended');
  expect((await windrow('runs', 'show', 'order-1', '--history')).out).toMatch(
    /step +\d +waitFor approved/,
  );
});

test('runs send, query, stream, fork and delete talk to one run', async () => {
  const run = await silo.jobs.trigger(notes, undefined, { id: 'notes' });
  for (const text of ['"a"', '"a"', '"b"'])
    await json('runs', 'send', 'notes', 'note', text, '--idempotency-key', text);
  expect(await run.result()).toBe('ab');
  expect(await json('runs', 'query', 'notes')).toEqual(['note']);
  expect(await json('runs', 'query', 'notes', 'note', '1')).toBe('b');
  expect(await json('runs', 'stream', 'notes', '--after', '0')).toEqual([1, 'b']);
  const { newId } = await json('runs', 'fork', 'notes', '2');
  expect((await windrow('runs', 'show', newId)).out).toContain('a fork from index 2 of notes');
  expect((await windrow('runs', 'fork', 'notes', 'two')).err).toContain('The index');
  expect(await json('runs', 'delete', 'notes')).toMatchObject({ outcome: 'deleted' });
  expect((await windrow('runs', 'show', 'notes')).err).toContain('was deleted');
  await silo.jobs.get(newId).cancel({ force: true });
});

test("users' text cannot steer the terminal, and survives --json", async () => {
  const text = 'a\u001b]0;x\u0007\r\u009b2J\u202e\nb';
  await suspended(text);
  await silo.grain(Account, text).remind('due');
  const commands = [
    ['runs'],
    ['runs', 'show', text],
    ['reminders'],
    ['call', 'Account', 'a', 'echo', JSON.stringify(text)],
    ['call', 'Account', 'a', 'fail', JSON.stringify(text)],
    ['runs', 'cancel', text],
  ];
  for (const args of commands.flatMap((each) => [each, [...each, '--json']])) {
    const { out, err } = await windrow(...args);
    expect(out + err).toContain('\\u001b]0;x');
    expect((out + err).replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u);
  }
  expect((await json('runs')).items[0].id).toBe(text);
});

test('a list reads one page from the store, however many runs there are', async () => {
  const bytesSent = async () =>
    Number(/total_net_output_bytes:(\d+)/.exec(await redis.command<string>('INFO', 'stats'))?.[1]);
  await silo.jobs.runBatch(
    double,
    Array.from({ length: 2_000 }, (_, i) => i),
  );
  await silo.stop();
  const cost = async (limit: string) => {
    const before = await bytesSent();
    expect((await json('runs', '--limit', limit)).items).toHaveLength(Number(limit));
    return (await bytesSent()) - before;
  };
  expect((await cost('10')) * 8).toBeLessThan(await cost('1000'));

  const first = await json('runs', '--limit', '1000');
  const second = await json('runs', '--limit', '1000', '--cursor', first.cursor);
  expect(new Set([...first.items, ...second.items].map((run) => run.input)).size).toBe(2_000);
  expect(second.cursor).toBeNull();
});

test('a filter acts only with --yes, and only within --max', async () => {
  const runs = await Promise.all(['a', 'b', 'c'].map(suspended));
  const cancel = ['runs', 'cancel', '--job', 'Approval'];
  expect(await windrow(...cancel)).toMatchObject({
    code: 2,
    err: expect.stringContaining('--yes to cancel 3 runs'),
  });
  expect(await windrow(...cancel, '--yes', '--max', '2')).toMatchObject({ code: 2, out: '' });
  for (const run of runs) expect((await run.info()).isCancelRequested).toBe(false);
  expect((await windrow(...cancel, '--yes')).code).toBe(0);
  for (const run of runs) await expect(run.result()).rejects.toMatchObject({ status: 'canceled' });
});

test('rerun by filter leaves runs that succeeded alone, and resume finishes a failed one', async () => {
  await silo.jobs.run(double, 1);
  await silo.jobs.run(failOnce, undefined, { id: 'pay' }).catch(() => {});
  const rerun = await json('runs', 'rerun', '--from', '1h', '--yes');
  expect(rerun).toMatchObject({ id: 'pay', outcome: 'rerun' });
  expect((await silo.jobs.get(rerun.newId).info()).job).toBe('FailOnce');

  expect((await windrow('runs', 'resume', 'pay')).err).toContain('has been rerun');

  await silo.jobs.run(failOnce, undefined, { id: 'bill' }).catch(() => {});
  const mixed = await windrow('runs', 'resume', 'nothing', 'bill');
  expect(mixed).toMatchObject({ code: 3, out: 'bill resumed\n' });
  expect(mixed.err).toContain('Only 1 of 2');
  expect(await silo.jobs.get('bill').result()).toBe('paid');
});

test('rerun by filter starts each family once, also when it is repeated', async () => {
  const tags = { tenant: 'a' };
  await silo.jobs.run(order, undefined, { id: 'near', tags }).catch(() => {});
  await silo.jobs.run(order, 'top', { id: 'far', tags }).catch(() => {});
  const rerun = ['runs', 'rerun', '--tag', 'tenant=a', '--to', new Date().toISOString(), '--yes'];
  await expect.poll(Date.now).toBeGreaterThan(Date.parse(rerun[5]));
  const outcomes = async () => {
    const lines = (await windrow(...rerun)).out.trim().split('\n');
    return lines.map((line) => line.match(/^\w+ rerun|part of "\w+"|has the rerun/)?.[0]).sort();
  };
  const parts = ['part of "far"', 'part of "near"'];
  expect(await outcomes()).toEqual(['far rerun', 'near rerun', ...parts]);
  expect(await outcomes()).toEqual(['has the rerun', 'has the rerun', ...parts]);
  expect((await windrow('runs', 'rerun', 'near')).out).toMatch(/^near rerun/);
});

test('resume by filter passes over what it cannot resume, and says why', async () => {
  const expiresAt = Date.now() + 1000;
  await silo.jobs.run(failOnce, undefined, { id: 'late', expiresAt }).catch(() => {});
  await silo.jobs.run(failOnce, undefined, { id: 'pay' }).catch(() => {});
  await expect.poll(Date.now, { timeout: 5000 }).toBeGreaterThan(expiresAt);
  const { code, out } = await windrow('runs', 'resume', '--from', '1h', '--yes');
  expect([code, ...out.trim().split('\n').sort()]).toEqual([
    0,
    expect.stringMatching(/^late passed over .*expiresAt/),
    'pay resumed',
  ]);
});

test('reminders pages by due time', async () => {
  for (const key of ['a', 'b', 'c']) await silo.grain(Account, key).remind('due');
  const first = await json('reminders', '--limit', '2');
  const second = await json('reminders', '--limit', '2', '--cursor', first.cursor);
  expect([...first.items, ...second.items].map(({ key }) => key).sort()).toEqual(['a', 'b', 'c']);
});

test('dead letters are listed, redriven and discarded', async () => {
  // Ten attempts take minutes, so this cluster is on virtual time.
  const virtual = await TestCluster.start({ grains: [Account], logger: pino({ level: 'silent' }) });
  const client = { ...virtual.client, close: async () => {} };
  const connect = vi.spyOn(start, 'openClient').mockResolvedValue(client);
  onTestFinished(async () => {
    connect.mockRestore();
    await virtual.stop();
  });
  const nextLetter = async () => {
    await virtual.advance('1h');
    return (await json('dead-letters')).items[0].id;
  };
  await client.grain(Account, 'a').sendBadly('b');
  const id = await nextLetter();
  expect((await windrow('dead-letters')).out).toMatch(/Account +b +refuse +Error: closed/);
  expect((await windrow('dead-letters', 'redrive', id)).out).toBe(`${id} redriven\n`);
  expect((await json('dead-letters')).items).toEqual([]);
  expect((await windrow('dead-letters', 'discard', await nextLetter())).code).toBe(0);
  await virtual.advance('1h');
  expect(await windrow('dead-letters')).toEqual({ code: 0, out: '', err: 'No dead letters.\n' });
});

test('runs are tagged, debounced, found by tags and started early', async () => {
  const later = ['--debounce', 'k', '--debounce-for', '1h', '--tag', 'tenant=a=b,c', '--tag', 'x='];
  const id = await json('run', 'Double', '1', '--detach', ...later);
  expect(await json('run', 'Double', '2', '--detach', ...later)).toBe(id);
  await json('run', 'Double', '3', '--tag', 'x=');
  const filter = ['--tag', 'x=', '--tag', 'tenant=a=b,c'];
  expect((await json('runs', ...filter)).items).toMatchObject([{ id, status: 'pending' }]);
  expect((await windrow('runs', 'show', id)).out).toMatch(/Tag +tenant=a=b,c/);
  expect(await json('runs', 'start-now', ...filter, '--yes')).toMatchObject({
    id,
    outcome: 'due now',
  });
  expect(await silo.jobs.get(id).result()).toBe(4);
  for (const wrong of [
    ['--tag', 'a'],
    ['--tag', 'a=1', '--tag', 'a=2'],
    ['--debounce', 'k'],
  ])
    expect(await windrow('run', 'Double', '1', ...wrong)).toMatchObject({
      code: 2,
      err: expect.stringContaining(wrong[0]),
    });
});

test('schedules are set, listed, paused, resumed and deleted', async () => {
  const flags = ['--time-zone', 'Europe/Paris', '--overlap', 'skip', '--tag', 'tenant=a'];
  await json('schedules', 'set', 'yearly', 'Double', '0 0 1 1 *', '4', ...flags);
  await json('schedules', 'pause', 'yearly');
  expect((await windrow('schedules')).out).toMatch(
    /yearly +Double +0 0 1 1 \* +Europe\/Paris +paused/,
  );
  await json('schedules', 'resume', 'yearly');
  expect((await json('schedules')).items).toMatchObject([
    { id: 'yearly', input: 4, overlap: 'skip', tags: { tenant: 'a' }, paused: false },
  ]);
  await json('schedules', 'delete', 'yearly');
  expect((await windrow('schedules', 'delete', 'yearly')).code).toBe(3);
  expect((await windrow('schedules', 'set', 'a', 'Double', 'often')).code).toBe(2);
});
