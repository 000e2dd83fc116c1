// The system grain of one run. `advance` makes whatever move the record calls for. It is safe at any
// time, and is all of recovery too, since a new activation is a run with no attempt in memory.

import type { Request, SystemActivation, SystemGrain } from '#runtime/extension';
import { takeUnfinishedEvent, unpackRun } from '../history/earlier.js';
import { FOREVER } from '../names.js';
import {
  endOf,
  hasValuesInRows,
  isAtRest,
  isLarge,
  packRun,
  RunFields,
  readValues,
} from '../stored/record.js';
import { Calls } from './calls.js';
import { DurableAttempt } from './durable-attempt.js';
import type { RunHost } from './host.js';
import { Lifecycle } from './lifecycle.js';
import { Parts } from './parts.js';
import { PlainAttempt } from './plain-attempt.js';
import { Residence } from './residence.js';
import { StoredRun } from './stored-run.js';
import { retire } from './succession.js';

export class Run implements SystemGrain {
  private readonly stored: StoredRun<keyof RunFields>;
  private readonly parts: Parts;
  private readonly lifecycle: Lifecycle;
  private readonly residence: Residence;
  private readonly calls: Calls;
  private isAdvancing = false;
  private isAdvanceDue = false;

  constructor(silo: RunHost, activation: SystemActivation, bytes: Uint8Array | undefined) {
    this.stored = new StoredRun(silo, activation, bytes ? unpackRun(bytes) : new RunFields(), this);
    this.parts = new Parts(this.stored);
    this.lifecycle = new Lifecycle(this.stored, this.parts);
    this.residence = new Residence(this.stored, this.parts);
    this.calls = new Calls(this.stored, this.parts, this.lifecycle, this.residence);
  }

  start(): void | Promise<void> {
    const { record, exists, activation } = this.stored;
    if (!exists) return;
    // A rename can grow a value in the record past the size that the next save leaves to a row.
    if (isLarge(record.input)) this.stored.setValue('input', record.input);
    if (isLarge(record.outcome)) this.stored.setValue('outcome', record.outcome);
    const needsHistory = this.parts.lacksHistory && !isAtRest(record);
    if (!needsHistory && !hasValuesInRows(record)) return this.recover();
    const values = readValues(record, (query) => activation.rows.list(query));
    return Promise.all([values, needsHistory && this.parts.loadHistory()]).then(() =>
      this.recover(),
    );
  }

  receive(request: Request): void {
    this.calls.receive([request]);
  }

  save(): Uint8Array | undefined {
    const { record, exists } = this.stored;
    this.parts.made?.steps.summarizeInto(record);
    return exists ? packRun(record) : undefined;
  }

  wake(): void {
    this.advance();
  }

  /** Settles once no code of the user's is running. At the deadline, that code is cut off. */
  stop(_reason: unknown, signal: AbortSignal): void | Promise<void> {
    const { residence } = this;
    residence.isStopping = true;
    if (residence.isLeaving) return;
    if (!this.parts.isWorking) return residence.handOver();
    return new Promise((resolve) => {
      const cutOff = (): void => {
        this.lifecycle.interrupt('its silo had to stop');
        residence.onQuiet?.();
      };
      residence.onQuiet = () => {
        residence.onQuiet = undefined;
        signal.removeEventListener('abort', cutOff);
        resolve(residence.handOver());
      };
      if (signal.aborted) cutOff();
      else signal.addEventListener('abort', cutOff);
    });
  }

  /** A plain attempt cannot move, so its permit and its cancel must reach it here. */
  needsWhileStopping(method: string): boolean {
    const isPlainAtWork = this.parts.attempt instanceof PlainAttempt;
    return isPlainAtWork && ['permit', 'makeWay', 'cancel', 'abandon'].includes(method);
  }

  closed(): void {
    const { parts, residence } = this;
    residence.isLeaving = true;
    if (parts.attempt || parts.isAtWork) this.lifecycle.interrupt('its silo lost the run');
    parts.admission.releaseSlot();
    residence.list(false);
    this.calls.takeEarly();
  }

  nudge(): void {
    if (this.isAdvanceDue) return;
    this.isAdvanceDue = true;
    if (!this.isAdvancing) void Promise.resolve().then(() => this.advance());
  }

  advance(): void {
    const { residence } = this;
    this.isAdvanceDue = true;
    if (this.isAdvancing) return;
    this.isAdvancing = true;
    // Read before the moves, or a time that came just after them would get neither a move nor a wake.
    const movedAt = this.stored.clock.sureNow();
    try {
      while (this.isAdvanceDue && !residence.isLeaving) {
        this.isAdvanceDue = residence.isStranded = false;
        if (this.stored.exists) this.move();
        if (!residence.isLeaving) this.parts.made?.children.advance();
      }
    } finally {
      this.isAdvancing = false;
    }
    residence.refresh(this.wakeAfter(movedAt));
  }

  /** When it is canceled for its `notAfter` or `expiresAt`. */
  private get deadline(): number {
    const { life, notAfter = FOREVER, expiresAt = FOREVER } = this.stored.record;
    if (life.cancelReason !== undefined || endOf(life)) return FOREVER;
    return life.attempt === 0 ? Math.min(notAfter, expiresAt) : expiresAt;
  }

