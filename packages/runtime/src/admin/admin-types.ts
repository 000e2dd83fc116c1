// What `client.admin` offers, and what it gives.

import type { GrainClass, MapListOptions, Reminder } from '#core';
import type { Histogram } from '../base/counters.js';
import type { LockInfo } from '../locking.js';

export interface SiloInfo {
  /** Names this incarnation. */
  id: string;
  address: string;
  /**
   * `'unresponsive'`: its lease has expired. `'isolated'`: no peer can reach it. `'skewed'`: its clock
   * is far behind the store's, so its timers are late.
   */
  status: 'active' | 'draining' | 'isolated' | 'skewed' | 'unresponsive';
  startedAt: Date;
  /** Grains in its memory, the system's own included. */
  activations: number;
  grains: string[];
}

/** Counts are since the silo started. */
export interface SiloStats {
  id: string;
  calls: number;
  failedCalls: number;
  activationsStarted: number;
  deadLetters: number;
  /** Grains that rebalancing has moved from it to its peers. */
  rebalanced: number;
  storeOperations: number;
  /** The share of the heap's limit that is in use. */
  heapPressure: number;
  /** From a call's arrival to its answer. */
  latency: Histogram;
  /** From when a tick was due to when it fired. */
  lateness: Histogram;
  /** Now, by grain type. */
  activations: Record<string, number>;
  /** The activations that have had most calls. Empty unless asked for. */
  busiest: { grain: string; key: string; calls: number }[];
  /** The ids of the latest 100 peers that it found dead, oldest first. */
  evicted: string[];
  /** And of the latest 100 that it saw leave while their leases held. */
  left: string[];
}

export interface GrainName {
  grain: string;
  key: string;
}

/** What is stored for a grain. A value of a class that this process lacks is shown as its error. */
export interface GrainInfo extends GrainName {
  /** `'unresponsive'`: its silo's lease has expired, and no peer has yet taken over. */
  status: 'active' | 'inactive' | 'unresponsive' | 'quarantined';
  siloId: string | undefined;
  version: number | undefined;
  /** `undefined` if none is stored. */
  state: Record<string, unknown> | undefined;
  /** The fields that `state` leaves out. */
  collections: CollectionInfo[];
  reminders: ReminderState[];
  /** Its `@background` methods that are running. `undefined` if none is. */
  background?: BackgroundInfo[] | undefined;
  /** The transaction that holds its lock, if one does and its silo answers. */
  lock: LockInfo | undefined;
}

export type { LockInfo };

export interface BackgroundInfo {
  method: string;
  args: unknown;
  /** How often it has thrown since its last save. At ten it becomes a dead letter. */
  throws: number;
  /** When it started again, or will, after the last of those. */
  retryAt: Date | undefined;
}

export type CollectionInfo =
  { name: string; kind: 'map' } | { name: string; kind: 'log'; first: number; length: number };

export interface CollectionPageOptions extends PageOptions, MapListOptions {}

export interface ReminderState extends Reminder {
  /** Set while its ticks throw: how many have in a row, and the last error. */
  failure: { attempts: number; error: DeadLetter['error'] } | undefined;
}

export interface ReminderInfo extends GrainName, ReminderState {}

export interface DeadLetter extends GrainName {
  id: string;
  from: GrainName;
  method: string;
  /** Of a tick: its reminder's name, its due time and its schedule. */
  args: unknown;
  error: { name: string; message: string };
  failedAt: Date;
}

export interface PageOptions {
  /** Default 100. */
  limit?: number | undefined;
  /** Of the page before. */
  cursor?: string | undefined;
}

export interface Page<Item> {
  items: Item[];
  /** `undefined` on the last page. */
  cursor: string | undefined;
}

export type GrainTypeName = GrainClass | string;

/** Extensions add to what is told of each silo. */
export interface Admin<Info = SiloInfo, Stats = SiloStats> {
  silos(): Promise<Info[]>;
  /** Of each silo that answers within a second. */
  stats(options?: { busiest?: boolean }): Promise<Stats[]>;
  /** Every grain type that this cluster has hosted, with the methods and indexes of running silos. */
  grainTypes(): Promise<{ name: string; methods: string[]; indexes: string[] }[]>;
  /** The id of the grain's silo, or `undefined` when it is not active. */
  locate(type: GrainTypeName, key: string): Promise<string | undefined>;
  /** Reads the store, and does not activate the grain. */
  inspect(type: GrainTypeName, key: string): Promise<GrainInfo>;
  /** A page of a grain's `StoredMap` or `StoredLog`, from the store. */
  entries(
    type: GrainTypeName,
    key: string,
    field: string,
    options?: CollectionPageOptions,
  ): Promise<Page<[key: string | number, value: unknown]>>;
  /** Resolves when the activation, if there is one, has ended. */
  deactivate(type: GrainTypeName, key: string): Promise<void>;
  /** Resolves when the grain is active on that silo. */
  migrate(type: GrainTypeName, key: string, siloId: string): Promise<void>;
  /** Grains' reminders, soonest first. A page is short if very many runs and grains wake among them. */
  reminders(options?: PageOptions): Promise<Page<ReminderInfo>>;
  /** All of them, newest first. */
  deadLetters(): Promise<DeadLetter[]>;
  deadLetterPage(options?: PageOptions): Promise<Page<DeadLetter> & { total: number }>;
  /** Sends a dead letter again, with fresh attempts. */
  redrive(id: string): Promise<void>;
  /** Deletes a dead letter. */
  discard(id: string): Promise<void>;
  /** What is no longer activated, as silos kept dying with it. System types start with `$`. */
  quarantined(): Promise<GrainName[]>;
  /** Lets a grain be activated again. It takes the names that `quarantined` gives. */
  unquarantine(type: GrainTypeName, key: string): Promise<void>;
}
