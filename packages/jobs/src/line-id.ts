// Names the line in which a run waits: `KEYING.cKEY.rKEY`, with a part for each limit that has a key,
// or '' for a job with none. The silo that has the job's code makes it, so the queue needs no code.

import { ConfigurationError, cleanly, digest, ignore, messageOf, normalizeThrown } from '#core';

export type KeyFunction = (input: unknown) => unknown;

export interface Keying {
  /** Differs when the functions' text does, so that a deploy can tell which lines are outdated. */
  id: string;
  functions: [limit: 'concurrency' | 'rateLimit', KeyFunction][];
}

export function toKeying(functions: Keying['functions']): Keying | undefined {
  return functions.length === 0
    ? undefined
    : { id: digest(functions.join()).slice(0, 8), functions };
}

/** Keys are hashed, so they may be of any length, and none is stored as it was given. */
export function lineOf(job: string, { id, functions }: Keying, input: () => unknown): string {
  const parts = functions.map(([limit, keyOf]) => {
    const what = `"${limit}.key" of the job "${job}"`;
    let key: unknown;
    try {
      key = cleanly(() => keyOf(input()));
    } catch (error) {
      const cause = normalizeThrown(error);
      throw new ConfigurationError(`${what} threw for this input: ${messageOf(cause)}`, { cause });
    }
    if (typeof key === 'string') return limit[0] + digest(Buffer.from(key, 'utf16le'));
    if (key instanceof Promise) key.catch(ignore);
    const given = key instanceof Promise ? 'a promise' : key === null ? 'null' : typeof key;
    throw new ConfigurationError(`${what} must give a string, but gave ${given} for this input.`);
  });
  return [id, ...parts].join('.');
}

/** The one line of all runs whose keys cannot be made, and that must go on all the same. */
export function spareLineOf({ id, functions }: Keying): string {
  return [id, ...functions.map(([limit]) => limit[0])].join('.');
}

export function keyingOfLine(line: string): string {
  return line.slice(0, line.indexOf('.'));
}

/** A concurrency key starts with `c`, and a rate key with `r`. */
export function keysOfLine(line: string): string[] {
  return line.split('.').slice(1);
}

export function haveSameKeys(a: string, b: string): boolean {
  return a === b || keysOfLine(a).join() === keysOfLine(b).join();
}
