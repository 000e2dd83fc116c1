// What is done to generated runs besides a cancel or a resume, and how each is judged.

import { ConflictError, type HistoryEntry, type JobsClient, type RunHandle } from 'windrow';

type StepEntry = Extract<HistoryEntry, { type: 'step' }>;

/** Whether the effect of this name comes from this step of a root, or from a run that it started. */
export function isFrom({ kind, name, input }: StepEntry, effect: string): boolean {
  const path = effect.slice(effect.indexOf(':') + 1);
  if (kind === 'record') return name === `r${path}` && effect.startsWith('to');
  if (kind !== 'call' && kind !== 'run' && kind !== 'trigger') return false;
  const [, deed, base, next] = input as unknown[];
  if (typeof deed === 'string') return deed === effect;
  return path.startsWith(`${base}a`) || (next !== undefined && path.startsWith(`${base}b`));
}

export interface Forked {
  run: RunHandle;
  /** The old run's steps before the fork. */
  shared: StepEntry[];
}

/** Nothing, if the history has no fork at this share of its length. */
export async function forkAt(old: RunHandle, share: number): Promise<Forked | undefined> {
  const history = await old.history();
  const from = Math.floor(history.length * share);
  try {
    const run = await old.fork({ from });
    return { run, shared: history.slice(0, from).filter((it) => it.type === 'step') };
  } catch (error) {
    if (!(error instanceof ConflictError)) throw error;
    return undefined;
  }
}

/** Deletes every run that has no parent, forks first. Gives the ids of the runs that are left. */
export async function deleteAll(jobs: JobsClient): Promise<string[]> {
  const idsOf = async (isWanted: (origin: unknown, parentId: unknown) => unknown) => {
    const ids: string[] = [];
    for await (const run of jobs.list()) if (isWanted(run.origin, run.parentId)) ids.push(run.id);
    return ids;
  };
  const remove = (id: string): Promise<void> =>
    jobs
      .get(id)
      .delete()
      .catch(async (error: Error) => {
        if (!error.message.includes('compensates')) throw error;
        await jobs.get(/descendant "(.*?)"/.exec(error.message)?.[1] ?? id).cancel();
        await remove(id);
      });
  await Promise.all((await idsOf((origin) => origin)).map(remove));
  await Promise.all((await idsOf((_, parentId) => !parentId)).map(remove));
  return idsOf(() => true);
}
