// A run's calls to other runs: it starts them, hears their outcomes and asks them to stop. All of it
// follows from the history, and every call is idempotent, so a new activation just does it again.

import { backoffMs, ignore, QuarantinedError, sleep } from '#core';
import type { Step } from '../history/step.js';
import { FOREVER, RUN } from '../names.js';
import {
  type CancelOrder,
  type Encoded,
  idOf,
  isFoundByKey,
  type Outcome,
  type RunSpec,
  type Started,
  type Wait,
} from '../protocol.js';
import { isRefusal } from '../refusals.js';
import { Tag } from '../stored/entries.js';
import type { Life, Reach } from '../stored/record.js';
import { inheritTags } from '../tags.js';
import { encode, runError } from '../values.js';
import { Window } from '../window.js';
import { findDeadlock } from './deadlock.js';
import type { Steps } from './steps.js';
import type { StoredRun } from './stored-run.js';

type Call = () => Promise<unknown>;

/** With more open steps than this, children spread over the cluster. */
const LOCAL_FAN_OUT_MAX = 16;
/** An ask takes far more memory than its step, so those of a large batch are made as they are due. */
const ASKS_AT_ONCE = 1024;
const REACHES: (Reach | undefined)[] = [undefined, 'awaited', 'all', 'force'];

export class Children {
  private window?: Window;
  /** Calls of a durable run that have brought neither an outcome nor the promise of one. */
  private asksOpen = 0;
  private asksUnsent = 0;
  /** The pass that is delivering `owedStop`. */
  private stopping?: Promise<void>;

  constructor(
    private readonly stored: StoredRun<'subscribedBelow' | 'owedStop'>,
    private readonly steps: Steps,
  ) {}

  get isBusy(): boolean {
    return this.asksOpen > 0;
  }

  /** Makes the calls that the history is owed. */
  advance(): void {
    const { steps, stored } = this;
    while (steps.started.length > 0 && this.asksUnsent < ASKS_AT_ONCE)
      for (const step of steps.started.splice(0, ASKS_AT_ONCE)) void this.ask(step);
    if (stored.record.owedStop && !this.stopping) this.deliverStop(stored.record.owedStop);
  }

  /** Stores a child's outcome as that of its step. */
  hear(step: Step, round: number, outcome: Outcome): void {
    const { steps, stored } = this;
    if (!steps.awaits(step, round)) return;
    const [end, , , owner = stored.record.nonce] = outcome;
    const fault =
      end !== 'failed' ? 'canceled' : owner === stored.record.nonce ? 'child' : 'joined';
    if (end === 'succeeded') steps.settle(step, outcome[1]);
    else steps.fail(step, runError(stored.host, steps.targetOf(step), outcome), fault);
  }

  /** Notes that the children which the history has asked to stop must hear of it. */
  oweStop(reach = reachOf(this.stored.record.life)): void {
    const { stored } = this;
    if (REACHES.indexOf(reach) > REACHES.indexOf(stored.record.owedStop))
      stored.set('owedStop', reach);
    this.stopping = undefined;
    stored.driver.nudge();
  }

  /** For a run that has ended: those that it triggered, or that its children did, may not have. */
  passOnCancel(force: boolean): Promise<void> {
    const { steps } = this;
    const reached = steps.history.steps
      .filter((step) => step.startsChild && !step.isHeld && reaches(step, force ? 'force' : 'all'))
      .filter((step) => step.kind === 'trigger' || !steps.awaits(step));
    return this.runErrands(reached.map((step) => () => this.cancel(step, force)));
  }

  /** Cancels the children that it started from this step on, and waits for. A fork starts its own. */
  cancelFrom(firstStep: number): void {
    const { steps, stored } = this;
    const open = [...steps.history.open.values()];
    const awaited = new Set(
      open.filter((it) => it.kind !== 'trigger').map((it) => steps.targetOf(it)),
    );
    for (const step of steps.history.steps) {
      if (step.id >= firstStep && step.startsChild && awaited.has(steps.targetOf(step)))
        stored.activation.send(RUN, steps.targetOf(step), 'cancel', [this.orderOf(step, false)]);
    }
  }

