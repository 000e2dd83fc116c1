// Two members follow a room, which moves to another silo in mid-conversation.

import { randomUUID } from 'node:crypto';
import { connect, StreamClosedError, startSilo } from 'windrow';
import { Room } from './room.js';

const cluster = 'chat-sample';
const silos = await Promise.all([1, 2].map(() => startSilo({ cluster, grains: [Room] })));
const client = await connect({ cluster });
const key = randomUUID();
const room = client.grain(Room, key);

/** Reads until someone says goodbye. A stream ends when its room moves, so it is opened again. */
async function listen(): Promise<string[]> {
  const heard: string[] = [];
  for (let seen = 0; ; ) {
    try {
      for await (const { number, from, text } of room.follow(seen)) {
        seen = number;
        heard.push(`${from}: ${text}`);
        if (text === 'Goodbye.') return heard;
      }
    } catch (error) {
      if (!(error instanceof StreamClosedError)) throw error;
    }
  }
}

try {
  const early = listen();
  await room.post('host', 'Hello.');
  const late = listen();
  await room.post('guest', 'Hello to you.');
  const home = await client.admin.locate(Room, key);
  for (const { id } of silos) if (id !== home) await client.admin.migrate(Room, key, id);
  await room.post('host', 'We have moved.');
  await room.post('guest', 'Goodbye.');
  console.log('The early member heard:', (await early).join(' | '));
  console.log('The late member heard:', (await late).join(' | '));
} finally {
  await client.close();
  await Promise.all(silos.map((silo) => silo.stop()));
}
