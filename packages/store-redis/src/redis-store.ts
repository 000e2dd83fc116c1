// The Store on Redis. A batch is one script call, or one for each partition on Redis Cluster.

import type * as Port from '#core';
import { boundAfter, Witness } from '#core';
import {
  type ApplyReply,
  decodeOutcomes,
  encodeBatch,
  type ScriptOperation,
  type SweepOperation,
} from './batch.js';
import { EntryPages } from './entry-pages.js';
import { type Keys, MEMBERSHIP_SHARD } from './keys.js';
import { decodeRecord, decodeRow, rowBound } from './layout.js';
import { RedisMembership } from './membership.js';
import { Reader } from './reader.js';
import { UnconfirmedError } from './replicas.js';
import { memoryShare } from './server-info.js';
import type { Topology } from './topology.js';

export class RedisStore implements Port.Store {
  readonly membership: RedisMembership;
  readonly takesConditionalCommits: boolean;
  batchBytesMax = Infinity;
  readonly witness = new Witness();
  readonly #topology: Topology;
  readonly #keys: Keys;
  readonly #reader: Reader;
  readonly #pages: EntryPages;
  readonly #reconnectListeners: Set<() => void>;

  constructor(topology: Topology, keys: Keys, reconnectListeners: Set<() => void>) {
    this.membership = new RedisMembership(topology, keys, this.witness);
    this.takesConditionalCommits = !topology.isSharded;
    this.#topology = topology;
    this.#keys = keys;
    this.#reader = new Reader(topology, keys, this.witness);
    this.#pages = new EntryPages(this.#reader, keys);
    this.#reconnectListeners = reconnectListeners;
  }

  apply({ writer, round, operations }: Port.Batch): Promise<Port.Outcome[]> {
    return this.#apply(writer, round, operations);
  }

  readRecords(records: Port.RecordAddress[]): Promise<(Port.StoredRecord | undefined)[]> {
    return Promise.all(
      records.map(async (address) => {
        const [record, largeBody] = await this.#reader.record(address);
        if (!record) return undefined;
        const { released, owner, body, entries, deaths } = decodeRecord(record, largeBody);
        return { owner: released ? undefined : owner, body, entries, deaths };
      }),
    );
  }

  readDue(query: Port.DueQuery): Promise<Port.DueEntry[]> {
    return this.#pages.readDue(query);
  }

