// Exports, imports and copies a stopped cluster. What does the work is loaded when it is first used.

import { existsSync } from 'node:fs';
import type { Writable } from 'node:stream';
import { pino } from 'pino';
import { checkOptionNames, invalidOption, NotFoundError, type Store } from '#core';
import { clientSettings, type RuntimeClientOptions } from '#runtime';
import type { Input, Output, Place, Transfer, TransferProgress } from '#transfer';
import { type ConnectionOptions, checkConnectionOptions } from './options.js';
import { locateStore } from './store.js';
import { withVariables } from './variables/index.js';

export type { TransferProgress } from '#transfer';

export interface TransferOptions
  extends Omit<ConnectionOptions, 'tls'>,
    Pick<RuntimeClientOptions, 'logger'> {
  /** New names for grain types, by their old names: `{ Account: 'Wallet' }`. */
  rename?: Readonly<Record<string, string>> | undefined;
  /** Called after each few hundred records. */
  onProgress?: ((progress: TransferProgress) => void) | undefined;
  signal?: AbortSignal | undefined;
}

export interface ExportOptions extends TransferOptions {
  /** A path, or a stream, which is ended when the export is whole and destroyed if it fails. */
  file: Output;
}

export interface ImportOptions extends TransferOptions {
  /** A path, or a stream of bytes. */
  file: Input;
}

export interface CopyOptions extends TransferOptions {
  /** The target's store, in any form that `store` takes. */
  to: NonNullable<ConnectionOptions['store']>;
  /** The target's name. Default: the same as the source's. */
  toCluster?: string | undefined;
}

const PLACE_NAMES = ['store', 'cluster', 'allowVolatileStore', 'minReplicas'];
const OPTION_NAMES = [...PLACE_NAMES, 'logger', 'rename', 'onProgress', 'signal'];

/**
 * Writes a whole stopped cluster to a file. It changes nothing in the store.
 *
 * @example await exportCluster({ store: 'redis://127.0.0.1:6379', file: 'shop.windrow' });
 */
export async function exportCluster(options: ExportOptions): Promise<TransferProgress> {
  checkOptionNames(options, [...OPTION_NAMES, 'file'], 'exportCluster()');
  const { file } = options;
  checkFile(file, 'write');
  return run(options, async ({ exportFrom }, { transfer, open }) =>
    exportFrom(await open('source'), file, transfer),
  ).catch((error: unknown) => {
    // Or its reader would wait for ever.
    (file as Partial<Writable>).destroy?.();
    throw error;
  });
}

/**
 * Fills an empty cluster from an export. After a failure, call it again.
 *
 * @example await importCluster({ store: 'file:.windrow', file: 'shop.windrow' });
 */
export async function importCluster(options: ImportOptions): Promise<TransferProgress> {
  checkOptionNames(options, [...OPTION_NAMES, 'file'], 'importCluster()');
  checkFile(options.file, Symbol.asyncIterator);
  return run(options, ({ importInto }, { transfer, open }) =>
    importInto(() => open('target'), options.file, transfer),
  );
}

/**
 * Fills an empty cluster from a stopped one, which it leaves as it is.
 *
 * @example await copyCluster({ store: 'file:.windrow', to: 'redis://127.0.0.1:6379' });
 */
export async function copyCluster(options: CopyOptions): Promise<TransferProgress> {
  checkOptionNames(options, [...OPTION_NAMES, 'to', 'toCluster'], 'copyCluster()');
  const { to, toCluster } = options;
  if (!to) throw invalidOption('"to" of copyCluster()', 'a store', to);
  const target = { store: to, ...(toCluster !== undefined && { cluster: toCluster }) };
  checkConnectionOptions(target);
  return run(options, async ({ copyInto }, { transfer, open }) =>
    copyInto(() => open('target', target), await open('source'), transfer),
  );
}

function checkFile(file: unknown, method: string | symbol): void {
  if (typeof file === 'string' ? file !== '' : method in Object(file)) return;
  throw invalidOption('file', 'a path or a stream', file);
}

interface Session {
  transfer: Transfer;
  open(role: 'source' | 'target', instead?: ConnectionOptions): Promise<Place>;
}

/** Closes the stores that `work` opens. */
async function run(
  options: TransferOptions,
  work: (tools: typeof import('#transfer'), session: Session) => Promise<TransferProgress>,
): Promise<TransferProgress> {
  const { rename = {}, onProgress, signal, logger } = options;
  checkConnectionOptions(options);
  if (onProgress !== undefined && typeof onProgress !== 'function') {
    throw invalidOption('onProgress', 'a function', onProgress);
  }
  if (typeof rename !== 'object' || rename === null || Array.isArray(rename)) {
    throw invalidOption('rename', "an object, such as { Old: 'New' }", rename);
  }
  if (signal !== undefined && typeof signal?.throwIfAborted !== 'function') {
    throw invalidOption('signal', 'an AbortSignal', signal);
  }
  signal?.throwIfAborted();
  const tools = await import('#transfer');
  const transfer = { renames: tools.toRenames(rename), onProgress, signal };
  const place = withVariables(options, PLACE_NAMES);
  // Not to standard output, where the export may be going.
  const { log } = clientSettings({ logger: logger ?? pino({ name: 'windrow' }, process.stderr) });
  const stores: Store[] = [];
  const open: Session['open'] = async (role, instead) => {
    const { cluster, description, directory, open } = await locateStore({ ...place, ...instead });
    if (role === 'source' && directory !== undefined && !existsSync(directory)) {
      throw new NotFoundError(`There is no store at ${directory}.`);
    }
    const store = await open(log, role === 'target');
    stores.push(store);
    return { store, label: `cluster ${JSON.stringify(cluster)} in ${description}` };
  };
  try {
    return await work(tools, { transfer, open });
  } catch (error) {
    // A stream wraps the reason in an error of its own.
    throw signal?.aborted ? signal.reason : error;
  } finally {
    await Promise.allSettled(stores.map((store) => store.close()));
  }
}
