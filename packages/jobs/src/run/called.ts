// A grain remembers the outcome of a run's call for a week. When the run is deleted it has each one
// forgotten. That the call was made stays known, so no late copy of it takes effect.

import { addressOf } from '#core';
import type { Claim } from '#runtime/extension';
import type { Step } from '../history/step.js';
import { claimRow, FOREVER, GRAIN_PREFIX, RUN } from '../names.js';
import type { Called } from '../stored/broods.js';
import { show } from '../values.js';
import { KEY_RETENTION_MS } from './grain-call.js';
import type { StoredRun } from './stored-run.js';

/** The grain looks at a marker a few times before it drops it. */
const REVIEWS_MS = 24 * 3600_000;

/** Those that these steps made. */
export function callsOf({ host, record, clock }: StoredRun, steps: Step[]): Called[] {
  const until = clock.now() + KEY_RETENTION_MS + REVIEWS_MS;
  return steps.flatMap((step): Called[] => {
    const args = step.kind === 'call' && show(host, step.input);
    return Array.isArray(args)
      ? [[step.name, args[0], step.token(record.nonce), step.id, until]]
      : [];
  });
}

/** A grain that no silo hosts, or that does not answer, is left to forget by itself. */
export async function forgetCalls(stored: StoredRun, calls: Called[]): Promise<void> {
  const { host, id } = stored;
  const forget = async ([name, key, idempotencyKey, step]: Called): Promise<unknown> => {
    const type = name.slice(0, name.lastIndexOf('.'));
    if (!host.silos().some((silo) => silo.capabilities.has(GRAIN_PREFIX + type)))
      throw new Error(`No running silo hosts the grain "${type}".`);
    const claim: Claim = [addressOf(RUN, id).id, claimRow(step), FOREVER, FOREVER];
    const options = { idempotencyKey, claim, isRevoking: true };
    return host.callGrain(type, key, name.slice(type.length + 1), [], options);
  };
  const outcomes = await Promise.allSettled(calls.map(forget));
  const [first, ...others] = outcomes.filter((it) => it.status === 'rejected');
  if (!first) return;
  const message = "Grains keep the outcomes of a deleted run's calls, for up to a week";
  stored.warn({ err: first.reason, count: others.length + 1 }, message);
}
