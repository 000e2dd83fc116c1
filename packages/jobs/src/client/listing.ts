// Pages of runs, newest first: from the indexes, or those of a parent's children.

import {
  checkKey,
  checkOptionNames,
  countKey,
  countsBetween,
  grainId,
  type IndexHit,
  invalidOption,
  queryAfter,
  splitGrainId,
  toWholeNumber,
} from '#core';
import { indexName, JOB_PREFIX, RUN, STATUSES, shelvesOf } from '../names.js';
import { type RunRecord, statusOf } from '../stored/record.js';
import { checkTags, hasTags, tagIndexName, tagSets } from '../tags.js';
import type { RunCounts, RunPage, RunPageOptions } from '../types/client.js';
import type { Tags } from '../types/job.js';
import type { RunInfo, RunStatus } from '../types/run.js';
import { type Child, childrenOf } from './children.js';
import type { Gateway } from './gateway.js';
import { readInfo } from './info.js';
import { jobNameOf, toTime } from './requests.js';

export const FILTER_NAMES = ['job', 'status', 'parentId', 'tags', 'from', 'to'];
const PAGE_SIZE_MAX = 1000;

type Query = {
  from: number | undefined;
  to: number | undefined;
  after: { score: number; id: string } | undefined;
  limit: number;
  job: string | undefined;
  statuses: readonly RunStatus[];
  parentId: string | undefined;
  tags: Tags | undefined;
};

export async function readPage(gateway: Gateway, options: RunPageOptions): Promise<RunPage> {
  const query = toQuery(options);
  if (query.job !== undefined) await gateway.checkKnown(JOB_PREFIX, query.job, 'job');
  if (query.parentId !== undefined) return readChildren(gateway, query, query.parentId);
  return readIndexed(gateway, query);
}

/** A run may have changed since its entry was read, so it reads on until the page is full. */
async function readIndexed(gateway: Gateway, query: Query): Promise<RunPage> {
  const { job, from, to, limit } = query;
  const jobs = job === undefined ? await gateway.names(JOB_PREFIX) : [job];
  const indexes = indexesOf(jobs, query);
  const runs: RunInfo[] = [];
  let after = query.after && { key: countKey(query.after.score), id: query.after.id };
  for (let size = limit + 1; runs.length <= limit && indexes[0]?.length; ) {
    const range = { ...countsBetween(from, to), descending: true, limit: size };
    const read = (names: string[]): Promise<IndexHit[]> =>
      gateway.client.readIndex(queryAfter({ names, ...range }, after));
    const hits = sparsest(await Promise.all(indexes.map(read)));
    const runIds = hits.map((hit) => splitGrainId(hit.id).key);
    runs.push(...(await infosOf(gateway, runIds, query)));
    after = hits[size - 1];
    if (!after) break;
    size = Math.min(2 * size, PAGE_SIZE_MAX);
  }
  const last = runs.length > limit ? runs[limit - 1] : undefined;
  const cursor = last && toCursor(last.createdAt.getTime(), grainId(RUN, last.id));
  return { runs: runs.slice(0, limit), cursor };
}

/** Each list of names holds all the runs that match. With three tags or more, it holds others too. */
function indexesOf(jobs: string[], { statuses, tags }: Query): string[][] {
  if (!tags) {
    const shelves = statuses.flatMap(shelvesOf);
    return [jobs.flatMap((job) => shelves.map((shelf) => indexName(job, shelf)))];
  }
  return tagSets(tags, Object.keys(tags).length === 1 ? 1 : 2).map((set) =>
    jobs.flatMap((job) => statuses.map((status) => tagIndexName(job, status, set))),
  );
}

/** The page that reaches furthest back. */
function sparsest(pages: IndexHit[][]): IndexHit[] {
  const endOf = (page: IndexHit[]): string => page.at(-1)?.key ?? '';
  return pages.reduce((best, page) => {
    if (page.length !== best.length) return page.length < best.length ? page : best;
    return endOf(page) < endOf(best) ? page : best;
  });
}

