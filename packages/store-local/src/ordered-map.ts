// What the local store needs of its backing: one cluster's keys, in order, with no waiting.

/** A key is a byte string: each character is below 256. A stored value is never mutated. */
export interface OrderedMap {
  get<Value>(key: string): Value | undefined;
  set(key: string, value: unknown): void;
  delete(key: string): void;
  /** Up to `limit` entries from `low`, inclusive, to `high`, exclusive, and none after `isLast`. */
  range<Value>(
    low: string,
    high: string,
    limit: number,
    descending?: boolean,
    isLast?: (value: Value) => boolean,
  ): [string, Value][];
}

/** The most that the store reads at once for its own ends, but for the value that passes it. */
export const PAGE_BYTES_MAX: number = 4 * 1024 * 1024;

/** Makes an `isLast` that ends a range once it has this many bytes. */
export function untilBytes(bytesMax: number): (bytes: Uint8Array | null) => boolean {
  let sizeBytes = 0;
  return (bytes) => {
    sizeBytes += bytes?.length ?? 0;
    return sizeBytes >= bytesMax;
  };
}

export interface Backing {
  readonly map: OrderedMap;
  /** The store's clock. */
  now(): number;
  /** Runs `work` on everything that has been committed, by any process. */
  read<Result>(work: () => Result): Result;
  /** Runs `work` alone, and returns once its writes are durable. */
  write<Result>(work: () => Result): Result;
  close(): Promise<void>;
}

/** Not `slice`, which on a Buffer gives a view. */
export function copyBytes(bytes: Uint8Array): Uint8Array {
  return new Uint8Array(bytes);
}
