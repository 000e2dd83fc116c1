// Resumes or cancels all runs that match a filter. They are counted first, and exactly those are
// acted on. The work is done here, so it goes on when the browser's tab is closed.

import { randomUUID } from 'node:crypto';
import { Hono } from 'hono';
import { LimitError, maskText, messageOf, NotFoundError } from '#core';
import type { JobsClient } from '#windrow';
import { Matches, type Outcome, RUN_ACTIONS, workThrough } from '#windrow/run-actions';
import { oneOf } from '#windrow/variables';
import { answer, Fields, isUnanswered } from './exchange.js';
import { FILTER_NAMES, filterOf } from './run-filter.js';
import type { Bulk } from './wire.js';

const MATCHES_MAX = 100_000;
const KEPT_MAX = 8;
const EXCEPTIONS_MAX = 20;

interface Work {
  bulk: Bulk;
  matches: Matches;
}

export function bulkRoutes(jobs: JobsClient, closing: AbortSignal): Hono {
  const routes = new Hono();
  /** Oldest first. */
  const works = new Map<string, Work>();
  const find = (fields: Fields): Work => {
    const work = works.get(fields.text('id'));
    if (work !== undefined) return work;
    throw new NotFoundError('Those matches are no longer known. Count them again.');
  };

  routes.get('/bulks', (context) => {
    const bulks = [...works.values()].map(({ bulk }) => bulk);
    return answer(context, bulks.filter(({ status }) => status !== 'counted').reverse());
  });

  routes.post('/bulks', async (context) => {
    const work = await count(jobs, await Fields.of(context, ['action', ...FILTER_NAMES]));
    works.set(work.bulk.id, work);
    for (const [id, { bulk }] of works) {
      if (works.size > KEPT_MAX && bulk.status !== 'running') works.delete(id);
    }
    return answer(context, work.bulk);
  });

  routes.post('/bulk/start', async (context) => {
    const fields = await Fields.of(context, ['id', 'force']);
    const work = find(fields);
    if (work.bulk.status === 'counted') void perform(jobs, work, fields.flag('force'), closing);
    return answer(context, work.bulk);
  });

  routes.post('/bulk/stop', async (context) => {
    const { bulk } = find(await Fields.of(context, ['id']));
    if (bulk.status === 'running') bulk.status = 'stopped';
    return answer(context, bulk);
  });

  routes.post('/bulk/forget', async (context) => {
    const { bulk } = find(await Fields.of(context, ['id']));
    if (bulk.status !== 'running') works.delete(bulk.id);
    return answer(context);
  });

  return routes;
}

async function count(jobs: JobsClient, fields: Fields): Promise<Work> {
  const action = oneOf(['resume', 'cancel'])(fields.text('action'), '"action"');
  const filter = filterOf(fields);
  filter.status ??= RUN_ACTIONS[action].statuses;
  const matches = new Matches();
  const byJob = new Map<string, number>();
  for await (const run of jobs.list(filter)) {
    byJob.set(run.job, (byJob.get(run.job) ?? 0) + 1);
    matches.add(run);
    if (matches.size <= MATCHES_MAX) continue;
    throw new LimitError(`More than ${MATCHES_MAX} runs match. Narrow the filter.`);
  }
  const bulk: Bulk = {
    id: randomUUID(),
    action,
    status: 'counted',
    total: matches.size,
    jobs: [...byJob],
    outcomes: {},
    exceptions: [],
    problem: null,
  };
  return { bulk, matches };
}

async function perform(
  jobs: JobsClient,
  { bulk, matches }: Work,
  force: boolean,
  closing: AbortSignal,
): Promise<void> {
  const onError = (error: unknown): Outcome => {
    const reason = messageOf(error);
    if (!isUnanswered(error)) return { outcome: 'refused', reason };
    Object.assign(bulk, { status: 'stopped', problem: maskText(reason) });
    return { outcome: 'unknown', reason };
  };
  const isOver = (): boolean => bulk.status !== 'running' || closing.aborted;
  bulk.status = 'running';
  await workThrough(matches.keys(), matches, isOver, async (id) => {
    const acting = RUN_ACTIONS[bulk.action].act(jobs.get(id), { force, match: matches.get(id) });
    const { outcome, reason } = await acting.catch(onError);
    bulk.outcomes[outcome] = (bulk.outcomes[outcome] ?? 0) + 1;
    if (reason === undefined || bulk.exceptions.length === EXCEPTIONS_MAX) return;
    bulk.exceptions.push({ id, outcome, reason: maskText(reason) });
  });
  matches.clear();
  if (!isOver()) bulk.status = 'completed';
}
