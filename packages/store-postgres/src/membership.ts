// Calls membership.sql.

import { setTimeout as delay } from 'node:timers/promises';
import type {
  Incarnation,
  JoinRequest,
  MembershipReading,
  MembershipStore,
  RosterStamp,
  Sighting,
} from '#core';
import { hexOf, textOf } from './columns.js';
import type { Routines } from './routines.js';

type Joined = { number: number; reading: MembershipReading };

const JOIN_RETRY_MAX_MS = 250;

export class PostgresMembership implements MembershipStore {
  readonly #routines: Routines;

  constructor(routines: Routines) {
    this.#routines = routines;
  }

  async join(request: JoinRequest): Promise<Joined> {
    const { nonce, info, leaseMs, names, proposal } = request;
    const [sighting, reply] = await this.#write<Joined | { waitMs: number }>('join', {
      name: hexOf(this.#routines.clusterName),
      nonce: hexOf(nonce),
      info: hexOf(info),
      names: names.map(hexOf),
      leaseMs,
      epoch: proposal.epoch,
      secret: hexOf(proposal.secret),
    });
    if ('waitMs' in reply) {
      await delay(Math.min(reply.waitMs, JOIN_RETRY_MAX_MS));
      return this.join(request);
    }
    this.#routines.witness.begin(reply.reading.epoch);
    this.#routines.note(reply.reading.epoch, sighting);
    return { number: reply.number, reading: decoded(reply.reading) };
  }

  async renew(
    silo: Incarnation,
    leaseMs: number,
    load: number,
    known: RosterStamp,
  ): Promise<MembershipReading> {
    const seen = this.#routines.seenIn(silo.epoch);
    const fields = { leaseMs, load: `${load}`, known: stampOf(known) };
    return decoded(await this.#writeAs<MembershipReading>(silo, 'renew', fields, seen));
  }

  async describe(silo: Incarnation, info: string): Promise<void> {
    await this.#writeAs(silo, 'describe', { info: hexOf(info) });
  }

  evict(silo: Incarnation): Promise<boolean> {
    return this.#writeAs(silo, 'evict');
  }

  async leave(silo: Incarnation): Promise<void> {
    await this.#writeAs(silo, 'leave');
  }

  async forget(silo: Incarnation, names: string[]): Promise<void> {
    await this.#writeAs(silo, 'forget', { names: names.map(hexOf) });
  }

  async read(known?: RosterStamp): Promise<MembershipReading> {
    const request = JSON.stringify({ known: known && stampOf(known) });
    const [reading] = await this.#routines.read('read_membership', [request], 'membership');
    if (reading !== undefined) return decoded(JSON.parse(reading));
    const roster = { counter: 0, members: [], catalog: [], secret: '' };
    return { epoch: '', version: 0, now: Date.now(), leases: [], roster };
  }

  async #writeAs<Reply>(
    { epoch, number }: Incarnation,
    action: string,
    fields: object = {},
    seen: Sighting[] = [],
  ): Promise<Reply> {
    const [sighting, reply] = await this.#write<Reply>(action, { ...fields, epoch, number, seen });
    this.#routines.note(epoch, sighting, seen);
    return reply;
  }

  async #write<Reply>(action: string, request: object): Promise<[sighting: string, Reply]> {
    const values = [action, JSON.stringify(request)];
    const [sighting, reply] = await this.#routines.write('membership', 'write_membership', values);
    return [sighting as string, JSON.parse(reply as string)];
  }
}

function stampOf({ epoch, version }: RosterStamp): RosterStamp {
  return { epoch, version };
}

function decoded(reading: MembershipReading): MembershipReading {
  if (reading.roster === undefined) return reading;
  const { counter, members, catalog, secret } = reading.roster;
  const roster = {
    counter,
    members: members.map(({ number, info }) => ({ number, info: textOf(info) })),
    catalog: catalog.map(textOf).sort(),
    secret: textOf(secret),
  };
  return { ...reading, roster };
}
