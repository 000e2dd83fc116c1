// Every row of every section.

import type { Parameters } from './harness/load.js';
import { type Row, type Section, type Side, windrow } from './rows.js';

type Shape = Partial<Parameters>;

/** The peers are slower to warm up, and get longer for it. */
const WARM_UP_MS = {
  Moleculer: 1000,
  Restate: 3000,
  BullMQ: 1000,
  Graphile: 1000,
  DBOS: 2000,
  Postgres: 1000,
  'Socket.IO': 1000,
  Workerd: 0,
};
const LONE: Shape = { inFlight: 1 };
const ON_POSTGRES: Shape = { store: 'postgres' };
const SHORT: Shape = { warmUpMs: 500, durationMs: 700 };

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

/** Sets another workload of Windrow's against the peer's nearest, which does less. */
function instead(workload: string, row: Row): Row {
  return { ...row, windrow: { ...row.windrow, workload } };
}

// biome-ignore format: a table
const peers: Row[] = [
  versus(['remote-call', 'Remote call, 256 in flight, 1,000 grains'],
    ['remoteCall', {}], 'perSecond', ['Moleculer', 4]),
  instead('remoteCall', versus(['socket-call', 'The same, beside a bare Socket.IO call'],
    ['webCall', {}], 'perSecond', ['Socket.IO', 4])),
  versus(['lone-call', 'A lone remote call, median'],
    ['remoteCall', { ...LONE, size: 1 }], 'medianMs', ['Moleculer', 1]),
  versus(['local-call', 'Call within a silo'],
    ['localCall', { ...LONE, size: 1 }], 'perSecond', ['Moleculer', 0.6]),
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
  versus(['batch-results', 'No-op jobs in batches of 500, results read'],
    ['batchResults', { size: 60_000 }], 'perSecond', ['Graphile', 1.2]),
  {
    ...versus(['limited-jobs', 'Jobs behind concurrency: 64, 256 in flight'],
      ['bulkJobs', { size: 30_000 }], 'perSecond', ['BullMQ', 2]),
    windrow: windrow('limitedJobs'),
  },
  versus(['one-job', 'Trigger one job and wait, median'],
    ['oneJob', LONE], 'medianMs', ['BullMQ', 2]),
  versus(['fan-out', 'Fan out to 1,000 children and gather'],
    ['fanOut', { ...LONE, durationMs: 1500 }], 'medianMs', ['BullMQ', 3]),
  versus(['reminders', '20,000 reminders due in a second, p99 lateness'],
    ['reminders', { size: 20_000 }], 'p99Ms', ['BullMQ', 3]),
  instead('writingReminders', versus(['writing-ticks', '20,000 reminders in a second, whose ticks write, p99 lateness'],
    ['reminders', { size: 20_000 }], 'p99Ms', ['BullMQ', 3])),
  versus(['increment-by-hand', 'Durable increment, beside an UPDATE'],
    ['increment', {}], 'perSecond', ['Postgres', 10]),
  versus(['hot-by-hand', 'The same on one hot grain'],
    ['increment', { size: 1 }], 'perSecond', ['Postgres', 20, {}]),
  instead('keyedIncrement', versus(['keyed-increment', 'Keyed increment'],
    ['increment', {}], 'perSecond', ['Postgres', 5])),
  instead('cart', versus(['cart', 'One number changed in 3 KB of nested state'],
    ['increment', {}], 'perSecond', ['Postgres', 3])),
  instead('twoCalls', versus(['two-calls', 'A durable job of two grain calls'],
    ['threeSteps', {}], 'perSecond', ['Restate', 8])),
  versus(['transfer', 'Transaction over two of 1,000 accounts, 64 in flight'],
    ['transfer', { inFlight: 64 }], 'perSecond', ['Postgres', 1.5]),
  versus(['hot-transfer', 'The same, always into one account'],
    ['hotTransfer', { inFlight: 64 }], 'perSecond', ['Postgres', 1]),
  versus(['append', 'Append to one log of 200,000 entries'],
    ['append', { size: 200_000 }], 'perSecond', ['Workerd', 15]),
  versus(['web-call', 'A call from a web client, 256 in flight'],
    ['webCall', {}], 'perSecond', ['Socket.IO', 1.2]),
  versus(['web-fan-out', 'Deliveries of one message to 1,000 followers, 16 in flight'],
    ['webFanOut', { inFlight: 16 }], 'perSecond', ['Socket.IO', 2]),
  versus(['postgres-increment', 'Durable increment on the PostgreSQL store'],
    ['increment', ON_POSTGRES], 'perSecond', ['Postgres', 4]),
  versus(['postgres-three-steps', 'Three recorded steps on the PostgreSQL store'],
    ['threeSteps', ON_POSTGRES], 'perSecond', ['DBOS', 10]),
];

function ceiling(name: string, title: string, workload: string, target: number): Row {
  const parameters = { timesEach: false, durationMs: 2000 };
  return {
    ...{ name, title, target, metric: 'perSecond', windrow: windrow(workload, parameters) },
    against: { label: 'Ceiling', script: 'ceilings.ts', workload, parameters },
  };
}

