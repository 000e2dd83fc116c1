// The dashboard's server, as a script sees it.

import { pino } from 'pino';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { ConfigurationError, durable, startSilo } from 'windrow';
import { type Dashboard, startDashboard } from 'windrow/dashboard';
import { TestCluster } from 'windrow/testing';
import { echo, fanOut, jobs, Note } from '../support/dashboard-app.js';
import { startRedis } from '../support/redis.js';

const logger = pino({ level: 'silent' });
const globalResponse = Response;
let cluster: TestCluster;
let dashboard: Dashboard;

beforeAll(async () => {
  cluster = await TestCluster.start({ grains: [Note], jobs, logger, alwaysReplay: false });
  dashboard = await startDashboard(cluster.client);
});

afterAll(async () => {
  await dashboard.close();
  await cluster.stop();
});

function tokenOf({ url }: Dashboard) {
  return new URL(url).searchParams.get('token');
}

async function ask(path: string, body?: unknown, server = dashboard, headers = {}) {
  const response = await fetch(new URL(`/api/${path}`, server.url), {
    headers: { Authorization: `Bearer ${tokenOf(server)}`, ...headers },
    ...(body !== undefined && {
      method: 'POST',
      body: typeof body === 'string' ? body : JSON.stringify(body),
    }),
  });
  return { status: response.status, body: JSON.parse(await response.text()) };
}

describe('starting', () => {
  test('the defaults are loopback, a free port and a new token', async () => {
    const other = await startDashboard(cluster.client);
    expect(other.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/\?token=[\w-]{32}$/);
    expect(tokenOf(other)).not.toBe(tokenOf(dashboard));
    await Promise.all([other.close(), other.close()]);
    expect(await cluster.client.admin.silos()).toHaveLength(1);
    expect(Response).toBe(globalResponse);
  });

  test('a given token survives the url, and a closed port can be used again', async () => {
    const first = await startDashboard(cluster.client, { token: 'a&b=#+/%' });
    expect(tokenOf(first)).toBe('a&b=#+/%');
    expect((await ask('silos', undefined, first)).status).toBe(200);
    const port = Number(new URL(first.url).port);
    await expect(startDashboard(cluster.client, { port })).rejects.toThrow(/cannot listen.*"port"/);
    await first.close();
    await (await startDashboard(cluster.client, { port })).close();
  });

  test.each([
    [{ token: '' }, '"token"'],
    [{ token: 'two words' }, '"token"'],
    [{ port: 70_000 }, '"port"'],
    [{ host: '' }, '"host"'],
    [{ prot: 1 }, 'Did you mean "port"'],
  ])('%j is refused', async (options, named) => {
    const start = startDashboard(cluster.client, options as object);
    await expect(start).rejects.toThrow(ConfigurationError);
    await expect(start).rejects.toThrow(named);
  });
});

