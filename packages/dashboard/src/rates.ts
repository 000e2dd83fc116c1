// Turns two readings of the silos' counters into rates and percentiles.

import { BUCKET_BOUNDS_MS, type SiloStats } from '#windrow';
import type { Figures } from './wire.js';

export interface Reading {
  at: number;
  stats: SiloStats;
}

/** Two readings of one silo. One that missed a sample has a longer interval than the rest. */
export type Interval = [before: Reading, after: Reading];

export function perSecond(intervals: Interval[], count: (stats: SiloStats) => number): number {
  let rate = 0;
  for (const [before, after] of intervals) {
    rate += ((count(after.stats) - count(before.stats)) * 1000) / Math.max(1, after.at - before.at);
  }
  return rounded(rate);
}

export function sampleOf(at: number, intervals: Interval[]): Figures & { at: number } {
  const latency = bucketsOf(intervals, 'latency');
  const lateness = bucketsOf(intervals, 'lateness');
  return {
    at,
    callsPerSecond: perSecond(intervals, (stats) => stats.calls),
    failedCallsPerSecond: perSecond(intervals, (stats) => stats.failedCalls),
    succeededRunsPerSecond: perSecond(intervals, (stats) => stats.jobs.runsSucceeded ?? 0),
    failedRunsPerSecond: perSecond(intervals, (stats) => stats.jobs.runsFailed ?? 0),
    latencyMedianMs: percentile(latency, 0.5),
    latency99Ms: percentile(latency, 0.99),
    latenessMedianMs: percentile(lateness, 0.5),
    lateness99Ms: percentile(lateness, 0.99),
  };
}

function bucketsOf(intervals: Interval[], name: 'latency' | 'lateness'): number[] {
  const countIn = ({ stats }: Reading, bucket: number): number => stats[name].counts[bucket] ?? 0;
  return Array.from({ length: BUCKET_BOUNDS_MS.length + 1 }, (_, bucket) =>
    intervals.reduce((sum, [from, to]) => sum + countIn(to, bucket) - countIn(from, bucket), 0),
  );
}

/** Interpolates within a bucket. The last bucket has no end, and gives its start. */
function percentile(buckets: number[], share: number): number | null {
  let rank = share * buckets.reduce((sum, count) => sum + count, 0);
  for (const [bucket, count] of buckets.entries()) {
    if (count > 0 && rank <= count) {
      const low = BUCKET_BOUNDS_MS[bucket - 1] ?? 0;
      return rounded(low + (((BUCKET_BOUNDS_MS[bucket] ?? low) - low) * rank) / count);
    }
    rank -= count;
  }
  return null;
}

function rounded(value: number): number {
  return Math.round(value * 1000) / 1000;
}
