// A client's requests and subscriptions, across its connections. Requests leave in the order made,
// and after a reconnect the unanswered ones leave again, in that order, ahead of any other.

import {
  AuthenticationError,
  CallTimeoutError,
  ClosedError,
  LimitError,
  OutcomeUnknownError,
  OverloadedError,
} from '#core/errors';
import { Line, type LineListener } from './line.js';
import {
  Ask,
  type Notes,
  REPEAT_WITHIN_MS,
  Say,
  type Welcome,
  type WireError,
} from './protocol.js';
import type { Request } from './request.js';
import type { WebOptions, WebSocketClass, WebStatus } from './types.js';
import { toError } from './values.js';

const WAITING_MAX = 10_000;
const OFFLINE_SECONDS = 30;
/** For the notes that a line may gain. */
const SPARE_BYTES = 32;
/** A subscription outlasts these, as it does a lost connection. */
const PASSING = /^(CallTimeout|OutcomeUnknown|Overloaded|StoreUnavailable)Error$/;

/** A subscription, as its session sees it. */
export interface Feed {
  /** Its `notes` say where to go on from. It is sent on each connection. */
  prepare(): Request;
  onItems(items: unknown[], log: string | undefined, line: string): void;
  onStart(cursor: Notes): void;
  onEnd(failure: { error: unknown } | undefined): void;
}

export class Session implements LineListener {
  status: WebStatus = 'connecting';
  readonly #line: Line;
  readonly #onStatus: WebOptions['onStatus'];
  readonly #ticker = setInterval(() => this.#tick(), 1_000);
  #unsent = new Set<Request>();
  readonly #sent = new Map<number, Request>();
  readonly #feeds = new Map<number, Feed>();
  /** The feeds that the gateway has open. */
  readonly #open = new Set<number>();
  /** Those that are to be asked for again in a moment. */
  readonly #resting = new Set<number>();
  #sentLength = 0;
  #userTag: string | undefined;

  constructor(url: string, { token, onStatus }: WebOptions, socketClass: WebSocketClass) {
    this.#onStatus = onStatus;
    this.#line = new Line(url, token, socketClass, this);
    this.#line.open();
  }

