// What a row of the benchmark is: what runs, what it is set against, and what it must reach.

import type { Parameters } from './harness/load.js';

export const SECTIONS = ['peers', 'ceilings', 'scale', 'wide'] as const;
export type Section = (typeof SECTIONS)[number];

/** Less is better for all but `perSecond`. */
export const UNITS = {
  perSecond: '/s',
  medianMs: ' ms',
  p99Ms: ' ms',
  totalMs: ' ms',
  resumeMs: ' ms',
  eachUs: ' µs each',
  readUs: ' µs',
  writeUs: ' µs',
  activationUs: ' µs',
  queryUs: ' µs',
  heapBytes: ' B',
  kilobyteUs: ' µs/KB',
  bytesEach: ' B each',
  cpuMsPerSecond: ' ms/s',
  bytesPerSecond: ' B/s',
  resident: ' resident',
} as const;

export interface Side {
  script: string;
  workload: string;
  parameters: Partial<Parameters>;
}

export interface Row {
  name: string;
  title: string;
  metric: keyof typeof UNITS;
  windrow: Side;
  against?: Side & { label: string };
  /** The least ratio: how many times better Windrow's figure is than the other. */
  target?: number;
  /** The most that Windrow's figure may be. */
  limit?: number;
}

export interface Result extends Pick<Row, 'name' | 'title' | 'metric' | 'target' | 'limit'> {
  section: Section;
  node: string;
  /** Medians of all that Windrow's side measured. */
  figures?: Record<string, number>;
  against?: { label: string; figure: number | undefined };
  /** The row's metric in each run. */
  runs: { windrow: number[]; against: number[] };
  ratio?: number;
  holds?: boolean;
  error?: string;
}

export function windrow(workload: string, parameters: Partial<Parameters> = {}): Side {
  return { script: 'windrow/worker.ts', workload, parameters };
}
