// The options of `connect` and `startSilo`, and the checks of those that pick a store and a port.

import { ConfigurationError, checkOptionNames, invalidOption, toWholeNumber } from '#core';
import type { JobsOptions } from '#jobs';
import {
  CLIENT_OPTION_NAMES,
  type Limits,
  type RuntimeClientOptions,
  type RuntimeSiloOptions,
  SILO_OPTION_NAMES,
  type TlsSettings,
  type WebSocketSettings,
  WRAPPING_BYTES,
} from '#runtime';
import type { PostgresTarget } from '#store-postgres';
import type { RedisTarget } from '#store-redis';
import { advertisedAddress } from './address.js';

/** Where a cluster is stored. */
export type StoreTarget = RedisTarget | PostgresTarget;

export interface ConnectionOptions {
  /**
   * `redis://…`, `rediss://…`, `postgres://…`, `{ url }`, `{ sentinels, name }`, `{ nodes }` or `file:DIR`.
   * Default: `WINDROW_STORE`, else `file:.windrow`. With `NODE_ENV=production` it must be given.
   */
  store?: StoreTarget | undefined;
  /**
   * Clusters with different names share a store and nothing else.
   * Default: `WINDROW_CLUSTER`, else `'default'`.
   */
  cluster?: string | undefined;
  /** For connections to silos. A silo needs `key` and `cert`; `ca` checks its peers. */
  tls?: TlsSettings | undefined;
  /** Accept a store that can lose acknowledged writes. Default `false`. */
  allowVolatileStore?: boolean | undefined;
  /** The fewest replicas that must confirm a write, where Redis has replicas. Default 1. */
  minReplicas?: number | undefined;
}

export interface ClientOptions extends RuntimeClientOptions, ConnectionOptions {}

/** What a silo takes, wherever it runs. */
export interface HostingOptions extends RuntimeSiloOptions, Omit<JobsOptions, 'alwaysReplay'> {}

export interface SiloOptions extends HostingOptions, ConnectionOptions {
  /** The interface to listen on. Default `'127.0.0.1'`. */
  host?: string | undefined;
  /** Default: a free one. */
  port?: number | undefined;
  /** Where peers reach this silo: `'host'` or `'host:port'`. Default: where it listens. */
  advertise?: string | undefined;
}

const CONNECTION_NAMES = ['store', 'cluster', 'tls', 'allowVolatileStore', 'minReplicas'];

export const HOSTING_OPTION_NAMES: readonly string[] = [
  ...SILO_OPTION_NAMES,
  'jobs',
  'queues',
  'jobConcurrency',
  'jobInterceptors',
];

export const CONNECT_OPTION_NAMES: readonly string[] = [
  ...CLIENT_OPTION_NAMES,
  ...CONNECTION_NAMES,
];

export const START_OPTION_NAMES: readonly string[] = [
  ...HOSTING_OPTION_NAMES,
  ...CONNECTION_NAMES,
  'host',
  'port',
  'advertise',
];

export function checkClientOptions(options: ClientOptions): void {
  checkOptionNames(options, CONNECT_OPTION_NAMES, 'connect()');
  checkConnectionOptions(options);
}

export function checkSiloOptions(options: SiloOptions): void {
  checkOptionNames(options, START_OPTION_NAMES, 'startSilo()');
  checkConnectionOptions(options);
  const { tls } = options;
  if (tls !== undefined && !tls.pfx && !tls.SNICallback && !(tls.key && tls.cert)) {
    throw new ConfigurationError("A silo's option tls needs both key and cert.");
  }
}

export function checkConnectionOptions({
  cluster,
  tls,
  allowVolatileStore,
  minReplicas,
}: ConnectionOptions): void {
  const isName = typeof cluster === 'string' && /^[^\p{C}]{1,128}$/u.test(cluster);
  if (cluster !== undefined && !isName)
    throw invalidOption('cluster', '1 to 128 printable characters', cluster);
  if (tls !== undefined && (typeof tls !== 'object' || tls === null)) {
    throw invalidOption('tls', 'an object, such as { key, cert, ca }', typeof tls);
  }
  if (allowVolatileStore !== undefined && typeof allowVolatileStore !== 'boolean') {
    throw invalidOption('allowVolatileStore', 'true or false', allowVolatileStore);
  }
  if (minReplicas !== undefined) toWholeNumber(minReplicas, 'minReplicas', 0);
}

export function webSocketSettings(options: SiloOptions, limits: Limits): WebSocketSettings {
  const { host = '127.0.0.1', port = 0, advertise, tls } = options;
  if (typeof host !== 'string' || host === '')
    throw invalidOption('host', 'a name or address', host);
  if (!Number.isInteger(port) || port < 0 || port > 65_535) {
    throw invalidOption('port', 'a whole number from 0 to 65535', port);
  }
  // A frame is sent once it is full, so it holds at most one message of the largest size.
  const frameBytesMax = limits.messageBytes + 8 * WRAPPING_BYTES;
  return { host, port, tls, frameBytesMax, advertise: advertisedAddress(host, advertise) };
}
