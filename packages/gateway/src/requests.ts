// The requests of one connection. They wait for the rate in the order sent, and those to one grain
// or run then start in that order, however long their checks take.

import { clearTimeout, setTimeout } from 'node:timers';
import Denque from 'denque';
import { ignore, OutcomeUnknownError, OverloadedError } from '#core';
import { Ask, Close, Say } from '#web/protocol';
import { Bucket } from './bucket.js';
import type { WebRequest } from './decode.js';
import { toTaggedJson } from './encode.js';
import { Refusal } from './failures.js';
import type { Permit, Soon } from './guard.js';
import type { GatewayLimits } from './options.js';
import type { Peer, Subscriptions } from './subscriptions.js';

const RETRY_MS = 10;
const SMALL_LENGTH = 1024;
/** A user's connections may together leave this many times `bufferedBytes` unread. */
const USER_BUFFERS = 4;
const DROPPED = new Refusal(
  OutcomeUnknownError,
  'The call ran, but its result was dropped, as this client has too much left to read.',
);

export function requestsLengthOf({ messageBytes }: GatewayLimits): number {
  return 4 * messageBytes;
}

export class Requests {
  readonly #peer: Peer;
  readonly #subscriptions: Subscriptions;
  readonly #bucket: Bucket;
  #waiting: Denque<WebRequest> | undefined;
  /** For each grain or run with a request that is not yet under way: when the last one will be. */
  #lines: Map<string, Promise<void>> | undefined;
  #count = 0;
  #length = 0;
  #retry: NodeJS.Timeout | undefined;

  constructor(peer: Peer, subscriptions: Subscriptions) {
    this.#peer = peer;
    this.#subscriptions = subscriptions;
    this.#bucket = new Bucket(peer.parts.settings.limits.rate);
  }

