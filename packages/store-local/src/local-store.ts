// The Store over a synchronous ordered map. Each call takes effect before it returns its promise.

import type {
  Batch,
  DueEntry,
  DueQuery,
  IndexHit,
  IndexQuery,
  MembershipStore,
  Outcome,
  RecordAddress,
  RecordPage,
  Row,
  RowQuery,
  Store,
  StoredRecord,
  Writer,
} from '#core';
import {
  AFTER_KEYS,
  AFTER_TEXT,
  boundAfter,
  ClosedError,
  checkStoredFormat,
  fromByteString,
  Witness,
} from '#core';
import { FORMAT_KEY, RECORD_PREFIX, recordKey, rowPrefix, sizeKey } from './keys.js';
import { epochIn, LocalMembership } from './membership.js';
import { applyBatch, hasDeadOwner } from './operations.js';
import {
  type Backing,
  copyBytes,
  type OrderedMap,
  PAGE_BYTES_MAX,
  untilBytes,
} from './ordered-map.js';
import { readDuePage, readIndexPage } from './pages.js';
import { contentOf, type RecordEntry, replaceRecord } from './records.js';

export class LocalStore implements Store {
  readonly membership: MembershipStore;
  readonly takesConditionalCommits = true;
  /** It stays empty: a write is flushed before it is shown, and replaced files are refused. */
  readonly witness = new Witness();
  readonly #backing: Backing;
  readonly #map: OrderedMap;

  constructor(backing: Backing) {
    checkStoredFormat(backing.read(() => backing.map.get<number>(FORMAT_KEY)));
    this.#backing = refuseOnceClosed(backing);
    this.#map = backing.map;
    this.membership = new LocalMembership(this.#backing);
  }

  async apply(batch: Batch): Promise<Outcome[]> {
    return this.#backing.write(() => applyBatch(this.#map, batch));
  }

  async readRecords(records: RecordAddress[]): Promise<(StoredRecord | undefined)[]> {
    return this.#backing.read(() =>
      records.map(({ id }) => {
        const record = this.#map.get<RecordEntry>(recordKey(id));
        if (!record) return undefined;
        const { state, epoch, owner } = record;
        return {
          owner: state === 'released' ? undefined : { epoch, number: owner },
          ...contentOf(record),
        };
      }),
    );
  }

  async readDue(query: DueQuery): Promise<DueEntry[]> {
    return this.#backing.read(() => readDuePage(this.#map, query));
  }

  async readRows({ id }: RecordAddress, query: RowQuery): Promise<Row[]> {
    const { from, to, limit, descending, bytesMax = Infinity } = query;
    const prefix = rowPrefix(id);
    return this.#backing.read(() =>
      this.#map
        .range<Uint8Array>(prefix + from, prefix + to, limit, descending, untilBytes(bytesMax))
        .map(([key, value]): Row => [key.slice(prefix.length), copyBytes(value)]),
    );
  }

  async getRows({ id }: RecordAddress, keys: string[]): Promise<(Uint8Array | undefined)[]> {
    const prefix = rowPrefix(id);
    return this.#backing.read(() =>
      keys.map((key) => {
        const value = this.#map.get<Uint8Array>(prefix + key);
        return value && copyBytes(value);
      }),
    );
  }

  async readIndex(query: IndexQuery): Promise<IndexHit[]> {
    return this.#backing.read(() => readIndexPage(this.#map, query));
  }

  async countIndex(names: string[]): Promise<number[]> {
    return this.#backing.read(() => names.map((name) => this.#map.get(sizeKey(name)) ?? 0));
  }

  async scan(cursor: string | undefined, limit: number): Promise<RecordPage> {
    return this.#backing.read(() => {
      const [page, next] = recordsFrom(this.#map, cursor, limit);
      const records = page.map(([id, { partition, wakeAt, body }]) => {
        const prefix = rowPrefix(id);
        const mayHaveRows = this.#map.range(prefix, prefix + AFTER_KEYS, 1).length > 0;
        const bodyBytes = body?.length ?? 0;
        return { id, partition, wakeAt: wakeAt ?? undefined, bodyBytes, mayHaveRows };
      });
      return { records, cursor: next };
    });
  }

  async sweep(
    writer: Writer,
    cursor: string | undefined,
    limit: number,
  ): Promise<string | undefined> {
    const map = this.#map;
    return this.#backing.write(() => {
      // To a writer of a past epoch, every living owner looks dead.
      if (epochIn(map) !== writer.epoch) return undefined;
      const [page, next] = recordsFrom(map, cursor, limit);
      for (const [id, record] of page) {
        if (record.body || !hasDeadOwner(record, writer)) continue;
        replaceRecord(map, { id, partition: record.partition }, record, undefined);
      }
      return next;
    });
  }

  async memoryPressure(): Promise<number> {
    return 0;
  }

  onReconnect(): void {
    // There is no connection to lose.
  }

  close(): Promise<void> {
    return this.#backing.close();
  }
}

function recordsFrom(
  map: OrderedMap,
  cursor: string | undefined,
  limit: number,
): [page: [id: string, record: RecordEntry][], cursor: string | undefined] {
  const isFull = untilBytes(PAGE_BYTES_MAX);
  const [low, high] = [cursor ?? RECORD_PREFIX, RECORD_PREFIX + AFTER_TEXT];
  const page = map.range<RecordEntry>(low, high, limit, false, ({ body }) => isFull(body));
  const last = page.length === limit || isFull(null) ? page.at(-1) : undefined;
  return [
    page.map(([key, record]) => [fromByteString(key.slice(RECORD_PREFIX.length)), record]),
    last && boundAfter(last[0]),
  ];
}

function refuseOnceClosed(backing: Backing): Backing {
  let closing: Promise<void> | undefined;
  const open = (): Backing => {
    if (closing) throw new ClosedError('The store is closed.');
    return backing;
  };
  return {
    map: backing.map,
    now: () => backing.now(),
    read: (work) => open().read(work),
    write: (work) => open().write(work),
    close: () => {
      closing ??= backing.close();
      return closing;
    },
  };
}
