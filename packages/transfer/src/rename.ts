// Renames grain types in a cluster on its way: in ids, index names, the catalog, and stored bytes.

import {
  ConfigurationError,
  checkName,
  grainId,
  IncompatibleError,
  isSystemType,
  messageOf,
  noteRenames,
  splitGrainId,
  suggest,
} from '#core';
import { GRAIN_PREFIX, namesWithPrefix } from '#jobs/names';
import { DEAD_LETTER_TYPE, letterEntries, unpackEnvelope } from '#runtime/stored';
import { Rewriter } from './rewrite.js';
import type { Part, Snapshot } from './snapshot.js';

/** New names by old. They all apply at once, so two types can swap. */
export type Renames = ReadonlyMap<string, string>;

/** What stands before a type's name in an index's name, or in the catalog. */
const TYPED_NAME = /^(grain:|layout:|[gf]\/)([^/]+)/;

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
  const rename = (name: string): string =>
    name.replace(TYPED_NAME, (_, start, type) => start + (renames.get(type) ?? type));

  function renamePart([id, rows, content]: Part): Part {
    const { type, key } = splitGrainId(id);
    const part: Part = [
      grainId(renames.get(type) ?? type, key),
      rows.map(([rowKey, value]) => [rowKey, rewriter.row(type, rowKey, value)]),
    ];
    if (content === undefined) return part;
    const [body, entries, ...rest] = content;
    const own = unpackEnvelope(body).content;
    const rewritten = own && rewriter.content(type, own);
    const head = body.subarray(0, body.length - (own?.length ?? 0));
    // A dead letter is found by hashes of its sender's and its receiver's ids.
    const fresh = type === DEAD_LETTER_TYPE ? letterEntries(rewritten) : [];
    part[2] = [
      rewritten === own ? body : Buffer.concat([head, rewritten as Uint8Array]),
      entries.map(
        ({ name, key }) => fresh.find((it) => it.name === name) ?? { name: rename(name), key },
      ),
      ...rest,
    ];
    return part;
  }

  async function* pages(): AsyncGenerator<Part[]> {
    for await (const page of snapshot.pages) {
      yield page.map((part) => {
        try {
          return renamePart(part);
        } catch (cause) {
          const what = `Types cannot be renamed in the record ${JSON.stringify(part[0])}`;
          throw new IncompatibleError(`${what}. ${messageOf(cause)}`, { cause });
        }
      });
    }
  }

  return { catalog: noteRenames(snapshot.catalog.map(rename), renames), pages: pages() };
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
