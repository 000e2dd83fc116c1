// A durable run's handler while it is in memory: one execution, inside the interceptors. It stays
// after the handler has ended, for the steps that it asked for and the code that it left behind.

import { AsyncResource } from 'node:async_hooks';
import { CanceledError, type Clock, cleanly } from '#core';
import { intercept, invoke } from '../context/context.js';
import { ReplayContext } from '../context/durable-context.js';
import { DurableScope } from '../context/durable-scope.js';
import type { Definition } from '../definition.js';
import { refusalToRepeat } from '../history/earlier.js';
import type { History } from '../history/history.js';
import type { Step } from '../history/step.js';
import type { Encoded } from '../protocol.js';
import type { ExecutionHost, StepRequest, Verdict } from '../replay/host.js';
import { encode } from '../values.js';
import { budgetOf, type Countdown } from './countdown.js';
import type { Lifecycle } from './lifecycle.js';
import type { Attempt, Parts } from './parts.js';
import type { Residence } from './residence.js';
import type { StoredRun } from './stored-run.js';

/** Past this many deliveries, `alwaysReplay` replays less and less often, to stay near linear. */
const REPLAY_EVERY_STEP_MAX = 200;

export class DurableAttempt implements Attempt, ExecutionHost {
  readonly job: string;
  readonly systemClock: Clock;
  readonly history: History;
  private scope: DurableScope;
  private readonly budget?: Countdown;
  private isScheduled = false;
  private hasBegun = false;
  /** The handler has ended, and the run has yet to hear of it. */
  private isConcluding = false;
  private replayedAt = 0;
  /** Set once interceptors have called the handler. */
  private intercepted?: { input: Encoded; context: AsyncResource; end(verdict: Verdict): void };

  constructor(
    private readonly stored: StoredRun<'seen' | 'activity' | 'headers' | 'outdatedSilos'>,
    private readonly parts: Parts,
    private readonly lifecycle: Lifecycle,
    private readonly residence: Residence,
    private readonly definition: Definition,
  ) {
    this.job = definition.name;
    this.history = parts.steps.history;
    this.systemClock = stored.host.systemClock;
    this.scope = new DurableScope(stored, this);
    this.budget = budgetOf(stored, (error) => {
      parts.effects.timeOut(error);
      lifecycle.conclude({ type: 'threw', error }, error);
    });
  }

  get isWorking(): boolean {
    return this.isConcluding || !this.scope.execution.isWaiting;
  }

  get isPaused(): boolean {
    const { phase } = this.stored;
    return this.isConcluding || phase === 'paused' || phase === 'waiting';
  }

  get seen(): number | undefined {
    return this.stored.record.seen;
  }

  set seen(count: number | undefined) {
    this.stored.set('seen', count);
  }

  addStep(request: StepRequest, cause: number, shields: number): Step {
    return this.parts.steps.add(request, cause, shields);
  }

  /** A turn opens from a tick of its own, so that no stranger's microtasks are taken for its own. */
  poke(): void {
    const { scope } = this;
    while (!this.isWorking && !scope.isClosed) {
      this.startEffects();
      if (scope.isClosed) return;
      if (this.isPaused) this.parts.steps.setNews(false);
      if (this.isPaused || !this.lifecycle.proceed(scope.execution)) return;
    }
    if (this.isScheduled || (this.hasBegun && !scope.execution.hasUndelivered)) return;
    this.isScheduled = true;
    process.nextTick(this.proceed);
  }

  close(reason?: Error): void {
    this.scope.isClosed = true;
    this.scope.execution.drop();
    this.budget?.pause();
    if (reason) this.scope.abort(reason);
  }

  onStop(error: CanceledError): void {
    this.scope.abort(error);
    if (!this.scope.isReplaying) this.parts.effects.stop(error, this.scope);
  }

  onIdle(verdict: Verdict | undefined): void {
    const { stored, intercepted } = this;
    if (stored.record.outdatedSilos) stored.set('outdatedSilos', undefined);
    if (!verdict || stored.phase !== 'active') stored.driver.advance();
    else {
      this.isConcluding = true;
      // A commit may leave before the run has ended, and must call for a replay.
      stored.set('activity', 'running');
      if (intercepted) intercepted.end(verdict);
      else this.conclude(verdict);
    }
  }

  onHalt(error: Error, lacksPatch: boolean): void {
    this.intercepted?.end({ type: 'threw', error });
    if (!lacksPatch || !this.residence.migrateToNewerCode()) this.lifecycle.halt(error);
  }

  private conclude(verdict: Verdict): void {
    const report = (): void => {
      this.isConcluding = false;
      if (!this.scope.isClosed) this.lifecycle.conclude(verdict);
    };
    // A loop of generations with no steps would otherwise starve I/O.
    if (verdict.type === 'continued') this.systemClock.defer(report);
    else report();
  }

