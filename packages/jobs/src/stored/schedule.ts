// A schedule's record, and what follows from it.

import type { Codec } from '#core';
import type { SiloSummary } from '#runtime/extension';
import { JOB_PREFIX, SCHEDULE_PREFIX } from '../names.js';
import type { Encoded } from '../protocol.js';
import { checkTags } from '../tags.js';
import type { JobSchedule, Tags } from '../types/job.js';
import { encode } from '../values.js';
import { packVersioned, unpackVersioned } from './record.js';

export interface ScheduleSpec {
  /** Only of one that was made at run time. A declared one has its job's name as its id. */
  job?: string;
  cron: string;
  timeZone: string;
  misfire: 'once' | 'skip' | 'all';
  overlap?: 'allow' | 'skip';
  input: Encoded;
  tags?: Tags;
}

export interface ScheduleRecord {
  spec: ScheduleSpec;
  /** Unset while it is paused. */
  dueAt?: number;
  isPaused?: boolean;
  lastRunId?: string;
}

export function toScheduleSpec(codec: Codec, schedule: JobSchedule, what: string): ScheduleSpec {
  const { cron, timeZone = 'UTC', misfire = 'once', overlap } = schedule;
  const input = encode(codec, schedule.input, `the "schedule.input" of ${what}`);
  return { cron, timeZone, misfire, overlap, input, tags: checkTags(schedule.tags, what) };
}

export function packSchedule({ spec, dueAt, isPaused, lastRunId }: ScheduleRecord): Uint8Array {
  return packVersioned(spec, dueAt, isPaused, lastRunId);
}

export function unpackSchedule(stored: Uint8Array): ScheduleRecord {
  const [spec, dueAt, isPaused, lastRunId] = unpackVersioned(stored, 'schedule');
  return { spec, dueAt, isPaused, lastRunId } as ScheduleRecord;
}

export function isAdvertised(silos: readonly SiloSummary[], capability: string): boolean {
  return silos.some((silo) => silo.capabilities.has(capability));
}

/** It was declared, silos host its job, and none declares it any more: a deploy has removed it. */
export function isRetired(
  id: string,
  { spec }: ScheduleRecord,
  silos: readonly SiloSummary[],
): boolean {
  if (spec.job !== undefined) return false;
  return isAdvertised(silos, JOB_PREFIX + id) && !isAdvertised(silos, SCHEDULE_PREFIX + id);
}
