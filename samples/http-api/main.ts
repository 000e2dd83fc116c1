// A web server with a silo in the same process. Start several, and they form one cluster.

import { once } from 'node:events';
import { serve } from '@hono/node-server';
import { createMetrics, startSilo } from 'windrow';
import { transfer, Wallet } from './app.js';
import { createRoutes } from './routes.js';

const stopped = Promise.race([once(process, 'SIGTERM'), once(process, 'SIGINT')]);
const silo = await startSilo({ cluster: 'http-api-sample', grains: [Wallet], jobs: [transfer] });
const { fetch } = createRoutes(silo, await createMetrics(silo));
const server = serve(
  { fetch, hostname: '127.0.0.1', port: Number(process.env.PORT ?? 3000) },
  ({ port }) => console.log(`Listening on http://127.0.0.1:${port}`),
);

await stopped;
// The server first: the requests that it is still answering need the silo.
await once(server.close(), 'close');
await silo.stop();