  private wakeAfter(movedAt: number): number {
    const { made, isHalted, attempt } = this.parts;
    const { phase } = this.stored.record.life;
    if (phase.tag === 'over') return FOREVER;
    const startAt = (phase.tag === 'waiting' && phase.at) || FOREVER;
    const dueAt = made && !isHalted ? made.steps.nextDueAt : FOREVER;
    const ifAhead = (at: number): number => (at > movedAt ? at : FOREVER);
    // A handler that is in its turns will come by itself to a timer that is due.
    return Math.min(this.deadline, ifAhead(startAt), attempt?.isWorking ? ifAhead(dueAt) : dueAt);
  }

  /** The move comes after the call that activated the run, and before the next commit leaves. */
  private recover(): void {
    const { record, silo } = this.stored;
    const unfinished = takeUnfinishedEvent(record);
    if (unfinished) this.lifecycle.apply(unfinished);
    if (record.owedStop || (record.isDurable && record.history && !isAtRest(record)))
      this.parts.open();
    // The silo that parked it may not have lived to say so.
    if (record.isParked) silo.news.noteParked(record.job);
    process.nextTick(() => this.advance());
  }

  private move(): void {
    const { deadline, parts } = this;
    const { record, clock } = this.stored;
    if (deadline !== FOREVER && deadline <= clock.sureNow()) {
      const isLate = deadline === record.notAfter && record.life.attempt === 0;
      const what = isLate ? 'started by its "notAfter"' : 'finished by its "expiresAt"';
      this.lifecycle.cancel(`It had not ${what}, ${new Date(deadline).toISOString()}.`);
    }
    if (record.deletion === 'begun') void parts.finishErasing();
    if (record.successors && this.stored.phase === 'paused')
      retire(this.stored, parts, this.lifecycle);
    const { phase } = record.life;
    if (phase.tag === 'over' || record.heldBy !== undefined) return;
    if (phase.tag === 'waiting' && (!phase.at || phase.at <= clock.sureNow())) this.beginAttempt();
    else if (parts.attempt) parts.attempt.poke();
    else if (record.isDurable) this.replayIfNeeded();
    else if (phase.tag === 'active' && this.residence.isFit())
      this.lifecycle.interrupt('its silo was lost');
  }

  private beginAttempt(): void {
    const { stored, parts, lifecycle } = this;
    const { record, definition } = stored;
    if (!parts.attempt?.isWorking) parts.dropAttempt();
    if (parts.attempt || (record.owedStop && !record.isDurable)) return;
    // An attempt whose key cannot be made needs no permit, since it fails before any code runs.
    const { keyError } = parts.admission;
    if ((!keyError && !this.residence.admit(false)) || !definition) return;
    if (record.life.attempt === 0) stored.silo.counters.runsStarted++;
    // A deploy may have changed the job's kind. A history binds the run to the kind that wrote it.
    if (!record.history) stored.set('isDurable', definition.isDurable);
    stored.set('startedAt', record.startedAt ?? stored.clock.now());
    stored.set('activity', 'running');
    lifecycle.apply({ type: 'begin' });
    if (record.history && parts.steps.history.pausedAt !== undefined) parts.steps.resume(true);
    if (keyError) lifecycle.halt(keyError);
    else if (record.isDurable) this.replayIfNeeded();
    else parts.attempt = new PlainAttempt(stored, parts, lifecycle, definition);
  }

  private replayIfNeeded(): void {
    const { stored, parts, residence } = this;
    const { definition } = stored;
    if (parts.isHalted) return;
    if (parts.steps.nextDueAt <= stored.clock.sureNow()) parts.steps.setNews(true);
    const { need } = this;
    // What winds down or compensates goes on all the same.
    const mayFail = need && stored.phase === 'active' && !stored.record.life.cancelReason;
    const keyError = mayFail && parts.admission.keyError;
    if (keyError) return void this.lifecycle.halt(keyError);
    if (!need || !(need === 'admission' ? residence.admit(true) : residence.isFit()) || !definition)
      return;
    parts.attempt = new DurableAttempt(stored, parts, this.lifecycle, residence, definition);
    parts.attempt.poke();
  }

  /** What a durable run that has no handler in memory needs next: a replay, or first admission. */
  private get need(): 'replay' | 'admission' | undefined {
    const { record, phase } = this.stored;
    const { steps } = this.parts;
    const { history } = steps;
    if (phase === 'paused' || phase === 'waiting') {
      // A failed run's calls and records go on, and only its handler knows how to make them.
      const hasEffects = steps.hasOpenEffects || (record.hasNews && history.retrying?.size);
      if (history.endTurn === undefined || !hasEffects) return undefined;
      return record.isParked ? 'admission' : 'replay';
    }
    const hasNews = record.hasNews || history.deliveries.length > (record.seen ?? -1);
    if (hasNews || record.activity === 'running') return 'replay';
    if (record.activity === 'pending' && !endOf(record.life)) return 'admission';
    return steps.hasOpenEffects ? 'replay' : undefined;
  }
}
