import { expect, test } from 'vitest';
import { BUCKET_BOUNDS_MS, type SiloStats } from '#windrow';
import { type Reading, sampleOf } from './rates.js';

/** `latencies` counts calls by their bucket's upper bound. */
function reading(at: number, calls: number, latencies: Record<number, number> = {}): Reading {
  const counts = [...BUCKET_BOUNDS_MS, Infinity].map((bound) => latencies[bound] ?? 0);
  const stats = { calls, failedCalls: 0, jobs: {}, latency: { counts }, lateness: { counts: [] } };
  return { at, stats: stats as unknown as SiloStats };
}

test('rates add up over silos, each over its own interval', () => {
  const sample = sampleOf(4_000, [
    [reading(2_000, 1_000), reading(4_000, 1_200)],
    [reading(0, 0), reading(4_000, 40)],
  ]);
  expect(sample).toMatchObject({ callsPerSecond: 110, latencyMedianMs: null, lateness99Ms: null });
});

test('percentiles are of the interval alone, over all silos', () => {
  const sample = sampleOf(1_000, [
    [reading(0, 0, { 1000: 5_000 }), reading(1_000, 0, { 1000: 5_000, 10: 80 })],
    [reading(0, 0), reading(1_000, 0, { 100: 20 })],
  ]);
  expect(sample).toMatchObject({ latencyMedianMs: 8.125, latency99Ms: 97.5 });
});

test('a time past the last bound is shown as that bound', () => {
  const sample = sampleOf(1, [[reading(0, 0), reading(1, 1, { [Infinity]: 1 })]]);
  expect(sample.latency99Ms).toBe(BUCKET_BOUNDS_MS.at(-1));
});
