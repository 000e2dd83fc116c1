// Answers a run's calls, in order. Any call may come again.

import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Timer } from '#core';
import { ConflictError, LimitError, NotFoundError, unpackRecord, ValidationError } from '#core';
import type { Request } from '#runtime/extension';
import { deletedRun, noSuchRun } from '../client/gateway.js';
import { isRevivable, revive } from '../history/earlier.js';
import { isKeyed } from '../history/events.js';
import { isRecentlyPromised } from '../ids.js';
import { FOREVER } from '../names.js';
import type {
  Asker,
  CancelOrder,
  Encoded,
  Outcome,
  RunSpec,
  SuccessionOrder,
  Wait,
} from '../protocol.js';
import { type Entry, type Fault, Tag } from '../stored/entries.js';
import { endOf, forkedStepsOf, isAtRest, statusOf } from '../stored/record.js';
import { encodeError } from '../values.js';
import {
  checkRoom,
  conflictOf,
  create,
  createAlias,
  isOwnParent,
  postpone,
  startedBy,
  validateSpec,
} from './creation.js';
import { leaveMarker } from './erasure.js';
import {
  hasKeptEventKey,
  keepEventKeys,
  mayKeepEventKeys,
  readKeptEventKeys,
} from './event-keys.js';
import type { Lifecycle } from './lifecycle.js';
import type { Parts } from './parts.js';
import type { Residence } from './residence.js';
import type { StoredRun } from './stored-run.js';
import { checkSuccession, startSuccessor, successionOf } from './succession.js';

/** What a method gives if it answers later. */
const HELD = Symbol('held');
const PARENT_CANCELED = 'Its parent was canceled, or ended without waiting for it.';
/** A grain's trigger gives out the id first, so a call can overtake the run's start. */
const PATIENCE_MS = 500;
const PATIENCE_FOR_PROMISED_MS = 15_000;

export class Calls {
  /** Calls that wait while the run loads or checks something. */
  private queued?: Request[];
  /** Calls that came before the run did. */
  private early?: { requests: Request[]; timer: Timer };

  constructor(
    private readonly stored: StoredRun<
      'heldBy' | 'isAwaited' | 'round' | 'orderToken' | 'successors'
    >,
    private readonly parts: Parts,
    private readonly lifecycle: Lifecycle,
    private readonly residence: Residence,
  ) {}

  receive(requests: Request[]): void {
    for (const request of requests) {
      if (this.residence.isLeaving || this.queued?.push(request)) continue;
      try {
        const answer = this.serve(request);
        if (answer !== HELD) request.resolve(answer);
      } catch (error) {
        request.reject(error);
      }
    }
    if (this.early && this.stored.exists) this.receive(this.takeEarly());
    else this.stored.driver.advance();
  }

  takeEarly(): Request[] {
    const { early } = this;
    this.early = void early?.timer.cancel();
    return early?.requests ?? [];
  }

  private serve(request: Request): unknown {
    const { stored, parts } = this;
    const { record, exists } = stored;
    const { method, args } = request;
    const [first, second] = args as [never, never];
    if (parts.lacksHistory && (record.earlier || method === 'event' || method === 'cancel'))
      return this.serveAfter(request, parts.loadHistory());
    if (method === 'start') return this.start(request, first, second);
    if (method === 'permit') return parts.admission.offer(request) ?? HELD;
    if (method === 'makeWay') return first === record.ticket && !!parts.attempt?.makeWay?.();
    if (method === 'settle') return this.settle(first, second);
    if (method === 'inherit') return this.inherit(...(args as [number, Encoded, Fault | false]));
    if (method === 'take') return this.take(first);
    if (method === 'postpone') return postpone(stored, first, () => parts.admission.release());
    if (method === 'unhold') return stored.set('heldBy', undefined);
    if (method === 'alias') return exists ? undefined : createAlias(stored, first, second);
    if (record.aliasOf !== undefined) return this.passOn(request, record.aliasOf, method, args);
    if (method === 'abandon') return this.abandon();
    if (method === 'giveUp') return this.giveUp(first);
    if (method === 'cancel' && (first as CancelOrder).parent)
      return this.cancelForParent(request, first);
    if (method === 'delete' && (exists || first)) return this.delete(request, first, second);
    if (!exists) return this.awaitCreation(request);
    if (record.deletion) throw deletedRun(stored.id);
    if (method === 'replace') return this.replace(request, first, second);
    if (method === 'result') return this.result(request, first, second);
    if (method === 'event') return this.addEvent(request);
    if (method === 'resume') return this.resume(request, first, second);
    if (method === 'cancel') return this.cancel(first);
    if (method === 'startNow') return this.startNow(first);
    if (method !== 'change' && method !== 'exists')
      throw new NotFoundError(
        `A run has no method "${method}". The caller may be a newer Windrow.`,
      );
    if (first !== record.revision) return undefined;
    stored.awaitChange(request);
    return HELD;
  }

