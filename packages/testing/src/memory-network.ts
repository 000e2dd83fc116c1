// The Network port inside one process. How and when things travel is left to a carrier.

import type { Listener, Network, Socket, SocketListener } from '#core';

/** Calls `arrive` later, or never. What goes through one carrier must arrive in order. */
export type Carrier = (arrive: () => void) => void;

export class MemorySocket implements Socket {
  readonly bufferedBytes = 0;
  readonly #carry: Carrier;
  #peer: MemorySocket = this;
  #listener: SocketListener | undefined;
  #isOpen = true;
  #isPaused = false;
  /** Arrived, and not yet given to the listener. `undefined` is the end. */
  #arrived: (Uint8Array | undefined)[] = [];
  #hasEnded = false;

  private constructor(carry: Carrier) {
    this.#carry = carry;
  }

  /** The dialer's end, whose frames travel by `out`, and the listener's. */
  static pair(out: Carrier, back: Carrier): [MemorySocket, MemorySocket] {
    const [near, far] = [new MemorySocket(out), new MemorySocket(back)];
    near.#peer = far;
    far.#peer = near;
    return [near, far];
  }

  get isOpen(): boolean {
    return this.#isOpen;
  }

  attach(listener: SocketListener): void {
    this.#listener = listener;
    if (this.#arrived.length > 0) queueMicrotask(() => this.#deliver());
  }

  send(frame: Uint8Array, onWritten?: () => void): void {
    if (!this.#isOpen) return;
    const copy = Buffer.from(frame);
    this.#carry(() => this.#peer.#receive(copy));
    if (onWritten !== undefined) queueMicrotask(onWritten);
  }

  trust(): void {
    // Every peer is in this process, so frames have no limit to lift.
  }

  pause(): void {
    this.#isPaused = true;
  }

  resume(): void {
    this.#isPaused = false;
    queueMicrotask(() => this.#deliver());
  }

  end(): void {
    this.destroy();
  }

  destroy(): void {
    if (!this.#isOpen) return;
    this.#isOpen = false;
    this.#carry(() => this.#peer.#receive(undefined));
    this.#arrived = [undefined];
    this.resume();
  }

  #receive(frame: Uint8Array | undefined): void {
    if (!this.#isOpen) return;
    this.#arrived.push(frame);
    this.#deliver();
  }

  #deliver(): void {
    while (this.#listener !== undefined && !this.#isPaused && !this.#hasEnded) {
      if (this.#arrived.length === 0) return;
      const frame = this.#arrived.shift();
      if (frame !== undefined) this.#listener.onFrame(frame);
      else {
        this.#isOpen = false;
        this.#hasEnded = true;
        this.#listener.onClose();
      }
    }
  }
}

export function refusedError(address: string): Error {
  return Object.assign(new Error(`Nothing listens at ${address}.`), { code: 'ECONNREFUSED' });
}

export class MemoryNetwork implements Network {
  readonly #listeners = new Map<string, (socket: Socket) => void>();
  readonly #carry: Carrier;
  #listenerCount = 0;

  constructor(carry: Carrier) {
    this.#carry = carry;
  }

  async listen(onSocket: (socket: Socket) => void): Promise<Listener> {
    const address = `memory:${++this.#listenerCount}`;
    this.#listeners.set(address, onSocket);
    return { address, close: async (): Promise<void> => void this.#listeners.delete(address) };
  }

  async dial(address: string): Promise<Socket> {
    const onSocket = this.#listeners.get(address);
    if (onSocket === undefined) throw refusedError(address);
    const [near, far] = MemorySocket.pair(this.#carry, this.#carry);
    onSocket(far);
    return near;
  }
}
