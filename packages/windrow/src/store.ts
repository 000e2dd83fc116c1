// Finds the store that options name, and opens it.

import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Logger } from 'pino';
import type { Store } from '#core';
import { openFileStore } from '#store-local';
import type { PostgresTarget } from '#store-postgres';
import type { ConnectionOptions, StoreTarget } from './options.js';
import { storeOf } from './variables/index.js';

export interface LocatedStore {
  cluster: string;
  /** It holds no password. */
  description: string;
  /** Of the embedded store. Opening that makes it. */
  directory?: string;
  /** A writer also checks that the store keeps what it confirms. */
  open(log: Logger, isWriter: boolean): Promise<Store>;
}

export async function locateStore(options: ConnectionOptions): Promise<LocatedStore> {
  const { cluster = 'default', allowVolatileStore = false, minReplicas } = options;
  const target = storeOf(options);
  if (typeof target === 'string' && target.startsWith('file:')) {
    const given = target.startsWith('file:///')
      ? fileURLToPath(target)
      : target.slice('file:'.length);
    const directory = resolve(given);
    const open = (): Promise<Store> => openFileStore(given, cluster);
    return { cluster, description: `file:${directory}`, directory, open };
  }
  const settings = { cluster, allowVolatileStore, minReplicas };
  // Each is loaded late, as its client is a quarter of the time that it takes to import the package.
  if (isPostgres(target)) {
    const postgres = target as PostgresTarget;
    const { describeTarget, openPostgresStore } = await import('#store-postgres');
    return {
      cluster,
      description: describeTarget(postgres),
      open: (log, checkDurability) =>
        openPostgresStore(postgres, { ...settings, checkDurability, log }),
    };
  }
  const { describeTarget, openRedisStore } = await import('#store-redis');
  return {
    cluster,
    description: describeTarget(target),
    open: (log, checkDurability) => openRedisStore(target, { ...settings, checkDurability, log }),
  };
}

/** The SQL that makes Windrow's schema in PostgreSQL, as one transaction. */
export async function postgresSchema(): Promise<string> {
  const { SCHEMA_SCRIPT } = await import('#store-postgres');
  return `begin;\n\n${SCHEMA_SCRIPT}\ncommit;`;
}

function isPostgres(target: StoreTarget): boolean {
  const url = typeof target === 'object' && 'url' in target ? target.url : target;
  return typeof url === 'string' && /^postgres(ql)?:/i.test(url);
}
