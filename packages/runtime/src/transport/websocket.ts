// The Network port on WebSockets.

import { once } from 'node:events';
import { createServer as createPlainServer } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { type AddressInfo, isIPv6 } from 'node:net';
import type { Duplex } from 'node:stream';
import type { ConnectionOptions, TlsOptions } from 'node:tls';
import { WebSocket, WebSocketServer } from 'ws';
import {
  ConfigurationError,
  ignore,
  type Listener,
  messageOf,
  type Network,
  type Socket,
  type SocketListener,
} from '#core';

/** One set of options serves both ends: `key` and `cert` to listen, and `ca` to check peers. */
export type TlsSettings = TlsOptions &
  Pick<ConnectionOptions, 'servername' | 'checkServerIdentity'>;

export interface WebSocketSettings {
  host: string;
  port: number;
  /** A port of `undefined` is the one that is listened on. */
  advertise: { host: string; port: number | undefined };
  tls: TlsSettings | undefined;
  frameBytesMax: number;
}

const DIAL_TIMEOUT_MS = 5_000;
/** Or the streams and calls of a caller whose machine has gone would be held for ever. */
const KEEP_ALIVE = { keepAlive: true, keepAliveInitialDelay: 30_000 };
const UNTRUSTED_BYTES_MAX = 4_096;

export function webSocketNetwork(settings: WebSocketSettings): Network {
  return {
    listen: (onSocket) => listen(settings, onSocket),
    dial: (address) => dial(settings, address),
  };
}

async function listen(
  { host, port, advertise, tls, frameBytesMax }: WebSocketSettings,
  onSocket: (socket: Socket) => void,
): Promise<Listener> {
  try {
    const server =
      tls === undefined
        ? createPlainServer(KEEP_ALIVE)
        : createSecureServer({ ...KEEP_ALIVE, ...tls });
    const upgrader = new WebSocketServer({ noServer: true, maxPayload: frameBytesMax });
    server.on('request', (_request, response) => response.writeHead(426).end());
    server.on('upgrade', (request, stream, head) => {
      upgrader.handleUpgrade(request, stream, head, (socket) => {
        onSocket(new WebSocketAdapter(socket, stream));
      });
    });
    await once(server.listen(port, host), 'listening');
    server.on('error', ignore);
    const shownHost = isIPv6(advertise.host) ? `[${advertise.host}]` : advertise.host;
    const shownPort = advertise.port ?? (server.address() as AddressInfo).port;
    return {
      address: `${tls === undefined ? 'ws' : 'wss'}://${shownHost}:${shownPort}`,
      async close(): Promise<void> {
        server.close();
        server.closeAllConnections();
      },
    };
  } catch (cause) {
    throw new ConfigurationError(
      `The silo cannot listen on ${host}:${port}: ${messageOf(cause)}. ` +
        'Check the options host, port and tls.',
      { cause },
    );
  }
}

function dial({ tls, frameBytesMax }: WebSocketSettings, address: string): Promise<Socket> {
  return new Promise((resolve, reject) => {
    if (tls !== undefined && !address.startsWith('wss:')) {
      throw new ConfigurationError(
        `The option tls is set here, but not on the silo at ${address}.`,
      );
    }
    const socket = new WebSocket(address, {
      ...(tls as WebSocket.ClientOptions),
      maxPayload: frameBytesMax,
      handshakeTimeout: DIAL_TIMEOUT_MS,
      perMessageDeflate: false,
      // Masking guards browsers' proxies. A zero mask skips it, and its copy.
      generateMask: (mask) => mask.fill(0),
    });
    socket.once('error', reject);
    socket.once('open', () => resolve(new WebSocketAdapter(socket, undefined)));
  });
}

class WebSocketAdapter implements Socket {
  readonly #socket: WebSocket;
  readonly #stream: Duplex | undefined;
  #untrustedBytes = 0;

  constructor(socket: WebSocket, stream: Duplex | undefined) {
    this.#socket = socket;
    this.#stream = stream;
    // A close event follows every error.
    socket.on('error', () => socket.terminate());
    stream?.prependListener('data', this.#meter);
  }

  get bufferedBytes(): number {
    return this.#socket.bufferedAmount;
  }

  get isClosing(): boolean {
    return this.#socket.readyState !== WebSocket.OPEN;
  }

  attach(listener: SocketListener): void {
    this.#socket.on('message', (frame) => listener.onFrame(frame as Buffer));
    this.#socket.once('close', () => listener.onClose());
  }

  send(frame: Uint8Array, onWritten?: () => void): void {
    this.#socket.send(frame, onWritten);
  }

  trust(): void {
    this.#stream?.off('data', this.#meter);
  }

  pause(): void {
    this.#socket.pause();
  }

  resume(): void {
    this.#socket.resume();
  }

  end(): void {
    this.#socket.close();
  }

  destroy(): void {
    this.#socket.terminate();
  }

  readonly #meter = (chunk: Buffer): void => {
    this.#untrustedBytes += chunk.length;
    if (this.#untrustedBytes > UNTRUSTED_BYTES_MAX) this.destroy();
  };
}
