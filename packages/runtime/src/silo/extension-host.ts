// The silo, as an extension sees it: a client, with more.

import type { IndexHit, Services } from '#core';
import { crowdsHeap } from '../base/crowding.js';
import { ClientServices } from '../client/extension-client.js';
import { byHash, SILO_TYPE } from '../directory/placement.js';
import type { ExtensionHost, ExtensionType } from '../extension.js';
import type { SiloParts } from '../record/silo-parts.js';
import type { Housekeeping } from './housekeeping.js';
import type { Records } from './records.js';

export function extensionHost(
  { name, source }: ExtensionType,
  { caller, membership, settings, tracker, commits, environment }: SiloParts,
  records: Records,
  housekeeping: Housekeeping,
): ExtensionHost {
  const client = new ClientServices(caller, source);
  const more = {
    services: settings.services satisfies Services,
    get siloId(): string {
      return membership.id;
    },
    get holdsLease(): boolean {
      return membership.lease.holds();
    },
    get isStoreNearlyFull(): boolean {
      return housekeeping.isStoreNearlyFull;
    },
    isResponsibleFor: (subject: string, needs: string): boolean =>
      byHash(tracker.view.hosts(needs), subject)?.id === membership.id,
    crowdsHeap: (sizeBytes: number): boolean => crowdsHeap(sizeBytes, environment),
    activationCount: (type: string): number => records.tables.get(type)?.byKey.size ?? 0,
    askPeer: (siloId: string, question: unknown, timeoutMs: number): Promise<unknown> =>
      caller.call(SILO_TYPE, siloId, 'extension', [question, name], { timeoutMs }),
    async purge(hits: IndexHit[]): Promise<boolean[]> {
      const purges = hits.map(({ id, partition, ...entry }) =>
        commits.apply({ kind: 'purge', id, partition, entry }),
      );
      return (await Promise.all(purges)).map((outcome) => outcome === 'done');
    },
  };
  Object.defineProperties(client, Object.getOwnPropertyDescriptors(more));
  return client as ClientServices & typeof more & Pick<ExtensionHost, 'epochScope'>;
}
