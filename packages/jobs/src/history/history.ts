// What a history's entries add up to. Pure: the same entries give the same, live and after a load.
//
// What the handler has acted on is final. Only the *tail*, which it was given after the last step
// that it asked for, has nothing depending on it, so only that is ever taken back.

import {
  type Entry,
  type ResultEntry,
  type StepEntry,
  type StopEntry,
  Tag,
} from '../stored/entries.js';
import { Events } from './events.js';
import { isNote, Step } from './step.js';
import { Waits } from './waits.js';

/** What a handler is given, one in each turn: an outcome, or a part of a cancel. */
export type Delivery = Step | { isTell: boolean; reason: string; rejected: Step[] };

export class History {
  /** In the order that a replay must ask for them. */
  readonly steps: Step[] = [];
  readonly deliveries: Delivery[] = [];
  /** Steps that have no outcome, in the order asked. */
  open = new Map<number, Step>();
  /** Steps whose outcome the handler has not been given, in the order of arrival. */
  readonly kept = new Map<number, Step>();
  /** Of those, the ones that succeeded; and the failures, of which one may stand for its batch. */
  readonly ready: Step[] = [];
  faulted?: Set<Step>;
  held: Step[] = [];
  events?: Events;
  waits?: Waits;
  nextStep = 0;
  resumes = 0;
  canceledAt?: number;
  pausedAt?: number;
  isTold = false;
  isLeft = false;
  /** A step has started since the last `stop`. */
  hasUnasked = false;
  hasChildren = false;
  /** The ids that it gave to runs which it triggered. */
  namedChildren?: Set<string>;
  hasStoppedForCancel = false;
  /** The turn by which the handler ended, once it has. */
  endTurn?: number;
  /** The first step since the handler was both told and left behind. */
  leftFrom = 0;
  /** Steps whose child the run has gone on from. Its writer tells those children, and empties it. */
  readonly passed: Step[] = [];
  /** Records that wait for their next try. Whoever starts one takes it out. */
  retrying?: Set<Step>;
  /** May refuse a new step, or give it its result at once. */
  screen?: (entry: StepEntry) => ResultEntry | undefined;
  /** For a fork: the runs that its first steps were taken in, oldest first. */
  origins?: [runId: string, stepCount: number][];
  tailStart = 0;
  /** Steps that join `passed` once the tail has moved on. */
  private passing: Step[] = [];
  /** Every step that may be redone, among others that have failed. */
  private failed?: Set<Step>;
  private passedIds?: Set<string | undefined>;

  constructor(private readonly isDurable: boolean) {}

  apply(entry: Entry): void {
    const [tag, at] = entry;
    if (tag === Tag.step) this.add(new Step(entry));
    else if (tag === Tag.result || tag === Tag.kept) this.settle(entry);
    else if (tag === Tag.given) this.give(this.kept.get(entry[2]) as Step);
    else if (tag === Tag.stop || tag === Tag.tell) this.stop(entry);
    else if (tag === Tag.release) for (const step of this.held.splice(0)) this.start(step, at);
    else if (tag === Tag.resume) this.takeBack(new Set(entry[2]), at);
    else if (tag === Tag.joined) (this.open.get(entry[2]) as Step).joined = entry[3];
    else if (tag === Tag.fork) this.inherit(entry[2], entry[3], at);
    else if (tag === Tag.event) {
      this.events ??= new Events();
      this.events.keep(entry);
    } else if (tag === Tag.cancel) {
      this.canceledAt ??= at;
      this.hasUnasked = this.steps.length > 0;
    } else if (tag === Tag.failure) {
      this.pausedAt = at;
      this.endTurn ??= entry[5];
    } else if (tag === Tag.leave) {
      this.isLeft = true;
      this.endTurn ??= entry[2];
      this.leftFrom = this.nextStep;
      this.moveTail(entry[2]);
      this.restartClock(at);
    } else if (tag === Tag.again) {
      const step = this.open.get(entry[2]) as Step;
      step.failures++;
      step.dueAt = entry[4];
      this.retrying = (this.retrying ?? new Set<Step>()).add(step);
    }
  }

