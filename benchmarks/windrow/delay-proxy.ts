// A loopback proxy that holds each request for a while, as a network would.

import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { LOOPBACK } from '../harness/redis.js';

/** Timers are too coarse for a millisecond, so the process naps between reads. */
const NAP_MS = 0.1;

export async function startDelayProxy(targetPort: number, delayMs: number): Promise<number> {
  const held: { dueAt: number; to: Socket; chunk: Buffer }[] = [];
  const nap = new Int32Array(new SharedArrayBuffer(4));
  const release = (): void => {
    Atomics.wait(nap, 0, 0, NAP_MS);
    for (let first = held[0]; first && first.dueAt <= performance.now(); first = held[0]) {
      first.to.write(first.chunk);
      held.shift();
    }
    if (held.length > 0) setImmediate(release);
  };
  const server = createServer({ noDelay: true }, (from) => {
    const to = connect({ host: LOOPBACK, port: targetPort, noDelay: true });
    from.on('data', (chunk: Buffer) => {
      if (held.push({ dueAt: performance.now() + delayMs, to, chunk }) === 1) setImmediate(release);
    });
    from.on('error', () => {}).on('close', () => to.destroy());
    to.on('error', () => from.destroy()).pipe(from);
  });
  await once(server.listen(0, LOOPBACK), 'listening');
  return (server.address() as AddressInfo).port;
}

export const proxyCommands = { startDelayProxy };
