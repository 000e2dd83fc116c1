// Calls membership.lua. Where there are replicas, every answer waits for them: a lease, a member's
// number or an eviction that a failover could undo would let two silos own one grain.

import { setTimeout as delay } from 'node:timers/promises';
import {
  ALL_PARTITIONS,
  checkStoredFormat,
  EarlierSilosError,
  FORMAT_VERSION,
  type Incarnation,
  ignore,
  type JoinRequest,
  type MembershipReading,
  type MembershipStore,
  type RosterStamp,
  type Sighting,
  type Witness,
} from '#core';
import type { ScriptAnswer } from './connection.js';
import { type Keys, MEMBERSHIP_SHARD } from './keys.js';
import type { Topology } from './topology.js';

type ReadingReply = [
  now: number,
  epoch: Buffer,
  version: Buffer,
  leases: Buffer[],
  writeCount: Buffer,
  roster?: [counter: Buffer, secret: Buffer, members: Buffer[], catalog: Buffer[]],
];

type JoinReply = [
  format: Buffer,
  waitMs: number | undefined,
  number: Buffer,
  reading: ReadingReply,
];

type Fields = Record<string, string | string[] | number | undefined>;

const CHECK_PERIOD_MS = 1000;
const JOIN_RETRY_MAX_MS = 250;

export class RedisMembership implements MembershipStore {
  readonly #topology: Topology;
  readonly #keys: Keys;
  readonly #witness: Witness;
  #checkAt = 0;

  constructor(topology: Topology, keys: Keys, witness: Witness) {
    this.#topology = topology;
    this.#keys = keys;
    this.#witness = witness;
  }

  async checkFormat(): Promise<void> {
    const { reply: format } = await this.#call<Buffer | null>('format', {});
    checkStoredFormat(format ? Number(format) : undefined);
  }

  async join(request: JoinRequest): Promise<{ number: number; reading: MembershipReading }> {
    const { nonce, info, leaseMs, names, proposal } = request;
    const { reply, life } = await this.#call<JoinReply>('join', {
      ...proposal,
      nonce,
      info,
      leaseMs,
      names,
      format: FORMAT_VERSION,
    });
    const [format, waitMs, number, readingReply] = reply;
    checkStoredFormat(Number(format));
    if (waitMs === undefined) throw new EarlierSilosError();
    if (waitMs > 0)
      return delay(Math.min(waitMs, JOIN_RETRY_MAX_MS)).then(() => this.join(request));
    this.#witness.begin(`${readingReply[1]}`);
    const reading = this.#readingOf({ reply: readingReply, life });
    if (this.#topology.isSharded) await this.#readyPartitions(reading);
    return { number: Number(number), reading };
  }

  async renew(
    { epoch, number }: Incarnation,
    leaseMs: number,
    load: number,
    known: RosterStamp,
  ): Promise<MembershipReading> {
    if (this.#topology.isSharded) this.#checkPartitions(epoch);
    const seen = this.#witness.sightingsOf(epoch, MEMBERSHIP_SHARD);
    const fields = { epoch, number, leaseMs, load, seen: listOf(seen), ...stampFields(known) };
    return this.#readingOf(await this.#call('renew', fields), seen);
  }

  async describe({ epoch, number }: Incarnation, info: string): Promise<void> {
    await this.#call('describe', { epoch, number, info });
  }

  async evict({ epoch, number }: Incarnation): Promise<boolean> {
    return (await this.#call('evict', { epoch, number })).reply === 1;
  }

  async leave({ epoch, number }: Incarnation): Promise<void> {
    await this.#call('leave', { epoch, number });
  }

  async forget({ epoch, number }: Incarnation, names: string[]): Promise<void> {
    await this.#call('forget', { epoch, number, names });
  }

  async read(known?: RosterStamp): Promise<MembershipReading> {
    return this.#readingOf(await this.#call('read', stampFields(known)));
  }

  /** Some partition has lost what it had. Does nothing if this epoch has ended already. */
  async endEpoch(epoch: string): Promise<void> {
    await this.#call('endEpoch', { epoch });
  }

  #readingOf({ reply, life }: ScriptAnswer<ReadingReply>, checked?: Sighting[]): MembershipReading {
    const reading = decodeReading(reply);
    this.#witness.note(reading.epoch, [MEMBERSHIP_SHARD, life, Number(reply[4])], checked);
    return reading;
  }

  /** A partition can go back alone while no batch goes to it. No renewal waits for this check. */
  #checkPartitions(epoch: string): void {
    if (performance.now() < this.#checkAt) return;
    this.#checkAt = performance.now() + CHECK_PERIOD_MS;
    const check = async (partition: number): Promise<void> => {
      const seen = this.#witness.sightingsOf(epoch, partition);
      if (seen.length === 0) return;
      const { reply: isWhole } = await this.#topology.run('data', partition, {
        script: 'check',
        base: this.#keys.base(partition),
        arguments: () => [epoch, ...listOf(seen)],
        confirm: true,
      });
      if (!isWhole) await this.endEpoch(epoch);
    };
    for (const partition of ALL_PARTITIONS) check(partition).catch(ignore);
  }

  #call<Reply>(action: string, fields: Fields): Promise<ScriptAnswer<Reply>> {
    return this.#topology.run('membership', MEMBERSHIP_SHARD, {
      script: 'membership',
      base: this.#keys.base(MEMBERSHIP_SHARD),
      arguments: (replicated, life) => [
        JSON.stringify({ action, replicated, life, ...fields }, asText),
      ],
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

/** As `admits` in prelude.lua takes them. */
function listOf(seen: Sighting[]): string[] {
  return seen.flatMap(([, life, count]) => [life, `${count}`]);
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

function decodeReading([now, epoch, version, leases, , roster]: ReadingReply): MembershipReading {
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