  private readonly proceed = (): void => {
    const { hasBegun, scope } = this;
    this.isScheduled = false;
    this.hasBegun = true;
    if (scope.isClosed) return;
    if (hasBegun && this.isDueForReplay()) this.replay();
    else if (hasBegun) scope.execution.poke();
    else if (this.stored.silo.interceptors.length > 0)
      void cleanly(() => this.executeIntercepted());
    else cleanly(() => this.execute());
  };

  private execute(ctx = new ReplayContext(this.scope)): void {
    const { scope } = this;
    const { input } = this.intercepted ?? this.stored.record;
    this.replayedAt = this.history.deliveries.length;
    scope.execution.start(() => invoke(this.definition, scope, ctx, () => scope.decode(input)));
  }

  /** Interceptors are outside the execution, so they may await what they like. */
  private async executeIntercepted(): Promise<void> {
    const { stored, job, lifecycle } = this;
    const ctx = new ReplayContext(this.scope);
    const keepHeaders = (): void => {
      if (!this.scope.isClosed) stored.set('headers', this.scope.headers);
    };
    let output: Promise<unknown> | undefined;
    let verdict: Verdict;
    try {
      const call = { job, ctx, input: this.scope.decode(stored.record.input), keepHeaders };
      const next = (): Promise<unknown> =>
        (output ??= new Promise((resolve, reject) => {
          const input = encode(stored.codec, call.input, 'input');
          const end = (own: Verdict): void =>
            own.type === 'threw'
              ? reject(own.error)
              : resolve('value' in own ? own.value : undefined);
          this.intercepted = { input, context: new AsyncResource('Run'), end };
          if (!this.scope.isClosed) this.execute(ctx);
        }));
      const value = await intercept(stored.silo.interceptors, call, next);
      const own = this.isConcluding ? this.scope.execution.verdict : undefined;
      verdict = own?.type === 'continued' ? own : { type: 'returned', value };
    } catch (error) {
      verdict = { type: 'threw', error };
    }
    if (this.scope.isClosed) return;
    // Where the handler has not ended, this execution is no guide to what is left.
    if (this.isConcluding) this.conclude(verdict);
    else if (stored.phase === 'active')
      lifecycle.conclude(verdict, new CanceledError('An interceptor ended the attempt.'));
    else lifecycle.halt(new CanceledError('An interceptor did not let the handler go on.'));
  }

  private isDueForReplay(): boolean {
    const { execution, recordsInFlight } = this.scope;
    if (!this.stored.silo.alwaysReplays || !execution.isIdle || recordsInFlight > 0) return false;
    const count = this.history.deliveries.length;
    return (
      count !== this.replayedAt &&
      (count <= REPLAY_EVERY_STEP_MAX || count >= this.replayedAt * 1.25)
    );
  }

  private replay(): void {
    const { headers, execution } = this.scope;
    execution.drop();
    this.scope.isClosed = true;
    this.scope = new DurableScope(this.stored, this);
    this.scope.headers = headers;
    this.within(() => this.execute());
  }

  /** A record is the user's code at work, so it needs admission. Other steps only wait. */
  private startEffects(): void {
    const { stored, scope, history } = this;
    const { steps, effects, admission } = this.parts;
    const wanted = scope.execution.effects;
    let isAdmitted: boolean | undefined;
    let isPending = false;
    for (const [step, effect] of wanted) {
      if (!steps.awaits(step) || step.isInherited) wanted.delete(step);
      else if (step.isHeld || effects.has(step)) continue;
      else if (typeof effect === 'function') {
        const isDue = !step.dueAt || step.dueAt <= stored.clock.sureNow();
        if (isDue) history.retrying?.delete(step);
        if (isDue) isAdmitted ??= this.residence.admit(true);
        if (scope.isClosed) return;
        if (isDue && isAdmitted) {
          if (!step.retry) wanted.delete(step);
          effects.startRecord(step, scope, () => this.within(effect));
        } else if (step.isAskedToStop && (!isDue || history.canceledAt !== undefined))
          steps.fail(step, new CanceledError('It was stopped while it waited to start.'));
        else isPending ||= isDue;
      } else {
        wanted.delete(step);
        // Not for the handler to catch: it would take the step not to have happened.
        const error = refusalToRepeat(step, stored.clock);
        if (error) this.onHalt(error, false);
        if (error) return;
        effects.start(step, effect);
      }
    }
    const isRunning = effects.records > 0;
    if (isRunning) this.budget?.resume();
    else this.budget?.pause();
    // If this silo is lost, the next must replay, since it has no overdue record to wait for.
    const isAtWork = isRunning || effects.overdue?.size;
    stored.set('activity', isAtWork ? 'running' : isPending ? 'pending' : 'suspended');
    if (!isRunning && !isPending) admission.release();
  }

  /** So that a record sees the interceptors' async context, such as the active span. */
  private within(action: () => unknown): unknown {
    return this.intercepted ? this.intercepted.context.runInAsyncScope(action) : cleanly(action);
  }
}
