// The Store on PostgreSQL, directly or behind a pooler.

import type { Logger } from 'pino';
import { ConfigurationError, type Store } from '#core';
import { Connections } from './connections.js';
import { PostgresStore } from './postgres-store.js';
import { Routines } from './routines.js';
import { checkServer, hasSchema, makeSchema } from './schema.js';
import { endpointOf, type PostgresTarget } from './target.js';

export { SCHEMA_SCRIPT } from './schema.js';
export type { PostgresTarget } from './target.js';

export interface PostgresStoreOptions {
  cluster: string;
  /** Accept a server with `fsync = off`. */
  allowVolatileStore: boolean;
  minReplicas?: number | undefined;
  /** `false` for a client, which writes nothing and makes no schema. */
  checkDurability: boolean;
  log: Logger;
}

export function describeTarget(target: PostgresTarget): string {
  return endpointOf(target).label;
}

export async function openPostgresStore(
  target: PostgresTarget,
  {
    cluster,
    allowVolatileStore,
    minReplicas,
    checkDurability: isWriter,
    log,
  }: PostgresStoreOptions,
): Promise<Store> {
  if (minReplicas) {
    throw new ConfigurationError(
      'minReplicas is for Redis. On PostgreSQL, set synchronous_standby_names on the server.',
    );
  }
  const endpoint = endpointOf(target);
  const connections = new Connections(endpoint, log);
  try {
    await checkServer(connections, isWriter && !allowVolatileStore && !endpoint.assumeDurable);
    const isMade = await hasSchema(connections);
    if (isWriter && !isMade) await makeSchema(connections);
    return new PostgresStore(connections, new Routines(connections, cluster, isMade || isWriter));
  } catch (error) {
    connections.close();
    throw error;
  }
}
