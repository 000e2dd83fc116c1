// The agent's server. Everyone is a guest, known by a random token that the browser keeps.

import { createHash } from 'node:crypto';
import { serve } from '../live/serve.js';
import { agent } from './agent.js';

await serve({
  main: import.meta.url,
  port: 8081,
  silo: { cluster: 'agent-sample', jobs: [agent] },
  gateway: () => ({
    jobs: [agent],
    authenticate: (token) =>
      token.length < 32 ? undefined : { id: createHash('sha256').update(token).digest('hex') },
    // A user reaches only that user's own runs, whatever this says.
    authorize: (_user, { action, name }) => action !== 'send' || name === 'say',
  }),
});
