// A queue's record, and its limits. Silos advertise those, so that any silo can
// host the queue and a deploy can change them.

import { unpackRecord } from '#core';
import type { ExtensionClient, SiloSummary } from '#runtime/extension';
import { QUEUE } from '../names.js';
import { type Advertised, JOBS, type Limits, type Offer } from '../protocol.js';
import type { RowReader } from '../stored/log.js';
import { unpackVersioned } from '../stored/record.js';
import type { QueueInfo } from '../types/client.js';
import type { Starts } from './rate.js';

type Silos = readonly SiloSummary[];
type Kind = 'queues' | 'jobs';

/** The rows of the permits that are out. */
export const HOLDER_ROWS = 'p/';

export type Holder = [
  member: number,
  runId: string,
  ticket: string,
  isUnstarted?: boolean,
  line?: Offer[3],
];

export async function readHolders(readRows: RowReader): Promise<[key: string, Holder][]> {
  const rows = await readRows({ from: HOLDER_ROWS, to: 'p0', limit: 2 ** 30 });
  return rows.map(([key, value]) => [key, unpackRecord(value) as Holder]);
}

interface Limited {
  /** As last advertised: they hold while no silo knows of them. */
  limits: Limits;
  starts: Starts;
}

export interface JobState extends Limited {
  job: string;
  /** Runs that start, and runs that resume. */
  waiting: [number, number];
  hasKeyedLines?: boolean;
  /** Bounds on the last starts in the stored windows of its keys, if it has any. */
  windows?: [oldest: number, newest: number];
}

export interface QueueState extends Limited {
  isPaused: boolean;
  /** Rises with each arrival and each permit, and so orders turns too. */
  arrivals: number;
  /** That of the runs which have no key. */
  turn?: number;
  running: number;
  hasRecalls?: boolean;
  jobs: JobState[];
}

export function unpackQueue(stored: Uint8Array | undefined): QueueState {
  if (stored) return unpackVersioned(stored, 'queue')[0] as QueueState;
  return { isPaused: false, limits: {}, starts: [], arrivals: 0, running: 0, jobs: [] };
}

function advertised(silos: Silos, kind: Kind, subject: string): Advertised[] {
  return silos.flatMap((it) => it.metadataOf(JOBS)?.[kind] ?? []).filter((it) => it[0] === subject);
}

/** Where silos disagree, the strictest limit holds. */
export function limitsOf(kind: Kind, subject: string, silos: Silos, stored: Limits): Limits {
  const all = advertised(silos, kind, subject).map(([, limits]) => limits);
  if (all.length === 0) return stored;
  const byKey = all.flatMap((limits) => limits.byKey ?? []);
  return byKey.length === 0 ? strictest(all) : { ...strictest(all), byKey: strictest(byKey) };
}

function strictest(all: Limits[]): Limits {
  const concurrencies = all.flatMap((limits) => limits.concurrency ?? []);
  const rates = all.flatMap((limits) => limits.rateLimit ?? []);
  return {
    concurrency: concurrencies.sort((a, b) => a - b)[0],
    rateLimit: rates.sort((a, b) => a.max / a.per - b.max / b.per)[0],
  };
}

/** How those of the job's hosts that put it in this queue make its keys. Nothing, if it has no host. */
export function keyingsOf(job: string, queue: string, silos: Silos): string[] | undefined {
  const hosts = advertised(silos, 'jobs', job);
  const keyings = hosts.filter(([, , gate]) => gate === queue).map(([, , , keying = '']) => keying);
  return hosts.length === 0 ? undefined : [...new Set(keyings)].sort();
}

/** More permits than this would only wait in memory, out of reach of a pause. */
export function slotsOf(silos: Silos): number {
  return silos.reduce((sum, silo) => sum + (silo.metadataOf(JOBS)?.slots ?? 0), 0) || 1;
}

export async function readQueues(client: ExtensionClient, names: string[]): Promise<QueueInfo[]> {
  const stored = names.length === 0 ? [] : await client.peek(QUEUE, names);
  return names.map((name, i) => {
    const { limits, jobs, isPaused: paused, running } = unpackQueue(stored[i]);
    const { concurrency, rateLimit } = limitsOf('queues', name, client.silos(), limits);
    const waiting = jobs.reduce((sum, job) => sum + job.waiting[0] + job.waiting[1], 0);
    const hosted = client.silos().flatMap((silo) => silo.metadataOf(JOBS)?.jobs ?? []);
    const members = new Set([
      ...hosted.filter(([, , gate]) => gate === name).map(([job]) => job),
      ...jobs.filter((it) => it.waiting[0] + it.waiting[1] > 0).map(({ job }) => job),
    ]);
    return { name, concurrency, rateLimit, paused, waiting, running, jobs: [...members].sort() };
  });
}
