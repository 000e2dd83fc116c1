// The silo, as an extension sees it: a client, with more.

import {
  addressOf,
  type IndexHit,
  type RecordAddress,
  type Services,
  siloIdOf,
  splitGrainId,
} from '#core';
import { crowdsHeap } from '../base/crowding.js';
import { ClientServices } from '../client/extension-client.js';
import { unpackEnvelope } from '../commit/envelope.js';
import { byHash, SILO_TYPE } from '../directory/placement.js';
import type { ExtensionHost, ExtensionType } from '../extension.js';
import type { Locking, StoredNotes, Transact } from '../locking.js';
import { unpackAnnex } from '../record/annex.js';
import { bareRelease, claimOnce } from '../record/claim.js';
import type { SiloParts } from '../record/silo-parts.js';
import type { Housekeeping } from './housekeeping.js';
import type { Records } from './records.js';

export function extensionHost(
  { name, source }: ExtensionType,
  silo: SiloParts,
  records: Records,
  housekeeping: Housekeeping,
): ExtensionHost {
  const { caller, membership, settings, tracker, commits, environment, annexes } = silo;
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
    get isStopped(): boolean {
      return caller.isClosed;
    },
    get transact(): Transact {
      return (annexes.locking as Locking).transact;
    },
    async readNotes(ids: string[]): Promise<(StoredNotes | undefined)[]> {
      const stored = await client.read((store) => store.readRecords(ids.map(addressOfId)));
      return stored.map((record) => {
        const [notes, intent] = unpackAnnex(unpackEnvelope(record?.body).annex);
        return (
          record && { ownerId: record.owner && siloIdOf(record.owner), notes, intent: intent?.[0] }
        );
      });
    },
    async fence(id: string): Promise<boolean> {
      const { type, key } = splitGrainId(id);
      const open = records.find(type, key);
      if (open !== undefined) return open.gate.isOpen;
      const claimed = await claimOnce(silo, addressOfId(id));
      if ('token' in claimed) await commits.apply(bareRelease(addressOfId(id), claimed));
      return 'token' in claimed || ('hint' in claimed && claimed.hint !== undefined);
    },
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

function addressOfId(id: string): RecordAddress {
  const { type, key } = splitGrainId(id);
  return addressOf(type, key);
}
