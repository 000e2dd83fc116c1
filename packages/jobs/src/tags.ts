// A run's tags: their checks, and the indexes that list runs by them.
//
// A run is indexed under each tag and each pair of its tags, since two common tags may be rare together.

import { digest, invalidOption, LimitError } from '#core';
import type { Tags } from './types/job.js';
import type { RunStatus } from './types/run.js';

const COUNT_MAX = 8;
const NAME_LENGTH_MAX = 64;
const VALUE_LENGTH_MAX = 256;

/** Gives a copy, or nothing for none. */
export function checkTags(tags: unknown, what: string): Tags | undefined {
  if (tags === undefined) return undefined;
  if (Object.prototype.toString.call(tags) !== '[object Object]')
    throw invalidOption(what, "an object such as { tenant: 'a' }", tags);
  const entries = Object.entries(tags as object);
  checkCount(entries.length, what);
  for (const [name, value] of entries) {
    if (name === '' || name === '__proto__' || name.includes('=') || !name.isWellFormed())
      throw invalidOption(`A name in ${what}`, 'text with no "="', name);
    if (name.length > NAME_LENGTH_MAX)
      throw new LimitError(`A name in ${what} has more than ${NAME_LENGTH_MAX} characters.`);
    if (typeof value !== 'string' || !value.isWellFormed())
      throw invalidOption(`"${name}" in ${what}`, 'a string', value);
    if (value.length > VALUE_LENGTH_MAX)
      throw new LimitError(`"${name}" in ${what} has more than ${VALUE_LENGTH_MAX} characters.`);
  }
  return entries.length === 0 ? undefined : Object.fromEntries(entries);
}

/** A child's own take the place of those with the same names. */
export function inheritTags(parent: Tags, own: Tags | undefined, job: string): Tags {
  if (!own) return parent;
  const tags = { ...parent, ...own };
  checkCount(Object.keys(tags).length, `"tags" of a run of "${job}", with its parent's,`);
  return tags;
}

function checkCount(count: number, what: string): void {
  if (count > COUNT_MAX)
    throw new LimitError(`${what} has ${count} tags, and the limit is ${COUNT_MAX}.`);
}

export function hasTags(tags: Tags | undefined, wanted: Tags | undefined): boolean {
  return Object.entries(wanted ?? {}).every(([name, value]) => tags?.[name] === value);
}

/** Names each set of this many of the tags. */
export function tagSets(tags: Tags, size: 1 | 2): string[] {
  const all = Object.entries(tags).sort(([a], [b]) => (a < b ? -1 : 1));
  const sets =
    size === 1 ? all : all.flatMap((tag, i) => all.slice(i + 1).map((other) => [...tag, ...other]));
  return sets.map((set) => digest(JSON.stringify(set)));
}

export function tagIndexName(job: string, status: RunStatus, set: string): string {
  return `tag/${job}/${status}/${set}`;
}
