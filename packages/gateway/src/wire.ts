// The writing end of one WebSocket. Lines are gathered into frames, which leave when they are full,
// or at the end of this pass of the event loop.

import type { Duplex } from 'node:stream';
import { setImmediate } from 'node:timers';
import type { WebSocket } from 'ws';
import { FRAME_LINES_MAX } from '#web/protocol';

const FRAME_LENGTH = 32 * 1024;
/** Past this much unsent, no item is pushed and no request is started. */
const CONGESTED_BYTES = 128 * 1024;
const AS_TEXT = { binary: false };

let unflushed: Wire[] = [];

function flushAll(): void {
  const wires = unflushed;
  unflushed = [];
  for (const wire of wires) wire.flushListed();
}

export class Wire {
  isCongested = false;
  readonly #socket: WebSocket;
  readonly #stream: Duplex;
  readonly #onDrained: () => void;
  #frame = '';
  #lineCount = 0;
  #isListed = false;

  constructor(socket: WebSocket, stream: Duplex, onDrained: () => void) {
    this.#socket = socket;
    this.#stream = stream;
    this.#onDrained = onDrained;
  }

  get bufferedBytes(): number {
    return this.#stream.writableLength;
  }

  write(line: string): void {
    this.#frame = this.#lineCount++ === 0 ? line : `${this.#frame}\n${line}`;
    if (this.#lineCount >= FRAME_LINES_MAX || this.#frame.length >= FRAME_LENGTH) this.flush();
    else if (!this.#isListed) {
      this.#isListed = true;
      if (unflushed.push(this) === 1) setImmediate(flushAll);
    }
  }

  flushListed(): void {
    this.#isListed = false;
    this.flush();
  }

  flush(): void {
    if (this.#lineCount === 0) return;
    // As bytes, so that what waits for a slow reader is not in the heap.
    const frame = Buffer.from(this.#frame);
    this.#frame = '';
    this.#lineCount = 0;
    if (this.isCongested || this.bufferedBytes + frame.length < CONGESTED_BYTES) {
      this.#socket.send(frame, AS_TEXT);
      return;
    }
    this.isCongested = true;
    this.#socket.send(frame, AS_TEXT, (error) => {
      if (error) return;
      this.isCongested = false;
      this.#onDrained();
    });
  }
}
