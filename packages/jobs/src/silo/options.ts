// A silo's options for jobs.

import {
  ConfigurationError,
  checkName,
  checkOptionNames,
  invalidOption,
  toWholeNumber,
} from '#core';
import { type Definition, definitionOf, toLimits } from '../definition.js';
import type { Limits } from '../protocol.js';
import type { Job, JobInterceptor, QueueOptions } from '../types/job.js';

export interface JobsOptions {
  /** What this silo hosts. */
  jobs?: readonly Job[] | undefined;
  /** Limits of named queues, across the cluster. */
  queues?: Readonly<Record<string, QueueOptions>> | undefined;
  /** Attempts that this silo runs at once. Default 256. */
  jobConcurrency?: number | undefined;
  /** The first is outermost. */
  jobInterceptors?: readonly JobInterceptor[] | undefined;
  /** For tests: replays a durable job from the top before each new result. */
  alwaysReplay?: boolean | undefined;
}

export interface JobsSettings {
  definitions: Map<string, Definition>;
  queues: Map<string, Limits>;
  concurrency: number;
  interceptors: readonly JobInterceptor[];
}

/** Throws `ConfigurationError`. */
export function checkJobsOptions(options: JobsOptions): JobsSettings {
  const { jobs = [], queues = {}, jobConcurrency = 256, jobInterceptors = [] } = options;
  if (!Array.isArray(jobInterceptors) || jobInterceptors.some((it) => typeof it !== 'function')) {
    throw invalidOption('"jobInterceptors"', 'an array of functions', jobInterceptors);
  }
  return {
    definitions: toDefinitions(jobs),
    queues: toQueues(queues),
    concurrency: toWholeNumber(jobConcurrency, '"jobConcurrency"'),
    interceptors: [...jobInterceptors],
  };
}

function toDefinitions(jobs: readonly Job[]): Map<string, Definition> {
  if (!Array.isArray(jobs)) throw invalidOption('"jobs"', 'an array of jobs', jobs);
  const definitions = new Map<string, Definition>();
  for (const [i, job] of jobs.entries()) {
    const definition = definitionOf(job);
    if (!definition) throw invalidOption(`"jobs[${i}]"`, 'made by job() or durable()', job);
    if ((definitions.get(definition.name) ?? definition) !== definition) {
      throw new ConfigurationError(`Two jobs are named "${definition.name}". Rename one of them.`);
    }
    definitions.set(definition.name, definition);
  }
  return definitions;
}

function toQueues(queues: Readonly<Record<string, QueueOptions>>): Map<string, Limits> {
  if (typeof queues !== 'object' || queues === null || Array.isArray(queues)) {
    throw invalidOption('"queues"', 'an object such as { mail: { concurrency: 5 } }', queues);
  }
  return new Map(
    Object.entries(queues).map(([name, options]) => {
      checkName(name, "A queue's name");
      checkOptionNames(options, ['concurrency', 'rateLimit'], `the queue "${name}"`);
      const [limits, keying] = toLimits(options, `the queue "${name}"`);
      if (!keying) return [name, limits];
      throw new ConfigurationError(
        `The queue "${name}" has a limit with a "key", but its jobs' inputs may differ. Put it on each job.`,
      );
    }),
  );
}
