// One WebSocket to a gateway after another: it signs in, notices silence, and dials again.

import { AuthenticationError, IncompatibleError, OverloadedError } from '#core/errors';
import {
  Ask,
  Close,
  FRAME_LINES_MAX,
  Say,
  SILENCE_SECONDS,
  TOKEN_LENGTH_MAX,
  WEB_PROTOCOL,
  type Welcome,
} from './protocol.js';
import type { WebOptions, WebSocketClass, WebSocketLike } from './types.js';
import { parseLine } from './values.js';

const RETRY_FIRST_MS = 100;
const RETRY_MOST_MS = 3_000;
const DIAL_SECONDS = 15;
const PULSE = `[${Ask.pulse}]`;

export interface LineListener {
  onWelcome(welcome: Welcome): void;
  onMessage(message: unknown[], line: string): void;
  /** With an error, dialing again would not help, and the line waits for `open`. */
  onDown(error: Error | undefined): void;
}

export function randomId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join('');
}

export class Line {
  /** Set while it is signed in. */
  welcome: Welcome | undefined;
  /** Why the last try failed, if that is known. */
  failure: Error | undefined;
  readonly #session = randomId();
  readonly #url: string;
  readonly #token: WebOptions['token'];
  readonly #socketClass: WebSocketClass;
  readonly #listener: LineListener;
  /** Stands for one try, so that what an earlier one does later is ignored. */
  #attempt: { socket?: WebSocketLike } | undefined;
  #retry: ReturnType<typeof setTimeout> | undefined;
  #failures = 0;
  #hasBeenUp = false;
  #quietSeconds = 0;
  #spokeAt = 0;
  #frame = '';
  #frameLines = 0;

  constructor(
    url: string,
    token: WebOptions['token'],
    socketClass: WebSocketClass,
    listener: LineListener,
  ) {
    this.#url = url;
    this.#token = token;
    this.#socketClass = socketClass;
    this.#listener = listener;
  }

  /** Does nothing if it is up, or on its way there. */
  open(): void {
    if (this.#attempt === undefined && this.#retry === undefined) void this.#dial();
  }

  close(): void {
    clearTimeout(this.#retry);
    const socket = this.#attempt?.socket;
    this.#attempt = this.#retry = this.welcome = undefined;
    this.#frame = '';
    this.#frameLines = this.#quietSeconds = 0;
    socket?.close();
  }

  /** Only while it is signed in. Lines that are written together leave together. */
  write(line: string): void {
    // A character is at most three bytes.
    const isFull = (this.#frame.length + line.length + 1) * 3 > (this.welcome?.messageBytes ?? 0);
    if (isFull || this.#frameLines === FRAME_LINES_MAX) this.#flush();
    this.#frame = this.#frameLines++ === 0 ? line : `${this.#frame}\n${line}`;
    if (this.#frameLines === 1) queueMicrotask(this.#flush);
  }

  /** Call about every second. Counting calls, not time, excuses a tab that was asleep. */
  tick(): void {
    const limit = this.welcome === undefined ? DIAL_SECONDS : SILENCE_SECONDS;
    if (this.#attempt !== undefined && ++this.#quietSeconds >= limit) this.#down(undefined);
  }

  readonly #flush = (): void => {
    if (this.#frameLines === 0) return;
    const frame = this.#frame;
    this.#frame = '';
    this.#frameLines = 0;
    this.#spokeAt = Date.now();
    this.#attempt?.socket?.send(frame);
  };

  async #dial(): Promise<void> {
    const attempt: { socket?: WebSocketLike } = {};
    const isCurrent = (): boolean => this.#attempt === attempt;
    this.#attempt = attempt;
    this.#retry = undefined;
    let token: unknown;
    try {
      token = await (typeof this.#token === 'function' ? this.#token() : this.#token);
    } catch (cause) {
      const error = new AuthenticationError('The function "token" threw.', { cause });
      return void (isCurrent() && this.#stumble(error));
    }
    if (!isCurrent()) return;
    if (typeof token !== 'string' || token === '' || token.length > TOKEN_LENGTH_MAX) {
      const message = `The token must be a string of 1 to ${TOKEN_LENGTH_MAX} characters.`;
      return this.#down(new AuthenticationError(message));
    }
    try {
      attempt.socket = new this.#socketClass(this.#url);
    } catch (error) {
      return this.#down(error as Error);
    }
    const { socket } = attempt;
    const hello = JSON.stringify([Ask.hello, WEB_PROTOCOL, token, this.#session]);
    socket.addEventListener('open', () => isCurrent() && socket.send(hello));
    socket.addEventListener('message', ({ data }) => isCurrent() && this.#read(String(data)));
    socket.addEventListener(
      'close',
      ({ code, reason }) => isCurrent() && this.#onClose(code, reason),
    );
    // Node's own WebSocket has no close event after a failure to connect.
    socket.addEventListener('error', () => isCurrent() && this.#down(undefined));
  }

  #read(frame: string): void {
    const attempt = this.#attempt;
    this.#quietSeconds = 0;
    for (const line of frame.split('\n')) {
      if (this.#attempt !== attempt) return;
      const message = parseLine(line);
      if (message[0] === Say.welcome) this.#onWelcome(message[1] as Welcome);
      else if (message[0] === Say.pulse) this.write(PULSE);
      else this.#listener.onMessage(message, line);
    }
    // On a slow link the gateway's pulse may be far behind what is arriving now.
    const isDue = Math.abs(Date.now() - this.#spokeAt) > 5_000;
    if (isDue && this.welcome !== undefined && this.#frameLines === 0) this.write(PULSE);
  }

  #onWelcome(welcome: Welcome): void {
    this.welcome = welcome;
    this.failure = undefined;
    this.#hasBeenUp = true;
    this.#spokeAt = Date.now();
    const attempt = this.#attempt;
    // Only a connection that lasts ends the backoff.
    this.#retry = setTimeout(() => {
      if (this.#attempt === attempt) this.#failures = 0;
    }, RETRY_MOST_MS);
    this.#listener.onWelcome(welcome);
  }

  #onClose(code: number | undefined, reason: string | undefined): void {
    // A token that has expired since the welcome may be followed by a good one.
    if (code === Close.unauthenticated && this.welcome === undefined) {
      this.#down(new AuthenticationError('The gateway refused the token.'));
    } else if (code === Close.malformed) {
      this.#down(new IncompatibleError(`The gateway does not understand this client. ${reason}`));
    } else if (code === Close.tooManyConnections)
      this.#stumble(new OverloadedError(String(reason)));
    else this.#down(undefined);
  }

  /** At the start it is a mistake to tell of at once, and later most likely part of an outage. */
  #stumble(error: Error): void {
    this.failure = error;
    this.#down(this.#hasBeenUp ? undefined : error);
  }

  #down(error: Error | undefined): void {
    this.close();
    if (error === undefined) {
      const mostMs = Math.min(RETRY_MOST_MS, RETRY_FIRST_MS * 2 ** this.#failures++);
      this.#retry = setTimeout(() => void this.#dial(), mostMs * (0.5 + Math.random() / 2));
    }
    this.#listener.onDown(error);
  }
}
