// A bare connection to one of a test's own silos, for sending what no real client would.

import { packFrame, type Socket, unpackFrame } from '#core';
import { type Environment, realClock, realRandom, webSocketNetwork } from '#runtime';
import { greet } from '../../packages/runtime/src/transport/handshake.js';
import { Ask } from '../../packages/runtime/src/transport/protocol.js';
import { LOOPBACK } from './redis-process.js';
import { openRedis } from './store-fixtures.js';

const network = webSocketNetwork({
  host: LOOPBACK,
  port: 0,
  advertise: { host: LOOPBACK, port: undefined },
  tls: undefined,
  frameBytesMax: 32 * 1024 * 1024,
});

export async function secretOf(store: string): Promise<string> {
  const opened = await openRedis(store, { cluster: 'default' });
  const { roster } = await opened.membership.read({ epoch: '', version: -1 });
  await opened.close();
  return roster?.secret ?? '';
}

export function callFields(
  id: number,
  type: string,
  key: string,
  method: string,
  args: unknown[],
): unknown[] {
  return [Ask.call, id, type, key, method, args, 0, null];
}

export class RawPeer {
  readonly socket: Socket;
  /** The tag of each answer so far. */
  readonly tags: unknown[] = [];
  isClosed = false;
  #onChange = (): void => {};

  private constructor(socket: Socket) {
    this.socket = socket;
  }

  /** With no secret, there is no handshake. */
  static async open(silo: { id: string; address: string }, secret?: string): Promise<RawPeer> {
    const peer = new RawPeer(await network.dial(silo.address));
    if (secret === undefined) peer.socket.attach(peer);
    else {
      const environment = { systemClock: realClock, random: realRandom } as Environment;
      await greet(environment, peer.socket, { siloId: silo.id, secret }, () => peer);
    }
    return peer;
  }

  send(fields: unknown[]): void {
    this.socket.send(packFrame(fields));
  }

  /** Resolves when the condition holds, or the connection has closed. */
  async until(condition: () => boolean): Promise<void> {
    while (!this.isClosed && !condition()) {
      await new Promise<void>((resolve) => {
        this.#onChange = resolve;
      });
    }
  }

  onFrame(frame: Uint8Array): void {
    this.tags.push(...unpackFrame(frame).filter((_field, at) => at % 3 === 0));
    this.#onChange();
  }

  onClose(): void {
    this.isClosed = true;
    this.#onChange();
  }
}