  private get keepsChildrenLocal(): boolean {
    return (
      this.steps.history.open.size <= LOCAL_FAN_OUT_MAX && this.stored.silo.slots.waiting === 0
    );
  }

  /** Starts the step's child, if it has one, and asks for the outcome. */
  private async ask(step: Step): Promise<void> {
    const { steps, stored } = this;
    const { round } = step;
    const { isDurable } = stored.record;
    // A plain parent never leaves memory, and gets no messages while its silo drains.
    const wait = step.kind === 'trigger' ? 'no' : isDurable ? 'subscribe' : 'hold';
    const askWhenDurable = async (): Promise<unknown> => {
      this.asksUnsent++;
      await stored.durable();
      this.window ??= new Window(isDurable ? undefined : stored.host.systemClock);
      const isWanted = (): boolean => steps.awaits(step, round);
      return this.window.add(() => {
        if (this.asksUnsent-- === ASKS_AT_ONCE) stored.driver.nudge();
        return this.persist(() => this.request(step, wait), isWanted);
      });
    };
    if (isDurable) this.asksOpen++;
    try {
      const answer = await (this.startAhead(step, wait)?.catch(askWhenDurable) ?? askWhenDurable());
      while (stored.activation.isCommitFull) await stored.durable();
      if (answer && wait !== 'no') this.hear(step, round, answer as Outcome);
      else if (answer && steps.awaits(step, round))
        steps.settle(step, encode(stored.codec, answer, 'id'));
    } catch (error) {
      this.refuse(step, round, error);
    }
    if (isDurable && --this.asksOpen === 0 && steps.started.length === 0)
      stored.set('subscribedBelow', steps.history.nextStep);
    stored.driver.nudge();
  }

  private refuse(step: Step, round: number, error: unknown): void {
    if (!this.steps.awaits(step, round)) return;
    this.steps.fail(step, error, step.startsChild ? 'refusal' : 'error');
    this.stored.driver.nudge();
  }

  /** Creates a local child in the commit that stores its step, which saves a round trip. */
  private startAhead(step: Step, wait: Wait): Promise<unknown> | undefined {
    const { steps, stored } = this;
    const { name, details, isFresh, startsChild } = step;
    const isWanted = (): boolean => steps.awaits(step) && !step.isAskedToStop;
    const isOwn = isFresh && startsChild && details?.id === undefined && !isFoundByKey(details);
    if (!isOwn || !isWanted() || !this.keepsChildrenLocal || !stored.silo.definitions.has(name))
      return undefined;
    const args = [this.specOf(step), wait];
    const answer = stored.activation.callAhead(steps.targetOf(step), 'start', args, isWanted);
    step.isFresh = !answer;
    return answer;
  }

  private async request(step: Step, wait: Wait): Promise<unknown> {
    const { steps, stored } = this;
    const { details, round } = step;
    const findsByKey = step.kind === 'run' && isFoundByKey(details);
    // Which run has the key is stored before the step waits for it.
    if (findsByKey && step.joined === undefined) {
      const runId = idOf((await this.start(step, 'no')) as Started);
      if (!steps.awaits(step)) return undefined;
      steps.append([Tag.joined, stored.clock.now(), step.id, runId]);
      await stored.durable();
      // A stop may have overtaken the start.
      if (step.isAskedToStop && !details?.isUncancelable) await this.cancel(step, false);
    }
    if (wait !== 'no' && (findsByKey || details?.id !== undefined)) {
      const finding = findDeadlock(stored, steps.targetOf(step));
      finding.then((error) => error && this.refuse(step, round, error), ignore);
    }
    if (step.startsChild && !findsByKey) return this.start(step, wait);
    return stored.gateway.hold(steps.targetOf(step), 'result', [wait, steps.askerOf(step)]);
  }

