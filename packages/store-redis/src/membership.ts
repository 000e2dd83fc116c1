// Calls membership.lua. Where there are replicas, every answer waits for them: a lease, a member's
// number or an eviction that a failover could undo would let two silos own one grain.

import {
  ALL_PARTITIONS,
  checkStoredFormat,
  FORMAT_VERSION,
  type Incarnation,
  type JoinRequest,
  type MembershipReading,
  type MembershipStore,
  type RosterStamp,
} from '#core';
import { type Keys, MEMBERSHIP_SHARD } from './keys.js';
import type { Topology } from './topology.js';

type ReadingReply = [
  now: number,
  epoch: Buffer,
  version: Buffer,
  leases: Buffer[],
  roster?: [counter: Buffer, secret: Buffer, members: Buffer[], catalog: Buffer[]],
];

type Fields = Record<string, string | string[] | number | undefined>;

export class RedisMembership implements MembershipStore {
  readonly #topology: Topology;
  readonly #keys: Keys;

  constructor(topology: Topology, keys: Keys) {
    this.#topology = topology;
    this.#keys = keys;
  }

  async checkFormat(): Promise<void> {
    const format = await this.#call<Buffer | null>('format', {});
    checkStoredFormat(format ? Number(format) : undefined);
  }

  async join(request: JoinRequest): Promise<{ number: number; reading: MembershipReading }> {
    const { nonce, info, leaseMs, names, proposal } = request;
    const [format, number, reply] = await this.#call<[Buffer, Buffer, ReadingReply]>('join', {
      ...proposal,
      nonce,
      info,
      leaseMs,
      names,
      format: FORMAT_VERSION,
    });
    checkStoredFormat(Number(format));
    const reading = decodeReading(reply);
    if (this.#topology.isSharded) await this.#readyPartitions(reading);
    return { number: Number(number), reading };
  }

  async renew(
    { epoch, number }: Incarnation,
    leaseMs: number,
    load: number,
    known: RosterStamp,
  ): Promise<MembershipReading> {
    const fields = { epoch, number, leaseMs, load, ...stampFields(known) };
    return decodeReading(await this.#call('renew', fields));
  }

  async describe({ epoch, number }: Incarnation, info: string): Promise<void> {
    await this.#call('describe', { epoch, number, info });
  }

  async evict({ epoch, number }: Incarnation): Promise<boolean> {
    return (await this.#call('evict', { epoch, number })) === 1;
  }

  async leave({ epoch, number }: Incarnation): Promise<void> {
    await this.#call('leave', { epoch, number });
  }

  async read(known?: RosterStamp): Promise<MembershipReading> {
    return decodeReading(await this.#call('read', stampFields(known)));
  }

  #call<Reply>(action: string, fields: Fields): Promise<Reply> {
    return this.#topology.run('membership', MEMBERSHIP_SHARD, {
      script: 'membership',
      base: this.#keys.base(MEMBERSHIP_SHARD),
      arguments: (replicated) => [JSON.stringify({ action, replicated, ...fields }, asText)],
      confirm: action !== 'format',
    });
  }

  async #readyPartitions({ epoch, roster, leases }: MembershipReading): Promise<void> {
    const view = [epoch, roster?.counter, ...leases.map(({ number }) => number)].map(String);
    await Promise.all(
      ALL_PARTITIONS.map((partition) =>
        this.#topology.run('data', partition, {
          script: 'ready',
          base: this.#keys.base(partition),
          arguments: () => view,
          confirm: true,
        }),
      ),
    );
  }
}

/** Redis's JSON parser rejects half a surrogate pair. */
function asText(_name: string, value: unknown): unknown {
  return typeof value === 'number' || typeof value === 'string' ? `${value}`.toWellFormed() : value;
}

function stampFields(known: RosterStamp | undefined): Fields {
  return { knownEpoch: known?.epoch, knownVersion: known?.version };
}

/** A hash whose fields are members' numbers, in their order. */
function byMember(hash: Buffer[]): [number: number, value: string][] {
  const pairs: [number, string][] = [];
  for (let i = 0; i < hash.length; i += 2) pairs.push([Number(hash[i]), `${hash[i + 1]}`]);
  return pairs.sort(([a], [b]) => a - b);
}

function decodeReading([now, epoch, version, leases, roster]: ReadingReply): MembershipReading {
  const reading: MembershipReading = {
    epoch: `${epoch}`,
    version: Number(version),
    now,
    leases: byMember(leases).map(([number, lease]) => {
      const [expiresAt, load] = lease.split(' ');
      return { number, expiresAt: Number(expiresAt), load: Number(load) };
    }),
  };
  if (roster) {
    const [counter, secret, members, catalog] = roster;
    reading.roster = {
      counter: Number(counter),
      members: byMember(members).map(([number, info]) => ({ number, info })),
      catalog: catalog.map(String).sort(),
      secret: `${secret}`,
    };
  }
  return reading;
}
