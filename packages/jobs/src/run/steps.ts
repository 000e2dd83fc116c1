// Writes a run's history, and keeps its sum in memory. An outcome is stored as it arrives, whether
// or not the handler is loaded. What the handler is given, and when, follows `history/moves.ts`.

import { InterruptedError, LimitError, packRecord } from '#core';
import { historyOf } from '../history/earlier.js';
import { isKeyed } from '../history/events.js';
import type { History } from '../history/history.js';
import {
  isDeaf,
  type Listener,
  type Move,
  modeOf,
  nextMove,
  type Overdue,
} from '../history/moves.js';
import { isNote, type Step } from '../history/step.js';
import { claimRow, FOREVER, ITEMS_PER_MARK, itemMarkRow, RUN } from '../names.js';
import type { Asker, Encoded } from '../protocol.js';
import type { StepRequest } from '../replay/host.js';
import { type Entry, type Fault, type StepEntry, Tag } from '../stored/entries.js';
import { emptyLog, HISTORY_ROWS, pushItem, seal } from '../stored/log.js';
import { type RunFields, STEPS_SHOWN, type StepSummary } from '../stored/record.js';
import { encodeError } from '../values.js';
import { keepBroods } from './erasure.js';
import { keepEventKeys } from './event-keys.js';
import type { StoredRun } from './stored-run.js';

type Own = 'nonce' | 'history' | 'steps' | 'items' | 'seen' | 'hasNews' | 'stopped' | 'earlier';

export const STEP_BYTES = 500;
const STEPS_PER_HEAP_CHECK = 4096;
const UNSEALED_BYTES_MAX = 1536;
/** For how long a new generation still knows an event that its sender may repeat. */
const EVENT_MEMORY_MS = 60_000;
const EVENTS_REMEMBERED_MAX = 1000;
const LEFT_BEHIND = 'The handler ended without waiting for it.';

export class Steps {
  history: History;
  /** Steps that concern another run and have started, or started again. `Children` empties it. */
  readonly started: Step[];
  /** As the handler last stood, it takes no timers. */
  private isDeaf = false;

  /** The entries, and the keys of their rows, are given for a history that is not all in the record. */
  constructor(
    private readonly stored: StoredRun<Own | 'stalls' | 'subscribedBelow'>,
    entries: Entry[] = stored.record.history?.[3] ?? [],
    private readonly rowKeys: string[] = [],
  ) {
    const { isDurable, subscribedBelow = 0 } = stored.record;
    this.history = historyOf(stored.record, entries);
    this.started = [...this.history.open.values()].filter(
      (step) => isDurable && step.isLinked && !step.isHeld && step.id >= subscribedBelow,
    );
  }

  /** When a timer next needs the handler. */
  get nextDueAt(): number {
    const { pausedAt, waits, retrying } = this.history;
    if (this.stored.record.hasNews) return FOREVER;
    const timer = pausedAt === undefined && !this.isDeaf ? waits?.nextTimer : undefined;
    let dueAt = timer?.dueAt ?? FOREVER;
    if (!retrying) return dueAt;
    for (const step of retrying) {
      if (this.awaits(step)) dueAt = Math.min(dueAt, step.dueAt ?? FOREVER);
      else retrying.delete(step);
    }
    return dueAt;
  }

  get hasOpenEffects(): boolean {
    const { open, retrying } = this.history;
    for (const step of open.values())
      if (step.isEffect && !step.isHeld && !retrying?.has(step)) return true;
    return false;
  }

  private get isListening(): boolean {
    const { phase, record } = this.stored;
    return record.isDurable ? phase !== 'over' : phase === 'active';
  }

  append(entry: Entry): void {
    const { history } = this;
    this.write(entry);
    history.apply(entry);
    if (history.passed.length > 0) this.tellPassed();
  }

  /** Begins a fork's history. The handler may go another way right after the last step in it. */
  adopt(entries: Entry[]): void {
    const { stored } = this;
    for (const entry of entries) this.write(entry);
    this.history = historyOf(stored.record, entries);
    const { cause = 0 } = this.history.steps.at(-1) ?? {};
    stored.set('nonce', stored.gateway.ids.next());
    stored.set('steps', this.history.nextStep);
    stored.set('seen', cause > 0 ? cause - 1 : undefined);
    this.setNews(true);
  }

  private write(entry: Entry): void {
    const { stored } = this;
    const log = stored.record.history ?? emptyLog();
    if (!stored.record.history) stored.set('history', log);
    if (entry[0] === Tag.step && entry[4] === 'yield') this.countItem(log[1]);
    pushItem(log, entry);
    if (log[2] > UNSEALED_BYTES_MAX) {
      const [key, value] = seal(log, HISTORY_ROWS);
      this.rowKeys.push(key);
      stored.activation.rows.add(key, value);
    }
    stored.touch();
  }

