// The only writer of a run's life. It feeds events to `history/life.ts`, and does what each change
// of phase calls for.

import { CanceledError, InterruptedError, normalizeThrown } from '#core';
import { dedupeKey } from '../client/gateway.js';
import { retryTimeOf } from '../definition.js';
import { type LifeEvent, nextLife } from '../history/life.js';
import type { Listener } from '../history/moves.js';
import type { Step } from '../history/step.js';
import { DEBOUNCE, DEDUPE } from '../names.js';
import type { Encoded } from '../protocol.js';
import { asOwn, endsAttempts } from '../refusals.js';
import type { Verdict } from '../replay/host.js';
import { Tag } from '../stored/entries.js';
import { type End, endOf, forkedStepsOf, type Phase, type Reach } from '../stored/record.js';
import { encode, encodeError, show } from '../values.js';
import type { Parts } from './parts.js';
import type { StoredRun } from './stored-run.js';

const DROPPED = 'in a shield, or after a cancel, failed and was not done again';

export class Lifecycle {
  constructor(
    private readonly stored: StoredRun<'life' | 'activity' | 'subscribers'>,
    private readonly parts: Parts,
  ) {}

  get failedCleanup(): Step | undefined {
    const { isDurable, steps } = this.stored.record;
    return isDurable && steps ? this.parts.steps.history.failedCleanup : undefined;
  }

  /** `outcome` is stored if the event changes the phase. */
  apply(event: LifeEvent, outcome?: Encoded): void {
    const { stored, parts } = this;
    const { life: before, isDurable, history } = stored.record;
    const life = nextLife(before, event, stored.clock.now());
    stored.set('life', life);
    const [was, is] = [endOf(before), endOf(life)];
    if (life.cancelReason !== before.cancelReason && (isDurable || history) && !is)
      parts.steps.noteCancel();
    if (life.phase === before.phase) return;
    if (outcome) stored.setValue('outcome', outcome);
    // They have heard of the end after which the run now goes on.
    if (was && was !== is) stored.set('subscribers', undefined);
    if (was && life.phase.tag === 'waiting') this.tellDedupe('retake');
    if (is && is !== was) this.announce(is);
    if (life.phase.tag !== before.phase.tag) this.enter(life.phase, event);
  }

  /** The attempt has ended. With a reason its code is still running, and of no more use. */
  conclude(verdict: Verdict, abortReason?: Error): void {
    const { stored } = this;
    if (abortReason) this.parts.dropAttempt(abortReason);
    if (stored.phase === 'active') {
      if (verdict.type === 'threw') this.fail(verdict.error);
      else if (verdict.type === 'continued') this.apply({ type: 'continued' }, verdict.input);
      else this.succeed(verdict.value);
    }
    stored.driver.advance();
  }

  /** The handler cannot be run on, as after a mismatch. */
  halt(error: Error): void {
    const { stored, parts } = this;
    const { phase } = stored;
    parts.dropAttempt();
    if (phase === 'leaving')
      stored.host.log.error(
        { err: error, runId: stored.id },
        'What a run left behind cannot be wound down',
      );
    parts.isHalted = phase !== 'leaving';
    this.apply(
      { type: 'halted' },
      phase === 'active' ? encodeError(stored.codec, error) : undefined,
    );
    if (!parts.isWorking && phase !== 'waiting') parts.admission.release();
    stored.driver.advance();
  }

  /** Ends the user's code without waiting for it. A durable run goes on elsewhere, or later. */
  interrupt(why: string): void {
    const { stored, parts } = this;
    const error = new InterruptedError(
      `Attempt ${stored.record.life.attempt} of run "${stored.id}" was interrupted, since ${why}. Its work may be ` +
        'partly done. If doing it again is safe, give the job "retry", or resume() the run.',
    );
    if (!stored.record.isDurable && stored.activation.isOpen)
      this.conclude({ type: 'threw', error }, error);
    else {
      parts.attempt?.close(parts.isWorking ? error : undefined);
      parts.made?.effects.abandon(error);
    }
  }

  cancel(reason: string, force = false): void {
    const { stored } = this;
    const { life, isDurable, outcome, steps } = stored.record;
    const { phase } = stored;
    // Its fork has taken its place, and none of its code may run.
    if (phase === 'paused' && !force && forkedStepsOf(stored.record) > 0) return;
    const cause = endOf(life) === 'failed' ? show(stored.host, outcome) : undefined;
    const owed = phase === 'paused' || phase === 'waiting' ? this.failedCleanup : undefined;
    const hasFailedCleanup = owed !== undefined;
    const debt = owed ? ` Step ${owed.id}, "${owed.name}", ${DROPPED}.` : '';
    const error = canceled((life.cancelReason ?? reason) + debt, cause);
    if (force && phase !== 'over') this.parts.dropAttempt(error);
    const endsNow = phase === 'paused' || phase === 'waiting' || (force && !endOf(life));
    const event: LifeEvent = {
      type: 'cancel',
      reason,
      force,
      isDurable,
      hasFailedCleanup,
      hasSteps: !!steps,
    };
    this.apply(event, endsNow ? encodeError(stored.codec, error) : undefined);
  }

  /** Makes the history's next move for a handler that waits. Tells whether there was one. */
  proceed(listener: Listener): boolean {
    const { steps, children, effects } = this.parts;
    const move = steps.proceed(listener, effects.overdue);
    if ((move === 'stop' || move === 'tell') && steps.history.hasChildren) children.oweStop();
    if (move !== 'finish') return move !== 'wait';
    if (this.stored.record.owedStop) steps.setNews(true);
    else this.settle();
    return false;
  }

