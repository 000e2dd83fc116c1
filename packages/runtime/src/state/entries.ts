// The index entries of a user's grain. These names are part of the stored format.

import type { IndexEntry } from '#core';

/** Of a stored grain whose class has no index. */
export function plainEntries(type: string): IndexEntry[] {
  return [{ name: `g/${type}/`, key: '' }];
}
