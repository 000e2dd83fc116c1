// Users' values travel and rest as bytes, and are decoded for each reader. So a value looks the
// same live and on replay, and a silo can pass on one whose classes it doesn't know.

import {
  type Codec,
  ignore,
  JobRunError,
  messageOf,
  normalizeThrown,
  type ReferenceBinder,
} from '#core';
import type { ExtensionClient } from '#runtime/extension';
import type { Encoded, Outcome } from './protocol.js';

const TEXT_BYTES_MAX = 256;
const CAUSE_CHARACTERS_MAX = 500;

export function encode(codec: Codec, value: unknown, label: string, wrappers = 0): Encoded {
  const bytes = codec.encode(value, label, wrappers);
  return bytes.length > TEXT_BYTES_MAX
    ? bytes
    : Reflect.apply(String.fromCharCode, undefined, bytes);
}

export function decode(codec: Codec, value: Encoded, binder: ReferenceBinder): unknown {
  return codec.decode(toBytes(value), binder);
}

/** Never throws. */
export function encodeError(codec: Codec, error: unknown): Encoded {
  const captured = codec.captureError(normalizeThrown(error));
  return captured instanceof Uint8Array ? captured : codec.encode(captured, 'error');
}

/** A value that this process cannot open, such as one of a class it lacks, shows as that error. */
export function show(client: ExtensionClient, bytes: Encoded | undefined): unknown {
  try {
    return bytes?.length ? decode(client.codec, bytes, client) : undefined;
  } catch (error) {
    return error;
  }
}

export function areSameBytes(a: Encoded | undefined, b: Encoded | undefined): boolean {
  return a === b || (!!a && !!b && Buffer.compare(toBytes(a), toBytes(b)) === 0);
}

export function toBytes(value: Encoded): Uint8Array {
  return typeof value === 'string' ? Buffer.from(value, 'latin1') : value;
}

/** What the waiters of a run that did not succeed are given. */
export function runError(client: ExtensionClient, runId: string, outcome: Outcome): JobRunError {
  const [end, bytes, job] = outcome;
  const cause = show(client, bytes);
  const status = end === 'canceled' ? end : 'failed';
  const reason = messageOf(cause).slice(0, CAUSE_CHARACTERS_MAX);
  const message = `Run "${runId}" of job "${job}" ${end === 'canceled' ? 'was ' : ''}${status}`;
  return new JobRunError(`${message}: ${reason}`, { runId, status, cause });
}

/** Keeps a step that nobody awaits any more, such as a race's loser, from ending the process. */
export function handled<Value>(promise: Promise<Value>): Promise<Value> {
  promise.catch(ignore);
  return promise;
}
