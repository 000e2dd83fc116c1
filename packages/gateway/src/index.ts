// `windrow/gateway`: lets browsers and other strangers reach what an application exposes.

import { once } from 'node:events';
import { createServer, type IncomingMessage, type Server, STATUS_CODES } from 'node:http';
import { isIPv6 } from 'node:net';
import type { Duplex } from 'node:stream';
import { Server as TlsServer } from 'node:tls';
import { ConfigurationError, cleanly, ForbiddenError, ignore, messageOf } from '#core';
import { endsWithin } from '#runtime';
import type { Client } from '#windrow';
import { servicesOf } from '#windrow/assemble';
import { catalogOf } from './catalog.js';
import { Refusal } from './failures.js';
import { Feeds } from './feeds.js';
import { Guard } from './guard.js';
import { refuse, serveHttp } from './http.js';
import { mount } from './mount.js';
import { type GatewayOptions, type Settings, settingsOf } from './options.js';
import type { Parts } from './parts.js';
import { Pulse } from './pulse.js';
import { Runs } from './runs.js';
import { Sockets } from './sockets.js';
import { Users } from './users.js';

export type { Access, GatewayLimits, GatewayOptions, GrainAccess, RunAccess } from './options.js';
export { webRunId } from './runs.js';

export interface Gateway {
  /** For `connectWeb`, and before `/grains/…`. On your own server, read it once that listens. */
  readonly url: string;
  /** Authenticates and authorizes this user's connections, or everyone's, again now. */
  recheck(userId?: string): Promise<void>;
  /** Web clients go on through another gateway, or this one's successor. The client stays open. */
  close(): Promise<void>;
}

const HTTP_DRAIN_MS = 5_000;
const OWN_SERVER = {
  headersTimeout: 10_000,
  requestTimeout: 30_000,
  connectionsCheckingInterval: 2_000,
};
const BAD_ORIGIN = new Refusal(ForbiddenError, 'Pages of this origin may not use the gateway.');

/**
 * Serves web clients from the cluster that `client`, or a silo, belongs to.
 *
 * @example
 * const gateway = await startGateway(silo, {
 *   port: 8080,
 *   grains: [Room],
 *   authenticate: (token) => findUser(token),
 *   authorize: (user, { key }) => user.rooms.includes(key),
 * });
 */
export async function startGateway(client: Client, options: GatewayOptions): Promise<Gateway> {
  const services = servicesOf(client);
  if (services === undefined) {
    throw new ConfigurationError('startGateway() takes a client or a silo, and then its options.');
  }
  const settings = settingsOf(options);
  const catalog = catalogOf(options);
  const server = (settings.server as Server | undefined) ?? (await listen(settings));
  const serving = new Set<Promise<void>>();
  const allows = (request: IncomingMessage): boolean => {
    if (isAllowed(request, settings)) return true;
    users.warn(
      { origin: request.headers.origin },
      'The gateway refused a page, as "origins" lacks its origin.',
    );
    return false;
  };
  const unmount = mount(server, settings.path, {
    onRequest(request, response, path) {
      if (!allows(request)) return refuse(response, BAD_ORIGIN);
      const served = serveHttp(parts, request, response, path).catch(() => void response.destroy());
      serving.add(served);
      void served.then(() => serving.delete(served));
    },
    onUpgrade(request, stream, head) {
      if (!allows(request)) turnAway(stream, 403);
      else if (!sockets.upgrade(request, stream, head)) turnAway(stream, 503);
    },
  });
  const onBeat = (): void => {
    sockets.onBeat();
    parts.feeds.sweep();
    parts.users.sweep();
  };
  const pulse = cleanly(() => new Pulse(onBeat));
  const guard = new Guard(catalog, settings, pulse);
  const users = new Users(settings, services, pulse);
  const parts: Parts = {
    settings,
    services,
    pulse,
    guard,
    users,
    runs: new Runs(client.jobs, guard),
    feeds: new Feeds(services.caller),
  };
  const sockets = new Sockets(parts);
  const close = async (): Promise<void> => {
    const closed = settings.server ? undefined : once(server.close(), 'close');
    unmount();
    sockets.close();
    await endsWithin(services.systemClock, HTTP_DRAIN_MS, Promise.all(serving));
    pulse.stop();
    if (closed) server.closeAllConnections();
    await closed;
  };
  let closing: Promise<void> | undefined;
  let origin = originOf(server);
  return {
    get url(): string {
      origin ??= originOf(server);
      return (origin ?? '') + settings.path;
    },
    recheck: async (userId) =>
      void (await Promise.all(users.connectionsOf(userId).map((each) => each.recheck()))),
    close: () => (closing ??= close()),
  };
}

async function listen({ host, port, limits }: Settings): Promise<Server> {
  const server = createServer(OWN_SERVER, (_request, response) => {
    response.writeHead(404, { connection: 'close' }).end('This is a Windrow gateway.\n');
  });
  server.maxConnections = limits.connections + 2 * limits.strangers;
  await once(server.listen({ port, host, backlog: 4096 }), 'listening').catch((cause: unknown) => {
    const message = `The gateway cannot listen on ${host}:${port} (${messageOf(cause)}).`;
    throw new ConfigurationError(`${message} Give it another "host" or "port".`, { cause });
  });
  return server.on('error', ignore);
}

function originOf(server: Server): string | undefined {
  const bound = server.address();
  if (bound === null || typeof bound === 'string') return undefined;
  const host = bound.address === '::' || bound.address === '0.0.0.0' ? '127.0.0.1' : bound.address;
  const scheme = server instanceof TlsServer ? 'https' : 'http';
  return `${scheme}://${isIPv6(host) ? `[${host}]` : host}:${bound.port}`;
}

/** What is no browser names no origin. Behind a proxy the scheme is not known, so it is not compared. */
function isAllowed({ headers: { origin, host } }: IncomingMessage, { origins }: Settings): boolean {
  if (origin === undefined || origins.has(origin) || origins.has('*')) return true;
  return origin === `https://${host}` || origin === `http://${host}`;
}

function turnAway(stream: Duplex, status: number): void {
  const head = `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n`;
  stream.on('error', ignore).end(head, () => stream.destroy());
}