  /** Serves the request again after `work`, or rejects it with that error. Later ones wait. */
  private serveAfter(request: Request, work: Promise<void>): typeof HELD {
    const queued = [request];
    this.queued = queued;
    void work
      .catch((error) => queued.shift()?.reject(error))
      .then(() => {
        this.queued = undefined;
        this.receive(queued);
      });
    return HELD;
  }

  private awaitCreation(request: Request): typeof HELD {
    const { id, clock, host, driver } = this.stored;
    const patienceMs = isRecentlyPromised(id, clock.now()) ? PATIENCE_FOR_PROMISED_MS : PATIENCE_MS;
    const refuse = (): void => {
      for (const early of this.takeEarly()) early.reject(noSuchRun(id));
      driver.nudge();
    };
    this.early ??= { requests: [], timer: host.systemClock.after(patienceMs, refuse) };
    this.early.requests.push(request);
    return HELD;
  }

  private start(request: Request, spec: RunSpec, wait: Wait): unknown {
    const { stored } = this;
    const { record, silo, host } = stored;
    const definition = silo.definitions.get(spec.job);
    if (record.deletion) {
      if (spec.isUnattended) return stored.id;
      throw deletedRun(stored.id);
    }
    if (stored.exists) {
      const conflict = conflictOf(stored, spec);
      if (conflict && !spec.isUnattended) throw conflict;
      if (conflict) host.log.error({ err: conflict }, 'A trigger was dropped');
    } else if (!definition) {
      // Left unanswered, the call is sent again, to a silo that has the job.
      this.residence.close();
      return HELD;
    } else {
      checkRoom(host, spec);
      if (definition.schema && !spec.isValidated)
        return this.serveAfter(request, this.checkInput(spec, definition.schema));
      this.create(spec);
    }
    if (wait === 'no') this.parts.admission.accept(request, startedBy(stored, spec));
    else if (record.aliasOf !== undefined)
      this.passOn(request, record.aliasOf, 'result', [wait, spec.parent]);
    else return this.result(request, wait, spec.parent);
    return HELD;
  }

  private create(spec: RunSpec): void {
    create(this.stored, spec);
    if (spec.history) this.parts.steps.adopt(unpackRecord(spec.history) as Entry[]);
    if (spec.eventKeys) keepEventKeys(this.stored, spec.eventKeys);
    if (spec.isCanceled) this.lifecycle.cancel(PARENT_CANCELED);
  }

  /** Leaves the spec ready to be given again. */
  private async checkInput(spec: RunSpec, schema: StandardSchemaV1): Promise<void> {
    const { codec, host } = this.stored;
    try {
      await validateSpec(host, spec, schema);
    } catch (error) {
      if (!spec.isUnattended) throw error;
      this.create(spec);
      this.lifecycle.apply({ type: 'refused' }, encodeError(codec, error));
    }
  }

  private result(request: Request, wait: Wait, asker: Asker | undefined): unknown {
    const { stored } = this;
    const { waiters } = this.parts;
    if (asker && isOwnParent(stored.record, asker)) {
      stored.set('isAwaited', true);
      this.follow(asker[3]);
    }
    if (asker && wait === 'hold') this.residence.isAwaitedByAttempt = true;
    if (endOf(stored.record.life) || wait === 'no') return waiters.outcome;
    waiters.add(request, wait === 'subscribe' ? asker : undefined);
    return HELD;
  }

  /** A parent that does a step again asks the same child, in a later round, which resumes it. */
  private follow(round: number): void {
    const { stored } = this;
    const { record } = stored;
    if (round <= (record.round ?? 0)) return;
    if (isRevivable(record) && this.parts.open()) revive(record, !!stored.definition?.schema);
    stored.set('round', round);
    if (!this.refusalToResume()) this.lifecycle.apply({ type: 'resume' });
  }