  private start(step: Step, wait: Wait): Promise<unknown> {
    const { host, gateway } = this.stored;
    const fresh = step.isFresh && step.details?.id === undefined;
    const prefer = this.keepsChildrenLocal ? host.siloId : undefined;
    step.isFresh = false;
    const options = { timeoutMs: FOREVER, fresh, prefer };
    return gateway.start(this.steps.targetOf(step), this.specOf(step), wait, options);
  }

  private orderOf(step: Step, force: boolean): CancelOrder {
    const order: CancelOrder = { force, parent: this.steps.askerOf(step) };
    const mayBeUnborn = step.startsChild && !step.outcome;
    if (mayBeUnborn && !isFoundByKey(step.details)) order.spec = this.specOf(step);
    return order;
  }

  private cancel(step: Step, force: boolean): Promise<unknown> {
    const order = this.orderOf(step, force);
    const options = { timeoutMs: FOREVER, liftsQuarantine: force };
    return this.stored.gateway.call(this.steps.targetOf(step), 'cancel', [order], options);
  }

  private specOf(step: Step): RunSpec {
    const { headers, tags, life } = this.stored.record;
    const { kind, name: job, input, details } = step;
    const spec: RunSpec = { job, input: input as Encoded, parent: this.steps.askerOf(step) };
    if (headers) spec.headers = headers;
    if (kind === 'trigger') spec.isTriggered = true;
    if (step.isAskedToStop && reaches(step, reachOf(life))) spec.isCanceled = true;
    Object.assign(spec, details);
    if (tags) spec.tags = inheritTags(tags, details?.tags, job);
    return spec;
  }

  private deliverStop(reach: Reach): void {
    const { steps, stored } = this;
    const errands = steps.history.steps
      .filter((step) => step.isLinked && step.isAskedToStop)
      .sort((a, b) => Number(!b.outcome) - Number(!a.outcome))
      .flatMap((step): Call[] => {
        if (reaches(step, reach)) return [() => this.cancel(step, reach === 'force')];
        // Nobody is left to start it.
        const isOrphan = step.startsChild && !step.outcome && !step.joined && !steps.awaits(step);
        return isOrphan ? [() => this.start(step, 'no')] : [];
      });
    const pass = this.runErrands(errands).then(() => {
      if (this.stopping !== pass) return;
      this.stopping = undefined;
      stored.set('owedStop', undefined);
      stored.driver.nudge();
    });
    this.stopping = pass;
  }

  /** They have a window of their own, so that a cancel doesn't wait behind a large batch's starts. */
  private async runErrands(errands: Call[]): Promise<void> {
    if (errands.length > 0) await this.stored.durable();
    const window = new Window();
    const report = (err: unknown): void =>
      this.stored.warn({ err }, 'A child could not be reached');
    await Promise.all(errands.map((it) => window.add(() => this.persist(it).catch(report))));
  }

  /** Repeats a call that was refused for the moment, as by a full store. */
  private async persist(call: Call, isWanted = (): boolean => true): Promise<unknown> {
    const { activation, host } = this.stored;
    for (let failures = 1; activation.isOpen && isWanted(); failures++) {
      try {
        return await call();
      } catch (error) {
        if (isRefusal(error) || error instanceof QuarantinedError) throw error;
        await sleep(host.systemClock, backoffMs(failures, 50, 5000));
      }
    }
    return undefined;
  }
}

/** Only a cancel reaches the children that a run merely triggered. */
function reachOf({ cancelReason }: Life): Reach {
  return cancelReason === undefined ? 'awaited' : 'all';
}

/** What compensates is spared once it has been started or has ended, unless by force. */
function reaches({ kind, mode, details, outcome, startsChild }: Step, reach: Reach): boolean {
  if (details?.isUncancelable) return false;
  if (kind !== 'trigger' && !outcome) return true;
  return startsChild && (reach === 'force' || (reach === 'all' && mode !== 'cleanup'));
}
