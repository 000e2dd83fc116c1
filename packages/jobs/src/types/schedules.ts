// Schedules, as a client sees them.

import type { Job, JobSchedule, Tags } from './job.js';

export interface ScheduleInfo {
  /** For a declared one, its job's name. */
  id: string;
  job: string;
  cron: string;
  timeZone: string;
  misfire: 'once' | 'skip' | 'all';
  overlap: 'allow' | 'skip';
  input: unknown;
  tags: Tags;
  /** It is in its job's options. It can be paused, but not set or deleted. */
  isDeclared: boolean;
  paused: boolean;
  /** Unset while it is paused. It is in the past while no silo hosts the job. */
  nextAt: Date | undefined;
  /** Of its last time. If `overlap` skipped that, it leads to the run that was unfinished. */
  lastRunId: string | undefined;
}

export interface SchedulePageOptions {
  /** Default 50, and at most 1,000. */
  limit?: number | undefined;
  /** From the page before. */
  cursor?: string | undefined;
}

export interface SchedulePage {
  schedules: ScheduleInfo[];
  /** `undefined` on the last page. */
  cursor: string | undefined;
}

/** The input may be left out if the job takes none. */
export type ScheduleOf<Input> = JobSchedule<Input> &
  (undefined extends Input ? unknown : { input: Input });

/** `client.jobs.schedules`. */
export interface Schedules {
  /**
   * Makes or replaces a schedule. A repeat changes nothing, and one that is paused stays so.
   *
   * @example
   * await jobs.schedules.set('report-acme', report, { cron: '0 9 * * 1', input: 'acme' });
   */
  set<Input>(id: string, job: Job<Input>, schedule: ScheduleOf<NoInfer<Input>>): Promise<void>;
  set(id: string, job: string, schedule: JobSchedule): Promise<void>;
  /** Does nothing if there is none. Runs that it has started go on. */
  delete(id: string): Promise<void>;
  /** Rejects with `NotFoundError` if there is none. */
  pause(id: string): Promise<void>;
  /** Goes on from now: the times that passed meanwhile have no runs. */
  resume(id: string): Promise<void>;
  get(id: string): Promise<ScheduleInfo | undefined>;
  /** All, with the declared ones, in the order of their ids, read a page at a time. */
  list(): AsyncIterableIterator<ScheduleInfo>;
  page(options?: SchedulePageOptions): Promise<SchedulePage>;
}
