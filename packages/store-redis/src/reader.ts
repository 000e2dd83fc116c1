// Gathers the reads of one tick into few calls of read.lua.

import type { RecordAddress, Witness } from '#core';
import { BlobWriter } from './blob.js';
import type { Keys } from './keys.js';
import { carrierOf, type Topology } from './topology.js';

/** Members of a sorted set, between two strings of bytes, as ZRANGEBYLEX takes them. */
export interface MemberRange {
  partition: number;
  key: string;
  low: string;
  high: string;
  /** For entries: each of these stands before the bounds, which then have no brackets. */
  prefixes?: string[];
  /** For rows: as in `RowQuery`. */
  bytesMax?: number | undefined;
}

export type RecordReply = [record: Buffer | null, largeBody?: Buffer];

interface Gathering {
  blob: BlobWriter;
  count: number;
  confirm: boolean;
  last: { kind: number; range: MemberRange; limit: number } | undefined;
  answers: Promise<unknown[]>;
}

const KIND = {
  asLast: 0,
  record: 1,
  range: 2,
  reverseRange: 3,
  count: 4,
  outline: 5,
  entries: 6,
  reverseEntries: 7,
} as const;
const REQUESTS_PER_CALL_MAX = 1024;

export class Reader {
  readonly #topology: Topology;
  readonly #keys: Keys;
  readonly #witness: Witness;
  /** By shard. */
  readonly #gatherings = new Map<number, Gathering>();

  constructor(topology: Topology, keys: Keys, witness: Witness) {
    this.#topology = topology;
    this.#keys = keys;
    this.#witness = witness;
  }

  /** Shows nothing that a failover could undo. */
  record(address: RecordAddress): Promise<RecordReply> {
    return this.#ask(KIND.record, this.#wholeOf(address), 0, true);
  }

  /** As `record`, but with only the length of a large body. */
  outline(address: RecordAddress): Promise<[record: Buffer | null, largeBodyBytes?: number]> {
    return this.#ask(KIND.outline, this.#wholeOf(address), 0, true);
  }

  /** Shows nothing that a failover could undo. */
  rows(range: MemberRange, limit: number, descending: boolean): Promise<Buffer[]> {
    return this.#ask(descending ? KIND.reverseRange : KIND.range, range, limit, true);
  }

  /** Up to `limit` for each prefix that has any, with its place in the list. */
  entries(range: MemberRange, limit: number, descending: boolean): Promise<[number, Buffer[]][]> {
    return this.#ask(descending ? KIND.reverseEntries : KIND.entries, range, limit, false);
  }

  count(range: MemberRange): Promise<number> {
    return this.#ask(KIND.count, range, 0, false);
  }

  #wholeOf({ id, partition }: RecordAddress): MemberRange {
    return { partition, key: `${this.#keys.base(partition)}r:${id}`, low: '', high: '' };
  }

  #ask<Answer>(kind: number, range: MemberRange, limit: number, confirm: boolean): Promise<Answer> {
    const shard = carrierOf(this.#topology, range.partition);
    let gathering = this.#gatherings.get(shard);
    if (!gathering || gathering.count === REQUESTS_PER_CALL_MAX) gathering = this.#gather(shard);
    const { blob, last } = gathering;
    const { key, low, high, prefixes, bytesMax } = range;
    // A page asks the same of every partition.
    const isAsLast =
      last?.kind === kind &&
      last.limit === limit &&
      last.range.low === low &&
      last.range.high === high &&
      last.range.bytesMax === bytesMax &&
      last.range.prefixes === prefixes;
    blob.byte(isAsLast ? KIND.asLast : kind).field(2, key.slice(this.#keys.tagAt));
    if (!isAsLast) {
      blob.keyField(low).keyField(high);
      blob.field(1, `${Math.min(Math.max(limit, 0), Number.MAX_SAFE_INTEGER)}`);
      blob.uint32(Math.min(bytesMax ?? 0, 2 ** 32 - 1));
      if (prefixes) blob.uint32(prefixes.length);
      for (const prefix of prefixes ?? []) blob.keyField(prefix);
      gathering.last = { kind, range, limit };
    }
    gathering.confirm ||= confirm;
    const place = gathering.count++;
    return gathering.answers.then((answers) => answers[place] as Answer);
  }

  #gather(shard: number): Gathering {
    const send = async (): Promise<unknown[]> => {
      if (this.#gatherings.get(shard) === gathering) this.#gatherings.delete(shard);
      const { reply: answers, life } = await this.#topology.run<unknown[]>('data', shard, {
        script: 'read',
        base: this.#keys.base(shard),
        arguments: (replicated, life) => [gathering.blob.finish(), replicated ? '1' : '0', life],
        confirm: gathering.confirm,
      });
      const [epoch, count] = answers.pop() as (Buffer | null)[];
      // What no replica has confirmed can be lost in a sound failover.
      if (gathering.confirm) this.#witness.note(`${epoch}`, [shard, life, Number(count)]);
      return answers;
    };
    const gathering: Gathering = {
      blob: new BlobWriter(512),
      count: 0,
      confirm: false,
      last: undefined,
      answers: new Promise((resolve) => process.nextTick(resolve)).then(send),
    };
    this.#gatherings.set(shard, gathering);
    return gathering;
  }
}
