// Which server holds a shard. Membership has a connection of its own, so no batch delays a renewal.

import { MEMBERSHIP_SHARD } from './keys.js';
import { Link, type LinkSettings, type ScriptCall } from './link.js';
import { checkMode } from './server-info.js';
import type { Endpoint } from './target.js';

export type Lane = 'data' | 'membership';

export interface Topology {
  /** Whether a script may touch only one shard. */
  readonly isSharded: boolean;
  open(): Promise<void>;
  /** Unless it is sharded, the gate of all partitions is in the membership shard. */
  run<Reply>(lane: Lane, shard: number, call: ScriptCall): Promise<Reply>;
  /** A link to each server that holds a partition, in a stable order. */
  primaries(): Link[];
  close(): void;
}

/** One primary, named by its address or found through sentinels. */
export class SinglePrimary implements Topology {
  readonly isSharded = false;
  readonly #links: Record<Lane, Link>;

  constructor(endpoint: Endpoint, settings: LinkSettings) {
    this.#links = { data: new Link(endpoint, settings), membership: new Link(endpoint, settings) };
  }

  async open(): Promise<void> {
    const { data, membership } = this.#links;
    await Promise.all([data.opened(), membership.opened()]);
    checkMode(await data.info(), data.label, false);
  }

  run<Reply>(lane: Lane, _shard: number, call: ScriptCall): Promise<Reply> {
    return this.#links[lane].run(call);
  }

  primaries(): Link[] {
    return [this.#links.data];
  }

  close(): void {
    for (const link of Object.values(this.#links)) link.close();
  }
}

/** The shard whose script call carries work for this partition. */
export function carrierOf(topology: Topology, partition: number): number {
  return topology.isSharded ? partition : MEMBERSHIP_SHARD;
}
