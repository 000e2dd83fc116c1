// A client, as an extension and `admin` see it: calls, and reads that ride out a short outage.

import type { Logger } from 'pino';
import {
  addressOf,
  backoffMs,
  type CallOptions,
  type Clock,
  ClosedError,
  type Codec,
  FailedCall,
  type IndexHit,
  type IndexQuery,
  messageOf,
  pause,
  type Random,
  type Row,
  type RowQuery,
  type Store,
  StoredThrow,
  StoreUnavailableError,
  sleep,
  UNFINISHED_MIGRATION,
} from '#core';
import type { AppClock } from '../base/checked-clock.js';
import { unpackEnvelope } from '../commit/envelope.js';
import type { Call } from '../directory/call.js';
import { SILO_TYPE } from '../directory/placement.js';
import type {
  CallSource,
  ClaimedCallOptions,
  ExtensionClient,
  Limits,
  SiloSummary,
  SystemCallOptions,
} from '../extension.js';
import type { Principal } from '../locking.js';
import type { Caller } from './caller.js';
import { EpochHolder } from './epoch-scope.js';
import { principalOf } from './principal.js';
import { invoke, makeReference, makeTarget, type Target } from './reference.js';

export class ClientServices implements ExtensionClient {
  readonly caller: Caller;
  readonly clock: AppClock;
  readonly systemClock: Clock;
  readonly random: Random;
  readonly log: Logger;
  readonly codec: Codec;
  readonly limits: Readonly<Limits>;
  #holder: EpochHolder | undefined;

  /** `source` is what interceptors are told of its calls to users' grains. */
  constructor(caller: Caller, source?: CallSource) {
    this.#holder = source && new EpochHolder(caller, source);
    this.caller = caller;
    this.clock = caller.environment.clock;
    this.systemClock = caller.environment.systemClock;
    this.random = caller.environment.random;
    this.log = caller.log;
    this.codec = caller.codec;
    this.limits = caller.settings.limits;
  }

  /** Only a silo's services have one. */
  get epochScope(): EpochHolder | undefined {
    if (this.#holder?.isOver) this.#holder = new EpochHolder(this.caller, this.#holder.source);
    return this.#holder;
  }

  ambientHeaders(): ReturnType<ExtensionClient['ambientHeaders']> {
    return this.caller.ambientHeaders?.();
  }

  bindReference(type: string, key: string): object {
    return this.grain(type, key);
  }

  call(
    type: string,
    key: string,
    method: string,
    args: unknown[],
    options?: SystemCallOptions,
  ): Promise<unknown> {
    return this.caller.call(type, key, method, args, options);
  }

  callPeer(siloId: string, message: unknown, options: SystemCallOptions): Promise<unknown> {
    return this.caller.call(SILO_TYPE, siloId, 'transaction', [message], options, 'locking');
  }

  principal(): Principal {
    return principalOf(this.caller, this.epochScope);
  }

  async callGrain(
    type: string,
    key: string,
    method: string,
    args: unknown[],
    { claim, isRevoking, ...options }: ClaimedCallOptions,
  ): Promise<unknown> {
    const target = makeTarget(this.caller, this.epochScope, type, key, options, undefined);
    let made: Call | undefined;
    (target.options as NonNullable<Target['options']>).adopt = (call, extras) => {
      made = call;
      Object.assign(extras, isRevoking ? { claim, kind: 'revoke' } : { claim });
    };
    try {
      return await invoke(target, method, args);
    } catch (error) {
      if (error instanceof StoredThrow) throw error;
      const { isAnswered = false, hasBeenLost = false, hasReachedHost = false } = made ?? {};
      throw new FailedCall(error, isAnswered, isAnswered ? hasBeenLost : hasReachedHost);
    }
  }

  grain(type: unknown, key: string, options?: CallOptions): object {
    return makeReference(this.caller, this.epochScope, type, key, options, undefined);
  }

  silos(): readonly SiloSummary[] {
    return this.caller.tracker.view.members;
  }

  catalog(): ReadonlySet<string> {
    return this.caller.tracker.seen;
  }

  refresh(): Promise<void> {
    return this.read(() => this.caller.tracker.refresh());
  }

  async peek(type: string, keys: string[]): Promise<(Uint8Array | undefined)[]> {
    const addresses = keys.map((key) => addressOf(type, key));
    const records = await this.read((store) => store.readRecords(addresses));
    return records.map((record) => unpackEnvelope(record?.body).content);
  }

  peekRows(type: string, key: string, query: RowQuery): Promise<Row[]> {
    return this.read((store) => store.readRows(addressOf(type, key), query));
  }

  readIndex(query: IndexQuery): Promise<IndexHit[]> {
    return this.#readMigrated((store) => store.readIndex(query));
  }

  countIndex(names: string[], enough?: number): Promise<number[]> {
    return this.#readMigrated((store) => store.countIndex(names, enough));
  }

  /** Tries again until `callTimeout`. */
  async read<Result>(attempt: (store: Store) => Promise<Result>): Promise<Result> {
    const { caller, systemClock } = this;
    const deadline = systemClock.monotonic() + caller.settings.callTimeoutMs;
    for (let failures = 1; !caller.isClosed; failures++) {
      try {
        const result = await attempt(caller.environment.store);
        // The embedded store answers at once, so a loop of reads would starve everything else.
        await pause(systemClock);
        return result;
      } catch (cause) {
        if (caller.isClosed) break;
        if (systemClock.monotonic() >= deadline) {
          throw new StoreUnavailableError(`The store does not answer: ${messageOf(cause)}`, {
            cause,
          });
        }
        await sleep(systemClock, backoffMs(failures, 10, 200));
      }
    }
    throw new ClosedError('The store cannot be read after close() or stop().');
  }

  /** Indexes are whole only once a store of an earlier format has been migrated. */
  #readMigrated<Result>(attempt: (store: Store) => Promise<Result>): Promise<Result> {
    const { tracker } = this.caller;
    const isUnfinished = (): boolean => tracker.view.catalog.has(UNFINISHED_MIGRATION);
    return this.read(async (store) => {
      if (isUnfinished()) await tracker.refresh();
      if (!isUnfinished()) return attempt(store);
      throw new Error('it is of an earlier format. The first silo of this release migrates it.');
    });
  }
}