  add({ kind, name, input, details }: StepRequest, cause: number, shields: number): Step {
    const { stored, history } = this;
    const { record } = stored;
    const id = history.nextStep;
    this.checkRoom(id);
    if (!record.nonce) stored.set('nonce', stored.gateway.ids.next());
    // Its own child is no stranger, however it came by the handle.
    if (
      details?.isForeign &&
      (name.startsWith(`${record.nonce}-`) || history.namedChildren?.has(name))
    )
      details = { id: name };
    const isOwn = kind === 'result' && !details?.isForeign;
    const entry: StepEntry = [Tag.step, stored.clock.now(), id, cause, kind, name, input];
    if (details) entry[7] = details;
    const known = history.screen?.(entry);
    if (history.canceledAt === undefined) this.noteCancel();
    const mode = !isNote(kind) && kind !== 'yield' && !known && modeOf(history, shields, isOwn);
    if (mode) entry[8] = mode;
    // Steps start in the order asked.
    if (mode === 'cleanup' && history.held.length > 0) this.release();
    this.append(entry);
    stored.set('steps', id + 1);
    const step = history.open.get(id);
    if (known) this.append(known);
    else if (step && !step.isHeld) this.start(step);
    return step ?? (history.steps.at(-1) as Step);
  }

  /** Whether an outcome for this round of the step is still wanted. */
  awaits(step: Step, round = step.round): boolean {
    return this.isListening && this.history.open.get(step.id) === step && step.round === round;
  }

  settle(step: Step, value: Encoded, fault: Fault | false = false): void {
    // An overdue record's success takes the place of a timeout that the handler has not been given.
    const isLate = step.kind === 'record' && this.isListening && this.history.kept.has(step.id);
    if (!this.awaits(step) && !isLate) return;
    const { stored } = this;
    const at = stored.clock.now();
    // An outcome overtakes nothing that came before it, and a failure waits until it is awaited.
    const isNext = !fault && !isLate && !stored.record.hasNews && this.nextDueAt > at;
    this.append([isNext ? Tag.result : Tag.kept, at, step.id, fault, value]);
    if (!isNext) this.setNews(true);
    this.bequeath(step.id, value, fault);
    if (!step.isClaimed) return;
    stored.activation.rows.delete(claimRow(step.id));
    this.stall(step, undefined, false);
  }

  fail(step: Step, error: unknown, fault: Fault = 'error'): void {
    this.settle(step, encodeError(this.stored.codec, error), fault);
  }

  /** Shows why a call has no answer. Tells whether that changed. */
  stall({ id }: Step, reason: string | undefined, isUnsent: boolean): boolean {
    const { stalls = [] } = this.stored.record;
    const [, was, wasUnsent = false] = stalls.find(([step]) => step === id) ?? [];
    const others = stalls.filter(([step]) => step !== id);
    if ((was === reason && wasUnsent === isUnsent) || others.length >= STEPS_SHOWN) return false;
    if (reason !== undefined) others.push([id, reason, isUnsent]);
    this.stored.set('stalls', others.length > 0 ? others : undefined);
    return true;
  }

  /** Puts the run's cancel, if it has one, in the history. */
  noteCancel(): void {
    const reason = this.stored.record.life.cancelReason;
    if (reason === undefined) return;
    this.append([Tag.cancel, this.stored.clock.now(), reason]);
    this.setNews(true);
  }

  setNews(hasNews: boolean): void {
    this.stored.set('hasNews', hasNews || undefined);
  }

  /** Makes the next move for a handler that waits and has been given everything. */
  proceed(listener: Listener, overdue: Overdue): Move['type'] {
    const { clock } = this.stored;
    const move = nextMove(this.history, listener, clock, overdue);
    this.isDeaf = isDeaf(this.history, listener.shields);
    if (move.type === 'wait') this.setNews(false);
    else if (move.type === 'give')
      for (const { id } of move.steps) this.append([Tag.given, clock.now(), id]);
    else if (move.type === 'endWait')
      this.append([Tag.result, clock.now(), move.step.id, false, move.event?.[4]]);
    else if (move.type === 'release') this.release();
    else if (move.type !== 'finish') this.stop(move.type);
    return move.type;
  }

  stop(type: 'stop' | 'tell'): void {
    const { stored } = this;
    const { cancelReason } = stored.record.life;
    if (type === 'tell' && cancelReason)
      stored.set('stopped', this.summarize(this.history.unfinished()));
    this.append([Tag[type], stored.clock.now(), cancelReason ?? LEFT_BEHIND]);
  }

  /** Takes the tail back. A durable run's failed steps start again. */
  resume(isAutomatic: boolean): void {
    const { history, stored } = this;
    const { seen, isDurable } = stored.record;
    const redo = history.redoable(isAutomatic);
    this.append([Tag.resume, stored.clock.now(), redo.map(({ id }) => id)]);
    stored.set('seen', seen && Math.min(seen, history.tailStart));
    this.setNews(isDurable);
    this.isDeaf = false;
    for (const step of redo) this.start(step);
  }

