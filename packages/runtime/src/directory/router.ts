// Takes each call to its grain's owner. To keep the order of calls, a route changes its link only
// when every call sent on it has been accepted or refused; meanwhile new calls are held.

import {
  CallTimeoutError,
  ignore,
  isSystemType,
  NotFoundError,
  OutcomeUnknownError,
  pause,
  StreamClosedError,
  suggest,
  type Timer,
} from '#core';
import type { Environment } from '../base/environment.js';
import { GRAIN_CAPABILITY, type View } from '../membership/view.js';
import type { ViewTracker } from '../membership/view-tracker.js';
import { Answer, type Refusal, type Verdict } from '../transport/protocol.js';
import type { Call, Link, LinkEvents, Route } from './call.js';
import { Links } from './links.js';
import { place, SILO_TYPE } from './placement.js';
import { RouteTable } from './route-table.js';

/** A route follows this many redirects at once, and later ones at the pace of retries. */
const PROMPT_REFUSALS_MAX = 3;
const RETRY_PERIOD_MS = 50;

export interface CallEndings {
  answer(call: Call, link: Link, verdict: Verdict, payload: unknown): void;
  /** Looks again at a call whose method was unknown when it was made. */
  reconsider(call: Call): void;
  fail(call: Call, error: unknown): void;
}

export function unknownTypeError(view: View, type: string): NotFoundError {
  const hint = suggest(type, view.grainNames()) || ' Start a silo that has it in "grains".';
  return new NotFoundError(`No silo of this cluster has ever hosted the grain "${type}".${hint}`);
}

export class Router implements LinkEvents {
  readonly links: Links;
  readonly #routes = new RouteTable();
  readonly #environment: Environment;
  readonly #tracker: ViewTracker;
  readonly #endings: CallEndings;
  /** Routes that have nowhere to go for now. */
  #parked = new Set<Route>();
  #retry: Timer | undefined;
  #lastId = 0;
  #isClosed = false;

