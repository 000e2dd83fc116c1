// Changes what is beside records' bodies, without opening them: each is claimed, and given back.

import type { CommitOperation, RecordAddress } from '#core';
import { bareRelease, type Claimed, type Claimer, claimOnce } from './claim.js';

/** A body may take 16 MiB, so it starts with few. */
const FIRST_WIDTH = 16;
const WIDTH_MAX = 1_000;
const CLAIMED_BYTES_TARGET = 16 * 1024 * 1024;

type Changes = Pick<Partial<CommitOperation>, 'body' | 'entries' | 'deaths'>;

export class Rewriter {
  readonly #silo: Claimer;
  readonly #isOpenHere: (record: RecordAddress) => boolean;
  #width = FIRST_WIDTH;

  /** A claim would take a record from this silo's own activation, so those are passed over. */
  constructor(silo: Claimer, isOpenHere: (record: RecordAddress) => boolean) {
    this.#silo = silo;
    this.#isOpenHere = isOpenHere;
  }

  /** Resolves to whether it got them all. `changesFor` must not throw. */
  async rewrite(
    records: RecordAddress[],
    changesFor: (record: RecordAddress, claimed: Claimed) => Changes | Promise<Changes>,
  ): Promise<boolean> {
    let [hasAll, largestBytes] = [true, 1];
    const rewriteOne = async (record: RecordAddress): Promise<boolean> => {
      const claimed = this.#isOpenHere(record)
        ? { hint: undefined }
        : await claimOnce(this.#silo, record);
      if (!('token' in claimed)) return false;
      largestBytes = Math.max(largestBytes, claimed.body?.length ?? 0);
      const changes = await changesFor(record, claimed);
      const release = bareRelease(
        record,
        { ...claimed, deaths: changes.deaths ?? claimed.deaths },
        changes,
      );
      return (await this.#silo.commits.apply(release)) === 'done';
    };
    for (let at = 0; at < records.length; ) {
      const some = records.slice(at, at + this.#width);
      if ((await Promise.all(some.map(rewriteOne))).includes(false)) hasAll = false;
      this.#width = Math.min(
        4 * this.#width,
        WIDTH_MAX,
        Math.ceil(CLAIMED_BYTES_TARGET / largestBytes),
      );
      at += some.length;
    }
    return hasAll;
  }
}
