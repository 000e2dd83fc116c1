// Every row of every section.

import type { Parameters } from './harness/load.js';
import { type Row, type Section, windrow } from './rows.js';

type Shape = Partial<Parameters>;

/** The peers are slower to warm up, and get longer for it. */
const WARM_UP_MS = { Moleculer: 1000, Restate: 3000, BullMQ: 1000, DBOS: 2000 };
const LONE: Shape = { inFlight: 1 };

function versus(
  [name, title]: [string, string],
  [workload, shape]: [string, Shape],
  metric: Row['metric'],
  [label, target, peerShape = shape]: [keyof typeof WARM_UP_MS, number, Shape?],
): Row {
  const script = `peers/${label.toLowerCase()}.ts`;
  const parameters = { ...peerShape, warmUpMs: WARM_UP_MS[label] };
  const against = { label, script, workload, parameters };
  return { name, title, metric, target, windrow: windrow(workload, shape), against };
}

// biome-ignore format: a table
const peers: Row[] = [
  versus(['remote-call', 'Remote call, 256 in flight, 1,000 grains'],
    ['remoteCall', {}], 'perSecond', ['Moleculer', 4]),
  versus(['lone-call', 'A lone remote call, median'],
    ['remoteCall', { ...LONE, size: 1 }], 'medianMs', ['Moleculer', 1]),
  versus(['local-call', 'Call within a silo'],
    ['localCall', { ...LONE, size: 1 }], 'perSecond', ['Moleculer', 1]),
  versus(['increment', 'Durable increment, 256 in flight, 1,000 grains'],
    ['increment', {}], 'perSecond', ['Restate', 40]),
  versus(['hot-increment', 'Durable increment on one hot grain'],
    ['increment', { size: 1 }], 'perSecond', ['Restate', 60, {}]),
  versus(['lone-increment', 'A lone durable increment, median'],
    ['increment', LONE], 'medianMs', ['Restate', 10]),
  versus(['three-steps', 'Three recorded steps, 256 in flight'],
    ['threeSteps', {}], 'perSecond', ['Restate', 8]),
  versus(['three-children', 'Three children in turn, 256 in flight'],
    ['threeChildren', {}], 'perSecond', ['Restate', 8]),
  versus(['fibonacci', 'Durable Fibonacci(15), 1,973 runs'],
    ['fib', { ...LONE, size: 15 }], 'medianMs', ['DBOS', 6]),
  versus(['bulk-jobs', 'No-op jobs in batches of 500'],
    ['bulkJobs', { size: 30_000 }], 'perSecond', ['BullMQ', 2]),
  versus(['one-job', 'Trigger one job and wait, median'],
    ['oneJob', LONE], 'medianMs', ['BullMQ', 2]),
  versus(['fan-out', 'Fan out to 1,000 children and gather'],
    ['fanOut', { ...LONE, durationMs: 1500 }], 'medianMs', ['BullMQ', 3]),
  versus(['reminders', '20,000 reminders due in a second, p99 lateness'],
    ['reminders', { size: 20_000 }], 'p99Ms', ['BullMQ', 3]),
];

export const plan: Record<Section, Row[]> = { peers, ceilings: [], scale: [], wide: [] };
