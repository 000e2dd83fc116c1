// Finds the holders of a full queue's permits that wait, through any chain of runs and other
// queues, for a run that waits in this one. They are asked to give up their permits meanwhile.
//
// Without it, a plain job with a limit waits for ever as soon as a grandchild needs that limit. To
// give the permit up at every wait would instead let more attempts overlap than the limit allows.

import { backoffMs, ignore, sleep } from '#core';
import type { ExtensionHost } from '#runtime/extension';
import { unpackRun } from '../history/earlier.js';
import { JOB_PREFIX, QUEUE, RUN } from '../names.js';
import { runsAwaitedBy } from '../stored/record.js';
import { readHolders } from './state.js';

export interface Loan {
  job: string;
  runId: string;
  ticket: string;
  /** The same for permits that count against the same key. */
  share: string;
}

interface Watched {
  readonly isBlocked: boolean;
  wake(): void;
  shareAwaitedAt(place: string): string | undefined;
}

const PAUSE_MIN_MS = 10;
const PAUSE_MAX_MS = 1000;
const PAUSE_PER_RUN_READ_MS = 1;

export class Gridlock {
  private isWatching = false;
  private runsRead = 0;

  constructor(
    private readonly host: ExtensionHost,
    private readonly name: string,
    private readonly loans: ReadonlySet<Loan>,
    private readonly queue: Watched,
  ) {}

  /** Only loans that outlast a pause are looked at, so a queue that flows reads next to nothing. */
  async watch(): Promise<void> {
    if (this.isWatching) return;
    this.isWatching = true;
    for (let checks = 1; this.queue.isBlocked; checks++) {
      const earlier = [...this.loans];
      const readingMs = this.runsRead * PAUSE_PER_RUN_READ_MS;
      await sleep(this.host.systemClock, backoffMs(checks, PAUSE_MIN_MS, PAUSE_MAX_MS) + readingMs);
      this.runsRead = 0;
      // A silo that has joined may bring more slots, or a higher limit.
      this.queue.wake();
      const lasting = earlier.filter((loan) => this.queue.isBlocked && this.loans.has(loan));
      if (await this.free(lasting).catch(ignore)) checks = 0;
    }
    this.isWatching = false;
  }

  private async free(loans: Loan[]): Promise<boolean> {
    const stuck = await this.findStuck(loans.map(({ runId }) => runId));
    const asks = loans
      .filter(({ runId }) => stuck.has(runId))
      .map(({ job, runId, ticket }) =>
        this.host.call(RUN, runId, 'makeWay', [ticket], { needs: JOB_PREFIX + job }).catch(ignore),
      );
    return (await Promise.all(asks)).includes(true);
  }

  /**
   * A record shows only its first open steps. That is enough: in a deadlock the others end, or
   * the first are stuck too.
   */
  private async findStuck(runIds: string[]): Promise<Set<unknown>> {
    // Those who hold this queue's permits: all of them, and those of each key.
    const own = new Map<string | undefined, Set<string>>();
    for (const { runId, share } of this.loans)
      for (const it of [undefined, share])
        own.set(it, (own.get(it) ?? new Set<string>()).add(runId));
    const foreign = new Map<string, ReadonlySet<string>>();
    // A run is a node by its id, and a limit by its set of holders.
    const awaitedBy = new Map<unknown, unknown[]>(runIds.map((id) => [id, []]));
    let unread = runIds;
    const link = (waiter: unknown, awaited: string | ReadonlySet<string>): void => {
      const waiters = awaitedBy.get(awaited);
      if (waiters) return void waiters.push(waiter);
      awaitedBy.set(awaited, [waiter]);
      if (typeof awaited === 'string') unread.push(awaited);
      else for (const holder of awaited) link(awaited, holder);
    };
    while (unread.length > 0) {
      const ids = unread;
      unread = [];
      this.runsRead += ids.length;
      for (const [i, bytes] of (await this.host.peek(RUN, ids)).entries()) {
        if (!bytes) continue;
        const [id, record] = [ids[i] as string, unpackRun(bytes)];
        for (const awaited of runsAwaitedBy(record)) link(id, awaited);
        if (!record.place) continue;
        const [queue, place] = record.place;
        if (queue !== this.name && !foreign.has(queue))
          foreign.set(queue, await this.holdersOf(queue));
        const ahead = foreign.get(queue) ?? own.get(this.queue.shareAwaitedAt(place));
        if (ahead && !ahead.has(id)) link(id, ahead);
      }
    }
    const stuck = [...own.values()].flatMap((holders) => {
      const behind = new Set<unknown>([holders]);
      for (const node of behind) for (const waiter of awaitedBy.get(node) ?? []) behind.add(waiter);
      return [...holders].filter((holder) => behind.has(holder));
    });
    return new Set(stuck);
  }

  private async holdersOf(queue: string): Promise<Set<string>> {
    const holders = await readHolders((query) => this.host.peekRows(QUEUE, queue, query));
    return new Set(holders.map(([, [, runId]]) => runId));
  }
}
