// The open subscriptions of one connection, each with its credit.

import { LimitError } from '#core';
import { watchMethod } from '#runtime';
import { Ask, CREDIT_MAX, CREDIT_MIN, Say } from '#web/protocol';
import type { WebRequest } from './decode.js';
import { Refusal } from './failures.js';
import type { Permit } from './guard.js';
import { IteratorSource, type Outlet, type Source } from './outlet.js';
import type { Parts } from './parts.js';
import { type Allowance, BUSY, type Visitor } from './users.js';
import type { Wire } from './wire.js';

/** Beside its request, which it keeps. */
const SUBSCRIPTION_BYTES = 2_000;

/** A connection that has signed in, as its requests and subscriptions see it. */
export interface Peer {
  readonly parts: Parts;
  readonly wire: Wire;
  readonly session: string;
  readonly allowance: Allowance;
  /** It is replaced at each recheck. */
  readonly visitor: Visitor;
  readonly isOpen: boolean;
  fail(request: WebRequest, thrown: unknown, isInDoubt?: boolean): void;
  close(code: number, reason: string): void;
}

export class Subscriptions {
  readonly #peer: Peer;
  readonly #open = new Map<number, Subscription>();

  constructor(peer: Peer) {
    this.#peer = peer;
  }

  /** Answers the request, or throws. */
  add(request: WebRequest, permit: Permit): void {
    const { parts, allowance, wire } = this.#peer;
    const { subscriptions, userSubscriptions } = parts.settings.limits;
    this.leave(request.id);
    if (this.#open.size >= subscriptions || allowance.subscriptionCount >= userSubscriptions) {
      const limits = `A connection may have ${subscriptions} subscriptions, and a user ${userSubscriptions}.`;
      throw new Refusal(LimitError, limits);
    }
    if (!parts.users.hold(allowance, request.weight + SUBSCRIPTION_BYTES)) throw BUSY;
    const subscription = new Subscription(this.#peer, this, request, permit);
    this.#open.set(request.id, subscription);
    allowance.subscriptionCount += 1;
    wire.write(`[${Say.answer},${request.id}]`);
    subscription.source.resume();
  }

  /** Returns whether it was open. */
  leave(id: number): boolean {
    const subscription = this.#open.get(id);
    if (subscription === undefined) return false;
    this.#open.delete(id);
    const { allowance, parts } = this.#peer;
    allowance.subscriptionCount -= 1;
    parts.users.release(allowance, subscription.request.weight + SUBSCRIPTION_BYTES);
    subscription.source.stop();
    return true;
  }

  has(subscription: Subscription): boolean {
    return this.#open.get(subscription.request.id) === subscription;
  }

  /** Returns whether an honest client would have given this. */
  grant(id: number, credit: number): boolean {
    const subscription = this.#open.get(id);
    if (
      subscription === undefined ||
      credit < CREDIT_MIN ||
      subscription.credit + credit > CREDIT_MAX
    )
      return false;
    subscription.credit += credit;
    subscription.source.resume();
    return true;
  }

  resumeAll(): void {
    // Whoever has just had its turn goes last, or one busy log would starve the rest.
    for (const [id, subscription] of [...this.#open]) {
      if (this.#peer.wire.isCongested) return;
      if (this.#open.delete(id)) this.#open.set(id, subscription);
      subscription.source.resume();
    }
  }

  leaveAll(): void {
    for (const id of this.#open.keys()) this.leave(id);
  }

  /** Ends those that the user may no longer have. A watch goes on as the user now is. */
  async recheck(): Promise<void> {
    const { parts, visitor } = this.#peer;
    const check = async (subscription: Subscription): Promise<void> => {
      try {
        await parts.guard.authorize(visitor, subscription.permit.access);
        if (this.has(subscription)) subscription.adopt(visitor);
      } catch (error) {
        subscription.end({ error });
      }
    };
    await Promise.all([...this.#open.values()].map(check));
  }
}

class Subscription implements Outlet {
  credit: number;
  source: Source;
  #visitor: Visitor;

  constructor(
    private readonly peer: Peer,
    private readonly owner: Subscriptions,
    readonly request: WebRequest,
    readonly permit: Permit,
  ) {
    this.credit = request.notes.credit ?? 0;
    this.#visitor = peer.visitor;
    this.source = this.#openSource();
  }

  get isReady(): boolean {
    return this.credit > 0 && !this.peer.wire.isCongested;
  }

  push(items: string, log?: string): void {
    const last = log === undefined ? '' : `,${JSON.stringify(log)}`;
    const line = `[${Say.items},${this.request.id},[${items}]${last}]`;
    this.credit -= line.length;
    this.peer.wire.write(line);
  }

  start(after: number, log: string | undefined): void {
    this.peer.wire.write(JSON.stringify([Say.start, this.request.id, { after, log }]));
  }

  end(failure?: { error: unknown }): void {
    const { peer, owner, request } = this;
    if (!owner.has(this)) return;
    owner.leave(request.id);
    if (failure === undefined) peer.wire.write(`[${Say.end},${request.id}]`);
    else peer.fail(request, failure.error);
  }

  adopt(visitor: Visitor): void {
    const isSame = visitor.caller.isLike(this.#visitor.caller);
    this.#visitor = visitor;
    if (isSame || this.request.tag !== Ask.watch) return;
    this.source.stop();
    this.source = this.#openSource();
    this.source.resume();
  }

  #openSource(): Source {
    const { request, permit } = this;
    const { feeds, runs, services } = this.peer.parts;
    if (request.tag === Ask.follow) return feeds.follow(this, this.#visitor, request);
    if (request.tag === Ask.runFeed)
      return new IteratorSource(this, (signal) => runs.open(request, permit, signal));
    const { type, key, name: method } = request;
    const { extras } = this.#visitor.caller;
    return new IteratorSource(this, () =>
      watchMethod(services.caller, { type, key, method, args: permit.args, extras }),
    );
  }
}
