// A run's record, as users see it.

import type { ExtensionClient } from '#runtime/extension';
import { isFinished } from '../names.js';
import type { RunRecord } from '../stored/record.js';
import type { RunInfo } from '../types/run.js';
import { decodeToShow } from '../values.js';

export function show(client: ExtensionClient, bytes: Uint8Array | undefined): unknown {
  return decodeToShow(client.codec, bytes, client);
}

function toDate(time: number | undefined): Date | undefined {
  return time === undefined ? undefined : new Date(time);
}

export function toInfo(client: ExtensionClient, id: string, run: RunRecord): RunInfo {
  const { status } = run;
  const outcome = run.ending ? undefined : show(client, run.outcome);
  return {
    id,
    job: run.job,
    status,
    isDurable: run.isDurable,
    attempt: run.attempt,
    parentId: run.parent?.[0],
    input: show(client, run.input),
    result: status === 'succeeded' ? outcome : undefined,
    error: status === 'succeeded' ? undefined : (outcome as Error | undefined),
    progress: show(client, run.progress),
    headers: run.headers ?? {},
    priority: run.priority,
    queue: run.queue,
    createdAt: new Date(run.createdAt),
    startedAt: toDate(run.startedAt),
    finishedAt: toDate(run.finishedAt),
    notBefore: toDate(run.notBefore),
    isCancelRequested: run.cancelReason !== undefined,
    steps: run.steps ?? 0,
    waitingFor: (isFinished(status) ? [] : (run.openSteps ?? [])).map(
      ([step, kind, name, runId, until]) => ({ step, kind, name, runId, until: toDate(until) }),
    ),
  };
}
