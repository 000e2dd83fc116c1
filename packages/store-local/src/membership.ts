// Membership over the ordered map. Leases are kept apart from the roster, which seldom changes.

import type {
  Incarnation,
  JoinRequest,
  LeaseRecord,
  MemberRecord,
  MembershipReading,
  MembershipStore,
  RosterStamp,
} from '#core';
import {
  AFTER_TEXT,
  checkStoredFormat,
  EarlierSilosError,
  FORMAT_VERSION,
  UNFINISHED_MIGRATION,
} from '#core';
import { CLUSTER_KEY, FORMAT_KEY, LEASES_KEY, MARK_PREFIX, markKey } from './keys.js';
import type { Backing, OrderedMap } from './ordered-map.js';

interface ClusterEntry extends RosterStamp {
  secret: string;
  counter: number;
  members: (MemberRecord & { nonce: string })[];
  catalog: string[];
}

const NO_CLUSTER: ClusterEntry = {
  epoch: '',
  version: 0,
  secret: '',
  counter: 0,
  members: [],
  catalog: [],
};

function clusterIn(map: OrderedMap): ClusterEntry {
  return map.get<ClusterEntry>(CLUSTER_KEY) ?? NO_CLUSTER;
}

export function epochIn(map: OrderedMap): string {
  return clusterIn(map).epoch;
}

export class LocalMembership implements MembershipStore {
  readonly #backing: Backing;
  readonly #map: OrderedMap;

  constructor(backing: Backing) {
    this.#backing = backing;
    this.#map = backing.map;
  }

  async join(request: JoinRequest): Promise<{ number: number; reading: MembershipReading }> {
    checkStoredFormat(this.#backing.read(() => this.#map.get<number>(FORMAT_KEY)));
    const joined = this.#backing.write(() => {
      if (this.#isEarlier() && !this.#takeOver(request)) return undefined;
      const { members } = clusterIn(this.#map);
      const number =
        members.find(({ nonce }) => nonce === request.nonce)?.number ?? this.#admit(request);
      this.#setLease(number, request.leaseMs, 0);
      this.#dropMarksOfTheDead();
      return { number, reading: this.#reading(undefined) };
    });
    if (joined === undefined) throw new EarlierSilosError();
    return joined;
  }

  async renew(
    silo: Incarnation,
    leaseMs: number,
    load: number,
    known: RosterStamp,
  ): Promise<MembershipReading> {
    return this.#backing.write(() => {
      if (this.#leaseOf(silo)) this.#setLease(silo.number, leaseMs, load);
      return this.#reading(known);
    });
  }

  async describe(silo: Incarnation, info: string): Promise<void> {
    this.#backing.write(() => {
      if (!this.#leaseOf(silo)) return;
      const { members } = clusterIn(this.#map);
      this.#revise({
        members: members.map((each) => (each.number === silo.number ? { ...each, info } : each)),
      });
    });
  }

  async evict(silo: Incarnation): Promise<boolean> {
    return this.#backing.write(() => {
      const lease = this.#leaseOf(silo);
      if (lease && lease.expiresAt > this.#backing.now()) return false;
      if (lease) this.#remove(silo.number);
      return true;
    });
  }

  async leave(silo: Incarnation): Promise<void> {
    this.#backing.write(() => {
      if (this.#leaseOf(silo)) this.#remove(silo.number);
    });
  }

  async forget(silo: Incarnation, names: string[]): Promise<void> {
    this.#backing.write(() => {
      if (!this.#leaseOf(silo)) return;
      this.#revise({ catalog: clusterIn(this.#map).catalog.filter((it) => !names.includes(it)) });
    });
  }

  async read(known?: RosterStamp): Promise<MembershipReading> {
    return this.#backing.read(() => this.#reading(known));
  }

  #isEarlier(): boolean {
    return (this.#map.get<number>(FORMAT_KEY) ?? FORMAT_VERSION) < FORMAT_VERSION;
  }

  /** Ends the last epoch of an earlier format, unless a silo of it still holds a lease. */
  #takeOver({ proposal }: JoinRequest): boolean {
    if (this.#leases().some(({ expiresAt }) => expiresAt > this.#backing.now())) return false;
    const catalog = [...clusterIn(this.#map).catalog, UNFINISHED_MIGRATION];
    this.#revise({ ...proposal, members: [], catalog });
    this.#map.set(LEASES_KEY, []);
    return true;
  }

  #admit({ nonce, info, names, proposal }: JoinRequest): number {
    const cluster = clusterIn(this.#map);
    const number = cluster.counter + 1;
    this.#map.set(FORMAT_KEY, FORMAT_VERSION);
    this.#revise({
      ...(cluster === NO_CLUSTER ? proposal : undefined),
      counter: number,
      members: [...cluster.members, { number, info, nonce }],
      catalog: [...new Set([...cluster.catalog, ...names])].sort(),
    });
    return number;
  }

  #remove(number: number): void {
    const isAnother = (each: { number: number }): boolean => each.number !== number;
    this.#revise({ members: clusterIn(this.#map).members.filter(isAnother) });
    this.#map.set(LEASES_KEY, this.#leases().filter(isAnother));
  }

  #revise(changes: Partial<ClusterEntry>): void {
    const cluster = clusterIn(this.#map);
    this.#map.set(CLUSTER_KEY, { ...cluster, ...changes, version: cluster.version + 1 });
  }

  /** Not done at eviction, when a batch of the evicted silo is most likely to be on its way. */
  #dropMarksOfTheDead(): void {
    const kept = new Set(this.#leases().map(({ number }) => markKey(number)));
    for (const [key] of this.#map.range(MARK_PREFIX, MARK_PREFIX + AFTER_TEXT, Infinity)) {
      if (!kept.has(key)) this.#map.delete(key);
    }
  }

  #leases(): LeaseRecord[] {
    return this.#map.get<LeaseRecord[]>(LEASES_KEY) ?? [];
  }

  #leaseOf(silo: Incarnation): LeaseRecord | undefined {
    if (silo.epoch !== epochIn(this.#map)) return undefined;
    return this.#leases().find(({ number }) => number === silo.number);
  }

  #setLease(number: number, leaseMs: number, load: number): void {
    const leases = this.#leases().filter((lease) => lease.number !== number);
    leases.push({ number, expiresAt: this.#backing.now() + leaseMs, load });
    leases.sort((a, b) => a.number - b.number);
    this.#map.set(LEASES_KEY, leases);
  }

  #reading(known: RosterStamp | undefined): MembershipReading {
    const { epoch, version, counter, members, catalog, secret } = clusterIn(this.#map);
    const leases = this.#leases().map((lease) => ({ ...lease }));
    const reading: MembershipReading = { epoch, version, now: this.#backing.now(), leases };
    if (known?.epoch !== epoch || known.version !== version) {
      reading.roster = {
        counter,
        members: members.map(({ number, info }) => ({ number, info })),
        catalog: catalog.concat(this.#isEarlier() ? UNFINISHED_MIGRATION : []),
        secret,
      };
    }
    return reading;
  }
}
