// One pass of a durable handler over its history, and on into new work. No I/O.
//
// The handler runs only in *turns*. A turn gives it one delivery, and lasts until the microtask
// queue has drained. So their order alone decides what plain async code does, live or replayed.

import { CanceledError, normalizeThrown } from '#core';
import type { Delivery } from '../history/history.js';
import type { Listener } from '../history/moves.js';
import { isNote, Step } from '../history/step.js';
import type { Encoded } from '../protocol.js';
import { asOwn } from '../refusals.js';
import type { StepKind } from '../types/run.js';
import { areSameBytes } from '../values.js';
import { drain } from './drain.js';
import type { Effect, ExecutionHost, StepRequest, Verdict } from './host.js';
import { awaitedUnrecorded, type Decoder, describeStep, leftHistory } from './mismatch.js';
import { StepPromise } from './step-promise.js';

/** Steps that the handler awaits as one, such as a batch. Their failures are given together. */
export interface Group {
  readonly steps: Step[];
  /** The first of its failures that are kept. */
  first?: Step;
  isAwaited(): boolean;
}

const TURNS_PER_CHECK = 32;
const TURNS_PER_BREATH_MAX = 2048;
const BREATH_AFTER_MS = 4;

export class Execution implements Listener {
  isReplaying: boolean;
  isInTurn = false;
  /** Between turns, with no turn on its way. */
  isIdle = false;
  shields = 0;
  /** The handler has been given the cancel. */
  isTold = false;
  /** Steps that are asked for while this is set belong to it. */
  group: Group | undefined;
  /** Open steps that this process must carry out, until the host takes them. */
  readonly effects = new Map<Step, Effect>();
  private delivered = 0;
  private asked = 0;
  private isOver = false;
  verdict: Verdict | undefined;
  private isReported = false;
  private readonly pending = new Map<Step, StepPromise>();
  private groups: Map<Step, Group> | undefined;
  private turnsSinceBreath = 0;
  private breathAt = 0;

  constructor(
    readonly host: ExecutionHost,
    private readonly values: Decoder & { withoutReferences(bytes: Encoded): Encoded },
  ) {
    this.isReplaying = host.seen !== undefined && host.history.steps.length > 0;
  }

  get hasUndelivered(): boolean {
    const { host } = this;
    return this.delivered < (host.isPaused ? (host.seen ?? 0) : host.history.deliveries.length);
  }

  get isWaiting(): boolean {
    return this.isIdle && !this.hasUndelivered;
  }

  /** An earlier execution has been through this turn, or past this point. */
  get hasMoreHistory(): boolean {
    return this.asked < this.host.history.steps.length || this.delivered <= (this.host.seen ?? -1);
  }

  /** In a fork, the run in which the handler first came this way, if that is another. */
  get originId(): string | undefined {
    const { origins } = this.host.history;
    return this.isInTurn
      ? origins?.find(([, stepCount]) => this.asked < stepCount)?.[0]
      : undefined;
  }

  start(handler: () => Promise<unknown>): void {
    this.openTurn();
    handler().then(
      (value) => this.conclude({ type: 'returned', value }),
      (error) => this.conclude({ type: 'threw', error }),
    );
  }

  /** Goes on, if it is idle and the history has new deliveries. */
  poke(): void {
    if (!this.isIdle || !this.hasUndelivered) return;
    this.isIdle = false;
    this.turnsSinceBreath = 0;
    this.next();
  }

  /** Leaves the handler where it is. Its promises stay pending, so it sees nothing. */
  drop(): void {
    this.isOver = true;
    this.isIdle = this.isInTurn = false;
  }

  awaited(step: Step): Step[] | undefined {
    const group = this.groups?.get(step);
    if (!group) return this.pending.get(step)?.isAwaited ? [step] : [];
    const { kept } = this.host.history;
    if (!group.first || !kept.has(group.first.id)) group.first = step;
    if (group.first !== step) return undefined;
    return group.isAwaited()
      ? group.steps.filter((it) => it.outcome?.fault && kept.has(it.id))
      : [];
  }

  hasLost(step: Step): boolean {
    return this.pending.get(step)?.hasLost !== false;
  }

  /** Whether the history has such a step here. */
  isNext(kind: StepKind, name: string): boolean {
    const next = this.host.history.steps[this.asked];
    return next?.kind === kind && next.name === name;
  }

  begin(request: StepRequest): Promise<unknown> {
    const step = this.take(request);
    const promise = new StepPromise();
    if (!step) return promise;
    this.pending.set(step, promise);
    step.retry = request.retry;
    if (request.effect && !step.outcome) this.effects.set(step, request.effect);
    if (this.group) {
      this.group.steps.push(step);
      this.groups = (this.groups ?? new Map()).set(step, this.group);
    }
    return promise;
  }

  /** Matches a request with the history, or adds it. Nothing, once the execution is over. */
  take(request: StepRequest): Step | undefined {
    if (this.isOver) return undefined;
    const { host } = this;
    if (!this.isInTurn) return this.strayed(`before ${this.describe(request)}`);
    const step = host.history.steps[this.asked];
    if (step) {
      const { kind, name, input, details } = step;
      if (details?.refusal !== undefined && !isNote(request.kind)) {
        this.asked++;
        throw new CanceledError(details.refusal);
      }
      if (kind === request.kind && name === request.name && this.isSameInput(input, request)) {
        this.asked++;
        return step;
      }
    }
    if (step || this.delivered < (host.seen ?? 0)) {
      return this.depart(`the code asked for ${this.describe(request)}`);
    }
    this.isReplaying = false;
    try {
      const added = host.addStep(request, this.delivered, this.shields);
      this.asked++;
      return added;
    } catch (error) {
      // Not for the handler to catch: a loop that did would never yield.
      return this.halt(error as Error);
    }
  }

