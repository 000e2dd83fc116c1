// Shorthand for tests of the Store port.

import { pino } from 'pino';
import type * as Port from '#core';
import { AFTER_KEYS, countKey, partitionOf } from '#core';
import { openPostgresStore } from '#store-postgres';
import { openRedisStore, type RedisStoreOptions, type RedisTarget } from '#store-redis';

type CommitParts = Partial<Omit<Port.CommitOperation, 'body'>> & { body?: string | Uint8Array };

export const ALL_PARTITIONS = [...Array(16).keys()];
export const ALL_ROWS: Port.RowQuery = { from: '', to: AFTER_KEYS, limit: 1_000_000 };

const DEFAULTS: RedisStoreOptions = {
  cluster: 'test',
  allowVolatileStore: false,
  checkDurability: true,
  log: pino({ level: 'silent' }),
};

export function openRedis(
  target: RedisTarget,
  options: Partial<RedisStoreOptions> = {},
): Promise<Port.Store> {
  return openRedisStore(target, { ...DEFAULTS, ...options });
}

/** On Redis or PostgreSQL, as the target says. */
export function openRemote(
  target: RedisTarget,
  options: Partial<RedisStoreOptions> = {},
): Promise<Port.Store> {
  const isPostgres = /^postgres/.test(target?.url ?? target);
  return (isPostgres ? openPostgresStore : openRedisStore)(target, { ...DEFAULTS, ...options });
}

export function bytes(text: string): Uint8Array {
  return new TextEncoder().encode(text);
}

export function textOf(value: Uint8Array | undefined): string | undefined {
  return value && new TextDecoder().decode(value);
}

export function at(id: string): Port.RecordAddress {
  return { id, partition: partitionOf(id) };
}

export function rows(values: Record<string, string>): Port.Row[] {
  return Object.entries(values).map(([key, value]) => [key, bytes(value)]);
}

export function claim(id: string, token = 1): Port.ClaimOperation {
  return { kind: 'claim', ...at(id), token };
}

export function commit(id: string, number: number, parts: CommitParts = {}): Port.CommitOperation {
  return {
    kind: 'commit',
    ...at(id),
    token: 1,
    number,
    create: false,
    wakeAt: undefined,
    entries: undefined,
    isConditional: false,
    deleteRows: undefined,
    putRows: undefined,
    newRows: undefined,
    deleteRanges: undefined,
    deaths: undefined,
    release: false,
    ...parts,
    body: typeof parts.body === 'string' ? bytes(parts.body) : parts.body,
  };
}

export function create(id: string, parts: CommitParts = {}): Port.CommitOperation {
  return commit(id, 1, { create: true, body: 'made', ...parts });
}

export function defer(id: string, from: number, to: number): Port.DeferOperation {
  return { kind: 'defer', ...at(id), from, to };
}

export function entry(name: string, count: number): Port.IndexEntry {
  return { name, key: countKey(count) };
}

export function purge(id: string, name: string, score: number): Port.PurgeOperation {
  return { kind: 'purge', ...at(id), entry: entry(name, score) };
}

export function granted(number: number, body?: string, deaths = 0): Port.Outcome {
  return {
    claimed: true,
    number,
    deaths,
    entries: [],
    body: body === undefined ? undefined : bytes(body),
  };
}

export function joinRequest(
  nonce: string,
  parts: Partial<Port.JoinRequest> = {},
): Port.JoinRequest {
  const proposal = { epoch: `epoch${nonce}`, secret: `secret of ${nonce}` };
  return { nonce, info: `about ${nonce}`, leaseMs: 600_000, names: [], proposal, ...parts };
}

/** A member that knows of membership only what it saw when it joined. */
export class TestWriter {
  readonly store: Port.Store;
  writer: Port.Writer;
  round = 0;

  private constructor(store: Port.Store, writer: Port.Writer) {
    this.store = store;
    this.writer = writer;
  }

  static async join(
    store: Port.Store,
    nonce: string,
    parts?: Partial<Port.JoinRequest>,
  ): Promise<TestWriter> {
    const { number, reading } = await store.membership.join(joinRequest(nonce, parts));
    const live = reading.leases.map((lease) => lease.number);
    return new TestWriter(store, { epoch: reading.epoch, number, counter: number, live });
  }

  get incarnation(): Port.Incarnation {
    return { epoch: this.writer.epoch, number: this.writer.number };
  }

  /** From now on, this writer takes every other member up to `counter` for dead. */
  outlive(counter: number): this {
    this.writer = { ...this.writer, counter, live: [this.writer.number] };
    return this;
  }

  /** A second operation on a record starts another batch, which waits for the one before. */
  async apply(...given: (Port.Operation | Port.Operation[])[]): Promise<Port.Outcome[]> {
    const [{ writer, round }, operations, ids] = [this, given.flat(), new Set<string>()];
    const repeatAt = operations.findIndex(({ id }, at) => ids.add(id).size === at);
    const rest = repeatAt < 0 ? [] : operations.splice(repeatAt);
    const outcomes = await this.store.apply({ writer, round, operations });
    return rest.length === 0 ? outcomes : [...outcomes, ...(await this.apply(rest))];
  }

  async sweepAll(limit = 100): Promise<void> {
    let cursor: string | undefined;
    do cursor = await this.store.sweep(this.writer, cursor, limit);
    while (cursor !== undefined);
  }
}

/** Everything that a store shows of these records and indexes. */
export async function contentsOf(store: Port.Store, ids: string[], names: string[] = []) {
  const [records, allRows, due, index, counts] = await Promise.all([
    store.readRecords(ids.map(at)),
    Promise.all(ids.map((id) => store.readRows(at(id), ALL_ROWS))),
    store.readDue({ partitions: ALL_PARTITIONS, until: Number.MAX_SAFE_INTEGER, limit: 1000 }),
    store.readIndex({ names, limit: 1000 }),
    store.countIndex(names),
  ]);
  return { records, rows: allRows, due, index, counts };
}
