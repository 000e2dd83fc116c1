// What a follower asks of a grain, and what it is sent.

export interface FollowStart {
  /** Default: before the first entry that is kept. */
  after?: number | 'end' | undefined;
  /** The log that `after` is a position of, if that is known. */
  log?: string | undefined;
}

/** Packed, it is one push. Each starts where the last one ended. */
export type LogPage = [
  /** Names one life of the log. Empty until its first entry. */
  log: string,
  from: number,
  values: Uint8Array[],
  /** Of the log, as far as it is durable. */
  first: number,
  length: number,
];
