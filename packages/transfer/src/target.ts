// Fills an empty cluster. Of the imports that have joined it, only the earliest that lives may act.

import {
  addressOf,
  ConflictError,
  LimitError,
  type MemberRecord,
  type Store,
  UNFINISHED_IMPORT,
  UNFINISHED_MIGRATION,
} from '#core';
import { type Change, Importer, isImporter } from './importer.js';
import { watchMembers } from './members.js';
import { scanRecords } from './scan.js';
import { type Part, type Snapshot, sizeOfPart } from './snapshot.js';

/**
 * While this record exists, all the others are an import's, and the next may delete them. The name
 * in the catalog is no proof of that: a join that comes late can put it beside real data.
 */
const BEGUN = addressOf('$import', 'begun');
const NO_BODY = new Uint8Array(0);

/** `label` names the cluster and its store, in errors. */
export async function fillTarget(
  store: Store,
  label: string,
  snapshot: Snapshot,
  signal: AbortSignal | undefined,
): Promise<void> {
  // Before the join, so that a mistake leaves no trace in a cluster that is in use.
  const { reading, living } = await watchMembers(store, signal);
  const { catalog } = reading.roster;
  if (living) throw inUse(label, living);
  const isEmpty = !catalog.includes(UNFINISHED_MIGRATION) && !(await hasRecords(store));
  if (!isEmpty && !catalog.includes(UNFINISHED_IMPORT)) throw notEmpty(label);

  const importer = await Importer.join(store, signal);
  try {
    await takeTarget(store, label, importer, signal);
    for await (const page of snapshot.pages) await writePage(store, importer, page);
    await importer.addNames(snapshot.catalog);
    await importer.write([deletion(BEGUN.id)]);
    const { roster } = await importer.confirm();
    const kept = new Set(snapshot.catalog);
    await importer.forget(roster.catalog.filter((name) => !kept.has(name)));
  } finally {
    await importer.leave();
  }
}

/** Leaves it empty but for BEGUN, with no other member that could write. */
async function takeTarget(
  store: Store,
  label: string,
  importer: Importer,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { epoch, number } = importer.self;
  const evictAll = async (counts: (it: MemberRecord) => boolean): Promise<Error | undefined> => {
    const { reading, living } = await watchMembers(store, signal, counts);
    if (living) return inUse(label, living);
    for (const it of reading.roster.members.filter(counts)) {
      if (!(await store.membership.evict({ epoch, number: it.number }))) return inUse(label, it);
    }
  };
  // Those that joined later have seen the name in the catalog, or this import, and give way.
  const rivalry = await evictAll((it) => it.number < number && isImporter(it));
  if (rivalry) throw rivalry;
  let refusal = await evictAll((it) => it.number < number);
  const [begun] = await store.readRecords([BEGUN]);
  if (begun?.body === undefined) {
    if (!refusal && (await hasRecords(store))) refusal = notEmpty(label);
    if (refusal) await importer.forget([UNFINISHED_IMPORT]);
  }
  if (refusal) throw refusal;
  await importer.write([{ id: BEGUN.id, body: Uint8Array.of(0), release: true }]);
  while (await deleteRecords(store, importer));
}

/** Resolves to whether there were any. */
async function deleteRecords(store: Store, importer: Importer): Promise<boolean> {
  let hasFound = false;
  for await (const records of scanRecords(store)) {
    const ids = new Set(records.map(({ id }) => id).filter((id) => id !== BEGUN.id));
    if (ids.size > 0) await importer.write([...ids].map(deletion));
    hasFound ||= ids.size > 0;
  }
  return hasFound;
}

async function hasRecords(store: Store): Promise<boolean> {
  for await (const records of scanRecords(store)) {
    if (records.some(({ bodyBytes }) => bodyBytes > 0)) return true;
  }
  return false;
}

/** A batch has one operation for a record, so a second part of one starts the next batch. */
async function writePage(store: Store, importer: Importer, page: Part[]): Promise<void> {
  const batch = new Map<string, Change>();
  for (const part of page) {
    checkFits(store, part);
    const [id, putRows, content] = part;
    if (batch.has(id)) {
      await importer.write([...batch.values()]);
      batch.clear();
    }
    const [body, entries, deaths, wakeAt] = content ?? [];
    const rows = putRows.length > 0 ? putRows : undefined;
    batch.set(id, { id, putRows: rows, body, entries, deaths, wakeAt, release: !!content });
  }
  await importer.write([...batch.values()]);
}

function checkFits({ batchBytesMax = Infinity }: Store, part: Part): void {
  const sizeBytes = sizeOfPart(part);
  if (sizeBytes <= (batchBytesMax * 7) / 8) return;
  throw new LimitError(
    `The record ${JSON.stringify(part[0])} needs a write of ${sizeBytes} bytes, and the target ` +
      `store takes requests of up to ${batchBytesMax}. Raise its limit, and run this again.`,
  );
}

function deletion(id: string): Change {
  return { id, body: NO_BODY, release: true };
}

function inUse(label: string, member: MemberRecord): ConflictError {
  return new ConflictError(
    isImporter(member)
      ? `Another import is filling the ${label}.`
      : `The ${label} is running. The target must be an empty cluster, with no silo.`,
  );
}

function notEmpty(label: string): ConflictError {
  return new ConflictError(
    `The ${label} is not empty, and nothing is ever merged or replaced. Name another store or cluster.`,
  );
}