  /** No parent or caller hears of this failure, and it may be a refund. */
  warnOfCleanup(failed: Step | undefined): void {
    if (failed) this.stored.warn({ step: failed.id, name: failed.name }, `A step ${DROPPED}`);
  }

  private succeed(value: unknown): void {
    let result: Encoded;
    try {
      result = encode(this.stored.codec, value, 'result');
    } catch (error) {
      this.fail(asOwn(error));
      return;
    }
    this.apply({ type: 'returned' }, result);
  }

  private fail(error: unknown): void {
    const { stored } = this;
    const { attempt, forgiven, cancelReason } = stored.record.life;
    const history = stored.record.isDurable ? this.parts.steps.history : undefined;
    const hasFailedCleanup = !!this.failedCleanup;
    const policy =
      !endsAttempts(error) && history?.redoable(true).length !== 0 && stored.definition?.retry;
    const retryAt = retryTimeOf(policy || undefined, attempt - forgiven, error, stored.host);
    let shown = normalizeThrown(error);
    if (cancelReason !== undefined && !hasFailedCleanup) {
      const cause = shown instanceof CanceledError ? undefined : shown;
      if (history?.isTold && cause !== undefined && !(cause instanceof AggregateError))
        stored.warn(
          { err: cause },
          'A canceled run threw another error, so its cleanup may be unfinished',
        );
      shown = canceled(cancelReason, cause);
    }
    this.apply({ type: 'threw', retryAt, hasFailedCleanup }, encodeError(stored.codec, shown));
  }

  /** What was left behind has wound down. */
  private settle(): void {
    const failed = this.failedCleanup;
    const { to } = this.stored.record.life.phase as { to?: string };
    if (to === 'succeeded' || to === 'continued') this.warnOfCleanup(failed);
    const error = to === 'canceled' ? failed?.outcome?.value : undefined;
    this.apply({ type: 'settled', hasFailedCleanup: !!failed }, error);
  }

  private enter(phase: Phase, event: LifeEvent): void {
    const { stored, parts } = this;
    const { isDurable, history, life, outcome, seen = 0 } = stored.record;
    if (phase.tag !== 'paused') parts.isHalted = false;
    if (event.type === 'resume') {
      parts.dropAttempt();
      if (isDurable) parts.steps.resume(false);
      if (!parts.isWorking) parts.admission.release();
    } else if (phase.tag === 'waiting' || phase.tag === 'paused') {
      if (phase.tag === 'waiting') stored.silo.counters.attemptsRetried++;
      if (!isDurable) this.letGo('awaited');
      // A lone failure of a plain job is all in the record already.
      if (!isDurable && !history && phase.tag === 'paused' && life.attempt <= 1) return;
      const redo = Array.from(parts.steps.history.eachRedone(), ({ id }) => id);
      const turn = event.type === 'halted' ? undefined : seen;
      parts.steps.append([Tag.failure, stored.clock.now(), life.attempt, outcome, redo, turn]);
    } else if (phase.tag === 'leaving') this.leave();
    else if (phase.tag === 'over') {
      const isForced = event.type === 'cancel' && event.force;
      this.letGo(isForced ? 'force' : phase.to === 'canceled' ? 'all' : 'awaited');
      if (history) parts.steps.close();
      const isLost = (step: Step): boolean => step.mode === 'cleanup' && !!step.outcome?.fault;
      if (isDurable && phase.to !== 'succeeded')
        this.warnOfCleanup(parts.steps.history.steps.findLast(isLost));
    } else if (event.type === 'settled' || event.type === 'halted') {
      // A new generation.
      this.letGo(undefined);
      stored.setValue('input', outcome);
      stored.setValue('outcome', undefined);
      stored.set('activity', 'running');
      parts.steps.renew();
      stored.driver.nudge();
    }
  }

  /** Any branch that still waits for a step, if only to be given a result that has come, winds down. */
  private leave(): void {
    const { stored, parts } = this;
    const { isDurable, history, seen = 0 } = stored.record;
    const left = isDurable && history && parts.steps.history;
    if (left && (left.open.size + left.kept.size > 0 || left.deliveries.length > seen)) {
      parts.steps.append([Tag.leave, stored.clock.now(), seen]);
      parts.steps.setNews(true);
    } else this.apply({ type: 'settled' });
  }

  /** No more of the handler's code runs, so nothing else would stop its children. */
  private letGo(reach: Reach | undefined): void {
    const { parts } = this;
    const history = this.stored.record.steps ? parts.steps.history : undefined;
    parts.dropAttempt();
    parts.made?.effects.abandon();
    parts.admission.release();
    if (!history?.hasChildren || reach === undefined) return;
    const hasReachedAll = reach === 'awaited' || (reach === 'all' && history.hasStoppedForCancel);
    if (history.open.size === 0 && hasReachedAll) return;
    parts.steps.stop('stop');
    parts.children.oweStop(reach);
  }

  private announce(end: End): void {
    const { id, silo, record, activation } = this.stored;
    silo.counters[COUNTERS[end]]++;
    silo.news.noteEnded(record.job);
    this.parts.admission.unpark();
    this.parts.waiters.announceEnd();
    this.tellDedupe('release');
    if (record.debounced) activation.send(DEBOUNCE, record.debounced[0], 'release', [id]);
  }

  private tellDedupe(method: 'release' | 'retake'): void {
    const { id, record, activation } = this.stored;
    if (record.dedupe !== undefined)
      activation.send(DEDUPE, dedupeKey(record.job, record.dedupe), method, [id]);
  }
}

const COUNTERS = {
  succeeded: 'runsSucceeded',
  failed: 'runsFailed',
  canceled: 'runsCanceled',
} as const;

function canceled(reason: string, cause: unknown): CanceledError {
  return new CanceledError(reason, cause === undefined ? undefined : { cause });
}
