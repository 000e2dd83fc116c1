// The Store on PostgreSQL. A batch is one statement and one transaction.

import type * as Port from '#core';
import { boundAfter, partitionOf, splitPosition, toByteString } from '#core';
import { contentOf, EncodedBatch, type SqlOperation } from './batch.js';
import { bigints, byteas, indexEnd, indexStart, ints, keyOf, textOf, whole } from './columns.js';
import { type Connections, POOL_SIZES } from './connections.js';
import { PostgresMembership } from './membership.js';
import type { Routines } from './routines.js';
import { RowReader } from './row-reader.js';

export class PostgresStore implements Port.Store {
  readonly membership: PostgresMembership;
  readonly witness: Port.Witness;
  readonly takesConditionalCommits = true;
  /** A quarter of it bounds a value, which is read back in hex, as one string. */
  readonly batchBytesMax = 512 * 1024 * 1024;
  /** A statement costs as much as fifty operations. One connection is left for sweeps. */
  readonly batching = { operationsTarget: 128, inFlightMax: POOL_SIZES.write - 1 };
  readonly #connections: Connections;
  readonly #routines: Routines;
  readonly #rows: RowReader;

  constructor(connections: Connections, routines: Routines) {
    this.membership = new PostgresMembership(routines);
    this.witness = routines.witness;
    this.#connections = connections;
    this.#routines = routines;
    this.#rows = new RowReader(routines);
  }

  apply({ writer, round, operations }: Port.Batch): Promise<Port.Outcome[]> {
    return this.#apply(writer, round, operations);
  }

  async readRecords(records: Port.RecordAddress[]): Promise<(Port.StoredRecord | undefined)[]> {
    const ids = byteas(records.map(({ id }) => toByteString(id)));
    const found = records.map((): Port.StoredRecord | undefined => undefined);
    for (const line of await this.#routines.read('read_records', [ids])) {
      const [place, state, epoch = '', number, deaths, entries = '', body] = line.split(' ');
      const owner = state === 'released' ? undefined : { epoch, number: Number(number) };
      found[Number(place) - 1] = { owner, ...contentOf(deaths, entries, body) };
    }
    return found;
  }

  async readDue({ partitions, until, after, limit }: Port.DueQuery): Promise<Port.DueEntry[]> {
    const lines = await this.#routines.read('read_due', [
      ints([...new Set(partitions)]),
      whole(until),
      whole(after?.at ?? -Infinity),
      Buffer.from(after?.id ?? ''),
      whole(limit),
    ]);
    return lines.map((line) => {
      const [at, id = ''] = line.split(' ');
      return { ...addressOf(textOf(id)), at: Number(at) };
    });
  }

  readRows({ id }: Port.RecordAddress, query: Port.RowQuery): Promise<Port.Row[]> {
    return this.#rows.read(id, query);
  }

  async getRows({ id }: Port.RecordAddress, keys: string[]): Promise<(Uint8Array | undefined)[]> {
    const pages = await Promise.all(
      keys.map((key) => this.#rows.read(id, { from: key, to: boundAfter(key), limit: 1 })),
    );
    return pages.map(([row]) => row?.[1]);
  }

  async readIndex(query: Port.IndexQuery): Promise<Port.IndexHit[]> {
    const { from = '', to, descending = false, limit } = query;
    const names = [...new Set(query.names)];
    const starts = names.map(indexStart);
    const lines = await this.#routines.read('read_index', [
      ints(starts.map((start) => start.length)),
      byteas(starts.map((start) => start + from)),
      byteas(to === undefined ? names.map(indexEnd) : starts.map((start) => start + to)),
      descending,
      whole(limit),
    ]);
    return lines.map((line) => {
      const [place, position = ''] = line.split(' ');
      const { key, id } = splitPosition(keyOf(position));
      return { ...addressOf(id), name: names[Number(place) - 1] as string, key };
    });
  }

  async countIndex(names: string[]): Promise<number[]> {
    const counts = await this.#routines.read('count_index', [byteas(names.map(indexStart))]);
    return names.map((_, at) => Number(counts[at] ?? 0));
  }

  /** The cursor is the least key that is left, in hex. */
  async scan(cursor: string | undefined, limit: number): Promise<Port.RecordPage> {
    const start = Buffer.from(cursor ?? '', 'hex');
    const lines = await this.#routines.read('scan', [start, whole(limit)]);
    const records = lines.map((line): Port.ScannedRecord => {
      const [, id = '', bodyBytes, hasRows, wakeAt] = line.split(' ');
      return {
        ...addressOf(textOf(id)),
        wakeAt: wakeAt === undefined ? undefined : Number(wakeAt),
        bodyBytes: Number(bodyBytes),
        mayHaveRows: hasRows === 't',
      };
    });
    const lastKey = lines[limit - 1]?.split(' ')[0];
    return { records, cursor: lastKey === undefined ? undefined : `${lastKey}00` };
  }

  async sweep(
    writer: Port.Writer,
    cursor: string | undefined,
    limit: number,
  ): Promise<string | undefined> {
    const page = await this.scan(cursor, limit);
    const empty = page.records.filter(({ bodyBytes }) => bodyBytes === 0);
    const sweeps = empty.map((record): SqlOperation => ({ ...record, kind: 'sweep' }));
    await this.#apply(writer, null, sweeps);
    return page.cursor;
  }

  async memoryPressure(): Promise<number> {
    return 0;
  }

  onReconnect(listener: () => void): void {
    this.#connections.reconnectListeners.add(listener);
  }

  async close(): Promise<void> {
    this.#connections.close();
  }

  async #apply(
    writer: Port.Writer,
    round: number | null,
    operations: SqlOperation[],
  ): Promise<Port.Outcome[]> {
    if (operations.length === 0) return [];
    const { epoch, number, counter, live } = writer;
    const seen = this.#routines.seenIn(epoch);
    const batch = new EncodedBatch(operations);
    const [refusal, sighting, verdicts, claims = null] = await this.#routines.write(
      'write',
      'apply',
      [
        ...[epoch, number, counter, bigints(live), round, JSON.stringify(seen)],
        ...batch.arguments(),
      ],
    );
    if (refusal) return operations.map(() => refusal as 'epochOver' | 'unknown');
    this.#routines.note(epoch, sighting, seen);
    const outcomes = batch.outcomes(verdicts as string, claims);
    if (!outcomes.includes('unknown')) return outcomes;
    const leftOut = operations.filter((_, at) => outcomes[at] === 'unknown');
    const rest = (await this.#apply(writer, round, leftOut)).reverse();
    return outcomes.map((it) => (it === 'unknown' ? (rest.pop() as Port.Outcome) : it));
  }
}

function addressOf(id: string): Port.RecordAddress {
  return { id, partition: partitionOf(id) };
}
