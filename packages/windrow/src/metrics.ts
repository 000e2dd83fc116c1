// A silo's counts as Prometheus metrics. They are read at each scrape, so calls pay nothing, and
// labels hold only grain types and fixed words, so the number of series is bounded by the code.

import type { Metric, Registry } from 'prom-client';
import { checkOptionNames, invalidOption } from '#core';
import { BUCKET_BOUNDS_MS, type Histogram } from '#runtime';
import type { Silo, SiloStats } from './handles.js';

export interface MetricsOptions {
  /** A prom-client registry to add to. Default: a new one, with Node's process metrics too. */
  registry?: Registry | undefined;
}

export interface Metrics {
  /** For the `Content-Type` header. */
  readonly contentType: string;
  /** Every metric of the registry, as Prometheus reads them. */
  render(): Promise<string>;
}

/** One number, or one for each value of the label. */
type Reader = (
  stats: SiloStats,
  silo: Silo,
) => number | undefined | Record<string, number | undefined>;
type Definition = [name: string, help: string, read: Reader, label?: string];

const PREFIX = 'windrow_';

const COUNTERS: readonly Definition[] = [
  ['calls_total', 'Calls answered.', (stats) => stats.calls],
  ['calls_failed_total', 'Calls answered with an error.', (stats) => stats.failedCalls],
  ['activations_started_total', 'Activations started.', (stats) => stats.activationsStarted],
  ['dead_letters_total', 'Messages that became dead letters.', (stats) => stats.deadLetters],
  ['store_operations_total', 'Operations sent to the store.', (stats) => stats.storeOperations],
  ['runs_started_total', 'Runs whose first attempt began.', ({ jobs }) => jobs.runsStarted],
  [
    'runs_finished_total',
    'Runs that ended.',
    ({ jobs }) => ({
      succeeded: jobs.runsSucceeded,
      failed: jobs.runsFailed,
      canceled: jobs.runsCanceled,
    }),
    'status',
  ],
  ['runs_purged_total', 'Runs deleted after their retention.', ({ jobs }) => jobs.runsPurged],
  [
    'attempts_retried_total',
    'Failed attempts that were to be retried.',
    ({ jobs }) => jobs.attemptsRetried,
  ],
  [
    'transactions_committed_total',
    'Transactions whose commit this silo decided.',
    ({ transactions }) => transactions.committed,
  ],
  [
    'transaction_aborts_total',
    'Attempts of transactions that were undone on this silo.',
    ({ transactions: { aborted, conflicts, expired } }) => ({
      conflict: conflicts,
      expired,
      other: aborted - conflicts - expired,
    }),
    'reason',
  ],
];

const GAUGES: readonly Definition[] = [
  ['ready', '1 while the silo holds its lease and takes work.', (_, silo) => Number(silo.isReady)],
  ['activations', 'Grains in memory.', (stats) => stats.activations, 'grain'],
  ['resident_runs', 'Runs in memory.', (stats) => stats.residentRuns],
  ['attempts_running', 'Attempts that hold a slot.', ({ jobs }) => jobs.attemptsRunning],
  [
    'attempts_pending',
    'Attempts in memory that wait for a slot.',
    ({ jobs }) => jobs.attemptsPending,
  ],
  [
    'locked_grains',
    'Grains that a transaction holds.',
    ({ transactions: { locked, prepared } }) => ({ running: locked - prepared, prepared }),
    'phase',
  ],
  ['heap_pressure_ratio', "The share of the heap's limit in use.", (stats) => stats.heapPressure],
];

const HISTOGRAMS = [
  ['call_duration_seconds', "From a call's arrival to its answer.", 'latency'],
  ['reminder_lateness_seconds', 'From when a tick was due to when it fired.', 'lateness'],
] as const;

/**
 * Prometheus metrics for a silo that runs inside your own server.
 *
 * @example const metrics = await createMetrics(silo); response.end(await metrics.render());
 */
export async function createMetrics(silo: Silo, options: MetricsOptions = {}): Promise<Metrics> {
  checkOptionNames(options, ['registry'], 'createMetrics()');
  if (typeof silo?.stats !== 'function') {
    throw invalidOption('The first argument of createMetrics()', 'a silo', typeof silo);
  }
  const { Counter, Gauge, Registry, collectDefaultMetrics } = await import('prom-client');
  const { registry = new Registry() } = options;
  if (options.registry === undefined) collectDefaultMetrics({ register: registry });

  for (const [Kind, definitions] of [
    [Counter, COUNTERS],
    [Gauge, GAUGES],
  ] as const) {
    for (const [name, help, read, label] of definitions) {
      const metric = new Kind({
        name: PREFIX + name,
        help,
        labelNames: label === undefined ? [] : [label],
        registers: [registry],
        collect(): void {
          const value = read(silo.stats(), silo) ?? 0;
          metric.reset();
          if (typeof value === 'number') metric.inc(value);
          else
            for (const [key, each] of Object.entries(value))
              metric.inc({ [`${label}`]: key }, each ?? 0);
        },
      });
    }
  }
  for (const [name, help, field] of HISTOGRAMS) {
    registry.registerMetric(histogramOf(PREFIX + name, help, () => silo.stats()[field]));
  }
  return { contentType: registry.contentType, render: () => registry.metrics() };
}

/** prom-client's own histogram takes single observations, and ours are already in buckets. */
function histogramOf(name: string, help: string, read: () => Histogram): Metric {
  const description = { name, help, type: 'histogram', aggregator: 'sum' };
  const get = async (): Promise<object> => {
    const { counts, sumMs } = read();
    let total = 0;
    const buckets = counts.map((count, i) => {
      const boundMs = BUCKET_BOUNDS_MS[i];
      total += count;
      const labels = { le: boundMs === undefined ? '+Inf' : boundMs / 1000 };
      return { metricName: `${name}_bucket`, labels, value: total };
    });
    const sum = { metricName: `${name}_sum`, labels: {}, value: sumMs / 1000 };
    const count = { metricName: `${name}_count`, labels: {}, value: total };
    return { ...description, values: [...buckets, sum, count] };
  };
  return { ...description, get, reset(): void {} } as unknown as Metric;
}
