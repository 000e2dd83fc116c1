// The silo, as an extension sees it.

import type { IndexHit, Services } from '#core';
import { ClientServices } from '../client/extension-client.js';
import { byHash, SILO_TYPE } from '../directory/placement.js';
import type { ExtensionHost } from '../extension.js';
import type { Housekeeping } from './housekeeping.js';
import type { SiloCore } from './silo-core.js';

export class SiloExtensionHost extends ClientServices implements ExtensionHost {
  readonly services: Services;
  readonly #core: SiloCore;
  readonly #housekeeping: Housekeeping;

  constructor(core: SiloCore, housekeeping: Housekeeping) {
    super(core.caller);
    this.services = core.settings.services;
    this.#core = core;
    this.#housekeeping = housekeeping;
  }

  get siloId(): string {
    return this.#core.siloId;
  }

  get holdsLease(): boolean {
    return this.#core.lease.holds();
  }

  get isStoreNearlyFull(): boolean {
    return this.#housekeeping.isStoreNearlyFull;
  }

  isResponsibleFor(subject: string, needs: string): boolean {
    return byHash(this.#core.view.hosts(needs), subject)?.id === this.siloId;
  }

  askPeer(siloId: string, question: unknown, timeoutMs: number): Promise<unknown> {
    return this.call(SILO_TYPE, siloId, 'extension', [question], { timeoutMs });
  }

  async purge(hits: IndexHit[]): Promise<boolean[]> {
    const purges = hits.map(({ id, partition, name, score }) =>
      this.#core.commits.apply({ kind: 'purge', id, partition, index: { name, score } }),
    );
    return (await Promise.all(purges)).map((outcome) => outcome === 'done');
  }
}
