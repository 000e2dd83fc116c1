// Carries out records, calls and the methods of handles, each once the history that led to it is
// durable. They outlast the execution that asked for them, since a failed run's calls go on.

import { CanceledError, cleanly, grainId, JobRunError } from '#core';
import type { DurableScope } from '../context/durable-scope.js';
import { retryTimeOf } from '../definition.js';
import type { Step } from '../history/step.js';
import { claimRow, RUN } from '../names.js';
import { endsAttempts } from '../refusals.js';
import type { Operation } from '../replay/host.js';
import { Aborter } from '../signals.js';
import { Tag } from '../stored/entries.js';
import { encode, encodeError } from '../values.js';
import { Countdown } from './countdown.js';
import { callOnce, type Try } from './grain-call.js';
import type { Steps } from './steps.js';
import type { StoredRun } from './stored-run.js';

export class Effects {
  /** How many of those that are running are the user's code. */
  records = 0;
  /** For a record, it is the scope whose `ctx.signal` it sees. */
  private readonly running = new Map<Step, DurableScope | Try>();
  /** Records that a timeout has failed, and that have not returned. They don't count as running. */
  overdue?: Map<Step, Countdown>;

  constructor(
    private readonly stored: StoredRun,
    private readonly steps: Steps,
  ) {}

  get isBusy(): boolean {
    return this.running.size > 0;
  }

  has(step: Step): boolean {
    return this.running.has(step);
  }

  startRecord(step: Step, scope: DurableScope, work: () => unknown): void {
    this.records++;
    this.run(step, scope, async () => {
      scope.recordsInFlight++;
      try {
        return await work();
      } finally {
        scope.recordsInFlight--;
      }
    });
  }

  start(step: Step, effect: Operation): void {
    const { stored, steps } = this;
    const trial: Try = new Aborter();
    const token = step.token(stored.record.nonce);
    if (step.isClaimed) stored.activation.rows.put(claimRow(step.id), Uint8Array.of(0));
    this.run(step, trial, async () => {
      if ('transact' in effect) {
        const keptBy: [string, string] = [grainId(RUN, stored.id), claimRow(step.id)];
        const once = { token, round: step.round, keptBy, signal: trial.signal };
        return cleanly(effect.transact, stored.host, stored.host.epochScope, once);
      }
      if (!('work' in effect)) return callOnce(stored, steps, step, effect, token, trial);
      // A stream that is read again must first be resumed, or its failure would be read again too.
      if (step.round > 0 && step.isPull)
        await stored.gateway.hold(steps.targetOf(step), 'result', ['no', steps.askerOf(step)]);
      return effect.work(stored.gateway, token, trial.signal);
    });
  }

  /** Records see the stop, also those of an earlier execution. What a cancel has rejected is let go. */
  stop(reason: Error, current: DurableScope): void {
    for (const [step, holder] of this.running) {
      if (!(holder instanceof Aborter)) holder === current || holder.abort(reason);
      else if (!this.steps.awaits(step)) this.cutOff(step, reason);
      else holder.onStop?.();
    }
  }

  /** Fails the running records. For as long again, each may yet succeed, and is not started twice. */
  timeOut(error: Error): void {
    const { stored } = this;
    for (const [step, scope] of this.running) {
      if (step.kind !== 'record' || this.overdue?.has(step)) continue;
      const grace = new Countdown(stored, stored.definition?.timeoutMs ?? 0, () => {
        this.forget(step);
        stored.driver.advance();
      });
      grace.resume();
      this.records--;
      this.overdue = (this.overdue ?? new Map()).set(step, grace);
      this.steps.fail(step, error);
      scope.abort(error);
    }
  }

  /** No outcome is wanted here any more. */
  abandon(reason?: Error): void {
    for (const step of this.running.keys())
      this.cutOff(step, reason ?? new CanceledError('The attempt has ended.'));
  }

  private cutOff(step: Step, reason: Error): void {
    const holder = this.running.get(step);
    this.forget(step);
    holder?.abort(reason);
    if (holder instanceof Aborter) holder.onStop?.();
  }

  /** Tells whether it was in time. */
  private forget(step: Step): boolean {
    this.running.delete(step);
    this.overdue?.get(step)?.pause();
    if (this.overdue?.delete(step)) return false;
    if (step.kind === 'record') this.records--;
    return true;
  }

  private run(step: Step, holder: DurableScope | Try, perform: () => Promise<unknown>): void {
    const { stored, running } = this;
    const end = (outcome: unknown, hasThrown = false): void => {
      if (running.get(step) !== holder) return;
      const isInTime = this.forget(step);
      if (!hasThrown) this.succeed(step, outcome);
      else if (isInTime) this.fail(step, outcome);
      stored.driver.advance();
    };
    const onValue = (value: unknown): void => stored.whenThereIsRoom(() => end(value));
    running.set(step, holder);
    stored.activation.whenDurable(() => {
      if (running.get(step) === holder) perform().then(onValue, (error) => end(error, true));
    });
  }

  private fail(step: Step, error: unknown): void {
    const { stored, steps } = this;
    const mayRetry = steps.awaits(step) && !step.isAskedToStop && !endsAttempts(error);
    const dueAt = mayRetry
      ? retryTimeOf(step.retry, step.failures + 1, error, stored.host)
      : undefined;
    if (dueAt !== undefined)
      steps.append([
        Tag.again,
        stored.clock.now(),
        step.id,
        encodeError(stored.codec, error),
        dueAt,
      ]);
    else if (!step.isPull || !(error instanceof JobRunError)) steps.fail(step, error);
    else steps.fail(step, error, error.status === 'failed' ? 'child' : 'canceled');
  }

  private succeed(step: Step, value: unknown): void {
    try {
      this.steps.settle(step, encode(this.stored.codec, value, `the result of "${step.name}"`));
    } catch (error) {
      this.steps.fail(step, error, 'refusal');
    }
  }
}
