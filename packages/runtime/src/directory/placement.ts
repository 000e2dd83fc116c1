// Which silo a grain goes to when no silo owns it.

import { hashText, mixHash, type Random } from '#core';
import type { Placing } from '../extension.js';
import { GRAIN_CAPABILITY, type Member, type View } from '../membership/view.js';

/** The type through which a silo itself is called. Its key is the silo's id. */
export const SILO_TYPE = '$silo';

/** Rendezvous hashing: every caller picks the same silo, and few picks change with the members. */
export function byHash(members: readonly Member[], subject: string): Member | undefined {
  if (members.length <= 1) return members[0];
  const hash = hashText(subject);
  let best: Member | undefined;
  let bestWeight = -1;
  for (const member of members) {
    const weight = mixHash(hash ^ member.hash);
    if (weight > bestWeight) [best, bestWeight] = [member, weight];
  }
  return best;
}

export function hostsFor(view: View, type: string, placing?: Placing): readonly Member[] {
  return view.hosts(placing?.needs ?? GRAIN_CAPABILITY + type);
}

export function place(
  view: View,
  grain: { type: string; key: string },
  placing: Placing | undefined,
  localId: string | undefined,
  random: Random,
): Member | undefined {
  if (grain.type === SILO_TYPE) return view.member(grain.key);
  const hosts = hostsFor(view, grain.type, placing);
  const placement = view.types.get(grain.type)?.placement ?? 'hash';
  const staysLocal = placement === 'local' || placement === 'stateless';
  const preferredId = placing?.prefer ?? (staysLocal ? localId : undefined);
  const preferred = preferredId && hosts.find((host) => host.id === preferredId);
  if (preferred) return preferred;
  if (hosts.length === 0) return lastResort(view, grain.type, placing, localId);
  if (placement === 'stateless') return hosts[Math.floor(random.fraction() * hosts.length)];
  if (placement !== 'leastLoaded') return byHash(hosts, grain.key);
  const least = hosts.reduce((best, host) => (host.load < best.load ? host : best));
  // Counted now, or every grain placed before the next report would go to the same silo.
  least.load += 1;
  return least;
}

/** The last host of a type still serves its own calls as it drains, so its turns can finish. */
function lastResort(
  view: View,
  type: string,
  placing: Placing | undefined,
  localId: string | undefined,
): Member | undefined {
  const self = localId === undefined ? undefined : view.member(localId);
  return self?.capabilities.has(placing?.needs ?? GRAIN_CAPABILITY + type) ? self : undefined;
}
