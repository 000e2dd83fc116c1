// Checks what a caller gives to start a run.

import { types } from 'node:util';
import {
  type Codec,
  ConfigurationError,
  checkHeaders,
  checkKey,
  checkOptionNames,
  digest,
  invalidOption,
  LimitError,
  toMilliseconds,
  ValidationError,
  withSortedKeys,
} from '#core';
import { definitionOf, toPriority } from '../definition.js';
import { isJobRef } from '../job-ref.js';
import type { Encoded, StartOptions } from '../protocol.js';
import { checkTags } from '../tags.js';
import type { RunOptions } from '../types/job.js';
import { encode } from '../values.js';

export interface RunRequest {
  job: string;
  input: Encoded;
  options: StartOptions | undefined;
}

const TIME_NAMES = ['notBefore', 'notAfter', 'expiresAt'] as const;
const BATCH_NAMES = [...TIME_NAMES, 'delay', 'priority', 'headers', 'tags', 'signal', 'cancelable'];
const RUN_NAMES = ['id', 'dedupe', 'debounce', ...BATCH_NAMES];

export function jobNameOf(job: unknown): string {
  const name =
    typeof job === 'string' ? job : (definitionOf(job) ?? (isJobRef(job) ? job : undefined))?.name;
  if (name && typeof name === 'string') return name;
  throw new ValidationError(
    `Expected a job made by job(), durable() or jobRef(), or its name, but got ${job === '' ? "''" : typeof job}.`,
  );
}

export function toRequest(
  codec: Codec,
  job: unknown,
  input: unknown,
  options: RunOptions | undefined,
): RunRequest {
  const name = jobNameOf(job);
  const checked =
    options === undefined ? undefined : toStartOptions(options, RUN_NAMES, `a run of "${name}"`);
  const bytes = encode(codec, input, 'input');
  if (checked?.id !== undefined)
    checked.digest = digest(codec.encode(withSortedKeys(input), 'input'));
  return { job: name, input: bytes, options: checked };
}

interface BatchLimits {
  batchSizeMax: number;
  batchBytesMax: number;
}

export function toBatch(
  { codec, batchSizeMax, batchBytesMax }: BatchLimits & { codec: Codec },
  job: unknown,
  inputs: Iterable<unknown>,
  given: RunOptions | undefined,
): RunRequest[] {
  if (typeof inputs !== 'object' || typeof inputs?.[Symbol.iterator] !== 'function') {
    throw new ValidationError(`The inputs of a batch must be an array, but got ${typeof inputs}.`);
  }
  const name = jobNameOf(job);
  const options =
    given === undefined ? undefined : toStartOptions(given, BATCH_NAMES, `a batch of "${name}"`);
  const tooLarge = (size: string, limit: string): Error =>
    new LimitError(
      `A batch has more than ${size}, so none was started. Split it, or raise limits.${limit}.`,
    );
  let sizeBytes = 0;
  return Array.from(inputs, (value, i) => {
    if (i >= batchSizeMax) throw tooLarge(`${batchSizeMax} inputs`, 'batch');
    const input = encode(codec, value, `inputs[${i}]`);
    sizeBytes += input.length;
    if (sizeBytes > batchBytesMax) throw tooLarge(`${batchBytesMax} bytes`, 'commitBytes');
    return { job: name, input, options };
  });
}

export function toTime(time: unknown, what: string): number {
  const value = types.isDate(time) ? time.getTime() : time;
  if (typeof value === 'number' && Math.abs(value) <= 8.64e15) return Math.max(0, Math.ceil(value));
  throw invalidOption(what, 'a valid Date, or milliseconds since the epoch', time);
}

export function checkSignal(signal: unknown, what: string): void {
  if (signal === undefined || signal instanceof AbortSignal) return;
  throw invalidOption(`"signal" of ${what}`, 'an AbortSignal', signal);
}

function toStartOptions(given: RunOptions, names: string[], what: string): StartOptions {
  checkOptionNames(given, names, what);
  checkSignal(given.signal, what);
  const options: StartOptions = {};
  for (const name of ['id', 'dedupe'] as const) {
    const key = given[name];
    if (key === undefined) continue;
    checkKey(key, `"${name}" of ${what}`);
    if (given.debounce !== undefined)
      throw new ConfigurationError(
        `The options of ${what} have both "debounce" and "${name}". Keep one of them.`,
      );
    options[name] = key;
  }
  if (given.debounce !== undefined) {
    checkOptionNames(given.debounce, ['key', 'for'], `"debounce" of ${what}`);
    const { key, for: quiet } = given.debounce;
    checkKey(key, `"debounce.key" of ${what}`);
    options.debounce = [key, toMilliseconds(quiet, `"debounce.for" of ${what}`)];
  }
  const tags = checkTags(given.tags, `"tags" of ${what}`);
  if (tags) options.tags = tags;
  for (const name of TIME_NAMES) {
    if (given[name] !== undefined) options[name] = toTime(given[name], `"${name}" of ${what}`);
  }
  const { delay, priority, headers, cancelable = true } = given;
  if (delay !== undefined) options.delayMs = toMilliseconds(delay, `"delay" of ${what}`);
  if (priority !== undefined) options.priority = toPriority(priority, `"priority" of ${what}`);
  if (headers !== undefined) options.headers = checkHeaders(headers, `"headers" of ${what}`);
  if (typeof cancelable !== 'boolean') {
    throw invalidOption(`"cancelable" of ${what}`, 'true or false', cancelable);
  }
  if (!cancelable) options.isUncancelable = true;
  return options;
}
