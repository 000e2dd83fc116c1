// One WebSocket whose user has signed in.

import type { Duplex } from 'node:stream';
import type { WebSocket } from 'ws';
import { Ask, Close, PULSE_SECONDS, Say, SILENCE_SECONDS, type Welcome } from '#web/protocol';
import { Bucket } from './bucket.js';
import { decodeLine, Malformed, type WebRequest } from './decode.js';
import { toTaggedJson } from './encode.js';
import { explain, inDoubt } from './failures.js';
import type { Parts } from './parts.js';
import { Requests, requestsLengthOf } from './requests.js';
import { type Peer, Subscriptions } from './subscriptions.js';
import { type Allowance, BAD_TOKEN, type Sibling, type Visitor } from './users.js';
import { Wire } from './wire.js';

/** With ten seconds each for `authenticate` and `authorize`, lost rights last under a minute. */
const RECHECK_SECONDS = 30;
/** Messages that ask for nothing, such as pulses and late credit. */
const IDLE_TALK_PER_SECOND = 50;

export interface Arrival {
  socket: WebSocket;
  stream: Duplex;
  token: string;
  session: string;
  visitor: Visitor;
  /** Closes the socket, and sees to it that it goes. */
  dismiss(code: number, reason: string): void;
}

export class Connection implements Peer, Sibling {
  readonly parts: Parts;
  readonly wire: Wire;
  readonly session: string;
  readonly allowance: Allowance;
  visitor: Visitor;
  isOpen = true;
  readonly #token: string;
  readonly #dismiss: Arrival['dismiss'];
  readonly #subscriptions = new Subscriptions(this);
  readonly #requests: Requests;
  readonly #idleTalk: Bucket;
  #quietSeconds = 0;
  #seconds = 0;
  #checkedAt: [second: number, time: number];
  #checking: Promise<void> = Promise.resolve();

  constructor(parts: Parts, allowance: Allowance, arrival: Arrival) {
    const { limits } = parts.settings;
    this.parts = parts;
    this.allowance = allowance;
    this.session = arrival.session;
    this.visitor = arrival.visitor;
    this.wire = new Wire(arrival.socket, arrival.stream, () => this.#subscriptions.resumeAll());
    this.#token = arrival.token;
    this.#dismiss = arrival.dismiss;
    this.#requests = new Requests(this, this.#subscriptions);
    this.#idleTalk = new Bucket(IDLE_TALK_PER_SECOND + limits.rate, 100 + 4 * limits.subscriptions);
    this.#checkedAt = [0, parts.services.clock.now()];
    allowance.connections.set(this.session, this);
    const { messageBytes, requests } = limits;
    const welcome: Welcome = {
      userTag: this.visitor.tag,
      messageBytes,
      requests,
      requestsLength: requestsLengthOf(limits),
    };
    this.wire.write(JSON.stringify([Say.welcome, welcome]));
  }

  get bufferedBytes(): number {
    return this.wire.bufferedBytes;
  }

  onFrame(frame: string): void {
    this.#quietSeconds = 0;
    for (let from = 0; from <= frame.length && this.isOpen; ) {
      const found = frame.indexOf('\n', from);
      const to = found < 0 ? frame.length : found;
      try {
        this.#onLine(frame.slice(from, to));
      } catch (err) {
        if (!(err instanceof Malformed))
          this.parts.services.log.error({ err }, 'A gateway failed to read a message.');
        this.close(Close.malformed, err instanceof Malformed ? err.message : '');
      }
      from = to + 1;
    }
  }

  onIdleTalk(): void {
    if (!this.#idleTalk.take()) this.close(Close.flooding, 'Too many messages ask for nothing.');
  }

  onBeat(): void {
    const [second, time] = this.#checkedAt;
    this.#seconds += 1;
    if (++this.#quietSeconds >= SILENCE_SECONDS)
      this.close(Close.restarting, 'It has been silent.');
    else if (this.#seconds % PULSE_SECONDS === 0) this.wire.write(`[${Say.pulse}]`);
    // By the application's clock too, which `TestCluster` moves.
    const ageSeconds = Math.max(
      this.#seconds - second,
      (this.parts.services.clock.now() - time) / 1000,
    );
    if (ageSeconds >= RECHECK_SECONDS) void this.recheck();
  }

  /** One at a time, so that an older verdict cannot land on a newer one. */
  recheck(): Promise<void> {
    this.#checkedAt = [this.#seconds, this.parts.services.clock.now()];
    this.#checking = this.#checking.then(() => (this.isOpen ? this.#checkAgain() : undefined));
    return this.#checking;
  }

  fail({ id, type, key, name }: WebRequest, thrown: unknown, isInDoubt = false): void {
    const { log, caller } = this.parts.services;
    // Its client sends what is unanswered to another gateway.
    if (caller.isClosed) this.close(Close.restarting, 'The gateway is stopping.');
    if (!this.isOpen) return;
    const about = { userId: this.visitor.user.id, type, key, name };
    const write = (error: unknown): void => {
      const shown = explain(error, log, about);
      this.wire.write(`[${Say.failure},${id},${toTaggedJson(isInDoubt ? inDoubt(shown) : shown)}]`);
    };
    try {
      write(thrown);
    } catch (error) {
      // The data of a PublicError from `authorize` or a schema may be anything.
      write(error);
    }
  }

  close(code: number, reason: string): void {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.allowance.connections.delete(this.session);
    this.#requests.close();
    this.#subscriptions.leaveAll();
    this.wire.flush();
    this.#dismiss(code, reason);
  }

  #onLine(line: string): void {
    const message = decodeLine(line);
    if (message.tag === Ask.pulse) this.onIdleTalk();
    else if (message.tag === Ask.leave) this.#subscriptions.leave(message.id) || this.onIdleTalk();
    else if (message.tag === Ask.credit)
      this.#subscriptions.grant(message.id, message.credit) || this.onIdleTalk();
    else this.#requests.add(message);
  }

  /** The client then connects again, with a fresh token if it can get one. */
  async #checkAgain(): Promise<void> {
    try {
      const visitor = await this.parts.users.identify(this.#token);
      if (visitor.tag !== this.visitor.tag) throw BAD_TOKEN;
      this.visitor = visitor;
      await this.#subscriptions.recheck();
    } catch (refusal) {
      this.close(
        refusal === BAD_TOKEN ? Close.unauthenticated : Close.busy,
        'The token is no longer known to be good.',
      );
    }
  }
}