  /** The failed steps that a resume would do again. An automatic one leaves children alone. */
  redoable(isAutomatic = false): Step[] {
    return [...this.eachRedoable(isAutomatic)];
  }

  /** In the order that they failed. To take the first few costs little, however long the history. */
  *eachRedoable(isAutomatic = false): Generator<Step> {
    for (const step of this.failed ?? []) {
      const { outcome, turn = Infinity, isLinked, isPull, details } = step;
      // The run that it was forked from has given that child up.
      const isOthers =
        step.isInherited && details?.id !== undefined && (isPull || step.kind !== 'handle');
      if (!outcome?.fault || outcome.fault === 'canceled' || turn < this.tailStart || isOthers)
        this.failed?.delete(step);
      else if (!(isLinked || isPull) || !(isAutomatic || this.passedIds?.has(details?.id)))
        yield step;
    }
  }

  /** Those of them whose work is done again. Of a run that was only joined, the outcome is just read. */
  *eachRedone(): Generator<Step> {
    const isJoined = (step: Step): boolean => step.outcome?.fault === 'joined';
    // A stream's failure comes twice: with its end, and with its run's outcome.
    const readsJoined = ({ isPull, details }: Step): boolean =>
      isPull && this.redoable().some((it) => isJoined(it) && it.target() === details?.id);
    for (const step of this.eachRedoable()) if (!isJoined(step) && !readsJoined(step)) yield step;
  }

  /** A refund, or another step that must not be dropped, failed and can still be done again. */
  get failedCleanup(): Step | undefined {
    return this.redoable().find((step) => step.mode === 'cleanup' && step.turn !== undefined);
  }

  /** The steps that the handler has been given nothing for, in the order asked. */
  unfinished(): Step[] {
    return [...this.open.values(), ...this.kept.values()].sort((a, b) => a.id - b.id);
  }

  /** Nothing will be resumed any more. */
  passAll(): void {
    this.moveTail(Infinity);
    for (const step of this.kept.values()) if (step.outcome?.fault === 'child') this.pass(step);
  }

  private tail(): Step[] {
    return this.deliveries.slice(this.tailStart).filter((it) => it instanceof Step);
  }

  private add(step: Step): void {
    this.nextStep = step.id + 1;
    if (!isNote(step.kind)) this.moveTail(step.cause);
    if (step.kind === 'trigger' && step.details?.id !== undefined)
      this.namedChildren = (this.namedChildren ?? new Set<string>()).add(step.details.id);
    if (step.kind === 'unread') this.passing.push(step);
    if (this.isDurable || !step.isInstant) this.steps.push(step);
    if (step.isInstant) return;
    this.open.set(step.id, step);
    if (step.isHeld) this.held.push(step);
    else this.start(step, step.at);
  }

  private start(step: Step, at: number): void {
    step.isHeld = false;
    if (step.isWait) this.await(step, at);
    else this.hasUnasked = true;
    this.hasChildren ||= step.isLinked;
  }

  private await(step: Step, since: number): void {
    const { waitMs, until } = step.details ?? {};
    step.dueAt = waitMs === undefined ? until : since + waitMs;
    this.waits ??= new Waits();
    this.waits.add(step);
  }

  private settle([tag, at, id, fault, value]: ResultEntry): void {
    const step = this.open.get(id) ?? this.kept.get(id);
    if (!step) return;
    if (!this.open.delete(id) && this.kept.delete(id)) this.faulted?.delete(step);
    step.outcome = { at, fault, value };
    this.failed?.delete(step);
    if (fault && this.isDurable) this.failed = (this.failed ?? new Set<Step>()).add(step);
    if (tag === Tag.kept) this.keep(step);
    else this.give(step);
  }

  private keep(step: Step): void {
    this.kept.set(step.id, step);
    if (!step.outcome?.fault) this.ready.push(step);
    else this.faulted = (this.faulted ?? new Set<Step>()).add(step);
  }

