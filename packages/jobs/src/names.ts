// The names of system grain types, capabilities and indexes. They are part of the stored format.

import type { RunStatus } from './types/run.js';

export const RUN = '$run';
export const QUEUE = '$queue';
export const DEDUPE = '$dedupe';
export const DEBOUNCE = '$debounce';
export const QUERY = '$query';
export const SCHEDULE = '$schedule';

export const FOREVER = Number.POSITIVE_INFINITY;

export const GRAIN_PREFIX = 'grain:';
export const JOB_PREFIX = 'job:';
export const QUEUE_PREFIX = 'queue:';
export const SCHEDULE_PREFIX = 'schedule:';

/** Starts the `dedupe` key of the runs of a schedule that skips overlaps. */
export const OVERLAP_PREFIX = '$schedule/';

export const SCHEDULE_INDEX = 'schedules';

export const STATUSES: readonly RunStatus[] = [
  'pending',
  'running',
  'suspended',
  'succeeded',
  'failed',
  'canceled',
];

/** By the sign of the run's priority. */
export type ParkedShelf = 'parked+' | 'parked' | 'parked-';

export function parkedShelf(priority: number): ParkedShelf {
  if (priority === 0) return 'parked';
  return priority > 0 ? 'parked+' : 'parked-';
}

/** A status, split further: runs left for any silo to take, and those that retention spares. */
export type Shelf =
  RunStatus | ParkedShelf | 'succeeded+' | 'canceled+' | 'failed+' | 'alias' | 'deleted';

export function shelvesOf(status: RunStatus): Shelf[] {
  if (status === 'pending') return [status, 'parked+', 'parked', 'parked-'];
  return status === 'running' || status === 'suspended' ? [status] : [status, `${status}+`];
}

export function indexName(job: string, shelf: Shelf): string {
  return `run/${job}/${shelf}`;
}

/** The failed children of one generation of a run, by step. */
export function failedChildrenIndex(nonce: string): string {
  return `failed/${nonce}`;
}

/** What follows `prefix` in each capability that has it, sorted. */
export function namesWithPrefix(capabilities: Iterable<string>, prefix: string): string[] {
  return [...capabilities]
    .filter((capability) => capability.startsWith(prefix))
    .map((capability) => capability.slice(prefix.length))
    .sort();
}

/** Base 36, padded so that text order is number order. */
export function sortable(value: number, width: number): string {
  return value.toString(36).padStart(width, '0');
}

/** `nonce` is new for each life and generation of the parent. */
export function childId(nonce: string, step: number): string {
  return `${nonce}-${sortable(step, 4)}`;
}

export const ITEMS_PER_MARK = 256;

/** Says where in its history a run yielded this item. */
export function itemMarkRow(item: number): string {
  return `i/${sortable(item, 8)}`;
}

/** While a run has this row, the grain that its step called remembers the call. */
export function claimRow(step: number): string {
  return `c/${sortable(step, 4)}`;
}