describe('the guard', () => {
  const trigger = (headers: Record<string, string>, query = '') =>
    fetch(new URL(`/api/runs${query}`, dashboard.url), {
      method: 'POST',
      headers,
      body: '{"job":"Echo","id":"guarded"}',
    });

  test.each(['/api', '/api/', '/api/overview', '/api/runs', '/api/unknown', '/%61pi/runs'])(
    '%s answers 401 with no token',
    async (path) => {
      expect((await fetch(new URL(path, dashboard.url))).status).toBe(401);
    },
  );

  test('only the token, in its header, and from no other site, can act', async () => {
    const token = tokenOf(dashboard);
    const Authorization = `Bearer ${token}`;
    expect((await trigger({ Authorization: `${Authorization}x` })).status).toBe(401);
    expect((await trigger({ Cookie: `token=${token}` }, `?token=${token}`)).status).toBe(401);
    expect((await trigger({ Authorization, Origin: 'http://127.0.0.1:1' })).status).toBe(403);
    expect((await trigger({ Authorization, 'Sec-Fetch-Site': 'same-site' })).status).toBe(403);
    expect((await ask('run?id=guarded')).status).toBe(404);
    const Origin = new URL(dashboard.url).origin;
    expect((await trigger({ Authorization, Origin })).status).toBe(200);
  });

  test('the login link sets no cookie, and allows nothing from outside', async () => {
    const { headers } = await fetch(dashboard.url);
    expect(headers.get('Set-Cookie')).toBeNull();
    expect(headers.get('Referrer-Policy')).toBe('no-referrer');
    const policy = headers.get('Content-Security-Policy');
    expect(policy).toMatch(/default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
    expect(policy).not.toContain('unsafe');
  });
});

describe('the API', () => {
  test.each([
    ['runs?status=lost', undefined, 400, '"status"'],
    ['runs?cursor=x', undefined, 400, '"cursor"'],
    ['runs?jobb=Echo', undefined, 400, 'Did you mean "job"'],
    ['runs?job=Ecko', undefined, 404, 'Echo'],
    ['run', undefined, 400, '"id"'],
    ['run/history?id=a&cursor=-1', undefined, 400, '"cursor"'],
    ['grain?grain=Nope&key=a', undefined, 404, 'Note'],
    ['runs', '{', 400, 'is not JSON'],
    ['runs', 'null', 400, 'an object'],
    ['runs', { job: 5 }, 400, '"job"'],
    ['runs', { job: 'Echo', delay: 'soon' }, 400, 'delay'],
    ['runs', '{"job":"Echo","input":9007199254740993}', 400, 'too large to keep exactly'],
    ['runs?from=1h&to=2h', undefined, 400, 'must not be after'],
    ['runs?tags=tenant', undefined, 400, 'such as tenant=a'],
    ['run/query?id=a&name=b&argsJson=1', undefined, 400, 'a JSON array'],
    ['grains/stored?grain=Note&where=text=1', undefined, 400, '@indexed'],
    ['bulks', { action: 'rerun' }, 400, '"action"'],
    ['bulk/start', { id: 'absent' }, 404, 'Count them again'],
    ['run/cancel', { id: 'a', force: 'yes' }, 400, '"force"'],
    ['run/cancel', { id: 'absent' }, 404, 'absent'],
    ['dead-letter/redrive', { id: 'absent' }, 404, 'absent'],
  ])('%s %j is refused, and told why', async (path, body, status, named) => {
    expect(await ask(path, body)).toMatchObject({
      status,
      body: { error: { message: expect.stringContaining(named) } },
    });
  });

  test('a key starts one run, also through a dashboard that has not seen it', async () => {
    const other = await startDashboard(cluster.client);
    onTestFinished(() => other.close());
    const trigger = (input: number, server = dashboard) =>
      ask('runs', { job: 'Echo', input }, server, { 'Idempotency-Key': 'k' });
    const [first, ...repeats] = await Promise.all([trigger(1), trigger(1), trigger(1, other)]);
    expect([first.status, ...repeats]).toEqual([200, first, first]);
    expect((await trigger(2)).status).toBe(409);
  });

  test('values that JSON lacks are shown, under an id that a path could not hold', async () => {
    const id = '../a?b#c %2F';
    const input = [5n, new Date(0), new Map([[1, undefined]]), cluster.client.grain(Note, 'k')];
    await cluster.client.jobs.run(echo, input, { id });
    expect((await ask(`run?${new URLSearchParams({ id })}`)).body.result).toEqual([
      '5n',
      '1970-01-01T00:00:00.000Z',
      { $map: [[1, { $undefined: true }]] },
      { $grain: 'Note', key: 'k' },
    ]);
  });

  test('lists leave out or clip a large value', async () => {
    await cluster.client.jobs.run(echo, ['x'.repeat(500_000)], { id: 'large' });
    for (const path of ['runs', 'run/history?id=large']) {
      const text = JSON.stringify((await ask(path)).body);
      expect(text).toContain('"large"');
      expect(text.length).toBeLessThan(10_000);
    }
  });

  test('pages of children and of history hold each item once', async () => {
    await cluster.client.jobs.run(fanOut, 120, { id: 'fan' });
    const readAll = async (path: string, cursor = ''): Promise<Record<string, unknown>[]> => {
      const { body } = await ask(path + cursor);
      expect(body.items.length).toBeLessThanOrEqual(100);
      return [...body.items, ...(body.cursor ? await readAll(path, `&cursor=${body.cursor}`) : [])];
    };
    const children = (await readAll('runs?parentId=fan')).map(({ id }) => id);
    expect([children.length, new Set(children).size]).toEqual([120, 120]);
    const history = await cluster.client.jobs.get('fan').history();
    const indexes = (await readAll('run/history?id=fan')).map(({ index }) => index);
    expect(indexes).toEqual([...history.keys()]);
  });

  test('a bulk action that is stopped touches no more runs, and is not started again', async () => {
    const options = { delay: '1d', tags: { lot: 'a' } };
    await cluster.client.jobs.triggerBatch(echo, Array(2_000).keys(), options);
    const { id, total } = (await ask('bulks', { action: 'cancel', tags: 'lot=a' })).body;
    for (const path of ['start', 'stop', 'start']) await ask(`bulk/${path}`, { id });
    await cluster.settle();
    const [{ status, outcomes }] = (await ask('bulks')).body;
    const left = (await ask('bulks', { action: 'cancel', tags: 'lot=a' })).body.total;
    expect([total, status, outcomes.canceled + left]).toEqual([2_000, 'stopped', 2_000]);
    expect(left).toBeGreaterThan(0);
  });
});

test('pages of reminders are full, although sleeping runs and other wake-ups come first', async () => {
  const nap = durable('Nap', (ctx) => ctx.sleep('1h'));
  const crowded = await TestCluster.start({ grains: [Note], jobs: [nap], logger });
  const server = await startDashboard(crowded.client);
  onTestFinished(() => server.close().then(() => crowded.stop()));
  const note = (key: string, options = {}) => crowded.client.grain(Note, key, options);
  const keys = Array.from({ length: 100 }, (_, day) => `day ${day}`);
  await crowded.client.jobs.triggerBatch(nap, Array(600).fill(undefined));
  await Promise.all([
    ...keys.map((key) => note(`keyed ${key}`, { idempotencyKey: 'k' }).write(1)),
    ...keys.map((key, day) => note(key).remind('r', `${day + 0.5}d`)),
  ]);
  await crowded.settle();

  const { body: first } = await ask('reminders', undefined, server);
  const { body: last } = await ask(`reminders?cursor=${first.cursor}`, undefined, server);
  expect([first, last]).toMatchObject([
    { items: keys.slice(0, 50).map((key) => ({ key })) },
    { items: keys.slice(50).map((key) => ({ key })), cursor: null },
  ]);
});

test('what a page reads from Redis does not grow with the number of runs', async () => {
  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const silo = await startSilo({ store: redis.url, grains: [Note], jobs, logger });
  const server = await startDashboard(silo);
  onTestFinished(() => server.close().then(() => silo.stop()));

  const sentBytes = async () =>
    Number(/total_net_output_bytes:(\d+)/.exec(await redis.command('INFO', 'stats'))?.[1]);
  // The silo reads too, so the least of a few tries is the page's own.
  const bytesFor = async (path: string) => {
    let least = Infinity;
    for (let tries = 0; tries < 5; tries++) {
      const before = await sentBytes();
      expect((await ask(path, undefined, server)).status).toBe(200);
      least = Math.min(least, (await sentBytes()) - before);
    }
    return least;
  };
  const paths = ['jobs', 'runs', 'runs?job=Echo', 'runs?status=failed', 'reminders', 'grains'];
  const addRuns = (count: number) => silo.jobs.runBatch(echo, Array(count).keys());

  await addRuns(1_000);
  const few = new Map<string, number>();
  for (const path of paths) few.set(path, await bytesFor(path));
  await addRuns(4_000);
  for (const [path, bytes] of few) expect(await bytesFor(path), path).toBeLessThan(bytes * 1.5);
});
