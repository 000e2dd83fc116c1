// One pass over a store's records, which fails rather than miss any.

import { setImmediate as breathe } from 'node:timers/promises';
import {
  ALL_PARTITIONS,
  addressOf,
  type RecordAddress,
  type ScannedRecord,
  type Store,
  StoreUnavailableError,
} from '#core';
import { groupsOf, PAGE_PARTS_MAX } from './snapshot.js';

/** Gives groups whose bodies fit in memory. A record may come twice. */
export async function* scanRecords(store: Store): AsyncGenerator<ScannedRecord[]> {
  let hasReconnected = false;
  store.onReconnect(() => {
    hasReconnected = true;
  });
  let cursor: string | undefined;
  do {
    const page = await store.scan(cursor, PAGE_PARTS_MAX);
    cursor = page.cursor;
    // A partition may have moved to a server that the pass had been through. A read finds that out.
    if (cursor === undefined) await store.readRecords(ALL_PARTITIONS.map(addressIn));
    // The embedded store answers at once, which would starve timers and signals.
    await breathe();
    // Another server, or another life of this one, reads the cursor otherwise.
    if (hasReconnected) {
      throw new StoreUnavailableError(
        'The connection to the store was lost, or its data moved between servers. Run this again.',
      );
    }
    yield* groupsOf(page.records, (record) => record.bodyBytes);
  } while (cursor !== undefined);
}

function addressIn(partition: number): RecordAddress {
  for (let key = 0; ; key++) {
    const address = addressOf('$import', `${key}`);
    if (address.partition === partition) return address;
  }
}
