// Lists a record whose owners keep dying, and lets it go again. A record has one index entry, and
// an extension's is in use, so an empty record beside it stands in the list.

import {
  addressOf,
  type CommitOperation,
  isSystemType,
  type RecordAddress,
  splitGrainId,
} from '#core';
import { PLACEHOLDER_BODY, unpackEnvelope } from '../commit/envelope.js';
import { bareRelease, type Claimed, claimOnce } from './claim.js';
import type { CellHost } from './host.js';

export const QUARANTINE_INDEX = 'quarantined';
const STAND_IN_TYPE = '$quarantined';

/** The record that an entry of the list means. */
export function listedId(entryId: string): string {
  const { type, key } = splitGrainId(entryId);
  return type === STAND_IN_TYPE ? key : entryId;
}

/** A stand-in comes first and goes last, so that no crash leaves a quarantine unlisted. */
export async function quarantine(
  host: CellHost,
  record: RecordAddress,
  claimed: Claimed,
): Promise<void> {
  host.log.error({ grain: record.id }, 'This grain is quarantined, as it kills its silos.');
  const entry = { name: QUARANTINE_INDEX, score: Math.ceil(host.clock.now()) };
  const hasStandIn = needsStandIn(record);
  if (hasStandIn) await writeStandIn(host, record, { body: PLACEHOLDER_BODY, index: entry });
  const index = hasStandIn ? undefined : entry;
  await host.commits.apply(bareRelease(record, claimed, { wakeAt: null, index }));
}

/** Returns false if another silo holds the record. */
export async function unquarantine(host: CellHost, record: RecordAddress): Promise<boolean> {
  const claimed = await claimOnce(host, record);
  if (!('token' in claimed)) return false;
  const { wakeAt, isWorking } = unpackEnvelope(claimed.body);
  const hasStandIn = needsStandIn(record);
  const changes = {
    resetDeaths: true,
    index: hasStandIn ? undefined : null,
    wakeAt: isWorking ? Math.ceil(host.clock.now()) : (wakeAt ?? null),
  };
  if ((await host.commits.apply(bareRelease(record, claimed, changes))) !== 'done') return false;
  if (hasStandIn) await writeStandIn(host, record, { body: new Uint8Array(0) });
  return true;
}

function needsStandIn({ id }: RecordAddress): boolean {
  return isSystemType(id);
}

async function writeStandIn(
  host: CellHost,
  { id }: RecordAddress,
  changes: Partial<CommitOperation>,
): Promise<void> {
  const standIn = addressOf(STAND_IN_TYPE, id);
  const claimed = await claimOnce(host, standIn);
  if ('token' in claimed) await host.commits.apply(bareRelease(standIn, claimed, changes));
}
