// Checks the user's description of where Redis is. No message here repeats a password.

import { type ConnectionOptions, checkServerIdentity } from 'node:tls';
import type { RedisOptions } from 'ioredis';
import { ConfigurationError } from '#core';

export interface HostAndPort {
  host: string;
  port: number;
}

/** `{ host, port }` or `'host:port'`. */
export type RedisAddress = HostAndPort | string;

export interface RedisAccess {
  username?: string | undefined;
  password?: string | undefined;
  /** `true`, or Node's TLS options, such as `{ ca }` for a private authority. */
  tls?: boolean | ConnectionOptions | undefined;
  /**
   * The service makes each write durable before it answers, in a way that Windrow cannot see. No
   * append-only file is then asked for, and `WAIT` is used only if it is offered. Default `false`.
   */
  assumeDurable?: boolean | undefined;
}

export interface RedisUrlTarget extends RedisAccess {
  url: string;
}

export interface RedisSentinelTarget extends RedisAccess {
  sentinels: RedisAddress[];
  /** The name under which the sentinels watch the primary. */
  name: string;
  db?: number | undefined;
  sentinelUsername?: string | undefined;
  sentinelPassword?: string | undefined;
}

export interface RedisClusterTarget extends RedisAccess {
  /** Some nodes of a Redis Cluster. The rest are discovered. */
  nodes: RedisAddress[];
}

/** A string is a URL: `redis://user:password@host:port/db`, or `rediss://` for TLS. */
export type RedisTarget = string | RedisUrlTarget | RedisSentinelTarget | RedisClusterTarget;

export interface Endpoint {
  /** For messages. It holds no secret. */
  label: string;
  options: RedisOptions;
}

type Servers =
  | { kind: 'server' | 'sentinel'; endpoint: Endpoint }
  | { kind: 'cluster'; seeds: HostAndPort[]; access: RedisOptions };

export type ParsedTarget = Servers & { assumeDurable: boolean };

type AccessOptions = { username?: string; password?: string; tls?: ConnectionOptions };

const ACCESS_FIELDS = ['username', 'password', 'tls', 'assumeDurable'];
const SENTINEL_FIELDS = ['sentinels', 'name', 'db', 'sentinelUsername', 'sentinelPassword'];
const DEFAULT_PORT = 6379;
const DEFAULT_SENTINEL_PORT = 26379;

export function parseTarget(target: RedisTarget): ParsedTarget {
  if (typeof target === 'string') return parseTarget({ url: target });
  const servers = serversOf(target);
  const { assumeDurable = false } = target;
  if (typeof assumeDurable !== 'boolean') {
    throw new ConfigurationError('store.assumeDurable must be true or false.');
  }
  return { ...servers, assumeDurable };
}

export function describeTarget(target: RedisTarget): string {
  const parsed = parseTarget(target);
  if (parsed.kind === 'cluster') return `Redis Cluster at ${parsed.seeds.map(labelOf).join(', ')}`;
  return `${parsed.endpoint.label}, database ${parsed.endpoint.options.db}`;
}

function serversOf(target: Exclude<RedisTarget, string>): Servers {
  if (typeof target === 'object' && target !== null) {
    if ('url' in target) return { kind: 'server', endpoint: serverEndpoint(target) };
    if ('sentinels' in target) return { kind: 'sentinel', endpoint: sentinelEndpoint(target) };
    if ('nodes' in target) {
      const seeds = addressesOf(target.nodes, 'nodes', DEFAULT_PORT);
      return { kind: 'cluster', seeds, access: underNamesOf(seeds, accessOf(target, ['nodes'])) };
    }
  }
  throw new ConfigurationError(
    'A Redis store is a redis:// or rediss:// URL, { url }, { sentinels, name } or { nodes }.',
  );
}

export function labelOf({ host, port }: HostAndPort): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

