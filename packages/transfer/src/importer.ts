// An import's place in its target: a member that hosts nothing, and that writes only what it has
// claimed. Its join puts UNFINISHED_IMPORT in the catalog, which keeps silos and clients out.

import { randomBytes } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import {
  backoffMs,
  type CommitOperation,
  ConflictError,
  type Incarnation,
  ignore,
  type MemberRecord,
  messageOf,
  type Operation,
  type Outcome,
  OverloadedError,
  partitionOf,
  type RecordAddress,
  type Store,
  StoreUnavailableError,
  UNFINISHED_IMPORT,
} from '#core';
import { emptyCommit } from '#runtime/stored';
import { type Reading, readMembers } from './members.js';

const LEASE_MS = 2_000;
const RENEW_PERIOD_MS = 250;
/** How long a store may be away, which allows for a failover. */
const PATIENCE_MS = 30_000;
const NO_ROSTER = { epoch: '', version: -1 };

export type Change = Partial<CommitOperation> & { id: string };

export function isImporter({ info }: MemberRecord): boolean {
  return JSON.parse(info).metadata?.import === true;
}

export class Importer {
  readonly self: Incarnation;
  readonly #store: Store;
  readonly #signal: AbortSignal | undefined;
  readonly #timer: NodeJS.Timeout;
  #renewal: Promise<void> | undefined;
  #round = 1;
  #token = 0;

  private constructor(store: Store, self: Incarnation, signal: AbortSignal | undefined) {
    this.#store = store;
    this.self = self;
    this.#signal = signal;
    this.#timer = setInterval(() => {
      this.#renewal ??= this.#renew()
        .then(ignore, ignore)
        .finally(() => {
          this.#renewal = undefined;
        });
    }, RENEW_PERIOD_MS);
  }

  static async join(store: Store, signal: AbortSignal | undefined): Promise<Importer> {
    return new Importer(store, await join(store, [UNFINISHED_IMPORT]), signal);
  }

  /** Throws unless it is still a member. */
  async confirm(): Promise<Reading> {
    const reading = await this.#patiently(() => this.#renew());
    this.#checkMember(reading);
    return reading;
  }

  /**
   * Claims, confirms, and then commits. An import that takes over evicts this one first, and then
   * deletes all that it finds. So it finds these claims, and no late commit can add to its records.
   */
  async write(changes: Change[]): Promise<void> {
    const token = ++this.#token;
    const addresses = changes.map(({ id }) => ({ id, partition: partitionOf(id) }));
    const claims = await this.#apply(addresses.map((it) => ({ kind: 'claim', ...it, token })));
    await this.confirm();
    const commits = claims.map((claim, at) => {
      if (typeof claim === 'string' || !claim.claimed) throw takenOver();
      return {
        ...emptyCommit(addresses[at] as RecordAddress, token, claim.number + 1),
        ...changes[at],
      };
    });
    const outcomes = await this.#apply(commits);
    // The repeat of a deletion is refused, so a deleter must look again in any case.
    const isLost = (outcome: Outcome, at: number): boolean =>
      outcome !== 'done' && changes[at]?.body?.length !== 0;
    if (outcomes.some(isLost)) throw takenOver();
  }

  /** Only a join adds names. */
  async addNames(names: readonly string[]): Promise<void> {
    await this.confirm();
    await this.#store.membership.leave(await join(this.#store, [...names]));
  }

  /** Its last act. A rival that has seen a renewal may rely on this being still to come. */
  async forget(names: string[]): Promise<void> {
    await this.#stopRenewing();
    await this.#patiently(() => this.#store.membership.forget(this.self, names));
    this.#checkMember(await this.#patiently(() => readMembers(this.#store)));
  }

  /** Never throws: a lease that is left behind soon lapses. */
  async leave(): Promise<void> {
    await this.#stopRenewing();
    await this.#store.membership.leave(this.self).catch(ignore);
  }

  #checkMember({ epoch, leases }: Reading): void {
    if (epoch !== this.self.epoch) throw lostWrites();
    if (!leases.some(({ number }) => number === this.self.number)) throw takenOver();
  }

  async #stopRenewing(): Promise<void> {
    clearInterval(this.#timer);
    await this.#renewal;
  }

  async #renew(): Promise<Reading> {
    return (await this.#store.membership.renew(this.self, LEASE_MS, 0, NO_ROSTER)) as Reading;
  }

  /** Sends each operation until its outcome is known. */
  async #apply(operations: Operation[]): Promise<Outcome[]> {
    const { number } = this.self;
    const writer = { ...this.self, counter: number, live: [number] };
    const outcomes: Outcome[] = operations.map(() => 'unknown');
    await this.#patiently(async () => {
      const places = [...outcomes.keys()].filter((at) => outcomes[at] === 'unknown');
      const rest = places.map((at) => operations[at] as Operation);
      const answers = await this.#store.apply({ writer, round: this.#round, operations: rest });
      for (const [nth, at] of places.entries()) outcomes[at] = answers[nth] as Outcome;
      if (answers.includes('unknown')) throw new Error('it did not confirm a write');
    });
    if (outcomes.includes('epochOver')) throw lostWrites();
    if (!outcomes.includes('full')) return outcomes;
    throw new OverloadedError('The target store is full. Give it more room, and run this again.');
  }

  async #patiently<Result>(attempt: () => Promise<Result>): Promise<Result> {
    const startedAt = performance.now();
    for (let failures = 1; ; failures++) {
      this.#signal?.throwIfAborted();
      try {
        return await attempt();
      } catch (cause) {
        if (performance.now() - startedAt > PATIENCE_MS) {
          const message = `The target store takes no writes (${messageOf(cause)}). Run this again.`;
          throw new StoreUnavailableError(message, { cause });
        }
      }
      this.#round += 1;
      await delay(backoffMs(failures, 10, 500));
    }
  }
}

async function join(store: Store, names: string[]): Promise<Incarnation> {
  const token = (bytes: number): string => randomBytes(bytes).toString('hex');
  // As a silo describes itself, since a silo that is about to be refused may read it.
  const hosting = { status: 'draining', types: [], capabilities: [], metadata: { import: true } };
  const { number, reading } = await store.membership.join({
    nonce: token(12),
    info: JSON.stringify({ address: '', startedAt: Date.now(), ...hosting }),
    leaseMs: LEASE_MS,
    names,
    proposal: { epoch: token(5), secret: token(32) },
  });
  return { epoch: reading.epoch, number };
}

function takenOver(): ConflictError {
  return new ConflictError('Another import took the target over while this one was held up.');
}

function lostWrites(): StoreUnavailableError {
  return new StoreUnavailableError(
    'The target store was emptied, or lost writes, during the import. Run this again.',
  );
}
