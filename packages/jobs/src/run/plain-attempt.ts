// One attempt of a plain job. Its handler starts only once the attempt is durably marked as
// begun, so no failure can make it run twice.

import {
  type CallOptions,
  CanceledError,
  cleanly,
  InterruptedError,
  type TransactionOptions,
} from '#core';
import type { EpochScope } from '#runtime/extension';
import type { Work } from '../client/port.js';
import { Context, intercept, invoke } from '../context/context.js';
import { Scope, type TransactionWork } from '../context/scope.js';
import type { Definition } from '../definition.js';
import type { Delivery } from '../history/history.js';
import type { Listener } from '../history/moves.js';
import { Step } from '../history/step.js';
import { FOREVER } from '../names.js';
import type { Encoded } from '../protocol.js';
import { asOwn, checkOwn } from '../refusals.js';
import type { StepRequest } from '../replay/host.js';
import { handled } from '../values.js';
import { budgetOf, type Countdown } from './countdown.js';
import type { Lifecycle } from './lifecycle.js';
import type { Attempt, Parts } from './parts.js';
import type { StoredRun } from './stored-run.js';

type Pending = [resolve: (value: unknown) => void, reject: (error: unknown) => void];

const ITEMS_PER_COMMIT_MAX = 64;
/** A plain handler is not replayed, so it counts as awaiting everything. */
const LISTENER: Listener = { shields: 0, awaited: (step) => [step], hasLost: () => false };

export class PlainAttempt extends Scope implements Attempt {
  readonly isWorking = true;
  readonly isReplaying = false;
  private readonly budget?: Countdown;
  private readonly epoch: EpochScope;
  private pending?: Map<Step, Pending>;
  private delivered = 0;
  /** Open steps that wait for another run's end. While there are any, it holds no slot. */
  private waits = 0;
  private sharesGate = false;

  constructor(
    private readonly stored: StoredRun,
    private readonly parts: Parts,
    private readonly lifecycle: Lifecycle,
    private readonly definition: Definition,
  ) {
    super(stored);
    this.epoch = stored.host.epochScope;
    if (definition.timeoutMs) this.budget = budgetOf(stored, (error) => this.fail(error, error));
    stored.activation.whenDurable(() => this.launch());
  }

  poke(): void {
    const { life, history } = this.stored.record;
    if (life.cancelReason !== undefined && !this.aborter.reason)
      this.abort(new CanceledError(life.cancelReason));
    while (history && !this.isClosed && this.deliverAll() && this.lifecycle.proceed(LISTENER));
  }

  makeWay(): boolean {
    // With its last result in, it only waits for a slot.
    if (this.waits === 0 || this.parts.admission.claim) return false;
    this.sharesGate = true;
    this.parts.admission.releasePermit();
    return true;
  }

  close(reason?: Error): void {
    this.isClosed = true;
    this.budget?.pause();
    if (!reason) return;
    this.abort(reason);
    // The handler may still be running. It unwinds, and does not hang on its children.
    for (const [, reject] of this.pending?.values() ?? []) reject(reason);
  }

  /** No step that the handler leaves unawaited can end the process. */
  override attempt<Value>(action: () => Promise<Value>): Promise<Value> {
    return handled(super.attempt(action));
  }

  override perform<Value>(method: string, args: unknown[], work: Work<Value>): Promise<Value> {
    if (this.epoch.isOver) return Promise.reject(this.epoch.deactivatedError());
    return super.perform(method, args, work);
  }

  grain(type: unknown, key: string, options?: CallOptions): object {
    return this.epoch.grain(type, key, { ...options, headers: this.headersWith(options) });
  }

  transact(work: TransactionWork, options?: TransactionOptions): Promise<unknown> {
    return this.transacting(work, options)(this.stored.host, this.epoch);
  }

