// Makes a run from its spec, or finds that the one which has the id is the same.

import type { StandardSchemaV1 } from '@standard-schema/spec';
import { ConflictError, cleanly, isFormerDigest, OverloadedError } from '#core';
import type { ExtensionHost } from '#runtime/extension';
import type { Asker, Postponement, RunSpec, Started } from '../protocol.js';
import { validate } from '../schema.js';
import { endOf, type RunFields, type RunRecord } from '../stored/record.js';
import { decode, encode, toBytes } from '../values.js';
import type { StoredRun } from './stored-run.js';

export function create(stored: StoredRun, spec: RunSpec): void {
  const record: RunFields = stored.record;
  record.job = spec.job;
  const { definition } = stored;
  record.isDurable = spec.history !== undefined || (definition?.isDurable ?? false);
  record.origin = spec.origin;
  record.queue = definition?.queue;
  record.createdAt = Math.floor(stored.clock.now());
  record.isNamed = spec.id !== undefined || undefined;
  record.round = spec.parent?.[3] || undefined;
  record.parent = spec.parent;
  record.isTriggered = spec.isTriggered;
  record.isUncancelable = spec.isUncancelable;
  record.digest = spec.digest;
  record.creator = spec.creator;
  record.dedupe = spec.dedupe;
  record.heldBy = spec.heldBy;
  takeOptions(stored, spec);
}

/** Gives a debounced run the input and options of a later trigger, if it has not begun. */
export function postpone(stored: StoredRun, spec: RunSpec, release: () => void): Postponement {
  const { debounced, life } = stored.record;
  if (debounced && debounced[1] >= (spec.debounced?.[1] ?? 0)) return 'postponed';
  if (!debounced || endOf(life)) return 'ended';
  if (life.attempt > 0) return 'begun';
  release();
  takeOptions(stored, spec);
  stored.touch();
  return 'postponed';
}

function takeOptions(stored: StoredRun, spec: RunSpec): void {
  const record: RunFields = stored.record;
  record.priority = spec.priority ?? stored.definition?.priority ?? 0;
  record.headers = spec.headers;
  record.tags = spec.tags;
  record.debounced = spec.debounced;
  record.notAfter = spec.notAfter;
  record.expiresAt = spec.expiresAt;
  const now = Math.ceil(stored.clock.now());
  const at = Math.max(spec.notBefore ?? 0, now + (spec.delayMs ?? 0));
  if (at > now || spec.debounced)
    record.life = { ...record.life, phase: { tag: 'waiting', at: at > now ? at : undefined } };
  stored.setValue('input', spec.input);
}

/** Children, and runs whose refusal nobody would hear, go on while the store is nearly full. */
export function checkRoom(host: ExtensionHost, spec: RunSpec): void {
  if (!host.isStoreNearlyFull || spec.parent || spec.isUnattended) return;
  throw new OverloadedError(
    `The store is nearly full, so no run of "${spec.job}" was started. Try again later, ` +
      'shorten the retention of jobs, or give Redis more memory.',
  );
}

/** Puts the schema's output in the place of the input. */
export async function validateSpec(
  host: ExtensionHost,
  spec: RunSpec,
  schema: StandardSchemaV1,
): Promise<void> {
  const { value } = await cleanly(validate, spec.job, schema, decode(host.codec, spec.input, host));
  spec.input = encode(host.codec, value, 'input');
  spec.isValidated = true;
}

/**
 * A trigger may have an id before `dedupe` or `debounce` has had its say. If it joins another
 * run, that id becomes an alias: a finished record that passes its calls on.
 */
export function createAlias(stored: StoredRun, job: string, aliasOf: string): void {
  const at = Math.floor(stored.clock.now());
  const life = { ...stored.record.life, phase: { tag: 'over', to: 'succeeded', at } };
  Object.assign(stored.record, { job, aliasOf, createdAt: at, life });
  stored.setValue('input', encode(stored.codec, undefined, 'input'));
  stored.silo.news.noteEnded(job);
}

/** An id binds its job and its input. */
export function conflictOf(
  { id, record, codec, host }: StoredRun,
  spec: RunSpec,
): Error | undefined {
  const { job, digest } = record;
  const isSameInput = (): boolean =>
    digest === undefined ||
    spec.digest === undefined ||
    digest === spec.digest ||
    isFormerDigest(digest, toBytes(spec.input), codec, host.catalog());
  if (job === spec.job && isSameInput()) return undefined;
  const other = job === spec.job ? 'one with another input' : `a run of "${spec.job}"`;
  return new ConflictError(
    `The id "${id}" belongs to a run of the job "${job}", so it cannot name ${other}. Choose another id.`,
  );
}

/** Whether this call, or an earlier copy of it, made the run. */
export function startedBy({ id, record }: StoredRun, spec: RunSpec): Started {
  const { parent, creator } = spec;
  const isMaker = parent
    ? isOwnParent(record, parent) && record.parent?.[2] === parent[2]
    : creator === record.creator && !record.parent;
  return spec.id === undefined || isMaker ? id : [id];
}

export function isOwnParent({ parent }: RunRecord, [parentId, nonce]: Asker): boolean {
  return parent?.[0] === parentId && parent[1] === nonce;
}
