// Finds the store that options name, and opens it.

import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Logger } from 'pino';
import type { Store } from '#core';
import { openFileStore } from '#store-local';
import type { ConnectionOptions } from './options.js';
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
  // Loaded late, as its client is a quarter of the time that it takes to import the package.
  const { describeTarget, openRedisStore } = await import('#store-redis');
  return {
    cluster,
    description: describeTarget(target),
    open: (log, checkDurability) =>
      openRedisStore(target, { cluster, allowVolatileStore, minReplicas, checkDurability, log }),
  };
}