  begin(request: StepRequest): Promise<unknown> {
    if (this.isClosed) return handled(Promise.reject(this.refusal));
    const { stored, parts } = this;
    const step = checkOwn(() => parts.steps.add(request, this.delivered, 0));
    // In a pass of its own, so that steps asked for together are refused together.
    stored.driver.nudge();
    if (request.kind !== 'trigger') {
      this.waits++;
      this.budget?.pause();
      parts.admission.releaseSlot();
    }
    // A child behind the same limit could otherwise wait for its parent's permit.
    if (step.startsChild) this.sharesGate ||= this.needsWholePermit(step.name);
    if (this.waits > 0 && this.sharesGate) parts.admission.releasePermit();
    this.pending ??= new Map();
    return handled(new Promise((...pending) => this.pending?.set(step, pending)));
  }

  emit(item: Encoded): void | Promise<void> {
    if (this.aborter.reason || this.isClosed) throw this.refusal;
    const { steps } = this.parts;
    steps.add({ kind: 'yield', name: '', input: item }, this.delivered, 0);
    if (steps.history.nextStep % ITEMS_PER_COMMIT_MAX === 0 || item.length > 65_536)
      return this.stored.durable();
  }

  private get refusal(): Error {
    const message = `This attempt of run "${this.stored.id}" has ended, so it can take no more steps.`;
    return this.aborter.reason ?? new InterruptedError(message);
  }

  /**
   * Whether a child of that job counts against all that this attempt's permit does. If not, to give
   * the permit up would let other runs past a limit, so it is kept until the queue asks for it.
   */
  private needsWholePermit(childJob: string): boolean {
    const { gate, name, limits } = this.definition;
    if (!gate || limits.byKey?.concurrency) return false;
    if (limits.concurrency) return childJob === name;
    return this.stored.silo.definitions.get(childJob)?.gate === gate;
  }

  private launch(): void {
    if (this.isClosed) return;
    this.budget?.resume();
    const { reason } = this.aborter;
    (reason ? Promise.reject(reason) : cleanly(() => this.callHandler())).then(
      (value) => this.isClosed || this.lifecycle.conclude({ type: 'returned', value }),
      (error) => this.fail(error),
    );
  }

  private callHandler(): Promise<unknown> {
    const { definition } = this;
    const { record, silo } = this.stored;
    const ctx = new Context(this);
    const input = (): unknown => this.decode(record.input);
    if (silo.interceptors.length === 0) return invoke(definition, this, ctx, input);
    return this.attempt(() => {
      const call = { job: record.job, input: input(), ctx };
      return intercept(silo.interceptors, call, () =>
        invoke(definition, this, ctx, () => call.input),
      );
    });
  }

  /** Takes a slot again, and a permit if it gave that up. If not at once, it is poked when it can. */
  private regain(): boolean {
    const { admission } = this.parts;
    if (this.sharesGate && !admission.permit && !admission.request(this.definition, true, false))
      return false;
    if (admission.takeSlot()) this.budget?.resume();
    else admission.waitForSlot(FOREVER, true);
    return !admission.claim;
  }

  /** Tells whether the handler has had everything. It goes on from its last wait only with a slot. */
  private deliverAll(): boolean {
    const { deliveries } = this.parts.steps.history;
    for (; this.delivered < deliveries.length; this.delivered++) {
      const delivery = deliveries[this.delivered] as Delivery;
      const steps = delivery instanceof Step ? [delivery] : delivery.rejected;
      const waits = steps.filter((step) => step.kind !== 'trigger').length;
      if (waits > 0 && waits === this.waits && !this.regain()) return false;
      this.waits -= waits;
      for (const step of steps) this.deliver(step, step !== delivery);
    }
    return true;
  }

  private deliver(step: Step, isCanceled: boolean): void {
    const [resolve, reject] = this.pending?.get(step) ?? [];
    this.pending?.delete(step);
    try {
      if (isCanceled) throw this.aborter.reason;
      const value = this.decode(step.outcome?.value as Encoded);
      if (step.outcome?.fault) throw step.outcome.fault === 'refusal' ? asOwn(value) : value;
      resolve?.(value);
    } catch (error) {
      reject?.(error);
    }
  }

  private fail(error: unknown, abortReason?: Error): void {
    if (!this.isClosed) this.lifecycle.conclude({ type: 'threw', error }, abortReason);
  }
}
