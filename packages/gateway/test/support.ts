// What the gateway's tests share: a cluster, a gateway on loopback, and clients of both kinds.

import { once } from 'node:events';
import { pino } from 'pino';
import { expect, onTestFinished, vi } from 'vitest';
import { type GatewayOptions, startGateway } from 'windrow/gateway';
import { TestCluster, type TestClusterOptions } from 'windrow/testing';
import { connectWeb, type WebOptions } from 'windrow/web';
import { WebSocket } from 'ws';
import { startProxy } from '../../../cluster-tests/support/proxy.js';

export { latch } from '../../jobs/test/support.js';

/** A token is its user's id. */
export async function setUp(options: Partial<GatewayOptions>, hosting: TestClusterOptions = {}) {
  const logged: Record<string, unknown>[] = [];
  const logger = pino({ level: 'warn' }, { write: (line) => logged.push(JSON.parse(line)) });
  const { grains, jobs } = options;
  const cluster = await TestCluster.start({ grains, jobs, logger, ...hosting });
  onTestFinished(() => cluster.stop());
  const open = async (more: Partial<GatewayOptions> = {}, client = cluster.client) => {
    const defaults = { authenticate: (id: string) => ({ id }), authorize: () => true };
    const gateway = await startGateway(client, { ...defaults, ...options, ...more });
    onTestFinished(() => gateway.close());
    return gateway;
  };
  const gateway = await open();
  const connect = (token: WebOptions['token'] = 'alice', url = gateway.url, more = {}) => {
    const web = connectWeb(url, { token, WebSocket, ...more });
    onTestFinished(() => web.close());
    return web;
  };
  const post = async (path: string, body: unknown = [], headers = {}) => {
    const response = await fetch(`${gateway.url}/grains/${path}`, {
      method: 'POST',
      headers: { authorization: 'Bearer alice', ...headers },
      body: typeof body === 'string' ? body : JSON.stringify(body),
    });
    return [response.status, await response.json()];
  };
  return { cluster, gateway, open, connect, post, logged };
}

export function portOf({ url }: { url: string }) {
  return Number(new URL(url).port);
}

export async function proxyTo(gateway: { url: string }) {
  const proxy = await startProxy(portOf(gateway));
  onTestFinished(() => proxy.stop());
  return Object.assign(proxy, { url: `http://127.0.0.1:${proxy.port}` });
}

let sessionCount = 0;

/** A bare socket, which signs in if it is given a token. */
export async function openSocket(url: string, token?: string, session = `s${++sessionCount}`) {
  const socket = new WebSocket(url);
  onTestFinished(() => socket.terminate());
  const heard: unknown[][] = [];
  socket.on('error', () => {});
  socket.on('message', (data) => {
    for (const line of String(data).split('\n')) heard.push(JSON.parse(line));
  });
  const closed = new Promise<number>((resolve) => socket.on('close', resolve));
  const send = (...messages: unknown[]) =>
    socket.send(messages.map((it) => JSON.stringify(it)).join('\n'));
  const replyTo = async (id: number) => {
    const find = () => heard.find((message) => message[1] === id);
    while (find() === undefined) await once(socket, 'message');
    return find() as unknown[];
  };
  await once(socket, 'open');
  if (token !== undefined) {
    send([0, 1, token, session]);
    await Promise.race([once(socket, 'message'), closed]);
  }
  return { socket, heard, closed, send, replyTo };
}

/** Gateways and web clients count seconds by an interval, which the test then moves. */
export function holdSeconds() {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  onTestFinished(() => void vi.useRealTimers());
  return (seconds: number) => vi.advanceTimersByTime(seconds * 1000);
}

/** Not `expect.poll`, which moves fake timers. */
export async function until(holds: () => unknown) {
  for (const deadline = Date.now() + 30_000; !(await holds()); ) {
    expect(Date.now(), `Waited in vain for ${holds}`).toBeLessThan(deadline);
    await new Promise((resolve) => setTimeout(resolve, 2));
  }
}

export function errorOf(work: Promise<unknown>): Promise<Error & Record<string, unknown>> {
  return work.then(
    (value) => expect.unreachable(`Expected a failure, but got ${JSON.stringify(value)}.`),
    (error) => error,
  );
}

export async function take<Item>(items: AsyncIterator<Item>, count: number) {
  const taken: Item[] = [];
  while (taken.length < count) {
    const { done, value } = await items.next();
    if (done) break;
    taken.push(value);
  }
  return taken;
}