function serverEndpoint(target: RedisUrlTarget): Endpoint {
  const url = URL.canParse(target.url) ? new URL(target.url) : undefined;
  const username = url && percentDecoded(url.username);
  const password = url && percentDecoded(url.password);
  if (
    !url?.hostname ||
    !/^rediss?:$/.test(url.protocol) ||
    !/^(\/\d*)?$/.test(url.pathname + url.search + url.hash) ||
    username === undefined ||
    password === undefined
  ) {
    throw new ConfigurationError(
      "The store's URL must look like redis://user:password@host:6379/0, or rediss:// for TLS, " +
        'with no query; or start with postgres://. Percent-encode any of "@:/?#%" in the password.',
    );
  }
  const address = hostAndPortOf(url, DEFAULT_PORT);
  const tls = target.tls || url.protocol === 'rediss:';
  const access = accessOf({ username, password, ...withoutUndefined(target), tls }, ['url']);
  const db = Number(url.pathname.slice(1));
  return { label: `Redis at ${labelOf(address)}`, options: { ...access, ...address, db } };
}

function sentinelEndpoint(target: RedisSentinelTarget): Endpoint {
  const { name, db = 0, sentinelUsername, sentinelPassword } = target;
  const sentinels = addressesOf(target.sentinels, 'sentinels', DEFAULT_SENTINEL_PORT);
  const access = underNamesOf(sentinels, accessOf(target, SENTINEL_FIELDS));
  if (typeof name !== 'string' || name === '') {
    throw new ConfigurationError(
      'store.name must be the name that the sentinels give the primary.',
    );
  }
  if (!Number.isInteger(db) || db < 0) {
    throw new ConfigurationError('store.db must be a whole number, 0 or more.');
  }
  return {
    label: `Redis "${name}" of the sentinels at ${sentinels.map(labelOf).join(', ')}`,
    options: {
      ...access,
      ...withoutUndefined({ sentinelUsername, sentinelPassword }),
      ...(access.tls && { enableTLSForSentinelMode: true, sentinelTLS: access.tls }),
      sentinels,
      name,
      db,
    },
  };
}

function accessOf(target: RedisAccess, otherFields: string[]): AccessOptions {
  const known = [...otherFields, ...ACCESS_FIELDS];
  for (const [field, value] of Object.entries(withoutUndefined(target))) {
    if (!known.includes(field)) {
      throw new ConfigurationError(`store.${field} is not a setting. Use ${known.join(', ')}.`);
    }
    if (/username|password/i.test(field) && typeof value !== 'string') {
      throw new ConfigurationError(`store.${field} must be a string.`);
    }
  }
  const { username, password, tls } = target;
  if (tls !== undefined && typeof tls !== 'boolean' && typeof tls !== 'object') {
    throw new ConfigurationError("store.tls must be true, or an object of Node's TLS options.");
  }
  return {
    ...(username && { username }),
    ...(password && { password }),
    ...(tls && { tls: tls === true ? {} : tls }),
  };
}

/** Discovered nodes are often known by address alone, so a certificate may name a seed instead. */
function underNamesOf(seeds: HostAndPort[], access: AccessOptions): AccessOptions {
  if (!access.tls) return access;
  const check: typeof checkServerIdentity = (host, certificate) =>
    seeds.some((seed) => !checkServerIdentity(seed.host, certificate))
      ? undefined
      : checkServerIdentity(host, certificate);
  return { ...access, tls: { checkServerIdentity: check, ...access.tls } };
}

function addressesOf(list: RedisAddress[], field: string, defaultPort: number): HostAndPort[] {
  if (!Array.isArray(list) || list.length === 0) {
    throw new ConfigurationError(`store.${field} must be a list of one or more addresses.`);
  }
  return list.map((entry, place) => {
    const text =
      typeof entry === 'object' && typeof entry?.host === 'string'
        ? labelOf({ host: entry.host, port: entry.port ?? defaultPort })
        : entry;
    if (typeof text === 'string' && /^[^@/?#]+$/.test(text) && URL.canParse(`redis://${text}`)) {
      return hostAndPortOf(new URL(`redis://${text}`), defaultPort);
    }
    throw new ConfigurationError(`store.${field}[${place}] must be "host:port" or { host, port }.`);
  });
}

function hostAndPortOf(url: URL, defaultPort: number): HostAndPort {
  return { host: url.hostname.replace(/^\[|\]$/g, ''), port: Number(url.port || defaultPort) };
}

function percentDecoded(text: string): string | undefined {
  try {
    return decodeURIComponent(text);
  } catch {
    return undefined;
  }
}

function withoutUndefined(fields: object): Record<string, unknown> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));
}
