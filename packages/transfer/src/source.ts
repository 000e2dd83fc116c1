// Reads a stopped cluster, and writes nothing to its store. Records are read one after another, so
// they fit together only if no silo has stirred from the first to the last.

import { setTimeout as delay } from 'node:timers/promises';
import {
  AFTER_KEYS,
  boundAfter,
  ConflictError,
  NotFoundError,
  type Row,
  type ScannedRecord,
  type Store,
  type StoredRecord,
  UNFINISHED_IMPORT,
} from '#core';
import { type Reading, readMembers, watchMembers } from './members.js';
import { scanRecords } from './scan.js';
import {
  type Content,
  PAGE_BYTES_TARGET,
  PAGE_PARTS_MAX,
  type Part,
  type Snapshot,
  sizeOfPart,
} from './snapshot.js';

/** Each may give a value of the largest size, which is what bounds this. */
const ROW_READS_AT_ONCE = 8;
const ROW_PAGE = { to: AFTER_KEYS, limit: 2_000, bytesMax: PAGE_BYTES_TARGET / 2 };
const CHECK_PERIOD_MS = 500;
/** A silo that wakes may send a commit before it renews its lease, which it does four times in this. */
const WAKING_MS = 1_000;
const DEATHS_MAX = 254;

export interface Source extends Snapshot {
  readonly reading: Reading;
}

/**
 * `label` names the cluster and its store, in errors. One of format 1 is read as it is: the catalog
 * says that it has yet to be migrated, and so the copy's first silo does that.
 */
export async function openSource(
  store: Store,
  label: string,
  signal: AbortSignal | undefined,
): Promise<Source> {
  const { reading, living } = await watchMembers(store, signal);
  const { catalog, counter } = reading.roster;
  if (catalog.includes(UNFINISHED_IMPORT)) {
    throw new ConflictError(`The ${label} is an import that has not finished.`);
  }
  if (living) throw new ConflictError(`The ${label} is running. Stop all of its silos first.`);
  if (counter === 0 && catalog.length === 0) {
    throw new NotFoundError(`There is no ${label}. Check the store and the cluster's name.`);
  }
  return { reading, catalog, pages: readPages(store, label, reading) };
}

async function* readPages(store: Store, label: string, first: Reading): AsyncGenerator<Part[]> {
  const stampOf = ({ epoch, version, leases }: Reading): string =>
    JSON.stringify([epoch, version, leases.map(({ expiresAt }) => expiresAt).sort()]);
  let checkedAt = performance.now();
  const checkUnstirred = async (): Promise<void> => {
    checkedAt = performance.now();
    if (stampOf(await readMembers(store)) === stampOf(first)) return;
    throw new ConflictError(
      `A silo of the ${label} started or woke while it was being read, so what was read is not ` +
        'of one moment. Stop all of its silos, and run this again.',
    );
  };
  let [page, sizeBytes] = [[] as Part[], 0];
  for await (const records of scanRecords(store)) {
    for await (const parts of readParts(store, records)) {
      if (performance.now() - checkedAt > CHECK_PERIOD_MS) await checkUnstirred();
      for (const part of parts) {
        page.push(part);
        sizeBytes += sizeOfPart(part);
        if (page.length < PAGE_PARTS_MAX && sizeBytes < PAGE_BYTES_TARGET) continue;
        yield page;
        [page, sizeBytes] = [[], 0];
      }
    }
  }
  if (page.length > 0) yield page;
  if (first.leases.length > 0) await delay(WAKING_MS);
  await checkUnstirred();
}

/** A record with no body was only claimed, and is left out. */
async function* readParts(store: Store, scanned: ScannedRecord[]): AsyncGenerator<Part[]> {
  const stored = await store.readRecords(scanned);
  const plain: Part[] = [];
  const withRows: [ScannedRecord, Content][] = [];
  for (const [at, record] of scanned.entries()) {
    const content = contentOf(record, stored[at]);
    if (content && record.mayHaveRows) withRows.push([record, content]);
    else if (content) plain.push([record.id, [], content]);
  }
  yield plain;
  const readFrom = (record: ScannedRecord, from: string): Promise<Row[]> =>
    store.readRows(record, { ...ROW_PAGE, from });
  while (withRows.length > 0) {
    const some = withRows.splice(0, ROW_READS_AT_ONCE);
    const firstPages = await Promise.all(some.map(([record]) => readFrom(record, '')));
    for (const [record, content] of some) {
      let rows = firstPages.shift() as Row[];
      while (mayHaveMore(rows)) {
        yield [[record.id, rows]];
        rows = await readFrom(record, boundAfter((rows.at(-1) as Row)[0]));
      }
      yield [[record.id, rows, content]];
    }
  }
}

function mayHaveMore(rows: Row[]): boolean {
  const sizeBytes = rows.reduce((sum, [, value]) => sum + value.length, 0);
  return rows.length >= ROW_PAGE.limit || sizeBytes >= ROW_PAGE.bytesMax;
}

function contentOf({ wakeAt }: ScannedRecord, stored?: StoredRecord): Content | undefined {
  if (stored?.body === undefined) return undefined;
  // An owner is dead, and the next claim in its own store would have counted that.
  const deaths = Math.min(DEATHS_MAX, stored.deaths + (stored.owner ? 1 : 0));
  return [stored.body, stored.entries, deaths, wakeAt];
}
