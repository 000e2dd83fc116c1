// How many retained runs there are, by status.

import type { RunCounts, RunStatus } from '#windrow';

/** Of one job or status, or of all if it is left out. */
export function countRuns(counts: RunCounts, job?: string, status?: RunStatus): number {
  return Object.entries(counts)
    .filter(([name]) => name === (job ?? name))
    .flatMap(([, byStatus]) => (status ? [byStatus[status]] : Object.values(byStatus)))
    .reduce((sum, count) => sum + count, 0);
}