const ceilings: Row[] = [
  ceiling('wire-ceiling', 'Remote calls, beside a bare batched socket', 'remoteCall', 1 / 4),
  ceiling('commit-ceiling', 'Durable increments, beside bare grouped writes', 'increment', 1 / 5),
  {
    ...{ name: 'job-floor', title: 'One job, beside two bare writes in turn', metric: 'medianMs' },
    windrow: windrow('oneJob', LONE),
    against: { label: 'Ceiling', script: 'ceilings.ts', workload: 'oneJob', parameters: LONE },
  },
];

/** Cost counts as growing with the work if that of each item rises by no more than half. */
const GROWTH_TARGET = 1 / 1.5;

/** Sets a workload at the larger size against itself at the smaller. */
function growth(
  [name, what]: [string, string],
  [workload, shape]: [string, Shape?],
  [small, large = small * 10]: [number, number?],
  metric: Row['metric'] = 'eachUs',
): Row {
  const at = (size: number): Side => windrow(workload, { ...SHORT, ...shape, size });
  return {
    ...{ name, metric, target: GROWTH_TARGET, windrow: at(large) },
    title: what.replace('#', large.toLocaleString('en-US')),
    against: { label: `At ${small.toLocaleString('en-US')}`, ...at(small) },
  };
}

function bounded(
  [name, title]: [string, string],
  [workload, size]: [string, number],
  metric: Row['metric'],
  limit: number,
): Row {
  return { name, title, metric, limit, windrow: windrow(workload, { ...SHORT, size }) };
}

const STORES: [name: string, Shape][] = [
  ['Redis', {}],
  ['PostgreSQL', ON_POSTGRES],
  ['embedded', { store: 'embedded' }],
];
const LOG_COSTS: [name: string, title: string, Row['metric']][] = [
  ['append', 'Appending to', 'writeUs'],
  ['read', 'Reading the last 20 of', 'readUs'],
  ['activate', 'Activating', 'activationUs'],
  ['heap', "The silo's heap beside", 'heapBytes'],
];

// biome-ignore format: a table
const scale: Row[] = [
  bounded(['failover', "A killed silo's grains all answer again"],
    ['failover', 1000], 'totalMs', 2000),
  bounded(['overlap', 'Keyed calls of 20 ms to one reentrant grain, 1,000 a second, 5% throwing, p99'],
    ['overlap', 5000], 'p99Ms', 200),
  bounded(['idle-heap', 'Heap of 1,000,000 idle activations'],
    ['idleHeap', 1_000_000], 'bytesEach', 1000),
  growth(['idle-cpu', "An idle cluster's CPU, with # far-off reminders"],
    ['idleCluster', { durationMs: 3000 }], [0, 1_000_000], 'cpuMsPerSecond'),
  growth(['idle-traffic', "An idle cluster's Redis traffic, with # far-off reminders"],
    ['idleCluster', { durationMs: 3000 }], [0, 1_000_000], 'bytesPerSecond'),
  growth(['many-steps', 'One run of # steps'], ['manySteps'], [1000, 100_000]),
  growth(['many-children', 'One run of # children'], ['manyChildren'], [1000, 100_000]),
  bounded(['resume', 'A history of 100,000 steps resumes, with the lease kept'],
    ['manySteps', 100_000], 'resumeMs', 2000),
  bounded(['suspended', 'Activations held by 100,000 suspended runs'],
    ['suspended', 100_000], 'resident', 0),
  {
    ...{ name: 'web-followers', metric: 'bytesEach', limit: 10_000 },
    title: 'Memory of 10,000 followers on one gateway, each with a socket',
    windrow: windrow('webFanOut', { ...SHORT, inFlight: 16, size: 10_000 }),
  },
  bounded(['web-stalled', 'Memory of a follower that stops reading, after 100 MB of entries'],
    ['webStalled', 10_000], 'bytesEach', 4_000_000),
  bounded(['other-tenant', "With one tenant's 100,000 runs waiting, another's run, p99"],
    ['otherTenant', 100_000], 'p99Ms', 100),
  growth(['many-keys', 'Jobs limited by # keys'], ['manyKeys'], [10_000]),
  ...STORES.flatMap(([name, shape]) => [
    ...LOG_COSTS.map(([what, title, metric]) =>
      growth([`log-${what}-${name}`, `${title} a log of #, ${name}`], ['logCosts', shape], [1000, 1_000_000], metric)),
    growth([`list-${name}`, `A page of # grains, ${name}`], ['pageCosts', shape], [10_000, 1_000_000], 'readUs'),
    growth([`query-${name}`, `A page of an index of #, ${name}`], ['pageCosts', shape], [10_000, 1_000_000], 'queryUs'),
  ]),
  growth(['set-reminder', "Setting one of a grain's # reminders"], ['reminderCosts'], [100, 100_000], 'writeUs'),
  bounded(['idle-keys', 'Heap that 100,000 idle keys leave'], ['manyKeys', 100_000], 'bytesEach', 20),
  bounded(['run-recovery', "A killed silo's runs all go on, unprompted"],
    ['runRecovery', 200], 'totalMs', 5000),
  bounded(['work-recovery', "A killed silo's @background methods are all at work again"],
    ['workRecovery', 200], 'totalMs', 2000),
  bounded(['work-handover', "A stopped silo's @background methods are all at work again"],
    ['workHandover', 200], 'totalMs', 2000),
  bounded(['export-import', 'Export and import of 1,000,000 grains, under a 256 MB heap'],
    ['exportAndImport', 1_000_000], 'totalMs', 120_000),
];

