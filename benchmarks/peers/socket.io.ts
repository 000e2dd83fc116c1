// Socket.IO over WebSockets alone, in one server process with no adapter and nothing stored.
// Listeners are bare sockets that parse each message, so that the server is what is measured.

import { once } from 'node:events';
import { createServer } from 'node:http';
import { Server } from 'socket.io';
import { io, type Socket } from 'socket.io-client';
import { WebSocket } from 'ws';
import { Audience } from '../harness/audience.js';
import { check, closedLoop, type Figures, forEach, type Parameters } from '../harness/load.js';
import { freePort, LOOPBACK } from '../harness/redis.js';
import { serve, startWorker } from '../harness/worker.js';

async function listen(port: number): Promise<void> {
  const http = createServer();
  const server = new Server(http, { transports: ['websocket'] });
  server.on('connection', (socket) => {
    socket.on('join', (answer) => answer(socket.join('room')));
    socket.on('echo', (value, answer) => answer(value));
    socket.on('say', (value) => server.to('room').emit('said', value));
  });
  await once(http.listen(port, LOOPBACK), 'listening');
}

async function start(): Promise<[url: string, speaker: Socket]> {
  const port = await freePort();
  await startWorker<{ listen: typeof listen }>().ask('listen', port);
  const url = `ws://${LOOPBACK}:${port}`;
  const speaker = io(url, { transports: ['websocket'] });
  await new Promise<void>((resolve) => speaker.once('connect', resolve));
  return [url, speaker];
}

async function webCall(parameters: Parameters): Promise<Figures> {
  const [, speaker] = await start();
  return closedLoop(parameters, async (i) => {
    check((await speaker.emitWithAck('echo', { i, text: 'hello' })).i === i, 'the echo');
  });
}

async function webFanOut(parameters: Parameters): Promise<Figures> {
  const [url, speaker] = await start();
  const audience = new Audience();
  const join = async (): Promise<void> => {
    const socket = new WebSocket(`${url}/socket.io/?EIO=4&transport=websocket`);
    for (const reply of ['40', '421["join"]']) {
      await once(socket, 'message');
      socket.send(reply);
    }
    await once(socket, 'message');
    socket.on('message', (data) => {
      const text = data.toString();
      if (text === '2') socket.send('3');
      else audience.hear(JSON.parse(text.slice(2))[1].i);
    });
  };
  await forEach(parameters.size, join, 32);
  return audience.measure(parameters, (i) => speaker.emit('say', { i, text: 'hello' }));
}

serve({ listen, webCall, webFanOut });
