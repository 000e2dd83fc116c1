// A run's record, as users see it.

import { shownHeaders, userOf } from '#core';
import type { ExtensionClient } from '#runtime/extension';
import type { Link } from '../protocol.js';
import {
  endOf,
  finishedAtOf,
  type RunRecord,
  readValues,
  type StepSummary,
  statusOf,
} from '../stored/record.js';
import type { OpenStep, RunInfo, RunLink } from '../types/run.js';
import { show } from '../values.js';
import { countFailedChildren } from './children.js';
import type { Gateway } from './gateway.js';

function toDate(time: number | undefined): Date | undefined {
  return time === undefined ? undefined : new Date(time);
}

function toLink([runId, from]: Link): RunLink {
  return { runId, kind: from === undefined ? 'rerun' : 'fork', from };
}

export async function readInfo(gateway: Gateway, id: string, run: RunRecord): Promise<RunInfo> {
  const counting = countFailedChildren(gateway, id, run);
  const [failedChildren] = await Promise.all([counting, readValues(run, gateway.rowsOf(id))]);
  return { ...toInfo(gateway.client, id, run), failedChildren };
}

/** All that the record itself says. */
export function toInfo(
  client: ExtensionClient,
  id: string,
  run: RunRecord,
): Omit<RunInfo, 'failedChildren'> {
  const { phase, attempt, cancelReason } = run.life;
  const status = statusOf(run);
  // While a run is leaving, this holds what it has yet to end with, or its next input.
  const outcome =
    phase.tag === 'leaving' && !endOf(run.life) ? undefined : show(client, run.outcome);
  const describe = ([step, kind, name, runId, until]: StepSummary): OpenStep => {
    const reason = run.stalls?.find(([stalled]) => stalled === step)?.[1];
    return { step, kind, name, runId, until: toDate(until), ...(reason && { reason }) };
  };
  return {
    id,
    job: run.job,
    status,
    isDurable: run.isDurable,
    attempt,
    parentId: run.parent?.[0],
    origin: run.origin && toLink(run.origin),
    successors: (run.successors ?? []).map(toLink),
    input: show(client, run.input),
    result: status === 'succeeded' ? outcome : undefined,
    error: status === 'succeeded' ? undefined : (outcome as Error | undefined),
    progress: show(client, run.progress),
    headers: shownHeaders(run.headers ?? {}),
    userId: userOf(run.headers)?.id,
    tags: run.tags ?? {},
    priority: run.priority,
    queue: run.queue,
    createdAt: new Date(run.createdAt),
    startedAt: toDate(run.startedAt),
    finishedAt: toDate(finishedAtOf(run)),
    notBefore: toDate(phase.tag === 'waiting' ? phase.at : undefined),
    isCancelRequested: cancelReason !== undefined,
    isGivenUp: status === 'failed' && (phase.tag !== 'paused' || run.successors !== undefined),
    steps: run.steps ?? 0,
    waitingFor: (run.openSteps ?? []).map(describe),
    redo: (run.redo ?? []).map(describe),
    stopped: (run.stopped ?? []).map(describe),
  };
}
