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

export type Run = Shown<windrow.RunInfo>;
export type RunSummary = Omit<Run, 'input' | 'result' | 'error' | 'headers'> & {
  /** The start of the error's message. */
  error: string | null;
};
export type HistoryEntry = Shown<windrow.HistoryEntry>;
export type WatchEvent = Shown<windrow.WatchEvent>;
export type Grain = Shown<windrow.GrainInfo>;
export type Reminder = Shown<windrow.ReminderInfo>;
export type DeadLetter = Shown<windrow.DeadLetter>;
export type Queue = Shown<windrow.QueueInfo>;

export interface Page<Item> {
  items: Item[];
  /** `null` on the last page. */
  cursor: string | null;
}

/** The cluster over one sampling period. A time is `null` if nothing was timed. */
export interface Sample {
  at: number;
  callsPerSecond: number;
  failedCallsPerSecond: number;
  succeededRunsPerSecond: number;
  failedRunsPerSecond: number;
  latencyMedianMs: number | null;
  latency99Ms: number | null;
  latenessMedianMs: number | null;
  lateness99Ms: number | null;
}

export type Silo = Shown<windrow.SiloInfo> & {
  /** `null` if the silo did not answer. */
  load: { callsPerSecond: number; heapPressure: number; attemptsRunning: number } | null;
};

export interface SiloEvent {
  at: number;
  siloId: string;
  /** `'died'`: a peer evicted it. */
  kind: 'joined' | 'left' | 'died';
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
  types: { name: string; methods: string[]; activations: number }[];
  busiest: { grain: string; key: string; calls: number; siloId: string }[];
  quarantined: windrow.GrainName[];
}