  async readRows(record: Port.RecordAddress, query: Port.RowQuery): Promise<Port.Row[]> {
    const { partition } = record;
    const key = this.#keys.rows(record);
    const range = {
      partition,
      key,
      low: `[${rowBound(query.from)}`,
      high: `(${rowBound(query.to)}`,
      bytesMax: query.bytesMax,
    };
    return (await this.#reader.rows(range, query.limit, query.descending === true)).map(decodeRow);
  }

  getRows(record: Port.RecordAddress, keys: string[]): Promise<(Uint8Array | undefined)[]> {
    return Promise.all(
      keys.map(async (key) => {
        const [row] = await this.readRows(record, { from: key, to: boundAfter(key), limit: 1 });
        return row?.[1];
      }),
    );
  }

  readIndex(query: Port.IndexQuery): Promise<Port.IndexHit[]> {
    return this.#pages.readIndex(query);
  }

  countIndex(names: string[]): Promise<number[]> {
    return Promise.all(names.map((name) => this.#pages.count(name)));
  }

  async scan(cursor: string | undefined, limit: number): Promise<Port.RecordPage> {
    const page = await this.#scanKeys(cursor, limit);
    const outlines = page.records.map(async (address): Promise<Port.ScannedRecord[]> => {
      const [record, largeBodyBytes] = await this.#reader.outline(address);
      if (!record) return [];
      const { wakeAt, mayHaveRows, body } = decodeRecord(record, undefined);
      return [{ ...address, wakeAt, mayHaveRows, bodyBytes: largeBodyBytes ?? body?.length ?? 0 }];
    });
    return { records: (await Promise.all(outlines)).flat(), cursor: page.cursor };
  }

  async sweep(
    writer: Port.Writer,
    cursor: string | undefined,
    limit: number,
  ): Promise<string | undefined> {
    const page = await this.#scanKeys(cursor, limit);
    const sweeps = page.records.map((record): SweepOperation => ({ kind: 'sweep', ...record }));
    await this.#apply(writer, undefined, sweeps);
    return page.cursor;
  }

  async memoryPressure(): Promise<number> {
    const infos = await Promise.all(
      this.#topology.primaries().map((connection) => connection.info('memory')),
    );
    return Math.max(0, ...infos.map(memoryShare));
  }

  onReconnect(listener: () => void): void {
    this.#reconnectListeners.add(listener);
  }

  async close(): Promise<void> {
    this.#reconnectListeners.clear();
    this.#topology.close();
  }

  /** The cursor is a server's place among the primaries, and its SCAN cursor. */
  async #scanKeys(
    cursor: string | undefined,
    limit: number,
  ): Promise<{ records: Port.RecordAddress[]; cursor: string | undefined }> {
    const [place = '0', scanCursor = '0'] = cursor?.split(':') ?? [];
    const primaries = this.#topology.primaries();
    const connection = primaries[Number(place)];
    if (!connection) return { records: [], cursor: undefined };
    const scan = [scanCursor, 'MATCH', this.#keys.recordPattern, 'COUNT', limit];
    const [next, keys] = await connection.command<[string, string[]]>('scan', ...scan);
    const records = [...new Set(keys)].map((key) => this.#keys.addressOf(key));
    if (next !== '0') return { records, cursor: `${place}:${next}` };
    const isLast = connection === primaries.at(-1);
    return { records, cursor: isLast ? undefined : `${Number(place) + 1}:0` };
  }

  async #apply(
    writer: Port.Writer,
    round: number | undefined,
    operations: ScriptOperation[],
  ): Promise<Port.Outcome[]> {
    if (operations.length === 0) return [];
    if (!this.#topology.isSharded) {
      return this.#applyTo(MEMBERSHIP_SHARD, writer, round, operations);
    }
    const groups = new Map<number, number[]>();
    for (const [place, { partition }] of operations.entries()) {
      const places = groups.get(partition);
      if (places) places.push(place);
      else groups.set(partition, [place]);
    }
    const outcomes = operations.map((): Port.Outcome => 'unknown');
    const calls = [...groups].map(async ([partition, places]) => {
      const group = places.map((place) => operations[place] as ScriptOperation);
      const results = await this.#applyTo(partition, writer, round, group);
      for (const [i, place] of places.entries()) outcomes[place] = results[i] as Port.Outcome;
    });
    // One partition's failure leaves only its own outcomes unknown.
    const settled = await Promise.allSettled(calls);
    if (settled.every(({ status }) => status === 'rejected')) await calls[0];
    return outcomes;
  }

  async #applyTo(
    shard: number,
    writer: Port.Writer,
    round: number | undefined,
    operations: ScriptOperation[],
  ): Promise<Port.Outcome[]> {
    const seen = this.witness.sightingsOf(writer.epoch, shard);
    const batch = encodeBatch(this.#keys, writer, round, seen, operations);
    try {
      const { reply, life } = await this.#topology.run<ApplyReply>('data', shard, {
        script: 'apply',
        base: this.#keys.base(shard),
        arguments: (_replicated, life) => [life, ...batch],
        confirm: true,
      });
      const outcomes = decodeOutcomes(reply, operations.length);
      if (typeof reply !== 'number') this.witness.note(writer.epoch, [shard, life, reply[0]], seen);
      else if (outcomes[0] === 'epochOver') await this.membership.endEpoch(writer.epoch);
      return outcomes;
    } catch (error) {
      if (error instanceof UnconfirmedError) return operations.map(() => 'unknown');
      throw error;
    }
  }
}
