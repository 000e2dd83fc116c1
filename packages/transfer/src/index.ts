// Moves a whole stopped cluster between stores and files, over the Store port alone.

import { ConfigurationError, isSystemType, type Store } from '#core';
import { encodeArchive } from './archive.js';
import { type Input, type Output, readInput, writeOutput } from './files.js';
import { readMembers } from './members.js';
import { withRenames } from './rename.js';
import type { Renames } from './rewrite.js';
import { type Part, type Snapshot, sizeOfPart } from './snapshot.js';
import { openSource } from './source.js';
import { fillTarget } from './target.js';

export type { Input, Output } from './files.js';
export { toRenames } from './rename.js';

/** How much has been moved. */
export interface TransferProgress {
  /** Grains, and Windrow's own records: runs, queues, schedules and dead letters. */
  records: number;
  grains: number;
  /** Entries of collections, reminders, messages, remembered keys and chunks of history. */
  rows: number;
  bytes: number;
}

export interface Transfer {
  renames: Renames;
  signal: AbortSignal | undefined;
  onProgress: ((progress: TransferProgress) => void) | undefined;
}

/** A cluster in a store. `label` names both, as in `cluster "default" in file:data`. */
export interface Place {
  store: Store;
  label: string;
}

export async function exportFrom(
  { store, label }: Place,
  output: Output,
  transfer: Transfer,
): Promise<TransferProgress> {
  const { signal } = transfer;
  const source = await openSource(store, label, signal);
  return move(source, transfer, (it) => writeOutput(output, encodeArchive(it), signal));
}

/** The target is opened only once the input has passed what checks it can be given beforehand. */
export function importInto(
  open: () => Promise<Place>,
  input: Input,
  transfer: Transfer,
): Promise<TransferProgress> {
  const readAll = async ({ pages }: Snapshot): Promise<void> => {
    for await (const _ of pages);
  };
  const fill = async (snapshot: Snapshot): Promise<void> => {
    const { store, label } = await open();
    await fillTarget(store, label, snapshot, transfer.signal);
  };
  return readInput(
    input,
    transfer.signal,
    (snapshot) => move(snapshot, { ...transfer, onProgress: undefined }, readAll),
    (snapshot) => move(snapshot, transfer, fill),
  );
}

export async function copyInto(
  open: () => Promise<Place>,
  from: Place,
  transfer: Transfer,
): Promise<TransferProgress> {
  const source = await openSource(from.store, from.label, transfer.signal);
  return move(source, transfer, async (snapshot) => {
    const { store, label } = await open();
    // By identity, since one store has many addresses.
    if ((await readMembers(store)).roster.secret === source.reading.roster.secret) {
      throw new ConfigurationError(
        `The ${from.label} cannot be copied onto itself. Name another store or cluster as the target.`,
      );
    }
    await fillTarget(store, label, snapshot, transfer.signal);
  });
}

async function move(
  given: Snapshot,
  { renames, signal, onProgress }: Transfer,
  write: (snapshot: Snapshot) => Promise<void>,
): Promise<TransferProgress> {
  const { catalog, pages } = withRenames(given, renames);
  const progress: TransferProgress = { records: 0, grains: 0, rows: 0, bytes: 0 };
  async function* counted(): AsyncGenerator<Part[]> {
    for await (const page of pages) {
      signal?.throwIfAborted();
      yield page;
      for (const part of page) {
        const [id, rows, content] = part;
        progress.records += content ? 1 : 0;
        progress.grains += content && !isSystemType(id) ? 1 : 0;
        progress.rows += rows.length;
        progress.bytes += sizeOfPart(part);
      }
      onProgress?.({ ...progress });
    }
  }
  await write({ catalog, pages: counted() });
  return progress;
}
