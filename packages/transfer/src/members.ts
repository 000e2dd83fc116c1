// Tells a cluster that runs from one whose silos were killed, by whether their leases are renewed.

import { setTimeout as delay } from 'node:timers/promises';
import type { MemberRecord, MembershipReading, Roster, Store } from '#core';

const LOOK_MS = 50;

export type Reading = MembershipReading & { roster: Roster };

export async function readMembers(store: Store): Promise<Reading> {
  return (await store.membership.read()) as Reading;
}

/**
 * Watches the members that `counts` picks, until one renews or joins, or all their leases have
 * lapsed. So it takes no longer than a lease. `living` is that one.
 */
export async function watchMembers(
  store: Store,
  signal: AbortSignal | undefined,
  counts: (member: MemberRecord) => boolean = () => true,
): Promise<{ reading: Reading; living?: MemberRecord | undefined }> {
  const first = await readMembers(store);
  for (let reading = first; ; reading = await readMembers(store)) {
    const members = reading.roster.members.filter(counts);
    const living = members.find((it) => expiryOf(it, reading) !== expiryOf(it, first));
    if (living || members.every((it) => expiryOf(it, reading) <= reading.now)) {
      return { reading, living };
    }
    await delay(LOOK_MS);
    signal?.throwIfAborted();
  }
}

function expiryOf({ number }: MemberRecord, { leases }: Reading): number {
  return leases.find((lease) => lease.number === number)?.expiresAt ?? 0;
}
