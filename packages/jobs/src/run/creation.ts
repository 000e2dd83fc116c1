// Makes a run from its spec, or finds that the one which has the id is the same.

import { ConflictError, isFormerDigest } from '#core';
import type { Asker, RunSpec, Started } from '../protocol.js';
import type { RunFields, RunRecord } from '../stored/record.js';
import { encode, toBytes } from '../values.js';
import type { StoredRun } from './stored-run.js';

export function create(stored: StoredRun, spec: RunSpec): void {
  const record: RunFields = stored.record;
  const now = stored.clock.now();
  record.job = spec.job;
  const { definition } = stored;
  record.isDurable = definition?.isDurable ?? false;
  record.queue = definition?.queue;
  record.createdAt = Math.floor(now);
  record.priority = spec.priority ?? definition?.priority ?? 0;
  record.isNamed = spec.id !== undefined || undefined;
  record.round = spec.parent?.[3] || undefined;
  record.headers = spec.headers;
  record.parent = spec.parent;
  record.isTriggered = spec.isTriggered;
  record.isUncancelable = spec.isUncancelable;
  record.digest = spec.digest;
  record.creator = spec.creator;
  record.dedupe = spec.dedupe;
  record.notAfter = spec.notAfter;
  record.expiresAt = spec.expiresAt;
  const at = Math.max(spec.notBefore ?? 0, Math.ceil(now) + (spec.delayMs ?? 0));
  if (at > Math.ceil(now)) record.life = { ...record.life, phase: { tag: 'waiting', at } };
  stored.setValue('input', spec.input);
}

/**
 * A grain's trigger gives out an id before `dedupe` has had its say. If the trigger joins another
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
