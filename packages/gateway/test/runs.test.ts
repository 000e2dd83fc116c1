// A web user's runs: its own alone, and only what it may see of them.

import { expect, test } from 'vitest';
import { durable, job, PublicError } from 'windrow';
import { webRunId } from 'windrow/gateway';
import {
  ConflictError,
  ForbiddenError,
  JobRunError,
  NotFoundError,
  ValidationError,
} from 'windrow/web';
import { z } from 'zod';
import { errorOf, openSocket, proxyTo, setUp, take, until } from './support.js';

const inner = job(
  'Inner',
  (_ctx, input: string) => {
    if (input === 'throw') throw new Error('secret');
    if (input === 'say') throw new PublicError('Out of credit.', { data: 3 });
    return input;
  },
  { input: z.string() },
);

const talk = durable(
  'Talk',
  async function* (ctx, words: string[]) {
    const said: string[] = [];
    ctx.onQuery('said', (from: number) => said.slice(from));
    ctx.onQuery('broken', () => {
      throw new NotFoundError('secret');
    });
    ctx.log.info('secret');
    ctx.progress({ done: 0, error: new Error('secret') });
    for (const word of words) yield await ctx.run(inner, word);
    for (
      let word = await ctx.waitFor<string>('word');
      word !== 'end';
      word = await ctx.waitFor('word')
    ) {
      said.push(word);
      yield word;
    }
    return { by: ctx.user?.id, said };
  },
  { input: z.string().transform((text) => text.split(' ')) },
);

const unlisted = job('Unlisted', () => 'secret', { input: z.any() });
const hosting = { jobs: [talk, inner, unlisted] };

test('a run is started, streamed, asked, sent events and awaited', async () => {
  const asked: unknown[] = [];
  const { connect, cluster } = await setUp(
    { jobs: [talk], authorize: (_user, access) => asked.push(access) > 0 },
    hosting,
  );
  const run = await connect().jobs.trigger<typeof talk>('Talk', 'a b');
  const stream = run.stream();
  expect(await take(stream, 2)).toEqual([
    [0, 'a'],
    [1, 'b'],
  ]);
  await stream.return?.();
  await Promise.all(['c', 'd'].map((word) => run.send('word', word)));
  expect(await take(run.stream({ after: 1 }), 2)).toEqual([
    [2, 'c'],
    [3, 'd'],
  ]);
  expect(await run.query('said', 1)).toEqual(['d']);
  await run.send('word', 'end');
  expect(await run.result()).toEqual({ by: 'alice', said: ['c', 'd'] });
  expect(await take(run.stream(), 9)).toHaveLength(4);
  const runId = webRunId('alice', run.id);
  expect(await cluster.client.jobs.get(runId).info()).toMatchObject({ status: 'succeeded' });
  expect(asked).toContainEqual({ action: 'trigger', job: 'Talk', runId });
  expect(asked).toContainEqual({ action: 'send', job: 'Talk', runId, name: 'word' });
});

test('only a listed job starts, with an input that passes, and no option but an id', async () => {
  const { connect } = await setUp(
    { jobs: [talk], authorize: ({ id }, { action }) => id !== 'guest' && action !== 'cancel' },
    hosting,
  );
  const { jobs } = connect();
  await expect(jobs.trigger('Unlisted', 1)).rejects.toThrow(NotFoundError);
  await expect(jobs.trigger('Talk', 5)).rejects.toThrow(ValidationError);
  await expect(jobs.trigger('Talk', 'a', { priority: 9 } as never)).rejects.toThrow(
    /no option "priority"/,
  );
  await expect(connect('guest').jobs.trigger('Talk', 'a')).rejects.toThrow(ForbiddenError);
  const run = await jobs.trigger(talk, 'a', { id: 'one' });
  await jobs.trigger(talk, 'a', { id: 'one' });
  await expect(jobs.trigger(talk, 'b', { id: 'one' })).rejects.toThrow(ConflictError);
  await expect(run.cancel()).rejects.toThrow(ForbiddenError);
});

