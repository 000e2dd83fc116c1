// What a silo answers when it is itself called: by its peers, and by `admin`.

import { addressOf, grainId, isSystemType, NotFoundError } from '#core';
import type { SiloStats } from '../admin/admin-types.js';
import type { Extension } from '../extension.js';
import type { Evictor } from '../membership/evictor.js';
import type { Incoming } from '../record/incoming.js';
import { unquarantine } from '../record/quarantine.js';
import type { SiloParts } from '../record/silo-parts.js';
import { Answer } from '../transport/protocol.js';
import type { Housekeeping } from './housekeeping.js';
import type { Rebalancer } from './rebalancer.js';
import type { Records } from './records.js';

const BUSIEST_COUNT = 20;
/** Finding the busiest looks at no more activations than this of each type. */
const BUSIEST_SAMPLE_MAX = 100_000;

interface Parts extends SiloParts {
  readonly records: Records;
  readonly housekeeping: Housekeeping;
  readonly extensions: ReadonlyMap<string, Extension>;
  readonly evictor: Evictor;
  readonly rebalancer: Rebalancer;
}

export class SiloCalls {
  readonly #silo: Parts;

  constructor(silo: Parts) {
    this.#silo = silo;
  }

  async serve(incoming: Incoming): Promise<void> {
    const { caller, annexes, membership } = this.#silo;
    try {
      const args = caller.codec.restore(incoming.args, caller) as unknown[];
      if (incoming.extras?.kind !== 'locking') {
        incoming.prepareValue(await this.#dispatch(incoming.method, args)).onDurable();
      } else if (incoming.key === membership.id) {
        const answer = (reply: unknown): void =>
          incoming.prepare(Answer.value, reply, 0).onDurable();
        annexes.locking?.receivePeer(args, answer);
      } else throw new NotFoundError(`The silo "${incoming.key}" has left the cluster.`);
    } catch (error) {
      incoming.fail(error);
    }
  }

  stats(includesBusiest: boolean): SiloStats {
    const { membership, counters, commits, records, environment, evictor, extensions } = this.#silo;
    const grains = [...records.tables].filter(([name]) => !isSystemType(name));
    const { calls, failedCalls, activations, deadLetters, latency, lateness } = counters;
    const busiest: SiloStats['busiest'] = [];
    for (const { typeName, key, callCount } of records.some(
      includesBusiest ? BUSIEST_SAMPLE_MAX : 0,
    )) {
      if (busiest.length === BUSIEST_COUNT && callCount <= (busiest.at(-1)?.calls ?? 0)) continue;
      busiest.push({ grain: typeName, key, calls: callCount });
      busiest.sort((a, b) => b.calls - a.calls).splice(BUSIEST_COUNT);
    }
    const own: SiloStats = {
      id: membership.id,
      calls,
      failedCalls,
      activationsStarted: activations,
      deadLetters,
      rebalanced: this.#silo.rebalancer.movedCount,
      storeOperations: commits.operationCount,
      heapPressure: environment.heapPressure(),
      latency,
      lateness,
      activations: Object.fromEntries(grains.map(([name, { byKey }]) => [name, byKey.size])),
      busiest,
      evicted: evictor.evicted,
      left: this.#silo.tracker.left,
    };
    return structuredClone(
      Object.assign(own, ...[...extensions.values()].map((it) => it.stats?.())),
    );
  }

  async #dispatch(method: string, args: unknown[]): Promise<unknown> {
    const { records, tracker, housekeeping, extensions } = this.#silo;
    const [type, key, successorId] = args as [string, string, string | undefined];
    const extension = method === 'extension' ? extensions.get(args[1] as string) : undefined;
    if (extension !== undefined) return extension.answerPeer?.(args[0]);
    if (method === 'stats') return this.stats(args[0] === true);
    if (method === 'lock') return this.#silo.annexes.locking?.describe(grainId(type, key));
    if (method === 'load') return this.#silo.rebalancer.report();
    if (method === 'unquarantine') {
      return !records.find(type, key) && unquarantine(this.#silo, addressOf(type, key));
    }
    if (method === 'greet') {
      housekeeping.onGreeted();
      return args[0] === true ? tracker.refresh() : undefined;
    }
    if (method !== 'deactivate') throw new NotFoundError(`A silo has no service "${method}".`);
    if (successorId !== undefined && !tracker.view.member(successorId)) await tracker.refresh();
    const record = records.find(type, key);
    await record?.stopped(successorId === undefined ? 'requested' : 'migration', successorId);
    return record !== undefined;
  }
}