  private give(step: Step): void {
    const { fault, value } = step.outcome ?? {};
    if (this.kept.delete(step.id) && !fault) this.ready.shift();
    this.faulted?.delete(step);
    step.turn = this.deliveries.push(step) - 1;
    if (fault === 'child') this.passing.push(step);
    // A wait that timed out has no value.
    if (step.kind === 'waitFor' && value && !fault) step.event = this.events?.take(step.name);
  }

  private stop([tag, , reason, only]: StopEntry): void {
    for (const step of this.steps) step.isAskedToStop ||= !step.isHeld;
    this.hasUnasked = false;
    this.hasStoppedForCancel = this.canceledAt !== undefined;
    const isTell = tag === Tag.tell;
    const rejected = isTell ? this.unfinished().filter(({ id }) => only?.includes(id) ?? true) : [];
    const turn = this.deliveries.push({ isTell, reason, rejected }) - 1;
    if (!isTell) return;
    for (const step of rejected) {
      step.turn = turn;
      this.open.delete(step.id);
      this.kept.delete(step.id);
      this.faulted?.delete(step);
      if (step.outcome?.fault === 'child') this.pass(step);
    }
    this.held = [];
    this.isTold = true;
    this.leftFrom = this.nextStep;
    this.moveTail(turn + 1);
  }

  private moveTail(turn: number): void {
    this.tailStart = Math.max(this.tailStart, turn);
    if (this.passing.length === 0) return;
    for (const step of this.passing.splice(0)) {
      if ((step.turn ?? -1) < turn) this.pass(step);
      else this.passing.push(step);
    }
  }

  private pass(step: Step): void {
    this.passed.push(step);
    if (step.details?.id) this.passedIds = (this.passedIds ?? new Set()).add(step.details.id);
  }

  private takeBack(redo: Set<number>, at: number): void {
    this.resumes++;
    if (!this.isLeft) this.endTurn = undefined;
    this.isLeft = false;
    if (!this.isDurable) {
      // A plain job begins anew, with steps of its own.
      this.passAll();
      this.tailStart = this.steps.length = this.deliveries.length = this.held.length = 0;
      this.open.clear();
      this.kept.clear();
    }
    const tail = this.tail();
    const taken = [...tail, ...this.kept.values()];
    this.deliveries.length = Math.min(this.deliveries.length, this.tailStart);
    while ((this.steps.at(-1)?.cause ?? 0) > this.tailStart) this.steps.pop();
    this.passing = this.passing.filter((it) => isNote(it.kind) && it.cause <= this.tailStart);
    this.kept.clear();
    this.ready.length = 0;
    this.faulted = undefined;
    for (const { event } of tail.toReversed()) if (event) this.events?.keep(event, true);
    for (const step of taken) {
      const isRedone = redo.has(step.id);
      step.turn = step.event = undefined;
      if (isRedone) {
        Object.assign(step, { round: this.resumes, failures: 0, isAskedToStop: false });
        step.dueAt = undefined;
        step.isInherited = false;
        this.hasUnasked = true;
      }
      if (isRedone || step.isWait) {
        step.outcome = undefined;
        this.open.set(step.id, step);
      } else if (step.outcome?.fault) this.keep(step);
      else this.give(step);
    }
    this.open = new Map([...this.open].sort(([a], [b]) => a - b));
    this.restartClock(at);
  }

  private inherit(runId: string, cutAt: number, at: number): void {
    this.origins = [...(this.origins ?? []), [runId, this.steps.length]];
    for (const step of this.steps) step.isInherited = true;
    this.endTurn = this.retrying = undefined;
    this.pausedAt ??= cutAt;
    this.restartClock(at);
  }

  /** The clock stood still, or an overdue deadline would beat the payment that is being redone. */
  private restartClock(at: number): void {
    if (this.pausedAt === undefined) return;
    const pausedMs = Math.max(0, at - this.pausedAt);
    this.pausedAt = this.waits = undefined;
    for (const step of this.open.values()) {
      const since = (step.dueAt ?? 0) - (step.details?.waitMs ?? 0);
      if (step.isWait && !step.isHeld) this.await(step, since + pausedMs);
    }
  }
}