  conclude(verdict: Verdict): void {
    if (this.isOver || this.verdict) return;
    if (this.isInTurn) this.verdict = verdict;
    else this.strayed('before it ended');
  }

  /** An earlier release stored `{}` for each grain reference that a handler gave to a step. */
  private isSameInput(stored: Encoded | undefined, { input }: StepRequest): boolean {
    if (areSameBytes(stored, input)) return true;
    return input !== undefined && areSameBytes(stored, this.values.withoutReferences(input));
  }

  private openTurn(): void {
    this.isInTurn = true;
    drain(this.closeTurn);
  }

  private readonly closeTurn = (): void => {
    if (this.isOver) return;
    const { host, verdict, delivered } = this;
    this.isInTurn = false;
    if (!this.followsHistory()) return;
    if (delivered > (host.seen ?? -1)) host.seen = delivered;
    const isNews = verdict !== undefined && !this.isReported && delivered >= (host.seen ?? 0);
    if (!isNews && this.hasUndelivered) {
      this.breatheOrGoOn();
      return;
    }
    this.isIdle = true;
    this.isReplaying = false;
    this.isReported ||= isNews;
    host.onIdle(isNews ? verdict : undefined);
  };

  /** Halts the execution if it doesn't. */
  private followsHistory(): boolean {
    const { verdict, delivered } = this;
    const { history, seen = 0 } = this.host;
    const missed = history.steps[this.asked];
    const isMissed = missed !== undefined && missed.cause <= delivered;
    // One that has been left behind ended somewhere before the end of its history.
    const isEarly = history.endTurn === undefined && (missed !== undefined || delivered < seen);
    if (verdict && (isMissed || isEarly)) {
      const threw = verdict.type === 'threw' && `threw ${String(normalizeThrown(verdict.error))}`;
      this.depart(`the code ${threw || 'returned early'}`);
    } else if (!verdict && this.pending.size === 0 && !history.isLeft) {
      const last = history.steps[this.asked - 1];
      const after = last && `after step ${last.id}, ${this.describe(last)}`;
      this.strayed(after ?? 'before its first step');
    } else if (isMissed) this.depart('the code did not ask for it');
    return !this.isOver;
  }

  /** Lets I/O run every few milliseconds, or a long replay would cost the silo its lease. */
  private breatheOrGoOn(): void {
    const turns = ++this.turnsSinceBreath;
    const clock = this.host.systemClock;
    if (turns === 1) this.breathAt = clock.monotonic() + BREATH_AFTER_MS;
    const isDue = turns % TURNS_PER_CHECK === 0 && clock.monotonic() > this.breathAt;
    if (isDue || turns >= TURNS_PER_BREATH_MAX) {
      this.turnsSinceBreath = 0;
      clock.defer(this.next);
    } else this.next();
  }

  private readonly next = (): void => {
    if (this.isOver) return;
    if (this.delivered >= (this.host.seen ?? 0)) this.isReplaying = false;
    const delivery = this.host.history.deliveries[this.delivered++] as Delivery;
    this.openTurn();
    if (delivery instanceof Step) this.give(delivery);
    else {
      this.isTold ||= delivery.isTell;
      // Rejections only queue microtasks, so no code runs between them.
      for (const step of delivery.rejected)
        this.close(step)?.reject(new CanceledError(delivery.reason));
      this.host.onStop(new CanceledError(delivery.reason));
    }
  };

  private give(step: Step): void {
    const { fault, value: bytes } = step.outcome ?? {};
    try {
      const value = bytes && this.values.decode(bytes);
      if (fault) this.close(step)?.reject(fault === 'refusal' ? asOwn(value) : value);
      else this.close(step)?.resolve(value);
    } catch (error) {
      this.halt(error as Error);
    }
  }

  private close(step: Step): StepPromise | undefined {
    const promise = this.pending.get(step);
    this.pending.delete(step);
    return promise;
  }

  private depart(what: string): undefined {
    const { history, job } = this.host;
    const expected = history.steps[this.asked];
    const at = expected ?? this.pending.keys().next().value;
    const recorded = at ? (expected ? '' : 'a wait for ') + this.describe(at) : 'no further step';
    const why = `the history has ${recorded}, but ${what}`;
    return this.halt(leftHistory(job, at?.id ?? history.nextStep, why), expected?.kind === 'patch');
  }

  /** After the handler's end, such code is only ignored: there is no run left to fail. */
  private strayed(where: string): undefined {
    return this.verdict ? undefined : this.halt(awaitedUnrecorded(this.host.job, where));
  }

  private halt(error: Error, lacksPatch = false): undefined {
    this.drop();
    this.host.onHalt(error, lacksPatch);
    return undefined;
  }

  private describe(asked: StepRequest): string {
    return describeStep(asked, this.values);
  }
}
