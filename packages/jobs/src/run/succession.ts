// A rerun or a fork is decided in the old run's record, in the commit that sends the new run its
// start. So it happens once, and no resume of the old run can come after it.

import { ConflictError, LimitError, packRecord, ValidationError } from '#core';
import { forkedEntries } from '../history/fork.js';
import { JOB_PREFIX, RUN } from '../names.js';
import type { Link, SuccessionOrder } from '../protocol.js';
import { type Entry, Tag } from '../stored/entries.js';
import { endOf, forkedStepsOf, type RunRecord, specToRepeat, statusOf } from '../stored/record.js';
import type { Lifecycle } from './lifecycle.js';
import type { Parts } from './parts.js';
import type { StoredRun } from './stored-run.js';

const LINKS_KEPT = 100;
/** For the rest of the message. */
const SPEC_BYTES = 256 * 1024;

/** Says which run has last taken its place, if any. */
export function successionOf({ successors }: RunRecord): string | undefined {
  const [runId, from] = successors?.at(-1) ?? [];
  return runId && `has been ${from === undefined ? 'rerun' : 'forked'} as "${runId}"`;
}

export function checkSuccession({ id, record, phase }: StoredRun, order: SuccessionOrder): void {
  const { from, failedAttempt } = order;
  const { life, isDurable, job, earlier } = record;
  const what = `Run "${id}" was not ${from === undefined ? 'rerun' : 'forked'}`;
  const isResumed = !endOf(life) || life.attempt !== failedAttempt;
  if (failedAttempt !== undefined && isResumed && life.forgiven >= failedAttempt)
    throw new ConflictError(`${what}, since it has just been resumed.`);
  if (from === undefined) return;
  if (!isDurable)
    throw new ValidationError(`${what}, since "${job}" is a plain job. rerun() starts a new run.`);
  if (earlier)
    throw new ConflictError(`${what}, since an earlier version wrote its history. Use rerun().`);
  if (phase === 'paused' || phase === 'over') return;
  const state = endOf(life) ? 'still winding down' : statusOf(record);
  throw new ConflictError(`${what}, since it is ${state}. Let it end, or cancel() it.`);
}

/** `entries` are those of the stored history, for a fork. */
export function startSuccessor(
  stored: StoredRun<'successors'>,
  parts: Parts,
  lifecycle: Lifecycle,
  { runId, from, eventKeys = [] }: SuccessionOrder,
  entries: Entry[] | undefined,
): void {
  const { id, record, activation, phase, host } = stored;
  const spec = { ...specToRepeat(record), isUnattended: true as const };
  let room = host.limits.messageBytes - spec.input.length - SPEC_BYTES;
  if (eventKeys.length > 0) {
    spec.eventKeys = eventKeys;
    room -= packRecord(eventKeys).length;
    if (room < 0) {
      throw new LimitError(
        `Run "${id}" cannot pass the keys of its ${eventKeys.length} recent events on to a new ` +
          'run. Raise limits.messageBytes.',
      );
    }
  }
  let steps = 0;
  if (from !== undefined && entries) {
    const { history } = parts.steps;
    const original = { id, nonce: record.nonce, entries, history, isPaused: phase === 'paused' };
    const forked = forkedEntries(original, from, stored.clock.now());
    steps = (forked.findLast((entry) => entry[0] === Tag.step)?.[2] ?? -1) + 1;
    spec.history = packRecord(forked);
    if (spec.history.length > room) {
      throw new LimitError(
        `Run "${id}" was not forked, since its history before ${from} has ${spec.history.length} ` +
          'bytes. Fork from an earlier index, or raise limits.messageBytes.',
      );
    }
  }
  spec.origin = [id, from];
  activation.send(RUN, runId, 'start', [spec, 'no'], { needs: JOB_PREFIX + record.job });
  const links: Link[] = [...(record.successors ?? []), [runId, from, steps]];
  // A fork may yet be owed an outcome.
  const isKept = ([, , owed]: Link, at: number): boolean =>
    links.length - at <= LINKS_KEPT || (!!owed && phase !== 'over');
  stored.set('successors', links.filter(isKept));
  if (phase !== 'paused') return;
  if (forkedStepsOf(record) > 0) parts.children.cancelFrom(forkedStepsOf(record));
  else lifecycle.apply({ type: 'giveUp', hasFailedCleanup: false });
}

/**
 * Ends a failed run that has a successor. A forked one runs no more code, or its `catch` would undo
 * steps that the fork counts on. It only stays for the outcomes that are still to come.
 */
export function retire({ record }: StoredRun, parts: Parts, lifecycle: Lifecycle): void {
  const forked = forkedStepsOf(record);
  if (forked === 0)
    lifecycle.apply({ type: 'giveUp', hasFailedCleanup: !!lifecycle.failedCleanup });
  else {
    for (const { id, isClaimed, isWait, isLinked } of parts.steps.history.open.values())
      if (!isWait && (id < forked || isLinked || isClaimed)) return;
    lifecycle.apply({ type: 'forked' });
  }
}
