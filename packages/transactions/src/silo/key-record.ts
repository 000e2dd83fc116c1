// The record of a transaction's key. It decides that transaction, and stores the outcome with the
// decision, so there is one at most. It also keeps repeats waiting while one is running.

import { boundAfter, type Captured, packRecord, splitGrainId, unpackRecord } from '#core';
import type { ExtensionHost, Request, SystemActivation, SystemGrain } from '#runtime/extension';
import { type Asker, DONE, LEASE_TICKS, type Outcome, type Part, type Reply } from '../protocol.js';
import type { Ticking } from '../ticker.js';
import type { Decision } from './decision.js';
import { untilDone } from './doubt.js';
import type { Shared } from './parts.js';

const RETENTION_MS = 24 * 3_600_000;
const IDLE_MS = 2_000;

type Stored = [expiresAt: number, round: number, keptBy: Asker[2], outcome: Outcome];

export interface KeyHost extends Pick<Shared, 'host' | 'ticker' | 'counts'> {
  decide(attempt: string, deciderId: string): Decision;
}

export class KeyRecord implements SystemGrain, Ticking {
  readonly #shared: KeyHost;
  readonly #activation: SystemActivation;
  #stored: Stored | undefined;
  /** The rank of the one that is running. Only repeats' patience rests on it. */
  #runner: string | undefined;
  #quietTicks = 0;
  #decision: Decision | undefined;
  #waiting: Request[] = [];

  constructor(shared: KeyHost, activation: SystemActivation, stored: Uint8Array | undefined) {
    this.#shared = shared;
    this.#activation = activation;
    this.#stored = stored && (unpackRecord(stored) as Stored);
    activation.setIdleTimeout(IDLE_MS);
  }

  receive(request: Request): void {
    const { method, args } = request;
    const asker = args[0] as Asker;
    const isRunner = this.#runner === asker[0];
    if (isRunner) this.#quietTicks = 0;
    const known = this.#outcomeFor(asker);
    if (method === 'renew' || method === 'leave') {
      if (method === 'leave' && isRunner) this.#setRunner(undefined);
      request.resolve(undefined);
    } else if (known !== undefined) {
      request.resolve(method === 'begin' ? known : [method === 'commit' && DONE, known]);
    } else if (this.#decision || (method === 'begin' && this.#runner && !isRunner)) {
      this.#waiting.push(request);
      request.onCallerGone = (): void => {
        this.#waiting = this.#waiting.filter((each) => each !== request);
      };
    } else if (method === 'begin') {
      this.#setRunner(asker[0]);
      request.resolve(undefined);
    } else if (method === 'commit') this.#commit(request);
    else {
      this.#remember(asker, [true, args[1], undefined]);
      request.resolve([true]);
      this.#setRunner(undefined);
    }
  }

  save(): Uint8Array | undefined {
    return this.#stored && packRecord(this.#stored);
  }

  /** A step's outcome is kept for as long as its run has not stored it. */
  wake(): void {
    const { host } = this.#shared;
    const stored = this.#stored;
    const isCurrent = (): boolean => this.#activation.isOpen && this.#stored === stored;
    void untilDone(host, isCurrent, async () => {
      const isKept = stored?.[2] !== undefined && (await hasRow(host, ...stored[2]));
      if (!isCurrent()) return true;
      this.#stored = isKept ? stored : undefined;
      this.#activation.setWake(isKept ? host.clock.now() + RETENTION_MS : undefined);
      this.#activation.changed();
      return true;
    });
  }

  tick(): void {
    if (++this.#quietTicks <= LEASE_TICKS) return;
    this.#decision?.close();
    this.#setRunner(undefined);
  }

  closed(): void {
    this.#waiting = [];
    this.#shared.ticker.delete(this);
    this.#decision?.close();
  }

  #outcomeFor([, round]: Asker): Outcome | undefined {
    if (this.#stored === undefined) return undefined;
    const [expiresAt, lastRound, keptBy, outcome] = this.#stored;
    if (keptBy === undefined && expiresAt <= this.#shared.host.clock.sureNow()) return undefined;
    return outcome[0] && round > lastRound ? undefined : outcome;
  }

  #remember([, round, keptBy]: Asker, outcome: Outcome): void {
    const expiresAt = Math.ceil(this.#shared.host.clock.now() + RETENTION_MS);
    this.#stored = [expiresAt, round, keptBy, outcome];
    this.#activation.setWake(expiresAt);
    this.#activation.changed();
  }

  #commit(request: Request): void {
    const [asker, attempt, parts, result] = request.args as [Asker, string, Part[], Captured];
    const activation = this.#activation;
    const decision = this.#shared.decide(attempt, activation.notes.id);
    const answer = (reply: Reply, outcome?: Outcome): void => {
      this.#decision = undefined;
      request.resolve([reply, outcome]);
      this.#setRunner(outcome === undefined ? this.#runner : undefined);
    };
    this.#decision = decision;
    this.#setRunner(asker[0]);
    decision.prepare(parts, (refusal) => {
      if (refusal !== undefined) return answer(refusal);
      if (!activation.isOpen) return decision.close();
      const outcome: Outcome = [false, result, attempt];
      this.#remember(asker, outcome);
      decision.store(activation.notes, [], (applied) => {
        if (applied !== undefined) this.#shared.counts.committed += 1;
        applied?.onDurable();
      });
      answer(DONE, outcome);
    });
  }

  /** Those who wait are looked at again. */
  #setRunner(rank: string | undefined): void {
    const { ticker } = this.#shared;
    this.#runner = rank;
    this.#quietTicks = 0;
    if (rank === undefined || !this.#activation.isOpen) ticker.delete(this);
    else ticker.add(this);
    for (const request of this.#waiting.splice(0)) this.receive(request);
  }
}

async function hasRow(host: ExtensionHost, id: string, row: string): Promise<boolean> {
  const { type, key } = splitGrainId(id);
  return (await host.peekRows(type, key, { from: row, to: boundAfter(row), limit: 1 })).length > 0;
}