  /** `child` is the id of a failed child, which is resumed by resuming this run. Gives the round. */
  private resume(request: Request, token: string, child: string | undefined): unknown {
    const { stored } = this;
    const { id, record } = stored;
    const isRepeat = record.orderToken === token;
    const refusal = !isRepeat && this.refusalToResume(child);
    const whose = child
      ? `Run "${child}" is resumed only through its parent "${id}", which`
      : `Run "${id}"`;
    if (refusal) throw new ConflictError(`${whose} ${refusal}. rerun() starts a new run.`);
    stored.set('orderToken', token);
    const round = (): number => (record.isDurable ? this.parts.steps.history.resumes : 0);
    if (record.parent && record.isAwaited) {
      return this.passOn(request, record.parent[0], 'resume', [token, id], (parentRound) => {
        if (record.successors) throw new ConflictError(`${whose} ${this.refusalToResume()}.`);
        this.follow(parentRound as number);
        return round();
      });
    }
    if (!isRepeat) this.lifecycle.apply({ type: 'resume' });
    return round();
  }

  private refusalToResume(child?: string): string | undefined {
    const { record, phase, clock } = this.stored;
    const { life, expiresAt = FOREVER } = record;
    if (endOf(life) !== 'failed')
      return `is ${statusOf(record)}, and only a failed run can be resumed`;
    if (record.successors) return successionOf(record);
    if (phase !== 'paused')
      return life.attempt === 0 ? 'was refused for its input' : 'has been given up';
    const isExpired = life.cancelReason === undefined && clock.now() >= expiresAt;
    if (isExpired && !this.lifecycle.failedCleanup) return 'is past its "expiresAt"';
    if (!record.isDurable && record.items && record.isAwaited)
      return 'is a plain job, and would yield again the items that its parent has taken';
    if (child === undefined) return undefined;
    if (!record.isDurable) return 'is a plain job, and starts new children when it is resumed';
    const { steps } = this.parts;
    const isRedone = steps.history.redoable().some((step) => steps.targetOf(step) === child);
    return isRedone ? undefined : 'has gone on from that failure';
  }

  private cancel({ force, token }: CancelOrder): void {
    const { stored } = this;
    if (token !== undefined && token === stored.record.orderToken) return;
    if (!isAtRest(stored.record)) stored.set('orderToken', token);
    this.lifecycle.cancel('It was canceled through its handle.', force);
  }

  /** It names the attempts so far, or its repeat would also end the wait for the next retry. */
  private startNow(attempts: number): void {
    if (attempts === this.stored.record.life.attempt) this.lifecycle.apply({ type: 'hastened' });
  }

  /** The call that made the run has left. Unlike a cancel, that does nothing to a failed run. */
  private abandon(): void {
    const { exists, record } = this.stored;
    if (exists && !endOf(record.life))
      this.lifecycle.cancel('The caller that started it has left.');
  }

  /** For a parent that has gone on from this run's failure, or with none, to remove it. Tells whether it had ended. */
  private giveUp(asker: Asker | undefined): boolean {
    const { stored, lifecycle } = this;
    const { record, phase } = stored;
    if (phase !== 'paused' || forkedStepsOf(record) > 0 || (asker && !isOwnParent(record, asker)))
      return endOf(record.life) !== undefined;
    const failed = asker && lifecycle.failedCleanup;
    // All that is left of one that was told of a cancel is its cleanup, so it may be resumed alone.
    if (failed && this.parts.steps.history.isTold) {
      stored.set('isAwaited', undefined);
      lifecycle.warnOfCleanup(failed);
    } else lifecycle.apply({ type: 'giveUp', hasFailedCleanup: !!failed });
    return true;
  }

  private replace(request: Request, order: SuccessionOrder, entries: Entry[] | undefined): unknown {
    const { stored, parts } = this;
    if (stored.record.successors?.some(([runId]) => runId === order.runId)) return undefined;
    checkSuccession(stored, order);
    if (order.from !== undefined && parts.lacksHistory)
      return this.serveAfter(request, parts.loadHistory());
    if (!order.eventKeys) {
      const load = async (): Promise<void> => {
        order.eventKeys = await readKeptEventKeys(stored);
      };
      return this.serveAfter(request, load());
    }
    if (order.from !== undefined && !entries) return this.serveWithEntries(request);
    return startSuccessor(stored, parts, this.lifecycle, order, entries);
  }

  /** A parent that is being erased gives its nonce. Any other caller has looked at the descendants. */
  private delete(
    request: Request,
    owner: string | undefined,
    entries: Entry[] | undefined,
  ): unknown {
    const { stored, parts } = this;
    const { id, record } = stored;
    if (owner !== undefined && record.parent?.[1] !== owner) return undefined;
    if (!isAtRest(record))
      throw new ConflictError(`Run "${id}" was not deleted, since it goes on.`);
    if (!record.deletion) {
      if (!entries && record.history) return this.serveWithEntries(request);
      parts.made = undefined;
      leaveMarker(stored, entries ?? []);
    }
    return record.deletion === 'done' ? undefined : this.answerWith(request, parts.finishErasing());
  }