test("no id reaches another user's run, a child, or one of the server's", async () => {
  const { gateway, connect, cluster } = await setUp({ jobs: [talk, inner] }, hosting);
  const { jobs } = cluster.client;
  const own = await connect('a').jobs.trigger(talk, 'mine', { id: 'b-c' });
  await take(own.stream(), 1);
  const realId = webRunId('a', 'b-c');
  const [child] = (await jobs.page({ parentId: realId })).runs;
  await jobs.trigger(talk, 'theirs', { id: 'server' });
  await jobs.trigger(talk, 'theirs', { id: webRunId('a', 'planted') });
  const tries = [
    ['b', 'b-c'],
    ['b', realId],
    ['a-b', 'c'],
    ['a', child?.id],
    ['a', 'server'],
    ['a', 'planted'],
  ];
  const attempts = tries.flatMap(([user, id]) => {
    const run = connect(user).jobs.get(id as string);
    const again = () => connect(user).jobs.get(id as string);
    return [
      run.info(),
      again().result(),
      again().stream().next(),
      again().watch().next(),
      again().query('said'),
      again().send('word', 'x'),
      again().cancel(),
    ];
  });
  for (const error of await Promise.all(attempts.map(errorOf)))
    expect(error.message).toBe('You have no run with this id.');

  const twin = await connect('b').jobs.trigger(talk, 'other', { id: 'b-c' });
  expect(await take(twin.stream(), 1)).toEqual([[0, 'other']]);
  const { send, replyTo } = await openSocket(gateway.url, 'a');
  for (const [id, name] of [
    'history',
    'rerun',
    'fork',
    'delete',
    'resume',
    'constructor',
  ].entries()) {
    send([2, id, '', 'b-c', name, []]);
    expect((await replyTo(id))[2]).toMatchObject({ name: 'NotFoundError' });
  }
  expect(await own.info()).toMatchObject({ isCancelRequested: false });
});

test('info, watch, result and queries show no message, stack, log, header or input', async () => {
  const { gateway, connect } = await setUp({ jobs: [talk] }, hosting);
  const run = await connect().jobs.trigger(talk, 'private throw', { id: 'one' });
  expect(await errorOf(run.result())).toMatchObject({
    code: 'JOB_RUN',
    runId: 'one',
    status: 'failed',
  });
  await expect(take(run.stream(), 9)).rejects.toThrow(JobRunError);
  expect((await take(run.watch(), 9)).map(({ type }) => type)).toEqual(['progress', 'status']);
  expect(
    Object.keys(await run.info())
      .sort()
      .join(),
  ).toBe('attempt,createdAt,error,finishedAt,id,isCancelRequested,job,progress,startedAt,status');

  const { send, heard } = await openSocket(gateway.url, 'alice');
  const asks = [
    [2, 'info', []],
    [5, 'result', []],
    [5, 'watch', []],
    [2, 'query', ['broken']],
    [2, 'query', ['sad']],
  ];
  send(...asks.map(([tag, name, args], id) => [tag, id, '', 'one', name, args, { credit: 9999 }]));
  await until(() => heard.filter(([tag]) => tag === 2 || tag === 4).length === 4);
  expect(JSON.stringify(heard)).not.toMatch(/secret|private|Inner|said|\.ts|web-/);
});

test('a PublicError is shown, also from a child, and a cancel is told', async () => {
  const { connect } = await setUp({ jobs: [talk] }, hosting);
  const { jobs } = connect();
  const error = await errorOf(jobs.run(talk, 'say'));
  expect(error).toMatchObject({
    message: 'The run failed: Out of credit.',
    cause: { code: 'PUBLIC', data: 3 },
  });
  const run = await jobs.trigger(talk, 'a');
  await run.cancel();
  expect(await errorOf(run.result())).toMatchObject({ status: 'canceled' });
});

test('a trigger and an event whose answers are lost happen once, and a stream goes on', async () => {
  const { gateway, connect, cluster } = await setUp({ jobs: [talk] }, hosting);
  const proxy = await proxyTo(gateway);
  const web = connect('alice', proxy.url);
  const loseAnswer = async <Value>(
    ask: () => Promise<Value>,
    hasHappened: () => Promise<unknown>,
  ) => {
    await until(() => web.status === 'open');
    proxy.dropReplies();
    const answer = ask();
    await until(hasHappened);
    proxy.heal();
    return answer;
  };
  const runs = async () => (await cluster.client.jobs.page({ job: talk })).runs;
  const run = await loseAnswer(
    () => web.jobs.trigger(talk, 'a'),
    async () => (await runs()).length,
  );
  const stream = run.stream();
  await take(stream, 1);
  const real = cluster.client.jobs.get(webRunId('alice', run.id));
  await loseAnswer(
    () => run.send('word', 'b'),
    async () => (await real.query<string[]>('said', 0)).length,
  );
  await run.send('word', 'end');
  expect([await take(stream, 9), (await runs()).length]).toEqual([[[1, 'b']], 1]);
});
