// Does one thing to many ids, and reports each as it ends, so that a repeat can skip those done.

import { type Matches, type Outcome, workThrough } from '#windrow/run-actions';
import { describeFailure, Exit, Failure, type FailureReport } from './failure.js';
import { printJson, printLine, printNote } from './output.js';

/** One that fails does not stop the rest, unless it shows that the cluster is not answering. */
export async function actOnEach(
  given: readonly string[],
  asJson: boolean | undefined,
  act: (id: string) => Promise<Outcome>,
  matches?: Matches,
): Promise<void> {
  const ids = [...new Set(given)];
  let doneCount = 0;
  let worst: FailureReport | undefined;
  const isOver = (): boolean => worst?.exitCode === Exit.unavailable;
  await workThrough(ids, matches, isOver, async (id) => {
    try {
      const { outcome, newId, reason } = await act(id);
      doneCount++;
      if (asJson) printJson({ id, outcome, newId, reason });
      else printLine([id, outcome, newId ?? (reason && `(${reason})`)].join(' ').trimEnd());
    } catch (error) {
      if (ids.length === 1) throw error;
      const failure = describeFailure(error);
      if (failure.exitCode > (worst?.exitCode ?? 0)) worst = failure;
      if (asJson) printJson({ id, error: failure.message });
      else printNote(`${id}: ${failure.message}`);
    }
  });
  if (worst) throw new Failure(`Only ${doneCount} of ${ids.length} were done.`, worst.exitCode);
}