  /** Nothing will be resumed any more, and no answer to a call is wanted. */
  close(): void {
    const { history, stored } = this;
    history.passAll();
    this.tellPassed();
    this.setNews(false);
    stored.set('stalls', undefined);
    for (const { isClaimed, id, isWait } of history.open.values()) {
      if (isClaimed) stored.activation.rows.delete(claimRow(id));
      if (isWait || !stored.record.successors) continue;
      const error = new InterruptedError(
        `Run "${stored.id}" was ended by force before this step had an outcome.`,
      );
      this.bequeath(id, encodeError(stored.codec, error), 'canceled');
    }
  }

  /** Begins a new generation. Only events that the handler has not been given come along. */
  renew(): void {
    const { stored } = this;
    const since = stored.clock.now() - EVENT_MEMORY_MS;
    const { events } = this.history;
    const carried = events?.toCarry(since, EVENTS_REMEMBERED_MAX) ?? [];
    this.close();
    keepBroods(stored, this.history.steps);
    for (const key of this.rowKeys.splice(0)) stored.activation.rows.delete(key);
    stored.set('history', emptyLog(stored.record.history?.[1]));
    for (const name of ['nonce', 'steps', 'seen', 'earlier', 'subscribedBelow'] as const)
      stored.set(name, undefined);
    this.history = historyOf(stored.record, []);
    this.isDeaf = false;
    for (const event of carried) this.append(event);
    const isDropped = (token: string): boolean => !this.history.events?.times.has(token);
    keepEventKeys(stored, [...(events?.times.keys() ?? [])].filter(isKeyed).filter(isDropped));
    this.noteCancel();
  }

  /** Brings what `info()` shows into the record, as it is saved. */
  summarizeInto(record: RunFields): void {
    const { history, isListening, stored } = this;
    record.openSteps =
      isListening || record.owedStop ? this.summarize(history.open.values()) : undefined;
    const isResumable = stored.phase === 'paused' && !record.successors;
    record.redo = isResumable ? this.summarize(history.eachRedone()) : undefined;
  }

  askerOf(step: Step): Asker {
    return [this.stored.id, this.stored.record.nonce as string, step.id, step.round];
  }

  targetOf(step: Step): string {
    return step.target(this.stored.record.nonce) as string;
  }

  /** Passes an outcome on to each fork that has the step. */
  private bequeath(step: number, value: Encoded, fault: Fault | false): void {
    const { record, activation } = this.stored;
    if (!record.successors) return;
    for (const [runId, , steps = 0] of record.successors)
      if (step < steps) activation.send(RUN, runId, 'inherit', [step, value, fault]);
  }

  /** An earlier version did not count its items, so readers go through such a history from its top. */
  private countItem(position: number): void {
    const { items = 0, earlier } = this.stored.record;
    this.stored.set('items', items + 1);
    if (items > 0 && items % ITEMS_PER_MARK === 0 && !earlier)
      this.stored.activation.rows.add(itemMarkRow(items), packRecord([items, position]));
  }

  private checkRoom(count: number): void {
    const { id, record, host, activation } = this.stored;
    const refuse = (what: string, advice: string): never => {
      throw new LimitError(`Run "${id}" of job "${record.job}" has ${what}. ${advice}.`);
    };
    const shorten = 'Use ctx.continueAsNew(), move steps into children, or raise';
    if (count >= host.limits.history)
      refuse(`reached the limit of ${count} steps in one history`, `${shorten} limits.history`);
    if (count % STEPS_PER_HEAP_CHECK === 0 && host.crowdsHeap(count * STEP_BYTES))
      refuse(`${count} steps, which fill its silo's heap`, `${shorten} --max-old-space-size`);
    // A batch is refused sooner, and as a whole. The commit may hold outcomes too.
    if (activation.pendingBytes > 2 * host.limits.commitBytes)
      refuse('asked for too many bytes at once', 'Await some steps, or raise limits.commitBytes');
  }

  private start(step: Step): void {
    const { stored } = this;
    step.isFresh = step.isLinked ? step.round === 0 : step.details?.key === undefined;
    if (!step.isLinked) return;
    this.started.push(step);
    if (step.id < (stored.record.subscribedBelow ?? 0)) stored.set('subscribedBelow', step.id);
  }

  private release(): void {
    const held = [...this.history.held];
    this.append([Tag.release, this.stored.clock.now()]);
    for (const step of held) this.start(step);
  }

  /** A failed child is given up, and a stream that nobody reads is canceled. */
  private tellPassed(): void {
    for (const step of this.history.passed.splice(0)) {
      const method = step.kind === 'unread' ? 'abandon' : 'giveUp';
      this.stored.activation.send(RUN, this.targetOf(step), method, [this.askerOf(step)]);
    }
  }

  private summarize(steps: Iterable<Step>): StepSummary[] | undefined {
    const summaries: StepSummary[] = [];
    for (const step of steps) {
      const { id, kind, name, dueAt } = step;
      if (summaries.push([id, kind, name, this.targetOf(step), dueAt]) === STEPS_SHOWN) break;
    }
    return summaries.length > 0 ? summaries : undefined;
  }
}
