// Serves /healthz, /readyz and /metrics for one silo.

import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { Metrics, Silo } from '#windrow';
import { blameAddress } from './failure.js';

/** Empty while the silo is starting. */
export interface Probed {
  silo?: Silo;
  metrics?: Metrics;
}

type Reply = [status: number, body: string, contentType?: string];

/** Returns its URL. The server ends with the process, so that probes are answered in a drain. */
export async function serveHealth(host: string, port: number, probed: Probed): Promise<string> {
  const server = createServer(async ({ method, url = '' }, response) => {
    const [status, body, contentType = 'text/plain'] = await answer(method, url, probed).catch(
      (): Reply => [500, 'The metrics could not be collected.\n'],
    );
    response.writeHead(status, { 'content-type': contentType }).end(body);
  });
  await once(server.listen(port, host), 'listening').catch((error: unknown) => {
    throw blameAddress(error, '--http-host', '--http-port');
  });
  const bound = (server.address() as AddressInfo).port;
  return `http://${host.includes(':') ? `[${host}]` : host}:${bound}`;
}

async function answer(method: string | undefined, url: string, probed: Probed): Promise<Reply> {
  const { silo, metrics } = probed;
  const notReady: Reply = [503, 'not ready\n'];
  if (method !== 'GET' && method !== 'HEAD') return [405, 'Use GET.\n'];
  switch (url.split('?')[0]) {
    // It does not ask the store: restarting every silo would not mend an outage of Redis.
    case '/healthz':
      return [200, 'ok\n'];
    case '/readyz':
      return silo?.isReady ? [200, 'ready\n'] : notReady;
    case '/metrics':
      return metrics ? [200, await metrics.render(), metrics.contentType] : notReady;
    default:
      return [404, 'Try /healthz, /readyz or /metrics.\n'];
  }
}
