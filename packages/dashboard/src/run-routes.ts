// The API for runs. Reads go to the store, so looking at a run never wakes it.

import { type Context, Hono } from 'hono';
import {
  ConflictError,
  invalidOption,
  maskErrorsAndHeaders,
  maskSecrets,
  messageOf,
  NotFoundError,
} from '#core';
import { RUN } from '#jobs/names';
import type { Client, HistoryEntry, JobsClient, RunHandle, RunInfo, WatchEvent } from '#windrow';
import { RUN_ACTIONS } from '#windrow/run-actions';
import { duration, NO_PAYLOAD, wholeNumber } from '#windrow/variables';
import { answer, clipped, Fields, pageOf, payload, preview } from './exchange.js';
import { keyOf } from './once.js';
import { FILTER_NAMES, filterOf, tagList } from './run-filter.js';

const HISTORY_PAGE_SIZE = 100;
const HISTORY_PAGE_SIZE_MAX = 1_000;
const ERROR_LENGTH_MAX = 300;
const INPUT_LENGTH_MAX = 80;
const PAYLOAD_NAMES = ['input', 'value', 'payload', 'result', 'error'];

export function runRoutes({ jobs, admin }: Client): Hono {
  const routes = new Hono();
  const runOf = async (context: Context): Promise<RunHandle> =>
    jobs.get((await Fields.of(context, ['id'])).text('id'));

  routes.get('/jobs', async (context) => answer(context, await jobs.counts()));

  routes.get('/runs', async (context) => {
    const fields = await Fields.of(context, [...FILTER_NAMES, 'cursor']);
    const { runs, cursor } = await jobs.page({ ...filterOf(fields), ...pageOf(fields) });
    const items = (await withPauses(jobs, runs)).map(summarize);
    return answer(context, { items, cursor });
  });

  routes.post('/runs', async (context) => {
    const names = ['job', 'input', 'inputJson', 'id', 'delay', 'tags', 'onlyIfNew'];
    const fields = await Fields.of(context, names);
    const [job, input] = [fields.text('job'), fields.json('input')];
    const [given, delay] = [fields.optionalText('id'), fields.parsed('delay', duration(0))];
    if (fields.flag('onlyIfNew') && given !== undefined && (await exists(jobs.get(given)))) {
      throw new ConflictError(`The id is in use by the run "${given}", so nothing was started.`);
    }
    const options = { id: given ?? keyOf(context), delay, tags: fields.parsed('tags', tagList) };
    const { id } = await jobs.trigger(job, input, options);
    return answer(context, { id });
  });

  routes.get('/run', async (context) => {
    const handle = await runOf(context);
    const [info, quarantined] = await Promise.all([handle.info(), admin.quarantined()]);
    const [run] = await withPauses(jobs, [info]);
    const isQuarantined = quarantined.some(({ grain, key }) => grain === RUN && key === info.id);
    const values = { input: payload(info.input), result: payload(info.result) };
    return answer(context, { ...run, ...values, isQuarantined });
  });

  routes.get('/run/history', async (context) => {
    const fields = await Fields.of(context, ['id', 'cursor', 'limit']);
    const size = fields.parsed('limit', wholeNumber(1, HISTORY_PAGE_SIZE_MAX)) ?? HISTORY_PAGE_SIZE;
    const range = { from: fields.position('cursor'), limit: size + 1 };
    const entries = await jobs.get(fields.text('id')).history(range);
    return answer(context, {
      items: entries.slice(0, size).map(previewEntry),
      cursor: entries[size]?.index.toString(),
    });
  });

  routes.get('/run/events', async (context) => {
    const fields = await Fields.of(context, ['id', 'after']);
    const options = { after: fields.optionalText('after'), follow: false };
    const events: WatchEvent[] = [];
    for await (const event of jobs.get(fields.text('id')).watch(options)) {
      events.push(event.type === 'log' ? maskSecrets(event) : event);
    }
    return answer(context, events);
  });

  routes.get('/run/queries', async (context) =>
    answer(context, await (await runOf(context)).queries()),
  );

  routes.get('/run/query', async (context) => {
    const fields = await Fields.of(context, ['id', 'name', 'argsJson']);
    const [name, args = []] = [fields.text('name'), fields.json('args')];
    if (!Array.isArray(args)) throw invalidOption('The arguments', 'a JSON array', args);
    const value = await jobs.get(fields.text('id')).query(name, ...args);
    return answer(context, { name, value: payload(value) });
  });

  routes.post('/run/start-now', async (context) => {
    const run = await runOf(context);
    return answer(context, await RUN_ACTIONS['start-now'].act(run, {}));
  });

  routes.post('/run/cancel', async (context) => {
    const fields = await Fields.of(context, ['id', 'force']);
    const run = jobs.get(fields.text('id'));
    return answer(context, await RUN_ACTIONS.cancel.act(run, { force: fields.flag('force') }));
  });

  routes.post('/run/rerun', async (context) => {
    const run = await runOf(context);
    const { id } = await run.rerun({ idempotencyKey: keyOf(context) });
    return answer(context, { id });
  });

  routes.post('/run/fork', async (context) => {
    const fields = await Fields.of(context, ['id', 'from']);
    const options = { from: fields.value('from') as number, idempotencyKey: keyOf(context) };
    const { id } = await jobs.get(fields.text('id')).fork(options);
    return answer(context, { id });
  });

  routes.post('/run/resume', async (context) => {
    await (await runOf(context)).resume({ idempotencyKey: keyOf(context) });
    return answer(context);
  });

  routes.post('/run/delete', async (context) => {
    await (await runOf(context)).delete();
    return answer(context);
  });

  routes.post('/run/send', async (context) => {
    const fields = await Fields.of(context, ['id', 'event', 'payload', 'payloadJson']);
    const run = jobs.get(fields.text('id'));
    const once = { idempotencyKey: keyOf(context) };
    await run.send(fields.text('event'), fields.json('payload') ?? NO_PAYLOAD, once);
    return answer(context);
  });

  return routes;
}

function exists(run: RunHandle): Promise<boolean> {
  return run.info().then(
    () => true,
    (error: unknown) => (error instanceof NotFoundError ? false : Promise.reject(error)),
  );
}

async function withPauses(jobs: JobsClient, runs: RunInfo[]): Promise<RunInfo[]> {
  const isQueued = runs.some(({ queue, finishedAt }) => queue !== undefined && !finishedAt);
  const paused = isQueued ? (await jobs.queues()).filter((queue) => queue.paused) : [];
  return runs.map((run) => ({
    ...run,
    isQueuePaused: paused.some(({ name }) => name === run.queue),
  }));
}

function summarize({ input, result, headers, error, ...facts }: RunInfo): object {
  return {
    ...facts,
    input: input === undefined ? null : clipped(JSON.stringify(payload(input)), INPUT_LENGTH_MAX),
    error: error && clipped(messageOf(maskSecrets(error)), ERROR_LENGTH_MAX),
  };
}

function previewEntry({ encoded, ...entry }: HistoryEntry): object {
  return Object.fromEntries(
    Object.entries(maskErrorsAndHeaders(entry)).map(([name, value]) => [
      name,
      PAYLOAD_NAMES.includes(name) ? preview(value) : value,
    ]),
  );
}
