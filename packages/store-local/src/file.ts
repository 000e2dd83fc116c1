// The LMDB backing, shared by the processes of one machine. Writes are synchronous transactions:
// an asynchronous one would hold every process's write lock while user code blocks the event loop.

import { createHash } from 'node:crypto';
import { existsSync, statSync } from 'node:fs';
import { chmod, mkdir } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import type { RootDatabase } from 'lmdb';
import { ConfigurationError, messageOf, type Store, StoreUnavailableError } from '#core';
import { LocalStore } from './local-store.js';
import type { Backing, OrderedMap } from './ordered-map.js';

type Database = RootDatabase<unknown, Buffer>;

/** Pages of this size allow keys of 4,026 bytes. */
const PAGE_SIZE_BYTES = 8192;
/** Each process that has the store open takes one. */
const READERS_MAX = 1024;
const OWNER_ONLY = 0o700;

export async function openFileStore(directory: string, cluster: string): Promise<Store> {
  const database = await openDatabase(directory, cluster);
  try {
    checkReadable(database, directory);
    return new LocalStore(backingOn(database, watchFiles(folderOf(directory, cluster))));
  } catch (error) {
    await database.close();
    throw error;
  }
}

/** Each cluster has a private folder of its own, whatever the directory's own permissions. */
export async function openDatabase(directory: string, cluster: string): Promise<Database> {
  if (directory === '') {
    throw new ConfigurationError('A file store needs a directory, as in "file:.windrow".');
  }
  const { open } = await import('lmdb').catch((cause: unknown) => {
    throw new ConfigurationError(
      'A file store needs the native package lmdb, which did not load. In a bundle, mark lmdb ' +
        `as external and install it beside the bundle, or use Redis. (${messageOf(cause)})`,
      { cause },
    );
  });
  const path = folderOf(directory, cluster);
  try {
    await makeDirectory(path);
    await chmod(path, OWNER_ONLY);
    return open<unknown, Buffer>({
      path,
      noSubdir: false,
      keyEncoding: 'binary',
      encoder: { useRecords: false, copyBuffers: true },
      pageSize: PAGE_SIZE_BYTES,
      maxReaders: READERS_MAX,
      // With it, a commit returns before it is flushed.
      overlappingSync: false,
    });
  } catch (cause) {
    throw new ConfigurationError(
      `Cannot open the file store in "${resolve(directory)}": ${messageOf(cause)}. ` +
        'Name a directory on a local disk that this user can write to.',
      { cause },
    );
  }
}

/** A hash, since a cluster's name may hold a slash, or differ from another only in case. */
function folderOf(directory: string, cluster: string): string {
  return join(resolve(directory), createHash('sha256').update(cluster).digest('hex').slice(0, 32));
}

/** LMDB tells readers apart by process id. When that is taken, lmdb gives up with a TypeError. */
function checkReadable(database: Database, directory: string): void {
  try {
    database.useReadTransaction().done();
  } catch (cause) {
    if (!(cause instanceof TypeError)) throw cause;
    throw new ConfigurationError(
      `The file store in "${resolve(directory)}" is in use by another process with the id ` +
        `${process.pid}, as happens when containers share it. Containers need Redis as their store.`,
      { cause },
    );
  }
}

/** Gives a check that the folder still has these files. An open file outlives its deletion. */
function watchFiles(folder: string): () => void {
  const paths = ['data.mdb', 'lock.mdb'].map((name) => join(folder, name));
  const identityOf = (path: string): string => {
    const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
    return `${stats?.dev}:${stats?.ino}`;
  };
  const opened = paths.map(identityOf);
  return () => {
    if (paths.every((path, at) => identityOf(path) === opened[at])) return;
    throw new StoreUnavailableError(
      `The file store in "${dirname(folder)}" was deleted or replaced while this process had it ` +
        'open, so nothing more can be stored. Restart the process.',
    );
  };
}

/** Node's recursive mkdir can loop for ever on a file system that refuses with ENOENT. */
async function makeDirectory(path: string): Promise<void> {
  if (existsSync(path) || dirname(path) === path) return;
  await makeDirectory(dirname(path));
  await mkdir(path, OWNER_ONLY).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EEXIST') throw error;
  });
}

function backingOn(database: Database, checkFiles: () => void): Backing {
  return {
    map: mapOn(database),
    now: Date.now,
    read(work) {
      checkFiles();
      database.resetReadTxn();
      return work();
    },
    write(work) {
      // Before, since a new lock file no longer keeps other writers out; after, for the answer.
      checkFiles();
      const result = transact(database, work);
      checkFiles();
      return result;
    },
    close: () => database.close(),
  };
}

function transact<Result>(database: Database, work: () => Result): Result {
  try {
    return database.transactionSync(work);
  } catch (cause) {
    throw new StoreUnavailableError(`Cannot write to the file store: ${messageOf(cause)}`, {
      cause,
    });
  }
}

function mapOn(database: Database): OrderedMap {
  const bytesOf = (key: string): Buffer => Buffer.from(key, 'latin1');
  return {
    get: <Value>(key: string) => database.get(bytesOf(key)) as Value | undefined,
    set: (key, value) => database.putSync(bytesOf(key), value),
    delete: (key) => database.removeSync(bytesOf(key)),
    range<Value>(
      low: string,
      high: string,
      limit: number,
      reverse = false,
      isLast?: (value: Value) => boolean,
    ): [string, Value][] {
      const found: [string, Value][] = [];
      if (low >= high || limit < 1) return found;
      const [start, end] = reverse ? [high, low] : [low, high];
      const entries = database.getRange({
        start: bytesOf(start),
        end: bytesOf(end),
        reverse,
        exclusiveStart: reverse,
        inclusiveEnd: reverse,
      });
      for (const { key, value } of entries) {
        found.push([key.toString('latin1'), value as Value]);
        if (found.length >= limit || isLast?.(value as Value)) break;
      }
      return found;
    },
  };
}