/** A headline row again, with no peer and no target. */
function variant(name: string, suffix: string, words: string, shape: Shape): Row {
  const { title, metric, windrow: side } = peers.find((row) => row.name === name) as Row;
  const parameters = { ...side.parameters, ...SHORT, ...shape };
  const again = { ...side, parameters };
  return { name: `${name}-${suffix}`, title: `${title}, ${words}`, metric, windrow: again };
}

const BYTES: Record<string, number> = { '100b': 100, '10kb': 10_000, '1mb': 1_000_000 };

// biome-ignore format: a table
const wide: Row[] = [
  growth(['cold-calls', 'First calls to # cold grains'], ['coldCalls'], [3000]),
  growth(['relay', '# grain-to-grain calls over three silos'], ['relay'], [3000]),
  ...Object.entries(BYTES).flatMap(([name, size]) => {
    const shape = { inFlight: size < 1_000_000 ? 64 : 2, warmUpMs: 200, durationMs: 400 };
    return [
      growth([`payload-${name}`, 'Echo of # bytes'], ['payload', shape], [size], 'kilobyteUs'),
      growth([`state-${name}`, 'State of # bytes'], ['state', shape], [size], 'kilobyteUs'),
    ];
  }),
  growth(['keyed-calls', '# keyed calls to 100 grains'], ['keyedCalls'], [2000]),
  {
    ...{ name: 'web-increment', title: 'Durable increment from a web client, 256 in flight' },
    ...{ metric: 'perSecond', windrow: windrow('webIncrement') },
  },
  growth(['refusals', '# calls that throw with no change'], ['refusals'], [2000]),
  growth(['undos', '# calls that throw and are undone'], ['undos'], [2000]),
  growth(['messages', '# durable messages between 100 pairs'], ['messages'], [2000]),
  growth(['wide-transaction', 'One transaction over # grains'], ['wideTransaction'], [1000]),
  ...[['hotSource', 'always out of one account'], ['keyedTransfer', 'with keys'], ['transferAcrossSilos', 'over two silos']]
    .map(([workload = '', words = '']) => instead(workload, variant('transfer', workload.toLowerCase(), words, {}))),
  variant('transfer', 'postgres', 'on PostgreSQL', ON_POSTGRES),
  growth(['stream', 'A stream of # items'], ['stream'], [2000]),
  growth(['watch', 'A watch with # listeners'], ['watchers'], [100]),
  growth(['watch-distinct', 'A watch evaluated for each of # listeners'], ['distinctWatchers'], [100]),
  growth(['follow', 'Following # entries as they are appended'], ['follower'], [20_000]),
  growth(['follow-late', 'Following # stored entries'], ['lateFollower'], [20_000]),
  growth(['queued-jobs', '# jobs behind a queue'], ['queuedJobs'], [1000]),
  growth(['listing', 'Listing # runs'], ['listing'], [1000]),
  growth(['migration', 'Migrating # grains'], ['migration'], [1000]),
  growth(['drain', 'Draining # activations'], ['drain'], [10_000]),
  growth(['embedded', 'First writes to # grains on the embedded store'],
    ['coldCalls', { store: 'embedded' }], [2000]),
  variant('increment', 'embedded', 'on the embedded store', { store: 'embedded' }),
  growth(['postgres-cold-calls', 'First writes to # grains on PostgreSQL'],
    ['coldCalls', ON_POSTGRES], [3000]),
  growth(['postgres-keyed-calls', '# keyed calls to 100 grains on PostgreSQL'],
    ['keyedCalls', ON_POSTGRES], [2000]),
  growth(['postgres-listing', 'Listing # runs on PostgreSQL'], ['listing', ON_POSTGRES], [1000]),
  ...['lone-increment', 'bulk-jobs', 'one-job'].map((name) =>
    variant(name, 'postgres', 'on PostgreSQL', ON_POSTGRES)),
  growth(['test-cluster', '# calls and ticks in a TestCluster'], ['testCluster'], [500]),
  growth(['start-up', 'Starting a silo, with # grains and runs stored'],
    ['startUp'], [500], 'totalMs'),
  growth(['command-line', 'The command `windrow runs list`, with # runs stored'],
    ['commandLine'], [500], 'totalMs'),
  ...peers.slice(peers.findIndex(({ name }) => name === 'increment')).map(({ name }) =>
    variant(name, '1ms', 'with the store 1 ms away', { redisDelayMs: 1 })),
];

export const plan: Record<Section, Row[]> = { peers, ceilings, scale, wide };
