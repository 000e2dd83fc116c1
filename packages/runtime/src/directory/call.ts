// A call as its caller holds it, the route that it takes, and the link that carries it.

import { type Captured, isSystemType, type ReferenceBinder } from '#core';
import { Expiring } from '../base/deadlines.js';
import type { Placing } from '../extension.js';
import type { CallExtras, Refusal, Trail, Verdict } from '../transport/protocol.js';

/** The way to one silo. */
export interface Link {
  readonly siloId: string;
  readonly isOpen: boolean;
  send(call: Call): void;
  /** The caller no longer waits. The link forgets the call. */
  cancel(call: Call): void;
  /** Asks to hear `onFlushed` once every call sent on the route is accepted or refused. */
  flush(route: Route): void;
  probe(call: Call, trail: Trail): void;
  /** Lets the grain push so much more to a subscription. */
  grant(call: Call, creditBytes: number): void;
}

/** Hears what a grain pushes to a call that stays open. */
export interface Subscriber {
  /** Its call has had a push, and so no longer says where to go on from. */
  readonly isUnderWay: boolean;
  onPush(push: Uint8Array): void;
}

/** What a link tells the router. */
export interface LinkEvents {
  onAnswer(call: Call, verdict: Verdict, payload: unknown): void;
  /** The silo refuses the route's later calls too, until the route is flushed. */
  onRefusal(call: Call, refusal: Refusal, hint: string | undefined): void;
  onFlushed(route: Route): void;
  /** The link has closed with this call unanswered. */
  onLost(call: Call, mayHaveRun: boolean): void;
  /** The same, for one that was with a silo which has stopped answering, and may be its cause. */
  onSilence(call: Call): void;
}

/** One caller's path to one grain. All of its calls in flight are on one link. */
export class Route {
  readonly type: string;
  readonly key: string;
  link: Link | undefined = undefined;
  /** Calls that are on this route, sent or held. */
  callCount = 0;
  /** Set while the route is changing. */
  held: Call[] | undefined = undefined;
  isFlushing = false;
  hint: string | undefined = undefined;
  /** Since the last answer. */
  refusalCount = 0;
  /** Forgotten when its last call ends. */
  isTransient = false;

  constructor(type: string, key: string) {
    this.type = type;
    this.key = key;
  }
}

/** Whoever ends a call early. */
export interface CallOwner {
  expire(call: Call): void;
}

export class Call extends Expiring {
  readonly owner: CallOwner;
  readonly type: string;
  readonly key: string;
  readonly method: string;
  readonly args: Captured;
  readonly sizeBytes: number;
  readonly binder: ReferenceBinder;
  /** Rises in the order that calls are dispatched. */
  id = 0;
  timeoutMs = 0;
  extras: CallExtras | undefined = undefined;
  placing: Placing | undefined = undefined;
  signal: AbortSignal | undefined = undefined;
  /** Safe to send again when it may have run. */
  isRetryable = false;
  /** Its timeout ends once it reaches a silo. */
  waitsOnceSent = false;
  hasReachedHost = false;
  /** It was once lost after it may have run. */
  hasBeenLost = false;
  /** No silo had described its method when it was made. `timeoutMs` may be only the default. */
  guess: 'traits' | 'traitsAndTimeout' | undefined = undefined;
  isDone = false;
  isAnswered = false;
  route: Route | undefined = undefined;
  /** Where it is in flight. A stream's calls have it from the start, and go nowhere else. */
  link: Link | undefined = undefined;
  /** The link's own note on it. */
  ticket: unknown = undefined;
  /** The unanswered calls of the turn that made it. */
  siblings: Set<Call> | undefined = undefined;
  subscriber: Subscriber | undefined = undefined;
  resolve!: (value: unknown) => void;
  reject!: (error: unknown) => void;

  constructor(
    owner: CallOwner,
    binder: ReferenceBinder,
    type: string,
    key: string,
    method: string,
    args: Captured,
    sizeBytes: number,
  ) {
    super();
    this.owner = owner;
    this.binder = binder;
    this.type = type;
    this.key = key;
    this.method = method;
    this.args = args;
    this.sizeBytes = sizeBytes;
  }

  get label(): string {
    return callLabel(this.type, this.key, this.method);
  }

  expire(): void {
    this.owner.expire(this);
  }
}

export function grainLabel(type: string, key: string): string {
  const name = isSystemType(type) ? type.slice(1) : type;
  return `${name}(${JSON.stringify(key.length > 80 ? `${key.slice(0, 80)}…` : key)})`;
}

export function callLabel(type: string, key: string, method: string): string {
  return `${grainLabel(type, key)}.${method}`;
}
