// A user's runs. The cluster knows each by a hash of the user's id and the id that the user gave it.

import {
  ConflictError,
  digest,
  JobRunError,
  LimitError,
  NotFoundError,
  ValidationError,
} from '#core';
import type { JobsClient, RunInfo } from '#jobs';
import { Ask, type WireError } from '#web/protocol';
import type { WebRequest } from './decode.js';
import { NO_SUCH_RUN, publicFormOf, Refusal } from './failures.js';
import { blame, checkText, type Guard, NOT_OFFERED, type Permit, scopedKeyOf } from './guard.js';
import type { RunAccess } from './options.js';
import { tagOf, type Visitor } from './users.js';

const ASKS: readonly string[] = ['trigger', 'info', 'query', 'send', 'cancel'];
const FEEDS: readonly string[] = ['result', 'watch', 'stream'];
const NO_QUERY = new Refusal(NotFoundError, 'The run has no such query, or has not begun.');

/**
 * The id by which the cluster knows a web user's run.
 *
 * @example await client.jobs.get(webRunId('alice', 'order-81')).info();
 */
export function webRunId(userId: string, id: string): string {
  return `web-${tagOf(userId).slice(0, 22)}-${digest(JSON.stringify(id))}`;
}

export class Runs {
  constructor(
    private readonly jobs: JobsClient,
    private readonly guard: Guard,
  ) {}

  async admit(visitor: Visitor, request: WebRequest, session: string): Promise<Permit> {
    const { tag, key, args } = request;
    const action = request.name as RunAccess['action'];
    if (!(tag === Ask.run ? ASKS : FEEDS).includes(action)) throw NOT_OFFERED;
    checkText(key, 'A run id');
    if (request.refusal !== undefined) throw request.refusal;
    const name = action === 'query' || action === 'send' ? args[0] : undefined;
    if (action === 'query' || action === 'send') checkText(name, 'The name of an event or a query');
    const idempotencyKey = scopedKeyOf(visitor, request, session) as string;
    const runId = webRunId(visitor.user.id, key);
    const job = action === 'trigger' ? request.type : (await this.#own(visitor, runId)).job;
    const schema = this.guard.catalog.jobs.get(job);
    if (schema === undefined) throw NOT_OFFERED;
    const access = { action, job, runId, name } as RunAccess;
    await this.guard.authorize(visitor, access);
    // The job's silo gives the schema's output to the handler, so here it is only asked to refuse.
    if (action === 'trigger') await this.guard.check([schema], structuredClone(args), 'input');
    return { access, args, keyed: { idempotencyKey } };
  }

  async perform(
    visitor: Visitor,
    request: WebRequest,
    { access, args, keyed }: Permit,
  ): Promise<unknown> {
    const { action, job, runId, name = '' } = access as RunAccess;
    const run = this.jobs.get(runId);
    if (action === 'info') return shownInfo(request.key, await run.info());
    if (action === 'cancel') return run.cancel();
    if (action === 'trigger') {
      await this.jobs.trigger(job, args[0], { id: runId, headers: visitor.caller.extras.headers });
      return undefined;
    }
    if (action === 'send') return run.send(name, args[1], keyed).catch(refuseEvent);
    // Its own refusals list the run's queries, and cannot be told from what a query throws.
    const names = await run.queries().catch((): string[] => []);
    if (!names.includes(name)) throw NO_QUERY;
    return run.query(name, ...args.slice(1)).catch(blame);
  }

  /** Each item comes with where to go on from. */
  async *open(
    { key, notes: { after } }: WebRequest,
    { access }: Permit,
    signal: AbortSignal,
  ): AsyncGenerator<unknown> {
    const { action, runId } = access as RunAccess;
    const run = this.jobs.get(runId);
    try {
      if (action === 'result') yield [0, await run.result({ signal })];
      else if (action === 'stream') {
        if (typeof after === 'string')
          throw new Refusal(ValidationError, '"after" must be a position.');
        yield* run.stream({ after, signal });
      } else {
        if (after !== undefined && !/^\d+\.\w*$/.test(String(after))) {
          throw new Refusal(ValidationError, '"after" must be the cursor of an event.');
        }
        for await (const event of run.watch({ after: after?.toString(), signal })) {
          if (event.type === 'status' || event.type === 'progress') yield [event.cursor, event];
        }
      }
    } catch (error) {
      if (!(error instanceof JobRunError)) throw error;
      throw runFailure(key, error);
    }
  }

  /** The id alone would do, but for server code that starts a run under an id from a stranger. */
  async #own({ user }: Visitor, runId: string): Promise<RunInfo> {
    const info = await this.jobs
      .get(runId)
      .info()
      .catch((error: unknown) => {
        if (!(error instanceof NotFoundError)) throw error;
      });
    if (info?.id === runId && info.userId === user.id && info.parentId === undefined) return info;
    throw new Refusal(NotFoundError, NO_SUCH_RUN);
  }
}

function shownInfo(id: string, info: RunInfo): object {
  const { job, status, attempt, result, progress, isCancelRequested } = info;
  const { createdAt, startedAt, finishedAt } = info;
  // Anything may have been thrown, and only an Error is hidden as it is written.
  const error = info.error === undefined || info.error instanceof Error ? info.error : new Error();
  return {
    id,
    job,
    status,
    attempt,
    result,
    error,
    progress,
    createdAt,
    startedAt,
    finishedAt,
    isCancelRequested,
  };
}

function runFailure(runId: string, { status, cause }: JobRunError): WireError {
  const shown = status === 'failed' ? publicFormOf(cause) : undefined;
  const message =
    shown === undefined ? 'The run was canceled.' : `The run failed: ${shown.message}`;
  return Object.assign(new Refusal(JobRunError, message, shown), { runId, status });
}

function refuseEvent(error: unknown): never {
  const type = [ValidationError, ConflictError, LimitError].find((each) => error instanceof each);
  throw type ? new Refusal(type, 'The run takes no such event now.') : error;
}