export function toPageSize(limit: unknown = 50): number {
  const size = toWholeNumber(limit, '"limit"');
  if (size > PAGE_SIZE_MAX) throw invalidOption('"limit"', `at most ${PAGE_SIZE_MAX}`, limit);
  return size;
}

export async function countRuns(gateway: Gateway): Promise<RunCounts> {
  const jobs = await gateway.names(JOB_PREFIX);
  const shelves = STATUSES.flatMap(shelvesOf);
  const names = jobs.flatMap((job) => shelves.map((shelf) => indexName(job, shelf)));
  const sizes = names.length === 0 ? [] : await gateway.client.countIndex(names);
  let next = 0;
  const count = (status: RunStatus): [RunStatus, number] => [
    status,
    shelvesOf(status).reduce((sum) => sum + (sizes[next++] as number), 0),
  ];
  return Object.fromEntries(
    jobs.map((job) => [job, Object.fromEntries(STATUSES.map(count))]),
  ) as RunCounts;
}

async function readChildren(gateway: Gateway, query: Query, parentId: string): Promise<RunPage> {
  const [parent] = await gateway.peek([parentId]);
  const aliasOf = parent?.aliasOf;
  if (aliasOf !== undefined) return readChildren(gateway, { ...query, parentId: aliasOf }, aliasOf);
  const { statuses, after, limit } = query;
  const wantsFailed = statuses.every((status) => status === 'failed');
  const found: Child[] = [];
  const children = parent ? childrenOf(gateway, [parentId, parent], after?.score, wantsFailed) : [];
  for await (const child of children)
    if (matches(child[1], query) && found.push(child) > limit) break;
  const last = found.length > limit ? found[limit - 1] : undefined;
  const infos = found.slice(0, limit).map(([runId, run]) => readInfo(gateway, runId, run));
  return { runs: await Promise.all(infos), cursor: last && toCursor(last[2], '') };
}

async function infosOf(gateway: Gateway, found: string[], query: Query): Promise<RunInfo[]> {
  const runIds = [...new Set(found)];
  const records = await gateway.peek(runIds);
  const infos = records.map(async (record, i) => {
    const runId = runIds[i] as string;
    return record && matches(record, query) ? readInfo(gateway, runId, record) : undefined;
  });
  return (await Promise.all(infos)).filter((info) => info !== undefined);
}

function matches(run: RunRecord, { job, statuses, parentId, tags, from, to }: Query): boolean {
  return (
    !run.deletion &&
    (job ?? run.job) === run.job &&
    statuses.includes(statusOf(run)) &&
    (parentId === undefined || parentId === run.parent?.[0]) &&
    hasTags(run.tags, tags) &&
    run.createdAt >= (from ?? 0) &&
    run.createdAt <= (to ?? run.createdAt)
  );
}

function toQuery(options: RunPageOptions): Query {
  checkOptionNames(options, [...FILTER_NAMES, 'limit', 'cursor'], 'a list of runs');
  const { job, status = STATUSES, parentId, from, to, limit, cursor } = options;
  const statuses = [...new Set([status].flat())];
  if (!statuses.every((it) => STATUSES.includes(it))) {
    throw invalidOption('"status"', `one of ${STATUSES.join(', ')}`, status);
  }
  if (parentId !== undefined) checkKey(parentId, '"parentId"');
  return {
    job: job === undefined ? undefined : jobNameOf(job),
    statuses,
    parentId,
    tags: checkTags(options.tags, '"tags"'),
    from: from === undefined ? undefined : toTime(from, '"from"'),
    to: to === undefined ? undefined : toTime(to, '"to"'),
    limit: toPageSize(limit),
    after: cursor === undefined ? undefined : fromCursor(cursor),
  };
}

function toCursor(score: number, id: string): string {
  return `${score}.${Buffer.from(id).toString('base64url')}`;
}

function fromCursor(cursor: string): Query['after'] {
  const parts = /^(\d{1,16})\.([\w-]*)$/.exec(cursor);
  if (!parts) throw invalidOption('"cursor"', 'the cursor of the page before', cursor);
  return { score: Number(parts[1]), id: Buffer.from(parts[2] as string, 'base64url').toString() };
}