  /** Serves the request again, with the stored entries as its second argument. */
  private serveWithEntries(request: Request): typeof HELD {
    const load = async (): Promise<void> => {
      request.args[1] = await this.stored.readEntries();
    };
    return this.serveAfter(request, load());
  }

  /** The run that this one was forked from has got the outcome of a step that they share. */
  private inherit(id: number, value: Encoded, fault: Fault | false): void {
    const { exists, record } = this.stored;
    if (!exists || isAtRest(record)) return;
    const step = this.parts.steps.history.open.get(id);
    if (step?.isInherited) this.parts.steps.settle(step, value, fault);
  }

  private cancelForParent(request: Request, { parent, spec, force }: CancelOrder): unknown {
    const { stored } = this;
    const { record } = stored;
    if (!stored.exists && spec) this.create(spec);
    if (!isOwnParent(record, parent as Asker) || record.isUncancelable) return undefined;
    const end = endOf(record.life);
    if (!end || (force && stored.phase === 'leaving'))
      this.lifecycle.cancel(PARENT_CANCELED, force);
    if (!end || end === 'canceled' || !record.steps) return undefined;
    // The held call is all that remembers this.
    return this.answerWith(request, this.parts.children.passOnCancel(force));
  }

  private addEvent(request: Request): unknown {
    const [token, name, payload, isKnown] = request.args as [string, string, Encoded, boolean?];
    const { id, record, host, phase, clock } = this.stored;
    if (!record.isDurable) {
      throw new ValidationError(
        `Run "${id}" is of the plain job "${record.job}", which cannot wait for events. Make the job durable.`,
      );
    }
    const { steps } = this.parts;
    const { events, waits } = steps.history;
    if (isKnown || events?.times.has(token)) return undefined;
    if (isKnown === undefined && isKeyed(token) && mayKeepEventKeys(this.stored)) {
      const lookUp = async (): Promise<void> => {
        request.args[3] = await hasKeptEventKey(this.stored, token);
      };
      return this.serveAfter(request, lookUp());
    }
    if (phase === 'over' || forkedStepsOf(record) > 0) {
      const why = successionOf(record) ?? `has ended as ${statusOf(record)}`;
      throw new ConflictError(`Run "${id}" ${why}, so the event "${name}" was not sent.`);
    }
    if (events && events.waitingCount >= host.limits.mailbox) {
      throw new LimitError(
        `Run "${id}" has ${events.waitingCount} events that it has not awaited, so "${name}" was ` +
          'not sent. Let it catch up, or raise limits.mailbox.',
      );
    }
    steps.append([Tag.event, clock.now(), token, name, payload]);
    if (waits?.takerOf(name, () => false)) steps.setNews(true);
    return undefined;
  }

  private settle([, nonce, id, round]: Asker, outcome: Outcome): void {
    const { record } = this.stored;
    const step =
      record.nonce === nonce && !isAtRest(record) && this.parts.steps.history.open.get(id);
    if (step) this.parts.children.hear(step, round, outcome);
  }

  /** A silo with a free slot asks for a parked run. */
  private take(siloId: string): unknown {
    const { record, silo, host, definition } = this.stored;
    if (!record.isParked) return false;
    const isFit = definition !== undefined && !silo.isDraining;
    if (siloId !== host.siloId && !(isFit && silo.slots.free > 0) && this.residence.migrate(siloId))
      return HELD;
    this.parts.admission.isTaken = true;
    this.parts.admission.unpark();
    return isFit;
  }

  /** Answers a call with another run's answer. */
  private passOn(
    request: Request,
    runId: string,
    method: string,
    args: unknown[],
    then?: (answer: unknown) => unknown,
  ): typeof HELD {
    const leaving = new AbortController();
    request.onCallerGone = () => leaving.abort();
    const answer = this.stored.gateway.hold(runId, method, args, leaving.signal);
    return this.answerWith(request, answer.then(then));
  }

  private answerWith(request: Request, answer: Promise<unknown>): typeof HELD {
    void answer
      .then(
        (value) => request.resolve(value),
        (error) => request.reject(error),
      )
      .then(() => this.stored.driver.nudge());
    return HELD;
  }
}
