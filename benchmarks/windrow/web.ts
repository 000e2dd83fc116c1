// Web clients, through a gateway inside a silo. Its limits on rates are lifted, and no others.

import { once } from 'node:events';
import { expose, Grain, grain, persistent, readOnly, StoredLog, startSilo } from 'windrow';
import { startGateway } from 'windrow/gateway';
import { connectWeb, type WebClient } from 'windrow/web';
import { WebSocket } from 'ws';
import { z } from 'zod';
import { Ask, CREDIT_MAX, Say, WEB_PROTOCOL } from '../../packages/web/src/protocol.js';
import { Audience } from '../harness/audience.js';
import {
  check,
  closedLoop,
  type Figures,
  forEach,
  type Measure,
  type Parameters,
  range,
} from '../harness/load.js';
import { startWorker, type Worker } from '../harness/worker.js';
import { measureOn, startStore } from './bed.js';
import { siloCommands } from './silo.js';

const Message = z.object({ i: z.number(), text: z.string() });
type Message = z.infer<typeof Message>;

@grain('Hall')
class Hall extends Grain {
  @persistent @expose() said = new StoredLog<Message>();
  @persistent count = 0;

  @expose(Message) @readOnly echo(message: Message): Message {
    return message;
  }

  @expose() increment(): number {
    return ++this.count;
  }

  @expose(Message) say(message: Message): void {
    this.said.append(message);
  }

  @expose(z.number()) trim(before: number): void {
    this.said.trim(before);
  }
}

export async function serveWeb(store: string): Promise<string> {
  const gateway = await startGateway(await startSilo({ grains: [Hall], store }), {
    grains: [Hall],
    authenticate: (id) => ({ id }),
    authorize: () => true,
    limits: { rate: 1e9, userRate: 1e9 },
  });
  return gateway.url;
}

/** With what it holds outside the heap. Needs --expose-gc. */
export function memoryBytes(): number {
  siloCommands.heapBytes();
  return siloCommands.heapBytes() + process.memoryUsage().arrayBuffers;
}

type Server = Worker<
  typeof siloCommands & { serveWeb: typeof serveWeb; memoryBytes: typeof memoryBytes }
>;

async function start(
  parameters: Parameters,
): Promise<{ server: Server; url: string; web: WebClient; measure: Measure }> {
  const store = await startStore(parameters);
  const server: Server = startWorker([process.execPath, '--expose-gc', String(process.argv[1])]);
  const url = await server.ask('serveWeb', store.url);
  const web = connectWeb(url, { token: 'speaker', WebSocket });
  return { server, url, web, measure: measureOn(store, [{ ...server, id: '' }], parameters) };
}

/** A bare socket that parses each message, as Socket.IO's listeners are. Resolves once it follows. */
async function follow(url: string, user: string, hear: (i: number) => void): Promise<WebSocket> {
  const socket = new WebSocket(url);
  const request = [Ask.follow, 1, 'Hall', 'a', 'said', [], { credit: CREDIT_MAX }];
  await once(socket, 'open');
  for (const message of [[Ask.hello, WEB_PROTOCOL, user, 'session'], request]) {
    socket.send(JSON.stringify(message));
    await once(socket, 'message');
  }
  let owed = 0;
  return socket.on('message', (data) => {
    for (const line of data.toString().split('\n')) {
      const [tag, , items] = JSON.parse(line);
      if (tag === Say.pulse) socket.send(`[${Ask.pulse}]`);
      else if (tag !== Say.start) {
        for (const [, { i }] of items) hear(i);
        owed += line.length;
      }
    }
    if (owed < CREDIT_MAX / 2) return;
    socket.send(`[${Ask.credit},1,${owed}]`);
    owed = 0;
  });
}

export async function webCall(parameters: Parameters): Promise<Figures> {
  const { web, measure } = await start(parameters);
  const halls = range(parameters.size).map((i) => web.grain<Hall>('Hall', `k${i}`));
  const call = async (i: number): Promise<void> => {
    check((await halls[i % halls.length]?.echo({ i, text: 'hello' }))?.i === i, 'the echo');
  };
  return closedLoop(parameters, call, measure);
}

export async function webIncrement(parameters: Parameters): Promise<Figures> {
  const { web, measure } = await start(parameters);
  const halls = range(parameters.size).map((i) => web.grain<Hall>('Hall', `k${i}`));
  const call = async (i: number): Promise<void> => {
    const count = await halls[i % halls.length]?.increment();
    check(count === Math.floor(i / halls.length) + 1, 'the count');
  };
  return closedLoop(parameters, call, measure);
}

export async function webFanOut(parameters: Parameters): Promise<Figures> {
  const { server, url, web, measure } = await start(parameters);
  const hall = web.grain<Hall>('Hall', 'a');
  const audience = new Audience();
  await hall.trim(0);
  const before = await server.ask('memoryBytes');
  await forEach(parameters.size, (i) => follow(url, `u${i}`, (heard) => audience.hear(heard)), 32);
  const figures = await audience.measure(
    parameters,
    (i) => hall.say({ i, text: 'hello' }),
    measure,
  );
  return { ...figures, bytesEach: ((await server.ask('memoryBytes')) - before) / parameters.size };
}

/** What a follower that stops reading adds to the gateway, while `size` entries of 10 KB go by. */
export async function webStalled(parameters: Parameters): Promise<Figures> {
  const { server, url, web } = await start(parameters);
  const hall = web.grain<Hall>('Hall', 'a');
  const audience = new Audience();
  const text = 'x'.repeat(10_000);
  const pass = (): Promise<unknown> =>
    forEach(parameters.size, (i) => audience.say(i, 1, () => hall.say({ i, text })), 16);
  await follow(url, 'reader', (i) => audience.hear(i));
  await pass();
  await hall.trim(parameters.size);
  const before = await server.ask('memoryBytes');
  const stalled = await follow(url, 'stalled', () => {});
  stalled.pause();
  // As a hostile one would, it goes on giving credit, so only its socket holds the gateway back.
  const granting = setInterval(() => stalled.send(`[${Ask.credit},1,${CREDIT_MAX / 2}]`), 5);
  await pass();
  clearInterval(granting);
  return { bytesEach: Math.max(0, (await server.ask('memoryBytes')) - before) };
}
