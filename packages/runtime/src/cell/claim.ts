// Gains ownership of a record. A grain whose owners keep dying is held back, unowned, so that it
// parts company with innocent grains; if they still die it is quarantined.

import {
  type CommitOperation,
  OverloadedError,
  QuarantinedError,
  type RecordAddress,
  siloIdOf,
  sleep,
} from '#core';
import { PLACEHOLDER_BODY } from '../commit/envelope.js';
import type { FinalOutcome } from '../commit/load.js';
import type { CellHost } from './host.js';

const BACK_OFF_AT_DEATHS = 3;
export const QUARANTINE_AT_DEATHS = 5;

export interface Claimed {
  token: number;
  number: number;
  deaths: number;
  body: Uint8Array | undefined;
}

/** Not claimed: the silo to try instead, or why no silo can. */
export type Unclaimed = { hint: string | undefined } | { error: Error };

export function storeFullError(): OverloadedError {
  return new OverloadedError(
    'The store is out of memory, so the call did not run. Free some, or raise maxmemory.',
  );
}

export function quarantinedError(label: string, deaths: number): QuarantinedError {
  return new QuarantinedError(
    `${label} is quarantined, as ${deaths} silos in a row died while hosting it. ` +
      'Mend the cause, then call admin.unquarantine().',
  );
}

export async function claim(
  host: CellHost,
  record: RecordAddress,
  isWanted: () => boolean,
): Promise<Claimed | Unclaimed> {
  const first = await claimOnce(host, record);
  if (!('token' in first)) return first;
  if (first.deaths < BACK_OFF_AT_DEATHS || first.deaths >= QUARANTINE_AT_DEATHS) return first;
  host.log.warn({ grain: record.id, deaths: first.deaths }, 'Silos keep dying with this grain.');
  await host.commits.apply(bareRelease(record, first));
  const spread = 1 + 3 * host.environment.random.fraction();
  await sleep(host.systemClock, 200 * first.deaths * spread);
  return isWanted() ? claimOnce(host, record) : { hint: undefined };
}

/** Gives a record back as it was. An empty one stays if its count of dead owners matters. */
export function bareRelease(
  { id, partition }: RecordAddress,
  claimed: Claimed,
  changes?: Partial<CommitOperation>,
): CommitOperation {
  const isSuspect = claimed.deaths >= BACK_OFF_AT_DEATHS;
  return {
    kind: 'commit',
    id,
    partition,
    token: claimed.token,
    number: claimed.number + 1,
    create: false,
    body: isSuspect && claimed.body === undefined ? PLACEHOLDER_BODY : undefined,
    wakeAt: undefined,
    index: undefined,
    isConditional: false,
    deleteRows: undefined,
    putRows: undefined,
    newRows: undefined,
    resetDeaths: false,
    release: true,
    ...changes,
  };
}

export function claimOnce(
  host: CellHost,
  { id, partition }: RecordAddress,
): Promise<Claimed | Unclaimed> {
  const token = host.nextToken();
  return new Promise((resolve) => {
    host.commits.enqueue({
      takeOperation: () => ({ kind: 'claim', id, partition, token }),
      onOutcome(outcome: FinalOutcome): void {
        if (typeof outcome === 'string') resolve({ hint: undefined });
        else if (!outcome.claimed) resolve({ hint: siloIdOf(outcome.owner) });
        else resolve({ token, number: outcome.number, deaths: outcome.deaths, body: outcome.body });
      },
      onFull(): boolean {
        resolve({ error: storeFullError() });
        return false;
      },
    });
  });
}
