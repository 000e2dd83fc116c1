// Gains ownership of a record. One whose owners keep dying waits for a seat first, and is unowned
// meanwhile, so that a death then does not count against it.

import {
  type CommitOperation,
  type RecordAddress,
  type RecordContent,
  siloIdOf,
  sleep,
} from '#core';
import type { FinalOutcome } from '../commit/batch.js';
import { PLACEHOLDER_BODY } from '../commit/envelope.js';
import { emptyCommit, storeFullError } from '../commit/gate.js';
import { HELD_BACK_AT_DEATHS, QUARANTINE_AT_DEATHS } from './probation.js';
import type { SiloParts } from './silo-parts.js';

export type Claimer = Pick<SiloParts, 'commits' | 'log' | 'environment'>;

export interface Claimed extends RecordContent {
  token: number;
  number: number;
  /** Set if it has taken a seat. */
  leaveSeat?: () => void;
}

/** Not claimed: the silo to try instead, or why no silo can. */
export type Unclaimed = { hint: string | undefined } | { error: Error };

export async function claim(
  silo: SiloParts,
  record: RecordAddress & { readonly isOpen: boolean },
): Promise<Claimed | Unclaimed> {
  const first = await claimOnce(silo, record);
  if (!('token' in first)) return first;
  if (first.deaths < HELD_BACK_AT_DEATHS || first.deaths >= QUARANTINE_AT_DEATHS) return first;
  silo.log.warn({ grain: record.id, deaths: first.deaths }, 'Silos keep dying with this grain.');
  await silo.commits.apply(bareRelease(record, first));
  // Those that were claimed with it are let go before it starts.
  const spread = 1 + 3 * silo.environment.random.fraction();
  await sleep(silo.environment.systemClock, 200 * first.deaths * spread);
  const leaveSeat = await silo.seats.take(first.deaths);
  const second = record.isOpen ? await claimOnce(silo, record) : { hint: undefined };
  if ('token' in second && record.isOpen) return { ...second, leaveSeat };
  leaveSeat();
  return second;
}

/** Gives a record back as it was. An empty one stays if its count of dead owners matters. */
export function bareRelease(
  record: RecordAddress,
  claimed: Claimed,
  changes?: Partial<CommitOperation>,
): CommitOperation {
  const isSuspect = claimed.deaths >= HELD_BACK_AT_DEATHS;
  const body = isSuspect && claimed.body === undefined ? PLACEHOLDER_BODY : undefined;
  const commit = emptyCommit(record, claimed.token, claimed.number + 1);
  return { ...commit, body, release: true, ...changes };
}

export function claimOnce(
  silo: Claimer,
  { id, partition }: RecordAddress,
): Promise<Claimed | Unclaimed> {
  const token = silo.commits.nextToken();
  return new Promise((resolve) => {
    silo.commits.enqueue({
      takeOperation: () => ({ kind: 'claim', id, partition, token }),
      onOutcome(outcome: FinalOutcome): void {
        if (typeof outcome === 'string') resolve({ hint: undefined });
        else if (!outcome.claimed) resolve({ hint: siloIdOf(outcome.owner) });
        else resolve(Object.assign(outcome, { token }));
      },
      onFull(): boolean {
        resolve({ error: storeFullError() });
        return false;
      },
    });
  });
}
