// A loopback TCP proxy that a test puts in front of one of its own servers, to break the way there.

import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { LOOPBACK } from './redis-process.js';

export interface TestProxy {
  port: number;
  /** Bytes that `dropReplies` has thrown away. */
  readonly droppedBytes: number;
  /** Nothing passes and nothing closes, as when packets are lost. All arrives after `heal`. */
  stall(): void;
  /** Requests arrive and their replies do not. `heal` resets the connections. */
  dropReplies(): void;
  /** Resets every connection, and each new one until `heal`. */
  cut(): void;
  heal(): void;
  stop(): Promise<void>;
}

type Mode = 'open' | 'stalled' | 'deaf' | 'cut';

export async function startProxy(targetPort: number): Promise<TestProxy> {
  const sockets = new Set<Socket>();
  let mode: Mode = 'open';
  let droppedBytes = 0;
  const resetAll = (): void => {
    for (const socket of sockets) socket.destroy();
  };
  const forward = (from: Socket, to: Socket, isReply: boolean): void => {
    sockets.add(from.setNoDelay());
    from.on('data', (chunk) => {
      if (isReply && mode === 'deaf') droppedBytes += chunk.length;
      else if (!to.write(chunk)) from.pause();
    });
    to.on('drain', () => mode === 'stalled' || from.resume());
    from.on('error', () => to.destroy());
    from.on('close', () => {
      sockets.delete(from);
      to.end(() => to.destroy());
    });
    if (mode === 'stalled') from.pause();
  };
  const server = createServer((caller) => {
    if (mode === 'cut') return void caller.destroy();
    const target = connect(targetPort, LOOPBACK);
    forward(caller, target, false);
    forward(target, caller, true);
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  const enter = (next: Mode): void => {
    if (mode === 'deaf' || next === 'cut') resetAll();
    mode = next;
    for (const socket of sockets) socket[mode === 'stalled' ? 'pause' : 'resume']();
  };
  return {
    port: (server.address() as AddressInfo).port,
    get droppedBytes(): number {
      return droppedBytes;
    },
    stall: () => enter('stalled'),
    dropReplies: () => enter('deaf'),
    cut: () => enter('cut'),
    heal: () => enter('open'),
    async stop(): Promise<void> {
      resetAll();
      await new Promise((resolve) => server.close(resolve));
    },
  };
}
