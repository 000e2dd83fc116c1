// What a silo answers when it is itself called: by its peers, and by `admin`.

import { addressOf, isSystemType, NotFoundError } from '#core';
import type { Incoming } from '../cell/incoming.js';
import { unquarantine } from '../cell/quarantine.js';
import type { SiloStats } from '../client/admin-types.js';
import type { Extension } from '../extension.js';
import type { Evictor } from '../membership/evictor.js';
import { Answer } from '../transport/protocol.js';
import type { Housekeeping } from './housekeeping.js';
import type { SiloCore } from './silo-core.js';

const BUSIEST_COUNT = 20;
/** Finding the busiest looks at no more activations than this of each type. */
const BUSIEST_SAMPLE_MAX = 100_000;

export class SiloServices {
  readonly #core: SiloCore;
  readonly #housekeeping: Housekeeping;
  readonly #extension: Extension;
  readonly #evictor: Evictor;

  constructor(core: SiloCore, housekeeping: Housekeeping, extension: Extension, evictor: Evictor) {
    this.#core = core;
    this.#housekeeping = housekeeping;
    this.#extension = extension;
    this.#evictor = evictor;
  }

  async serve(incoming: Incoming): Promise<void> {
    const core = this.#core;
    try {
      const args = core.codec.restore(incoming.args, core.caller) as unknown[];
      const value = await this.#dispatch(incoming.method, args);
      incoming.prepare(Answer.value, core.codec.capture(value, 'result'), 0).onDurable();
    } catch (error) {
      core.fail(incoming, error);
    }
  }

  stats(includesBusiest: boolean): SiloStats {
    const { siloId, counters, commits, types, environment } = this.#core;
    const grains = [...types.values()].filter(({ name }) => !isSystemType(name));
    const { calls, failedCalls, activations, deadLetters, latency, lateness } = counters;
    const busiest: SiloStats['busiest'] = [];
    for (const type of includesBusiest ? grains : []) {
      let left = BUSIEST_SAMPLE_MAX;
      for (const { key, callCount } of type.cells.values()) {
        if (left-- === 0) break;
        if (busiest.length === BUSIEST_COUNT && callCount <= (busiest.at(-1)?.calls ?? 0)) continue;
        busiest.push({ grain: type.name, key, calls: callCount });
        busiest.sort((a, b) => b.calls - a.calls).splice(BUSIEST_COUNT);
      }
    }
    return structuredClone({
      id: siloId,
      calls,
      failedCalls,
      activationsStarted: activations,
      deadLetters,
      storeOperations: commits.operationCount,
      heapPressure: environment.heapPressure(),
      latency,
      lateness,
      activations: Object.fromEntries(grains.map((type) => [type.name, type.cells.size])),
      residentRuns: types.get('$run')?.cells.size ?? 0,
      busiest,
      evicted: this.#evictor.evicted,
      jobs: this.#extension.stats?.() ?? {},
    });
  }

  async #dispatch(method: string, args: unknown[]): Promise<unknown> {
    const [type, key, successorId] = args as [string, string, string | undefined];
    if (method === 'stats') return this.stats(args[0] === true);
    if (method === 'extension') return this.#extension.answerPeer?.(args[0]);
    if (method === 'unquarantine') return this.#unquarantine(type, key);
    if (method === 'greet') {
      this.#housekeeping.onGreeted();
      return args[0] === true ? this.#core.caller.tracker.refresh() : undefined;
    }
    if (method !== 'deactivate') throw new NotFoundError(`A silo has no service "${method}".`);
    if (successorId !== undefined && !this.#core.view.member(successorId)) {
      await this.#core.caller.tracker.refresh();
    }
    const cell = this.#core.types.get(type)?.cells.get(key);
    await cell?.stopped(successorId === undefined ? 'requested' : 'migration', successorId);
    return cell !== undefined;
  }

  async #unquarantine(type: string, key: string): Promise<boolean> {
    const core = this.#core;
    return !core.types.get(type)?.cells.has(key) && unquarantine(core, addressOf(type, key));
  }
}
