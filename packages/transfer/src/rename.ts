// Renames grain types in a cluster on its way, or refuses a rename that cannot be right.

import {
  ConfigurationError,
  checkName,
  IncompatibleError,
  isSystemType,
  messageOf,
  noteRenames,
  suggest,
} from '#core';
import { GRAIN_PREFIX, namesWithPrefix } from '#jobs/names';
import { type Renames, Rewriter } from './rewrite.js';
import { renamePart } from './shapes.js';
import type { Part, Snapshot } from './snapshot.js';

export function toRenames(given: object): Renames {
  const renames = new Map<string, string>();
  for (const [from, to] of given instanceof Map ? given : Object.entries(given)) {
    checkName(from, 'A grain type to rename');
    checkName(to, `The new name of "${from}"`);
    if (from === to) throw new ConfigurationError(`"${from}" cannot be renamed to itself.`);
    if ([...renames.values()].includes(to)) {
      throw new ConfigurationError(`Two grain types cannot both be renamed to "${to}".`);
    }
    renames.set(from, to);
  }
  return renames;
}

export function withRenames(snapshot: Snapshot, renames: Renames): Snapshot {
  if (renames.size === 0) return snapshot;
  checkAgainst(namesWithPrefix(snapshot.catalog, GRAIN_PREFIX), renames);
  const rewriter = new Rewriter(renames);

  async function* pages(): AsyncGenerator<Part[]> {
    for await (const page of snapshot.pages) {
      yield page.map((part) => {
        try {
          return renamePart(rewriter, part);
        } catch (cause) {
          const what = `Types cannot be renamed in the record ${JSON.stringify(part[0])}`;
          throw new IncompatibleError(`${what}. ${messageOf(cause)}`, { cause });
        }
      });
    }
  }

  const catalog = snapshot.catalog.map((name) => rewriter.name(name));
  return { catalog: noteRenames(catalog, renames), pages: pages() };
}

function checkAgainst(hosted: string[], renames: Renames): void {
  const types = hosted.filter((type) => !isSystemType(type));
  for (const [from, to] of renames) {
    if (!types.includes(from)) {
      throw new ConfigurationError(
        `The cluster has no grain type "${from}" to rename.${suggest(from, types)}`,
      );
    }
    if (types.includes(to) && !renames.has(to)) {
      throw new ConfigurationError(
        `"${from}" cannot be renamed to "${to}", since the cluster has hosted that type too, and ` +
          `their grains would mix. Also rename "${to}", to a name that is free.`,
      );
    }
  }
}
