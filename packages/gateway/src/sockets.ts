// Takes WebSockets in. Until one has signed in it may send one small message, within ten seconds.

import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { type RawData, type WebSocket, WebSocketServer } from 'ws';
import { ignore } from '#core';
import { Close, TOKEN_LENGTH_MAX } from '#web/protocol';
import { Connection } from './connection.js';
import { decodeHello, Malformed } from './decode.js';
import type { Parts } from './parts.js';
import { BAD_TOKEN } from './users.js';

const HELLO_SECONDS = 10;
const HELLO_BYTES_MAX = 2 * TOKEN_LENGTH_MAX;
/** How long one that is dismissed has to read why. */
const PARTING_SECONDS = 2;

export class Sockets {
  readonly #parts: Parts;
  readonly #upgrader: WebSocketServer;
  readonly #all = new Set<Guest>();
  /** Those that have not said hello, oldest first. */
  readonly #silent = new Set<Guest>();

  constructor(parts: Parts) {
    const { messageBytes } = parts.settings.limits;
    const pieces = 64 + Math.ceil(messageBytes / 256);
    this.#parts = parts;
    this.#upgrader = new WebSocketServer({
      noServer: true,
      clientTracking: false,
      perMessageDeflate: false,
      // A peer that sends pings and reads nothing would otherwise pile up pongs.
      autoPong: false,
      // Each piece of a message takes far more memory than its one byte may.
      maxFragments: pieces,
      maxBufferedChunks: pieces,
      maxPayload: Math.max(HELLO_BYTES_MAX, messageBytes),
    });
  }

  /** Returns false if there is no room. */
  upgrade(request: IncomingMessage, stream: Duplex, head: Buffer): boolean {
    const { connections, strangers } = this.#parts.settings.limits;
    // The oldest makes way, or a few idle sockets would lock everyone out.
    if (this.#silent.size >= strangers || this.#all.size >= connections) {
      this.#silent.values().next().value?.destroy();
    }
    if (this.#all.size >= connections) return false;
    this.#upgrader.handleUpgrade(request, stream, head, (socket) => {
      new Guest(this.#parts, socket, stream, this.#all, this.#silent);
    });
    return true;
  }

  onBeat(): void {
    for (const guest of this.#all) guest.onBeat();
  }

  close(): void {
    for (const guest of this.#all) {
      guest.close(Close.restarting, 'The gateway is stopping.');
      guest.destroy();
    }
  }
}

class Guest {
  #connection: Connection | undefined;
  #phase: 'silent' | 'signingIn' | 'in' | 'parting' = 'silent';
  #secondsLeft = HELLO_SECONDS;
  #bytesLeft = HELLO_BYTES_MAX;

  constructor(
    private readonly parts: Parts,
    private readonly socket: WebSocket,
    private readonly stream: Duplex,
    private readonly all: Set<Guest>,
    private readonly silent: Set<Guest>,
  ) {
    all.add(this);
    silent.add(this);
    stream.prependListener('data', this.#meter);
    socket.on('message', (data, isBinary) => this.#onMessage(data, isBinary));
    socket.on('ping', (data) => this.#onPing(data));
    socket.on('pong', () => this.#connection?.onIdleTalk());
    // It has already sent its reason, such as that a frame is too large.
    socket.on('error', () => this.close(Close.malformed, ''));
    socket.on('close', () => this.destroy());
  }

  onBeat(): void {
    if (this.#phase === 'in') this.#connection?.onBeat();
    else if (this.#phase !== 'signingIn' && --this.#secondsLeft <= 0) this.destroy();
  }

  close(code: number, reason: string): void {
    // If it is open, it sends what it still has, and then comes back here.
    this.#connection?.close(code, reason);
    if (this.#phase === 'parting') return;
    if (this.#phase === 'in') this.stream.prependListener('data', this.#meter);
    this.#phase = 'parting';
    this.#secondsLeft = PARTING_SECONDS;
    this.#bytesLeft = HELLO_BYTES_MAX;
    this.socket.close(code, reason);
    this.stream.end();
  }

  destroy(): void {
    this.close(Close.busy, '');
    this.all.delete(this);
    this.silent.delete(this);
    this.socket.terminate();
  }

  /** One that is parting is not cut off at once, as a reset could overtake the reason. */
  readonly #meter = (chunk: Buffer): void => {
    this.#bytesLeft -= chunk.length;
    if (this.#bytesLeft >= 0) return;
    if (this.#phase === 'parting') this.stream.off('data', this.#meter).pause();
    else this.destroy();
  };

  #onMessage(data: RawData, isBinary: boolean): void {
    if (this.#phase === 'parting') return;
    if (isBinary || this.#phase === 'signingIn')
      this.close(Close.malformed, 'A message is out of place.');
    else if (this.#phase === 'silent') void this.#signIn(data.toString());
    else if ((data as Buffer).length > this.parts.settings.limits.messageBytes)
      this.close(1009, '');
    else this.#connection?.onFrame(data.toString());
  }

  #onPing(data: Buffer): void {
    this.#connection?.onIdleTalk();
    if (this.stream.writableLength === 0) this.socket.pong(data, false, ignore);
  }

  async #signIn(line: string): Promise<void> {
    const { parts, socket, stream } = this;
    this.#phase = 'signingIn';
    this.silent.delete(this);
    try {
      const { token, session } = decodeHello(line);
      const visitor = await parts.users.signIn(token);
      if (this.#phase !== 'signingIn') return;
      const allowance = parts.users.allowanceOf(visitor);
      const { userConnections } = parts.settings.limits;
      // Its client has given up on it, and sends again what it still holds.
      allowance.connections.get(session)?.close(Close.restarting, 'It has been replaced.');
      if (allowance.connections.size >= userConnections) {
        return this.close(
          Close.tooManyConnections,
          `A user may have ${userConnections} connections.`,
        );
      }
      stream.off('data', this.#meter);
      this.#phase = 'in';
      const dismiss = (code: number, reason: string): void => this.close(code, reason);
      this.#connection = new Connection(parts, allowance, {
        socket,
        stream,
        token,
        session,
        visitor,
        dismiss,
      });
    } catch (error) {
      if (error instanceof Malformed) this.close(Close.malformed, error.message);
      else this.close(error === BAD_TOKEN ? Close.unauthenticated : Close.busy, '');
    }
  }
}
