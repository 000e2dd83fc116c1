// The chat's server: a page, a route to sign in, and a gateway.

import { serve } from '../live/serve.js';
import { Account, findUser, Session, signInRoute } from './accounts.js';
import { Lobby, ROOM_NAME, Room } from './room.js';

await serve({
  main: import.meta.url,
  port: 8080,
  silo: { cluster: 'chat', grains: [Room, Lobby, Account, Session] },
  routes: (client) => ({ '/sign-in': signInRoute(client) }),
  gateway: (client) => ({
    grains: [Room, Lobby],
    authenticate: (token) => findUser(client, token),
    authorize: (_user, { grain, key }) =>
      grain === 'Lobby' ? key === 'main' : ROOM_NAME.test(key),
  }),
});
