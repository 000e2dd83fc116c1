// What the JSON API answers. The browser code imports these types, so both sides agree.

import type * as windrow from '#windrow';
import type { Json } from './display.js';

/** A value after `toDisplayJson`. */
export type Shown<T> = unknown extends T
  ? Json
  : T extends undefined
    ? null
    : T extends Date
      ? string
      : T extends object
        ? { [Key in keyof T]: Shown<T[Key]> }
        : T;

type RunFacts = Shown<windrow.RunInfo> & { isQueuePaused: boolean };

export type Run = RunFacts & { isQuarantined: boolean };
export type RunSummary = Omit<RunFacts, 'input' | 'result' | 'error' | 'headers'> & {
  /** The start of its text. */
  input: string | null;
  /** The start of its message. */
  error: string | null;
};
export type HistoryEntry = Shown<windrow.HistoryEntry>;
export type WatchEvent = Shown<windrow.WatchEvent>;
/** It has only the soonest of its reminders. */
export type Grain = Shown<windrow.GrainInfo> & { reminderCount: number };
export type StoredGrain = { key: string; version: number; state: Json };
export type Entry = [key: string | number, value: Json];
export type Reminder = Shown<windrow.ReminderInfo>;
export type DeadLetter = Shown<windrow.DeadLetter>;
export type Schedule = Shown<windrow.ScheduleInfo>;
export type Queue = Shown<windrow.QueueInfo>;

export interface Page<Item> {
  items: Item[];
  /** `null` on the last page. */
  cursor: string | null;
}

/** The cluster over one sampling period. A time is `null` if nothing was timed. */
export interface Figures {
  callsPerSecond: number;
  failedCallsPerSecond: number;
  succeededRunsPerSecond: number;
  failedRunsPerSecond: number;
  latencyMedianMs: number | null;
  latency99Ms: number | null;
  latenessMedianMs: number | null;
  lateness99Ms: number | null;
}

/** It has no figures if nothing answered. */
export interface Sample extends Partial<Figures> {
  at: number;
  /** What did not answer, so that the figures are not of the whole cluster. */
  missing: string | null;
}

export interface Health {
  outage: { since: number; cause: string } | null;
  /** The silos that do not answer. */
  silent: string[];
}

export interface Bulk {
  id: string;
  action: 'resume' | 'cancel';
  status: 'counted' | 'running' | 'completed' | 'stopped';
  total: number;
  jobs: [job: string, count: number][];
  /** How many runs have had each outcome so far. */
  outcomes: Record<string, number>;
  /** The first few that were passed over or refused. */
  exceptions: { id: string; outcome: string; reason: string }[];
  /** Why it stopped by itself. */
  problem: string | null;
}

export type Silo = Shown<windrow.SiloInfo> & {
  /** `null` if the silo did not answer. */
  load: {
    callsPerSecond: number;
    heapPressure: number;
    attemptsRunning: number;
    rebalanced: number;
  } | null;
};

export interface SiloEvent {
  at: number;
  siloId: string;
  /** `'died'`: it lost its lease. `'gone'`: the peers that would know have not answered. */
  kind: 'joined' | 'left' | 'died' | 'gone';
}

export interface Overview {
  samples: Sample[];
  silos: Silo[];
  /** Newest first. */
  events: SiloEvent[];
  /** Why the last sample failed, if it did. */
  problem: string | null;
}

export interface Grains {
  types: { name: string; methods: string[]; indexes: string[]; activations: number }[];
  busiest: { grain: string; key: string; calls: number; siloId: string }[];
  quarantined: windrow.GrainName[];
  /** The silos whose activations are left out, since they did not answer. */
  silent: string[];
}