  /** Throws if it cannot be taken. */
  send(request: Request, feed?: Feed): void {
    if (this.status === 'closed') throw new ClosedError('This web client has been closed.');
    if (this.#unsent.size >= WAITING_MAX) {
      throw new OverloadedError(
        `${WAITING_MAX} requests are waiting to be sent. Await some first.`,
      );
    }
    if (feed !== undefined) this.#feeds.set(request.id, feed);
    if (this.#unsent.size > 0 || !this.#write(request)) this.#unsent.add(request);
    if (this.status !== 'refused') return;
    this.#line.open();
    this.#setStatus('connecting');
  }

  /** One that has not been sent never will be. */
  abandon(request: Request, error: unknown): void {
    this.#unsent.delete(request);
    request.fail(error);
  }

  leave(request: Request): void {
    this.#feeds.delete(request.id);
    this.#unsent.delete(request);
    if (this.#open.delete(request.id)) this.#line.write(`[${Ask.leave},${request.id}]`);
  }

  /** Returns whether the gateway will hear of it. */
  grant(id: number, credit: number): boolean {
    if (this.#open.has(id)) this.#line.write(`[${Ask.credit},${id},${credit}]`);
    return this.#open.has(id);
  }

  close(): void {
    if (this.status === 'closed') return;
    clearInterval(this.#ticker);
    this.#line.close();
    this.#takeBack();
    this.#setStatus('closed');
    const error = new ClosedError('The web client was closed. A call that was sent may still run.');
    this.#failAll(error, error);
  }

  onWelcome({ userTag }: Welcome): void {
    // Keys are scoped by the user, so a repeat would be a second call.
    if (userTag !== (this.#userTag ?? userTag)) {
      this.#failAll(new AuthenticationError("The token is now another user's."));
    }
    this.#userTag = userTag;
    this.#sendMore();
    this.#setStatus('open');
  }

  onMessage([tag, number, value, log]: unknown[], line: string): void {
    const id = number as number;
    if (tag === Say.items) {
      this.#feeds.get(id)?.onItems(value as unknown[], log as string | undefined, line);
      return;
    }
    if (tag === Say.start) {
      this.#feeds.get(id)?.onStart(value as Notes);
      return;
    }
    const request = this.#sent.get(id);
    if (request !== undefined) {
      this.#sent.delete(id);
      this.#sentLength -= request.length;
      if (this.#unsent.size > 0) this.#sendMore();
    }
    if (tag === Say.failure && this.#feeds.has(id) && PASSING.test((value as WireError).name)) {
      this.#open.delete(id);
      this.#resting.add(id);
    } else if (tag !== Say.answer) {
      const failure = tag === Say.failure ? { error: toError(value as WireError) } : undefined;
      if (!this.#endFeed(id, failure)) request?.fail(failure?.error);
    } else if (request?.notes?.credit === undefined) request?.answer(value);
    else {
      this.#open.add(id);
      if (this.#feeds.has(id)) request.listener.onAnswer(value);
      else this.leave(request);
    }
  }

  onDown(error: Error | undefined): void {
    this.#takeBack();
    if (error !== undefined) this.#failAll(error);
    this.#setStatus(error === undefined ? 'connecting' : 'refused');
  }

  #sendMore(): void {
    for (const request of this.#unsent) {
      if (!this.#write(request)) return;
      this.#unsent.delete(request);
    }
  }

  /** Returns false if it has to wait. */
  #write(request: Request): boolean {
    const { welcome } = this.#line;
    if (welcome === undefined || this.#sent.size >= welcome.requests) return false;
    const feed = this.#feeds.size === 0 ? undefined : this.#feeds.get(request.id);
    const { line } = feed?.prepare() ?? request;
    const room = welcome.messageBytes - (request.notes?.isRepeat ? 0 : SPARE_BYTES);
    const now = Date.now();
    if (line.length * 3 > room && new TextEncoder().encode(line).length > room) {
      const error = new LimitError(
        `The gateway takes requests of up to ${welcome.messageBytes} bytes.`,
      );
      if (!this.#endFeed(request.id, { error })) failUnsent(request, error);
    } else if (feed === undefined && now - (request.sentAt ?? now) > REPEAT_WITHIN_MS) {
      failUnsent(request, new CallTimeoutError('The call is too old to be sent again.'));
    } else if (this.#sentLength + line.length > welcome.requestsLength) return false;
    else {
      request.sentAt ??= now;
      request.length = line.length;
      this.#sentLength += line.length;
      this.#sent.set(request.id, request);
      this.#line.write(line);
    }
    return true;
  }

  #takeBack(): void {
    const calls = [...this.#sent.values()].filter(
      ({ isSettled, notes }) => !isSettled && notes?.credit === undefined,
    );
    for (const call of calls) {
      call.notes = { ...call.notes, isRepeat: true };
      call.waited = 0;
    }
    const feeds = [...this.#feeds.values()].map((feed) => feed.prepare());
    this.#unsent = new Set([...calls, ...feeds, ...this.#unsent].sort((a, b) => a.id - b.id));
    this.#sent.clear();
    this.#open.clear();
    this.#resting.clear();
    this.#sentLength = 0;
  }

  #endFeed(id: number, failure: { error: unknown } | undefined): boolean {
    const feed = this.#feeds.get(id);
    this.#feeds.delete(id);
    this.#open.delete(id);
    feed?.onEnd(failure);
    return feed !== undefined;
  }

  #failAll(error: Error, forSent?: Error): void {
    const requests = [...this.#unsent];
    this.#unsent.clear();
    for (const request of requests) {
      if (this.#endFeed(request.id, { error })) continue;
      if (forSent === undefined) failUnsent(request, error);
      else request.fail(forSent);
    }
  }

  #tick(): void {
    this.#line.tick();
    for (const id of this.#resting) {
      const feed = this.#feeds.get(id);
      if (feed !== undefined) this.#unsent.add(feed.prepare());
    }
    this.#resting.clear();
    this.#sendMore();
    if (this.#line.welcome !== undefined) return;
    for (const request of this.#unsent) {
      if (this.#feeds.has(request.id) || ++request.waited <= OFFLINE_SECONDS) continue;
      const message =
        `The gateway could not be reached for ${OFFLINE_SECONDS} s. Check its URL, and that its ` +
        '"origins" has this page\'s.';
      this.#unsent.delete(request);
      failUnsent(request, new CallTimeoutError(message, { cause: this.#line.failure }));
    }
  }

  #setStatus(status: WebStatus): void {
    if (status === this.status) return;
    this.status = status;
    // Not in this stack, which a throw would leave half done.
    queueMicrotask(() => this.#onStatus?.(status));
  }
}

function failUnsent(request: Request, cause: Error): void {
  const message = 'The connection was lost with this call unanswered. It ran once or not at all.';
  request.fail(request.sentAt === undefined ? cause : new OutcomeUnknownError(message, { cause }));
}
