// Lists a record whose owners keep dying, and lets it go again.

import {
  countKey,
  type IndexEntry,
  isSystemType,
  QuarantinedError,
  type RecordAddress,
} from '#core';
import { unpackEnvelope } from '../commit/envelope.js';
import { bareRelease, type Claimed, type Claimer, claimOnce } from './claim.js';

export const QUARANTINE_INDEX = 'quarantined';

export function quarantinedError(id: string, label: string, deaths: number): QuarantinedError {
  return new QuarantinedError(
    `${label} is quarantined, as ${deaths} silos in a row died while hosting it. ` +
      `Mend the cause, then call admin.unquarantine()${isSystemType(id) ? ', or cancel it by force' : ''}.`,
  );
}

export function isQuarantineEntry({ name }: IndexEntry): boolean {
  return name === QUARANTINE_INDEX;
}

export function withoutQuarantine(entries: IndexEntry[]): IndexEntry[] {
  return entries.filter((entry) => !isQuarantineEntry(entry));
}

export async function quarantine(
  silo: Claimer,
  record: RecordAddress,
  claimed: Claimed,
): Promise<void> {
  silo.log.error({ grain: record.id }, 'This grain is quarantined, as it kills its silos.');
  const entry = { name: QUARANTINE_INDEX, key: countKey(Math.ceil(silo.environment.clock.now())) };
  const entries = [...withoutQuarantine(claimed.entries), entry];
  await silo.commits.apply(bareRelease(record, claimed, { wakeAt: null, entries }));
}

/** Returns false if another silo holds the record. */
export async function unquarantine(silo: Claimer, record: RecordAddress): Promise<boolean> {
  const claimed = await claimOnce(silo, record);
  if (!('token' in claimed)) return false;
  const { wakeAt, isWorking } = unpackEnvelope(claimed.body);
  const changes = {
    deaths: 0,
    entries: withoutQuarantine(claimed.entries),
    wakeAt: isWorking ? Math.ceil(silo.environment.clock.now()) : (wakeAt ?? null),
  };
  return (await silo.commits.apply(bareRelease(record, claimed, changes))) === 'done';
}
