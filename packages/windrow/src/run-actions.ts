// What an operator does to runs, by id or to all that match a filter. The command and the dashboard
// share it. The matches are fixed before any is touched, so an action never meets its own results.

import { ConflictError, NotFoundError } from '#core';
import type { RunHandle, RunInfo, RunStatus } from '#jobs/public';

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
  /** The run as it was when a filter matched it. */
  match?: Match | undefined;
}

export type Match = Pick<RunInfo, 'id' | 'attempt'>;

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
    act: async (run) => ({ outcome: 'rerun', newId: (await run.rerun()).id }),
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
        // Resuming a child resumes its parent, and with it its siblings, which may fail again.
        if (match && (await run.info()).attempt !== match.attempt) {
          return { outcome: 'passed over', reason: 'It has been resumed since it was matched.' };
        }
        await run.resume();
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

/** Works on a few items at a time, and takes no more once `isOver` says so. */
export async function workThrough<Item>(
  items: readonly Item[],
  isOver: () => boolean,
  work: (item: Item) => Promise<void>,
): Promise<void> {
  const waiting = items.values();
  const takeTurns = async (): Promise<void> => {
    for (const item of waiting) {
      if (isOver()) return;
      await work(item);
    }
  };
  await Promise.all(Array.from({ length: IN_FLIGHT_MAX }, takeTurns));
}