  add(request: WebRequest): void {
    const peer = this.#peer;
    const { settings, users } = peer.parts;
    if (
      this.#count >= settings.limits.requests ||
      this.#length + request.length > requestsLengthOf(settings.limits)
    ) {
      peer.close(Close.flooding, 'Too many requests are unanswered.');
    } else if (!users.hold(peer.allowance, request.weight))
      peer.close(Close.busy, 'The gateway is too busy.');
    else {
      this.#count += 1;
      this.#length += request.length;
      if (this.#waiting === undefined && this.#begin(request)) return;
      this.#waiting ??= new Denque();
      this.#waiting.push(request);
      this.#retry ??= setTimeout(this.#goOn, RETRY_MS);
    }
  }

  /** Those that are running go on. The rest never start, so the client can send them again. */
  close(): void {
    clearTimeout(this.#retry);
    for (const { weight } of this.#waiting?.toArray() ?? [])
      this.#peer.parts.users.release(this.#peer.allowance, weight);
    this.#waiting = undefined;
  }

  readonly #goOn = (): void => {
    for (let next = this.#waiting?.shift(); next !== undefined; next = this.#waiting?.shift()) {
      if (this.#begin(next)) continue;
      this.#waiting?.unshift(next);
      this.#retry = setTimeout(this.#goOn, RETRY_MS);
      return;
    }
    this.#waiting = this.#retry = undefined;
  };

  /** Returns false if it has to wait. A refusal for the rate could let a later call overtake it. */
  #begin(request: WebRequest): boolean {
    const { wire, allowance, parts, visitor, session } = this.#peer;
    if (wire.isCongested || !this.#bucket.hasToken || !allowance.begin(request.weight))
      return false;
    this.#bucket.take();
    const isRun = request.tag === Ask.run || request.tag === Ask.runFeed;
    if (isRun) {
      // It may be of a run that the request before it starts.
      const admit = (): Promise<Permit> => parts.runs.admit(visitor, request, session);
      this.#inLine(`/${request.key}`, request, admit, true);
      return true;
    }
    let permit: Soon<Permit>;
    try {
      permit = parts.guard.admit(visitor, request, session);
    } catch (error) {
      this.#fail(request, error);
      return true;
    }
    // A repeat may wait outside its grain's mailbox for a first copy that is then withdrawn, so
    // nothing follows it until it has been answered.
    const holdsLine = request.notes.isRepeat === true && this.#isWriter(request);
    if (
      permit instanceof Promise ||
      holdsLine ||
      this.#lines?.has(`${request.type}/${request.key}`)
    ) {
      Promise.resolve(permit).catch(ignore);
      this.#inLine(`${request.type}/${request.key}`, request, () => permit, holdsLine);
    } else this.#perform(request, permit, ignore);
    return true;
  }

  #inLine(name: string, request: WebRequest, admit: () => Soon<Permit>, holdsLine: boolean): void {
    this.#lines ??= new Map();
    const lines = this.#lines;
    const take = async (before: Promise<void> | undefined): Promise<void> => {
      await before;
      try {
        const permit = await admit();
        if (!this.#peer.isOpen) this.#finish(request);
        else if (holdsLine)
          await new Promise<void>((onEnd) => this.#perform(request, permit, onEnd));
        else this.#perform(request, permit, ignore);
      } catch (error) {
        this.#fail(request, error);
      }
      if (lines.get(name) === turn) lines.delete(name);
      if (lines.size === 0) this.#lines = undefined;
    };
    const turn = take(lines.get(name));
    lines.set(name, turn);
  }

  /** Never throws. */
  #perform(request: WebRequest, permit: Permit, onEnd: () => void): void {
    const { visitor, parts } = this.#peer;
    const resolve = (value: unknown): void => {
      this.#answer(request, value);
      onEnd();
    };
    const reject = (error: unknown): void => {
      this.#fail(request, error, true);
      onEnd();
    };
    const { tag, type, key, name } = request;
    if (tag === Ask.call)
      visitor.caller.call(type, key, name, permit.args, permit.keyed, resolve, reject);
    else if (tag === Ask.run) parts.runs.perform(visitor, request, permit).then(resolve, reject);
    else {
      try {
        this.#subscriptions.add(request, permit);
        this.#finish(request);
        onEnd();
      } catch (error) {
        reject(error);
      }
    }
  }

  #answer(request: WebRequest, value: unknown): void {
    const peer = this.#peer;
    this.#finish(request);
    if (!peer.isOpen) return;
    try {
      const text = value === undefined ? '' : `,${toTaggedJson(value)}`;
      if (text.length > SMALL_LENGTH && this.#isFarBehind) peer.fail(request, DROPPED);
      else peer.wire.write(`[${Say.answer},${request.id}${text}]`);
    } catch (error) {
      peer.fail(request, error);
    }
  }

  #fail(request: WebRequest, error: unknown, wasMade = false): void {
    const isOutcome = wasMade && !(error instanceof OverloadedError);
    this.#finish(request);
    this.#peer.fail(
      request,
      error,
      request.notes.isRepeat && !isOutcome && this.#isWriter(request),
    );
  }

  #finish({ length, weight }: WebRequest): void {
    const { allowance, parts } = this.#peer;
    this.#count -= 1;
    this.#length -= length;
    allowance.end(weight);
    parts.users.release(allowance, weight);
  }

  /** One that this gateway does not offer may have been, on the gateway that had it first. */
  #isWriter(request: WebRequest): boolean {
    if (request.tag === Ask.run) return request.name !== 'info' && request.name !== 'query';
    return request.tag === Ask.call && this.#peer.parts.guard.memberOf(request)?.kind !== 'reader';
  }

  get #isFarBehind(): boolean {
    const { wire, allowance, parts } = this.#peer;
    const { bufferedBytes } = parts.settings.limits;
    if (!wire.isCongested) return false;
    let total = 0;
    for (const sibling of allowance.connections.values()) total += sibling.bufferedBytes;
    return wire.bufferedBytes > bufferedBytes || total > USER_BUFFERS * bufferedBytes;
  }
}
