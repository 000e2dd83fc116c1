// Puts gateways on an HTTP server. Each takes what is under its path before the server's listeners
// hear of it, whenever they were added, and leaves them all the rest.

import type { IncomingMessage, Server, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import { Server as TlsServer } from 'node:tls';
import { ConfigurationError } from '#core';

export interface Mounted {
  /** `path` is what follows the gateway's own, without the query. */
  onRequest(request: IncomingMessage, response: ServerResponse, path: string): void;
  onUpgrade(request: IncomingMessage, stream: Duplex, head: Buffer): void;
}

type Emit = (event: string | symbol, ...args: unknown[]) => boolean;

/** By path. */
const mountsOf = new WeakMap<Server, Map<string, Mounted>>();

/** Node gives a server no upgrade unless something listens for one. */
function wantUpgrades(): void {}

/** Returns what takes it off again. */
export function mount(server: Server, prefix: string, mounted: Mounted): () => void {
  const mounts = mountsOf.get(server) ?? intercept(server);
  if (mounts.has(prefix))
    throw new ConfigurationError(`This server has a gateway at "${prefix}/" already.`);
  mounts.set(prefix, mounted);
  server.on('upgrade', wantUpgrades);
  return () => {
    mounts.delete(prefix);
    server.off('upgrade', wantUpgrades);
  };
}

function intercept(server: Server): Map<string, Mounted> {
  const mounts = new Map<string, Mounted>();
  const emit = server.emit as Emit;
  const find = ({ url = '' }: IncomingMessage): [Mounted, string] | [] => {
    const [path = ''] = url.split('?', 1);
    for (const [prefix, mounted] of mounts) {
      const rest = path.slice(prefix.length);
      if (path.startsWith(prefix) && /^(\/?$|\/grains\/)/.test(rest)) return [mounted, rest];
    }
    return [];
  };
  const onRequest = (request: IncomingMessage, response: ServerResponse): boolean => {
    const [mounted, path = ''] = find(request);
    if (path.length > 1) mounted?.onRequest(request, response, path);
    return path.length > 1;
  };
  const onUpgrade = (request: IncomingMessage, stream: Duplex, head: Buffer): boolean => {
    const [mounted, path = ''] = find(request);
    if (mounted && path.length <= 1 && request.headers.upgrade?.toLowerCase() === 'websocket') {
      mounted.onUpgrade(request, stream, head);
    } else if (
      path.length > 1 ||
      server.listeners('upgrade').every((each) => each === wantUpgrades)
    ) {
      serveAsRequest(server, request, stream, head);
    } else return false;
    return true;
  };
  const takes = (event: string | symbol, args: unknown[]): boolean =>
    event === 'request'
      ? onRequest(...(args as Parameters<typeof onRequest>))
      : event === 'upgrade' && onUpgrade(...(args as Parameters<typeof onUpgrade>));
  const intercepting: Emit = (event, ...args) =>
    (mounts.size > 0 && takes(event, args)) || emit.call(server, event, ...args);
  server.emit = intercepting;
  mountsOf.set(server, mounts);
  return mounts;
}

/**
 * As Node does when nothing listens for upgrades. Some clients, such as Java's, offer one with
 * every request.
 */
function serveAsRequest(
  server: Server,
  request: IncomingMessage,
  stream: Duplex,
  head: Buffer,
): void {
  const { method, url, httpVersion, rawHeaders } = request;
  const lines = rawHeaders.flatMap((name, at) =>
    at % 2 === 1 || name.toLowerCase() === 'upgrade' ? [] : `${name}: ${rawHeaders[at + 1]}\r\n`,
  );
  const start = Buffer.from(
    `${method} ${url} HTTP/${httpVersion}\r\n${lines.join('')}\r\n`,
    'latin1',
  );
  stream.unshift(Buffer.concat([start, head]));
  server.emit(server instanceof TlsServer ? 'secureConnection' : 'connection', stream);
}
