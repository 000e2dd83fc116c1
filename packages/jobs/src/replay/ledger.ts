// What a history adds up to. Pure: the same entries give the same ledger, live and after a load.

import Denque from 'denque';
import type {
  CancelEntry,
  Entry,
  EventEntry,
  FailureEntry,
  ResultEntry,
  StepEntry,
} from '../stored/entries.js';
import type { StepKind } from '../types/run.js';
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

export class Ledger {
  /** In the order that a replay must ask for them. */
  steps: Step[] = [];
  deliveries: Delivery[] = [];
  readonly open = new Map<number, Step>();
  nextStep = 0;
  failures = 0;
  /** How many deliveries the last failure left as they were. */
  rewoundTo = Number.POSITIVE_INFINITY;
  /** By name, oldest first: events that no wait has taken. */
  private events: Map<string, Denque<EventEntry>> | undefined;
  private eventTimes: Map<string, number> | undefined;
  eventsWaiting = 0;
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
      case 'reuse': {
        const step = this.spares?.take(entry.step) as Step;
        step.cause = entry.cause;
        step.since = entry.at;
        return this.add(step);
      }
      case 'result':
        this.settle(entry);
        break;
      case 'event':
        this.keep(entry);
        break;
      case 'cancel':
        this.deliveries.push(entry);
        break;
      case 'failure':
        this.fail(entry);
    }
    return undefined;
  }

  nextEvent(name: string): EventEntry | undefined {
    return this.events?.get(name)?.peekFront();
  }

  hasEvent(token: string): boolean {
    return this.eventTimes?.has(token) === true;
  }

  /** What a new generation inherits: waiting events, and the latest tokens since `time`. */
  eventsToCarry(time: number, tokensMax: number): EventEntry[] {
    const waiting = [...(this.events?.values() ?? [])].flatMap((queue) => queue.toArray());
    const carried = new Set(waiting.map((event) => event.token));
    const taken = [...(this.eventTimes ?? [])]
      .filter(([token, at]) => at >= time && !carried.has(token))
      .slice(-tokensMax)
      .map(
        ([token, at]): EventEntry => ({ type: 'event', at, token, name: '', payload: undefined }),
      );
    return [...taken, ...waiting];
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
    if (step.result) this.deliveries.push(step.result);
    else if (!isInstant(kind)) this.open.set(id, step);
    return step;
  }

  private settle(result: ResultEntry): void {
    const step = this.open.get(result.step);
    if (!step) return;
    this.open.delete(result.step);
    step.result = result;
    this.deliveries.push(result);
    // A wait that timed out has no value.
    if (step.entry.kind !== 'waitFor' || result.isError || result.value === undefined) return;
    const queue = this.events?.get(step.entry.name);
    if (queue?.shift()) this.eventsWaiting--;
    if (queue?.isEmpty()) this.events?.delete(step.entry.name);
  }

  private keep(event: EventEntry): void {
    this.eventTimes ??= new Map();
    this.eventTimes.set(event.token, event.at);
    if (event.payload === undefined) return;
    this.events ??= new Map();
    const queue = this.events.get(event.name) ?? new Denque();
    this.events.set(event.name, queue);
    queue.push(event);
    this.eventsWaiting++;
  }

  /**
   * Goes back to just before the first blamed failure. Steps asked for after it may have depended
   * on it, so they become spares: the next attempt gets their results if it asks for them again.
   */
  private fail({ at, blamed, cancelsOpenSteps }: FailureEntry): void {
    this.failures++;
    this.rewoundTo = Number.POSITIVE_INFINITY;
    if (!this.isDurable) this.open.clear();
    if (!this.isDurable || !cancelsOpenSteps) return;

    const isBlamed = new Set(blamed);
    const first = this.deliveries.findIndex((it) => it.type === 'result' && isBlamed.has(it.step));
    const kept = first < 0 ? this.deliveries.length : first;
    const dropped = new Set(blamed);
    const steps = this.steps;
    this.steps = [];
    this.open.clear();
    for (const step of steps) {
      const { id, kind, details } = step.entry;
      const isRedone = isBlamed.has(id) || (!step.result && !details?.isUncancelable);
      if (isRedone && !mayHaveTakenEffect(step)) step.round = this.failures;
      if (isBlamed.has(id)) step.result = undefined;
      step.since = at;
      if (step.cause > kept) {
        this.spares ??= new Spares();
        this.spares.add(step, this.stepBehind(step.cause));
        dropped.add(id);
      } else {
        this.steps.push(step);
        if (!step.result && !isInstant(kind)) this.open.set(id, step);
      }
    }
    this.deliveries = this.deliveries.filter((it) => it.type !== 'result' || !dropped.has(it.step));
    this.rewoundTo = kept;
  }

  /** The step whose result led the handler to ask for another. */
  private stepBehind(cause: number): number {
    const delivery = this.deliveries[cause - 1];
    return delivery?.type === 'result' ? delivery.step : -1;
  }
}
