// The key layout, as in docs/stored-format.md. The cluster's name is escaped and ids come after
// the hash tag, so users' text can neither change a key's slot nor make it another key.

import { PARTITION_COUNT, type RecordAddress } from '#core';

/** A shard is the keys under one hash tag: a partition, or membership. */
export const MEMBERSHIP_SHARD = PARTITION_COUNT;

/** Each shard's tag and slot. The tags are of one length, and spread the partitions evenly. */
const SHARDS: [tag: string, slot: number][] = [
  ['04s', 512],
  ['15s', 1537],
  ['26s', 2562],
  ['37s', 3587],
  ['40s', 4612],
  ['51s', 5637],
  ['62s', 6662],
  ['73s', 7687],
  ['83r', 8727],
  ['92r', 9750],
  ['aoo', 10758],
  ['b1h', 11777],
  ['c00', 12797],
  ['d7h', 13831],
  ['eko', 14850],
  ['fy5', 15868],
  ['all', 3894],
];

export const SHARD_SLOTS = SHARDS.map(([, slot]) => slot);

export class Keys {
  /** Matches every record of the cluster. */
  readonly recordPattern: string;
  /** Where the hash tag starts. All keys are alike before it. */
  readonly tagAt: number;
  readonly #bases: string[];
  readonly #recordPrefixes: Buffer[];

  constructor(cluster: string) {
    const name = encodeURIComponent(cluster.toWellFormed()).replaceAll('*', '%2A');
    this.recordPattern = `windrow:${name}:{???}r:*`;
    this.#bases = SHARDS.map(([tag]) => `windrow:${name}:{${tag}}`);
    this.tagAt = this.base(0).indexOf('{') + 1;
    this.#recordPrefixes = this.#bases.map((base) => Buffer.from(`${base}r:`));
  }

  /** What a shard's keys start with. No key has exactly this name. */
  base(shard: number): string {
    return this.#bases[shard] as string;
  }

  recordPrefix(partition: number): Buffer {
    return this.#recordPrefixes[partition] as Buffer;
  }

  rows({ id, partition }: RecordAddress): string {
    return `${this.base(partition)}w:${id}`;
  }

  entries(partition: number): string {
    return `${this.base(partition)}entries`;
  }

  addressOf(recordKey: string): RecordAddress {
    const partition = this.#bases.findIndex((base) => recordKey.startsWith(base));
    return { id: recordKey.slice(this.recordPrefix(partition).length), partition };
  }
}