  constructor(environment: Environment, tracker: ViewTracker, endings: CallEndings) {
    this.#environment = environment;
    this.#tracker = tracker;
    this.#endings = endings;
    this.links = new Links(environment, tracker, this);
    tracker.onChange(() => this.#retryParked());
  }

  dispatch(call: Call): void {
    if (call.isDone) return;
    const route = this.#routes.get(call.type, call.key);
    call.id = ++this.#lastId;
    call.route = route;
    route.callCount += 1;
    if (call.link?.isOpen) call.link.send(call);
    else if (call.link !== undefined) this.onLost(call, false);
    else if (route.held !== undefined) route.held.push(call);
    else if (route.link?.isOpen) this.#send(call, route.link);
    else {
      route.held = [call];
      if (!this.#advance(route)) this.#lookAgain(route);
    }
  }

  forgetAddress(type: string, key: string): void {
    this.#routes.forgetIfIdle(this.#routes.get(type, key));
  }

  /** The call has ended, in whatever way. */
  remove(call: Call): void {
    const { route, link } = call;
    call.link = undefined;
    if (route === undefined) return;
    link?.cancel(call);
    route.callCount -= 1;
    if (route.isTransient) this.#routes.forgetIfIdle(route);
  }

  onAnswer(call: Call, verdict: Verdict, payload: unknown): void {
    const link = call.link as Link;
    call.link = undefined;
    (call.route as Route).refusalCount = 0;
    this.#endings.answer(call, link, verdict, payload);
  }

  onRefusal(call: Call, refusal: Refusal, hint: string | undefined): void {
    const route = call.route as Route;
    const link = call.link as Link;
    const isFirst = !route.isFlushing;
    route.isFlushing = true;
    route.hint = hint ?? route.hint;
    this.#takeBack(call, refusal === Answer.unknown);
    if (isFirst) link.flush(route);
  }

  onFlushed(route: Route): void {
    route.isFlushing = false;
    route.refusalCount += 1;
    if (route.refusalCount > PROMPT_REFUSALS_MAX) this.#park(route);
    else if (!this.#advance(route)) this.#lookAgain(route);
  }

  onLost(call: Call, mayHaveRun: boolean): void {
    this.#takeBack(call, mayHaveRun);
    this.#park(call.route as Route);
  }

  onSilence(call: Call): void {
    // The watchdog has not helped, so it may loop after an await. A third silo would freeze too.
    if (call.extras?.hasMetSilence && !call.extras.kind && !isSystemType(call.type)) {
      const message =
        `Twice a silo has stopped answering while it had ${call.label}, so that is not sent ` +
        'again. It may have run. Look for an endless loop.';
      this.#endings.fail(call, new CallTimeoutError(message));
      return;
    }
    call.extras = { ...call.extras, hasMetSilence: true };
    this.onLost(call, true);
  }

  close(): void {
    this.#isClosed = true;
    this.#retry?.cancel();
    this.links.close();
  }

  #send(call: Call, link: Link): void {
    if (call.guess !== undefined) this.#endings.reconsider(call);
    call.link = link;
    call.hasReachedHost = true;
    link.send(call);
  }

  #takeBack(call: Call, mayHaveRun: boolean): void {
    const route = call.route as Route;
    call.link = undefined;
    call.hasReachedHost &&= mayHaveRun || call.hasBeenLost;
    call.hasBeenLost ||= mayHaveRun;
    route.held ??= [];
    const kind = call.extras?.kind;
    if (kind === 'next' || kind === 'close' || call.subscriber?.isUnderWay) {
      const message = `The stream ${call.label} ended, as its grain moved or was lost. Open it again.`;
      this.#endings.fail(call, new StreamClosedError(message));
    } else if (mayHaveRun && !call.isRetryable) {
      const message =
        `The activation that had ${call.label} was lost before it answered, so the call ran ` +
        'once or not at all. Give it an idempotencyKey to have it retried safely.';
      this.#endings.fail(call, new OutcomeUnknownError(message));
    } else {
      if (mayHaveRun && call.extras?.fresh) call.extras = { ...call.extras, fresh: undefined };
      route.held.push(call);
    }
  }

  /** Sends the held calls if there is somewhere to send them. Returns whether none is left. */
  #advance(route: Route): boolean {
    if (route.isFlushing || route.held === undefined || this.#isClosed) return true;
    const held = route.held.length > 1 ? inOrder(route.held) : route.held;
    const first = held[0];
    route.held = held;
    const link = first === undefined || first.isDone ? undefined : this.#choose(route, first);
    if (link === undefined && first?.isDone === false) return false;
    route.held = route.hint = undefined;
    route.link = link;
    if (link === undefined) {
      this.#routes.forgetIfIdle(route);
      return true;
    }
    const now = route.refusalCount > 0 ? this.#environment.systemClock.monotonic() : undefined;
    for (const call of held) {
      if (now !== undefined) call.timeoutMs &&= Math.max(1, Math.ceil(call.deadline - now));
      // A refusal within this loop holds the rest again.
      if (route.held === undefined) this.#send(call, link);
      else (route.held as Call[]).push(call);
    }
    return true;
  }

  #choose(route: Route, first: Call): Link | undefined {
    const { view } = this.#tracker;
    const hinted = route.hint === undefined ? undefined : view.member(route.hint);
    // A hint that this view lacks is of a silo that is new, or dead. A fresh view tells which.
    if (route.hint !== undefined && hinted === undefined) {
      route.hint = undefined;
      return undefined;
    }
    const localId = this.links.local?.siloId;
    const member = hinted ?? place(view, route, first.placing, localId, this.#environment.random);
    if (view.types.get(route.type)?.placement === 'stateless') route.isTransient = true;
    return member && this.links.to(member);
  }

  /** Reads membership again before waiting, and refuses what can never be served. */
  #lookAgain(route: Route): void {
    this.#park(route);
    const known = route.held?.slice() ?? [];
    this.#tracker.refresh().then(async () => {
      const error = this.#neverServed(route);
      if (error !== undefined) {
        // The embedded store answers at once, and a caller may try again in a loop.
        await pause(this.#environment.systemClock);
        for (const call of known) this.#endings.fail(call, error);
      }
      if (this.#advance(route)) this.#parked.delete(route);
    }, ignore);
  }

  #neverServed(route: Route): Error | undefined {
    const { view } = this.#tracker;
    if (route.type === SILO_TYPE) {
      if (view.member(route.key) !== undefined) return undefined;
      return new NotFoundError(`The cluster has no silo "${route.key}".`);
    }
    // An emptied store has no catalog until its silos have joined again.
    const isKnown = this.#tracker.hasSeen(GRAIN_CAPABILITY + route.type);
    return isKnown || isSystemType(route.type) ? undefined : unknownTypeError(view, route.type);
  }

  #park(route: Route): void {
    if (this.#isClosed) return;
    route.refusalCount ||= 1;
    this.#parked.add(route);
    this.#retry ??= this.#environment.systemClock.after(RETRY_PERIOD_MS, () => {
      this.#retry = undefined;
      this.#tracker.refresh().catch(ignore);
      this.#retryParked();
    });
  }

  #retryParked(): void {
    const parked = this.#parked;
    this.#parked = new Set();
    for (const route of parked) {
      if (this.#advance(route)) continue;
      const error = route.type === SILO_TYPE ? this.#neverServed(route) : undefined;
      if (error !== undefined) for (const call of route.held ?? []) this.#endings.fail(call, error);
      this.#park(route);
    }
  }
}

function inOrder(calls: Call[]): Call[] {
  return calls.filter((call) => !call.isDone).sort((a, b) => a.id - b.id);
}
