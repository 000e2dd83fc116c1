// Compiled and bundled by bundle.test.ts, and never run.

import { connectWeb } from 'windrow/web';
import type { agent, Item } from '../../../samples/agent/agent.js';
import type { Message, Room } from '../../../samples/chat/room.js';

const web = connectWeb('/windrow', { token: 'a' });
const room = web.grain<Room>('Room', 'a');
export const count: number = await room.count();
// @ts-expect-error
await room.post(5);
// @ts-expect-error
await room.nothing();
for await (const names of web.watch<Room>('Room', 'a').members()) names satisfies string[];
for await (const entry of web.follow<Room>('Room', 'a').messages())
  entry satisfies [number, Message];
// @ts-expect-error
web.follow<Room>('Room', 'a').presentUntil();
const run = await web.jobs.trigger<typeof agent>('Agent', 'Hello?');
for await (const entry of run.stream()) entry satisfies [number, Item];
// @ts-expect-error
await web.jobs.trigger<typeof agent>('Agent', 5);
await web.jobs.trigger('Untyped', { any: 'thing' });

declare module 'windrow' {
  interface User {
    rooms: string[];
  }
}
export const options: import('windrow/gateway').GatewayOptions = {
  authenticate: (id) => ({ id, rooms: [] }),
  authorize: (user, { key, job }) => job === 'Agent' || user.rooms.includes(key),
};
