// A collection as it was last saved, to be read beside writers. Nothing may be saved meanwhile.

import { BACKING, StoredLog, StoredMap } from '#core';
import type { CollectionHolder } from './collection.js';
import type { Head } from './collection-rows.js';
import type { Collections } from './collections.js';
import { LogBacking } from './log-backing.js';
import { MapBacking } from './map-backing.js';

export function savedCollection(instance: CollectionHolder, name: string, head: Head): object {
  const rows = instance.collections.rows.withoutStaged();
  const holder: CollectionHolder = {
    codec: instance.codec,
    bindReference: (type, key) => instance.bindReference(type, key),
    checkWritable: (action) => instance.checkWritable(action),
    currentWriter: () => undefined,
    get collections(): Collections {
      // Only a write needs more, and `checkWritable` refuses those of a read.
      return { rows, bytesMax: instance.collections.bytesMax } as Collections;
    },
  };
  const [collection, Kind] =
    head[0] === 'map' ? [new StoredMap(), MapBacking] : [new StoredLog(), LogBacking];
  collection[BACKING] = new Kind(holder, name, head);
  return collection;
}
