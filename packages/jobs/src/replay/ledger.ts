// What a history adds up to. Pure: the same entries give the same ledger, live and after a load.

import type {
  CancelEntry,
  Entry,
  EventEntry,
  FailureEntry,
  ResultEntry,
  ReuseEntry,
  StepEntry,
} from '../stored/entries.js';
import type { StepKind } from '../types/run.js';
import { Events } from './events.js';
import { Spares } from './spares.js';

export interface Step {
  readonly entry: StepEntry;
  /** How many results came before it. */
  cause: number;
  /** 0, or the number of the failure after which it was last done again. */
  round: number;
  /** When its timer started. */
  since: number;
  result: ResultEntry | undefined;
}

/** What a handler is given, one at a time. */
export type Delivery = ResultEntry | CancelEntry;

export function isInstant(kind: StepKind): boolean {
  return kind === 'value' || kind === 'patch' || kind === 'yield';
}

export function dueTimeOf(step: Step): number | undefined {
  const waitMs = step.entry.details?.waitMs;
  return waitMs === undefined ? undefined : step.since + waitMs;
}

/** Such a step keeps its round when it is done again, and so its token, which stops a repeat. */
function mayHaveTakenEffect({ entry, result }: Step): boolean {
  return entry.kind === 'handle' || (entry.kind === 'call' && (!result || result.isInDoubt));
}

function stepsOf(deliveries: Delivery[]): number[] {
  return deliveries.flatMap((it) => (it.type === 'result' ? it.step : []));
}

export class Ledger {
  /** In the order that a replay must ask for them. */
  steps: Step[] = [];
  deliveries: Delivery[] = [];
  readonly open = new Map<number, Step>();
  nextStep = 0;
  failures = 0;
  /** How many deliveries the last failure left as they were. */
  rewoundTo = Number.POSITIVE_INFINITY;
  private events: Events | undefined;
  private spares: Spares | undefined;

  constructor(private readonly isDurable: boolean) {}

  /** Returns the step that the entry opened or marked, if any. */
  apply(entry: Entry): Step | undefined {
    switch (entry.type) {
      case 'step':
        this.nextStep = entry.id + 1;
        return this.add({
          entry,
          cause: entry.cause,
          round: 0,
          since: entry.at,
          result: undefined,
        });
      case 'reuse':
        return this.reuse(entry);
      case 'result':
        this.settle(entry);
        break;
      case 'event':
        this.events ??= new Events();
        this.events.keep(entry);
        break;
      case 'cancel':
        this.deliveries.push(entry);
        break;
      case 'failure':
        this.fail(entry);
    }
    return undefined;
  }

  get eventsWaiting(): number {
    return this.events?.waitingCount ?? 0;
  }

  nextEvent(name: string): EventEntry | undefined {
    return this.events?.next(name);
  }

  hasEvent(token: string): boolean {
    return this.events?.has(token) === true;
  }

  /** What a new generation inherits, once the handler has been given `seen` deliveries. */
  eventsToCarry(seen: number, time: number, tokensMax: number): EventEntry[] {
    return this.events?.toCarry(stepsOf(this.deliveries.slice(seen)), time, tokensMax) ?? [];
  }

  /**
   * The steps that a cancel spoiled. `undefined` if the handler has answered it with steps.
   * `hasJoined` tells of a trigger that was given another's run, which the cancel did not reach.
   */
  spoiledByCancel(hasJoined: (trigger: Step) => boolean): number[] | undefined {
    const at = this.deliveries.findIndex(({ type }) => type === 'cancel');
    const isAnswer = ({ cause, entry }: Step): boolean =>
      cause > at && !isInstant(entry.kind) && !entry.details?.isUnaware;
    if (at >= 0 && this.steps.some(isAnswer)) return undefined;
    const late = new Set(at < 0 ? [] : stepsOf(this.deliveries.slice(at)));
    const isSpoiled = (step: Step): boolean => {
      const { id, kind, details } = step.entry;
      if (kind === 'call' || kind === 'handle' || details?.isUncancelable) return false;
      if (step.result?.isError) return late.has(id);
      return kind === 'trigger' && !hasJoined(step);
    };
    return this.steps.filter(isSpoiled).map(({ entry }) => entry.id);
  }

  /** A step that an earlier attempt took after its failure, and that need not be done again. */
  findSpare(
    kind: StepKind,
    name: string,
    input: Uint8Array | undefined,
    cause: number,
  ): Step | undefined {
    return this.spares?.find(kind, name, input, this.stepBehind(cause));
  }

  private add(step: Step): Step {
    const { kind, id } = step.entry;
    if (this.isDurable || !isInstant(kind)) this.steps.push(step);
    if (!step.result && !isInstant(kind)) this.open.set(id, step);
    return step;
  }

  private reuse({ at, step: id, cause, keepsOrder }: ReuseEntry): Step {
    const spares = this.spares as Spares;
    const step = spares.take(id) as Step;
    step.cause = cause;
    step.since = at;
    if (step.result && keepsOrder) spares.putInOrder(step.result, this.deliveries, cause);
    else if (step.result) this.deliveries.push(step.result);
    return this.add(step);
  }

  private settle(result: ResultEntry): void {
    const step = this.open.get(result.step);
    if (!step) return;
    this.open.delete(result.step);
    step.result = result;
    this.deliveries.push(result);
    this.spares?.noteResult(result.step);
    // A wait that timed out has no value.
    if (step.entry.kind !== 'waitFor' || result.isError || result.value === undefined) return;
    this.events?.take(step.entry.name, result.step);
  }

  /**
   * Goes back to just before the first blamed failure. Steps asked for after it may have depended
   * on it, so they become spares: the next attempt gets their results if it asks for them again.
   */
  private fail({ at, blamed, cancelsOpenSteps, withdrawsCancel }: FailureEntry): void {
    this.failures++;
    this.rewoundTo = Number.POSITIVE_INFINITY;
    if (!this.isDurable) this.open.clear();
    if (!this.isDurable || !cancelsOpenSteps) return;

    const isBlamed = new Set(blamed);
    const isUndone = (it: Delivery, ids: Set<number>): boolean =>
      it.type === 'result' ? ids.has(it.step) : withdrawsCancel;
    const first = this.deliveries.findIndex((it) => isUndone(it, isBlamed));
    const kept = first < 0 ? this.deliveries.length : first;
    const dropped = new Set(blamed);
    const steps = this.steps;
    this.steps = [];
    this.open.clear();
    this.spares ??= new Spares();
    this.spares.noteFailure(blamed, this.deliveries.slice(kept));
    for (const step of steps) {
      const { id, kind, details } = step.entry;
      const isRedone = isBlamed.has(id) || (!step.result && !details?.isUncancelable);
      if (isRedone && !mayHaveTakenEffect(step)) step.round = this.failures;
      if (isBlamed.has(id)) step.result = undefined;
      step.since = at;
      if (step.cause > kept) {
        this.spares.add(step, this.stepBehind(step.cause));
        dropped.add(id);
      } else {
        this.steps.push(step);
        if (!step.result && !isInstant(kind)) this.open.set(id, step);
      }
    }
    this.deliveries = this.deliveries.filter((it) => !isUndone(it, dropped));
    this.rewoundTo = kept;
  }

  /** The step whose result led the handler to ask for another. */
  private stepBehind(cause: number): number {
    const delivery = this.deliveries[cause - 1];
    return delivery?.type === 'result' ? delivery.step : -1;
  }
}
