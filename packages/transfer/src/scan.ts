// One pass over a store's records.

import { setImmediate as breathe } from 'node:timers/promises';
import { type ScannedRecord, type Store, StoreUnavailableError } from '#core';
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
    // Another server, or another life of this one, may read the cursor otherwise and skip records.
    if (hasReconnected) {
      throw new StoreUnavailableError('The connection to the store was lost. Run this again.');
    }
    yield* groupsOf(page.records, (record) => record.bodyBytes);
    cursor = page.cursor;
    // The embedded store answers at once, which would starve timers and signals.
    await breathe();
  } while (cursor !== undefined);
}
