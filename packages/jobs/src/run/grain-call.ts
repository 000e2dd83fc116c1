// A durable run's call to a grain. It ends with its real outcome, or with an error that means it
// did not happen, and never in doubt: a try that may have run is revoked before it is given up.

import {
  addressOf,
  backoffMs,
  CallTimeoutError,
  CanceledError,
  ClosedError,
  FailedCall,
  ignore,
  messageOf,
  OverloadedError,
  StoredThrow,
  toMilliseconds,
} from '#core';
import type { Claim } from '#runtime/extension';
import type { Step } from '../history/step.js';
import { claimRow, FOREVER, GRAIN_PREFIX, RUN } from '../names.js';
import type { Encoded } from '../protocol.js';
import type { GrainCall } from '../replay/host.js';
import { Aborter } from '../signals.js';
import { decode } from '../values.js';
import { Countdown } from './countdown.js';
import type { Steps } from './steps.js';
import type { StoredRun } from './stored-run.js';

/** It aborts when the run no longer wants the outcome here. `onStop` hears that, and any stop. */
export type Try = Aborter & { onStop?: () => void };

/** The least that a grain remembers a key, which matters for one that the user gave. */
export const KEY_RETENTION_MS = 7 * 24 * 3600_000;
/** A copy that takes longer to arrive is void, so none can outlast the grain's memory of it. */
const COPY_LIFE_MS = 30 * 60_000;
const BUSY_ANSWERS_MAX = 10;
const HOST_LOOK_MS = 50;
const SLOW_AFTER_MS = 2000;

export async function callOnce(
  stored: StoredRun,
  steps: Steps,
  step: Step,
  { type, key, method, options }: GrainCall,
  token: string,
  trial: Try,
): Promise<unknown> {
  const { host, record } = stored;
  const { headers, idempotencyKey = token, timeout = FOREVER } = options;
  const label = `${type}(${JSON.stringify(key)}).${method}`;
  const unhosted = `No running silo hosts the grain "${type}".`;
  /** Its reason is the step's error, if the call turns out not to have happened. */
  const givingUp = new Aborter();
  let mayHaveRun = !step.isFresh && !record.stalls?.some((it) => it[0] === step.id && it[2]);
  let [isSent, wake] = [false, ignore];
  step.isFresh = false;

  const hasHost = (): boolean =>
    host.silos().some((it) => it.capabilities.has(GRAIN_PREFIX + type));
  const send = (isRevoking: boolean): Promise<unknown> => {
    const args = (decode(host.codec, step.input as Encoded, host) as unknown[]).slice(1);
    const expiresAt = Math.ceil(host.clock.now() + COPY_LIFE_MS);
    const claim: Claim = [addressOf(RUN, stored.id).id, claimRow(step.id), step.round, expiresAt];
    const sent = { headers, idempotencyKey, keyRetentionMs: KEY_RETENTION_MS, timeout: FOREVER };
    const { signal } = isRevoking ? trial : givingUp;
    return host.callGrain(type, key, method, args, { ...sent, signal, claim, isRevoking });
  };
  /** Shows why there is no answer. If that is a change, resolves once it is stored. */
  const stall = (reason: string | undefined, isUnsent: boolean): Promise<void> | false =>
    steps.awaits(step) && steps.stall(step, reason, isUnsent) && stored.durable();
  const nap = (ms: number): Promise<void> =>
    new Promise((resolve) => {
      wake = resolve;
      host.systemClock.after(ms, resolve);
    });
  const giveUp = (reason: Error): void => {
    givingUp.abort(reason);
    wake();
  };
  const look = (): void => {
    if (trial.reason) giveUp(trial.reason);
    else if (step.isAskedToStop && !hasHost())
      giveUp(new CanceledError(`${label} was canceled, and did not happen.`));
  };
  const lookAgain = (): void => {
    look();
    void stall(hasHost() ? 'The grain has not answered yet.' : unhosted, !isSent && !mayHaveRun);
    looking = host.systemClock.after(SLOW_AFTER_MS, lookAgain);
  };
  const expire = (): void =>
    giveUp(new CallTimeoutError(`${label} got no answer in time, and did not happen.`));
  const deadline =
    timeout === FOREVER
      ? undefined
      : new Countdown(stored, toMilliseconds(timeout, 'timeout'), expire);
  let looking = host.systemClock.after(SLOW_AFTER_MS, lookAgain);
  trial.onStop = look;
  deadline?.resume();

  try {
    for (let failures = 0, busyAnswers = 0; ; ) {
      look();
      const isRevoking = givingUp.reason !== undefined;
      if (trial.reason || (isRevoking && !mayHaveRun)) throw givingUp.reason;
      if (!hasHost() && host.catalog().has(GRAIN_PREFIX + type)) {
        await stall(unhosted, !mayHaveRun);
        if (isRevoking || !givingUp.reason) await nap(HOST_LOOK_MS);
        continue;
      }
      // Calls leave in the order asked, so with nothing to store first it does not yield.
      isSent = true;
      const storing = stall(undefined, false);
      if (storing) await storing;
      try {
        const answer = await send(isRevoking);
        if (!isRevoking) return answer;
        const [hasThrown, outcome] = (answer ?? [true, givingUp.reason]) as [boolean, unknown];
        if (hasThrown) throw outcome;
        return outcome;
      } catch (failure) {
        if (!(failure instanceof FailedCall))
          throw failure instanceof StoredThrow ? failure.error : failure;
        const { error, isAnswered } = failure;
        mayHaveRun ||= failure.mayHaveRun;
        isSent = false;
        if (!isRevoking && givingUp.reason && !isAnswered) continue;
        const isBusy =
          error instanceof OverloadedError && (!isAnswered || ++busyAnswers < BUSY_ANSWERS_MAX);
        if (isRevoking || isBusy || (error instanceof ClosedError && !isAnswered)) {
          await stall(messageOf(error), false);
          await nap(backoffMs(++failures, 50, 5000));
        } else giveUp(error as Error);
      }
    }
  } finally {
    deadline?.pause();
    looking.cancel();
  }
}
