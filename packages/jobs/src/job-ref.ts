// A job's name with its types, for code that doesn't import the job. It needs nothing of Node.

import type { Job } from './types/job.js';

const JOB_REF = Symbol.for('windrow.jobRef');

/**
 * Stands for a job wherever a run is started or looked for. No silo can host it.
 *
 * @example
 * import type { quote } from './jobs.js';
 * const price = await client.jobs.run(jobRef<typeof quote>('Quote'), { item: 'tea' });
 */
export function jobRef<J extends Job = Job<unknown>>(name: string): J {
  return Object.freeze({ name, [JOB_REF]: true }) as unknown as J;
}

export function isJobRef(value: unknown): value is { name: string } {
  return typeof value === 'object' && value !== null && JOB_REF in value;
}
