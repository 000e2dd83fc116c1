// `windrow/dashboard`: a web page and a JSON API over one client.

import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, isIPv6 } from 'node:net';
import { getRequestListener } from '@hono/node-server';
import { ConfigurationError, checkOptionNames, invalidOption, messageOf } from '#core';
import type { Client } from '#windrow';
import { createApp } from './app.js';
import { Monitor } from './monitor.js';

export interface DashboardOptions {
  /** Default `'127.0.0.1'`, so that only this machine can reach it. */
  host?: string | undefined;
  /** Default: a free port. */
  port?: number | undefined;
  /** Whoever has it can see and do everything. Default: a random one. */
  token?: string | undefined;
}

export interface Dashboard {
  /** Open it in a browser. It carries the token. */
  readonly url: string;
  /** Stops serving. The client stays open. */
  close(): Promise<void>;
}

/** A browser cannot open the address that stands for every interface. */
const LOOPBACK_OF: Record<string, string> = { '0.0.0.0': '127.0.0.1', '::': '::1' };

/**
 * Serves the dashboard of the cluster that `client`, or a silo, belongs to.
 *
 * @example const { url, close } = await startDashboard(client, { port: 4400 });
 */
export async function startDashboard(
  client: Client,
  options: DashboardOptions = {},
): Promise<Dashboard> {
  checkOptionNames(options, ['host', 'port', 'token'], 'startDashboard()');
  const { host = '127.0.0.1', port = 0, token = randomBytes(24).toString('base64url') } = options;
  checkSettings(client, host, port, token);

  const monitor = new Monitor(client.admin);
  const ending = new AbortController();
  const app = createApp(client, monitor, token, ending.signal);
  // By default the adapter replaces the application's global Request and Response.
  const server = createServer(getRequestListener(app.fetch, { overrideGlobalObjects: false }));
  await once(server.listen(port, host), 'listening').catch((cause: unknown) => {
    throw new ConfigurationError(
      `The dashboard cannot listen on ${host}:${port} (${messageOf(cause)}). ` +
        'Give it another "host" or "port".',
      { cause },
    );
  });
  await monitor.start();

  const close = async (): Promise<void> => {
    monitor.stop();
    ending.abort();
    const closed = once(server.close(), 'close');
    server.closeAllConnections();
    await closed;
  };
  let closing: Promise<void> | undefined;
  const name = LOOPBACK_OF[host] ?? host;
  const authority = `${isIPv6(name) ? `[${name}]` : name}:${(server.address() as AddressInfo).port}`;
  return {
    url: `http://${authority}/?${new URLSearchParams({ token })}`,
    close: () => (closing ??= close()),
  };
}

function checkSettings(client: Client, host: string, port: number, token: string): void {
  if (client?.admin === undefined || client.jobs === undefined) {
    throw new ConfigurationError(
      'startDashboard() takes a client or a silo, as in startDashboard(await connect()).',
    );
  }
  if (typeof host !== 'string' || host === '') {
    throw invalidOption('The dashboard\'s "host"', 'a name or an IP address', host);
  }
  if (!Number.isInteger(port) || port < 0 || port > 65_535) {
    throw invalidOption('The dashboard\'s "port"', 'a whole number from 0 to 65535', port);
  }
  if (typeof token !== 'string' || !/^[!-~]+$/.test(token)) {
    throw new ConfigurationError(
      'The dashboard\'s "token" must be ASCII text with no spaces. Leave it out for a random one.',
    );
  }
}
