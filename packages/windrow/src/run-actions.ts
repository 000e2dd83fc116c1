// What an operator does to runs, by id or to all that match a filter. The command and the dashboard
// share it. The matches are fixed before any is touched, so an action never meets its own results.

import { randomUUID } from 'node:crypto';
import { ConflictError, NotFoundError } from '#core';
import type { JobsClient, RunHandle, RunInfo, RunStatus } from '#jobs/public';

const IN_FLIGHT_MAX = 32;

export interface Outcome {
  outcome: string;
  newId?: string;
  reason?: string;
}

export interface RunAction {
  /** What a filter matches when it names no status. */
  statuses: RunStatus[];
  act(run: RunHandle, options: ActionOptions): Promise<Outcome>;
}

export interface ActionOptions {
  force?: boolean | undefined;
  /** Set if a filter chose the run. */
  match?: Match | undefined;
  /** Gives the nearest of its ancestors that the filter chose too. */
  findMatchedAncestor?(): Promise<string | undefined> | undefined;
}

export interface Match {
  parentId: string | undefined;
  /**
   * Names this use of the filter. Resuming a child resumes its parent, and so its siblings. If those
   * fail again before their own turn comes, this key keeps the family from being resumed twice.
   */
  selection: string;
}

/** The runs that a filter matched, by id. */
export class Matches extends Map<string, Match> {
  readonly #selection = randomUUID();

  add({ id, parentId }: RunInfo): void {
    this.set(id, { parentId, selection: this.#selection });
  }

  async findAncestor(jobs: JobsClient, id: string): Promise<string | undefined> {
    const seen = new Set([id]);
    let parentId = this.get(id)?.parentId;
    // An id that was used again can make a run its own ancestor.
    while (parentId !== undefined && !seen.has(parentId)) {
      if (this.has(parentId)) return parentId;
      seen.add(parentId);
      try {
        ({ parentId } = await jobs.get(parentId).info());
      } catch (error) {
        if (!(error instanceof NotFoundError)) throw error;
      }
    }
    return undefined;
  }
}

export const RUN_ACTIONS: Readonly<
  Record<'cancel' | 'delete' | 'rerun' | 'resume' | 'start-now', RunAction>
> = {
  cancel: {
    statuses: ['pending', 'running', 'suspended'],
    async act(run, { force }) {
      await run.cancel({ force });
      const { status, finishedAt } = await run.info();
      if (finishedAt === undefined) return { outcome: 'canceling' };
      return { outcome: status === 'canceled' ? status : `already ${status}` };
    },
  },
  delete: {
    statuses: ['succeeded', 'failed', 'canceled'],
    act: (run, { match }) =>
      passingOver(match, async () => {
        await run.delete();
        return { outcome: 'deleted' };
      }),
  },
  rerun: {
    statuses: ['failed'],
    // A filter must not have the same work done twice.
    async act(run, { match, findMatchedAncestor }) {
      const ancestorId = await findMatchedAncestor?.();
      if (ancestorId !== undefined)
        return {
          outcome: 'passed over',
          reason: `It is part of "${ancestorId}", which matches too.`,
        };
      const successor = match && (await run.info()).successors.at(-1);
      if (successor)
        return {
          outcome: 'passed over',
          reason: `It has the ${successor.kind} "${successor.runId}".`,
        };
      return { outcome: 'rerun', newId: (await run.rerun()).id };
    },
  },
  'start-now': {
    statuses: ['pending'],
    async act(run) {
      if (!(await run.info()).notBefore)
        return { outcome: 'passed over', reason: 'It waits for no time.' };
      await run.startNow();
      return { outcome: 'due now' };
    },
  },
  resume: {
    statuses: ['failed'],
    act: (run, { match }) =>
      passingOver(match, async () => {
        await run.resume({ idempotencyKey: match?.selection });
        return { outcome: 'resumed' };
      }),
  },
};

/** A filter also matches children that only their parent may act on, and runs that are about to expire. */
async function passingOver(
  match: Match | undefined,
  act: () => Promise<Outcome>,
): Promise<Outcome> {
  try {
    return await act();
  } catch (error) {
    const isRefusal = error instanceof ConflictError || error instanceof NotFoundError;
    if (!match || !isRefusal) throw error;
    return { outcome: 'passed over', reason: error.message };
  }
}

/**
 * Works on a few ids at a time, and takes no more once `isOver` says so. Among `matches`, parents are
 * done before their children, or one would take its child's cancel for a failure, and act on that.
 */
export async function workThrough(
  ids: Iterable<string>,
  matches: Matches | undefined,
  isOver: () => boolean,
  work: (id: string) => Promise<void>,
): Promise<void> {
  const children = new Map<string | undefined, string[]>();
  for (const id of ids) {
    const named = matches?.get(id)?.parentId;
    const parentId = named !== undefined && matches?.has(named) ? named : undefined;
    if (!children.get(parentId)?.push(id)) children.set(parentId, [id]);
  }
  for (let parents: (string | undefined)[] = [undefined]; children.size > 0; ) {
    const wave = parents.flatMap((id) => children.get(id) ?? []);
    for (const id of parents) children.delete(id);
    const waiting = wave.values();
    const takeTurns = async (): Promise<void> => {
      for (const id of waiting) if (!isOver()) await work(id);
    };
    await Promise.all(Array.from({ length: IN_FLIGHT_MAX }, takeTurns));
    // An id that was used again can make a run its own ancestor.
    parents = wave.length > 0 ? wave : [...children.keys()];
  }
}
