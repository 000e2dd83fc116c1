// What this stack can do with no runtime in the way: batched calls over a bare WebSocket,
// owner-checked writes grouped into one Redis script, and the two writes that a lone job needs.

import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { Redis } from 'ioredis';
import { Packr } from 'msgpackr';
import { WebSocket, WebSocketServer } from 'ws';
import { check, closedLoop, type Figures, type Parameters, range } from './harness/load.js';
import { LOOPBACK, startRedis } from './harness/redis.js';
import { serve, startWorker } from './harness/worker.js';

const packr = new Packr({ useRecords: false });
const FIELDS_PER_CALL = 4;

/** Gathers fields until the event loop turns, or there are `lengthMax` of them. */
function batcher(lengthMax: number, send: (batch: unknown[]) => void): (...f: unknown[]) => void {
  let batch: unknown[] = [];
  const flush = (): void => {
    const full = batch;
    batch = [];
    if (full.length > 0) send(full);
  };
  return (...fields) => {
    if (batch.length === 0) setImmediate(flush);
    if (batch.push(...fields) >= lengthMax) flush();
  };
}

async function listen(onSocket: (socket: WebSocket) => void): Promise<number> {
  const server = new WebSocketServer({ host: LOOPBACK, port: 0 }).on('connection', onSocket);
  await once(server, 'listening');
  return (server.address() as AddressInfo).port;
}

async function dial(port: number): Promise<WebSocket> {
  const socket = new WebSocket(`ws://${LOOPBACK}:${port}`, {
    generateMask: (mask) => mask.fill(0),
  });
  await once(socket, 'open');
  return socket;
}

function serveEcho(): Promise<number> {
  const echo = async (value: unknown): Promise<unknown> => value;
  return listen((socket) => {
    const send = batcher(256, (batch) => socket.send(packr.pack(batch)));
    socket.on('message', (frame: Buffer) => {
      const calls: unknown[] = packr.unpack(frame);
      for (let i = 0; i < calls.length; i += FIELDS_PER_CALL) {
        echo(calls[i + 3]).then((value) => send(calls[i], value));
      }
    });
  });
}

async function remoteCall(parameters: Parameters): Promise<Figures> {
  const port = await startWorker<{ serveEcho: typeof serveEcho }>().ask('serveEcho');
  const socket = await dial(port);
  const send = batcher(256, (batch) => socket.send(packr.pack(batch)));
  const waiting = new Map<number, (value: unknown) => void>();
  socket.on('message', (frame: Buffer) => {
    const replies = packr.unpack(frame);
    for (let i = 0; i < replies.length; i += 2) {
      check(replies[i + 1].i === replies[i], 'the echo');
      waiting.get(replies[i])?.(undefined);
      waiting.delete(replies[i]);
    }
  });
  return closedLoop(
    parameters,
    (i) =>
      new Promise((resolve) => {
        waiting.set(i, resolve);
        send(i, `key-${i % parameters.size}`, 'echo', { i, text: 'hello' });
      }),
  );
}

const COMMIT = `
local writes, refused = cmsgpack.unpack(ARGV[1]), 0
for i = 1, #writes, 3 do
  if redis.call('HGET', writes[i], 'owner') == writes[i + 1] then
    redis.call('HSET', writes[i], 'state', writes[i + 2])
  else refused = refused + 1 end
end
return refused`;

async function increment(parameters: Parameters): Promise<Figures> {
  const redis = new Redis(await startRedis());
  const script = String(await redis.script('LOAD', COMMIT));
  await Promise.all(range(parameters.size).map((i) => redis.hset(`g:${i}`, 'owner', 'silo-1')));
  let waiting: ((value: unknown) => void)[] = [];
  const write = batcher(3 * 128, async (batch) => {
    const group = waiting;
    waiting = [];
    check((await redis.evalsha(script, 0, packr.pack(batch))) === 0, 'no write is refused');
    for (const resolve of group) resolve(undefined);
  });
  return closedLoop(
    parameters,
    (i) =>
      new Promise((resolve) => {
        waiting.push(resolve);
        write(`g:${i % parameters.size}`, 'silo-1', `count=${i}`);
      }),
  );
}

/** A job that runs at most once is marked before its handler starts, and again before its answer. */
function serveJobs(address: { host: string; port: number }): Promise<number> {
  const redis = new Redis(address);
  return listen((socket) =>
    socket.on('message', async (frame: Buffer) => {
      const i: number = packr.unpack(frame);
      await redis.set(`job:${i}`, 'running');
      await redis.set(`job:${i}`, i + 1);
      socket.send(packr.pack(i + 1));
    }),
  );
}

async function oneJob(parameters: Parameters): Promise<Figures> {
  const worker = startWorker<{ serveJobs: typeof serveJobs }>();
  const socket = await dial(await worker.ask('serveJobs', await startRedis()));
  return closedLoop(parameters, async (i) => {
    socket.send(packr.pack(i));
    const [frame] = await once(socket, 'message');
    check(packr.unpack(frame) === i + 1, 'the result');
  });
}

serve({ serveEcho, serveJobs, remoteCall, increment, oneJob });
