// `npm run bench`. Exits with 1 if a row fails or misses its target.

import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Argument, Command, InvalidArgumentError } from 'commander';
import { chart } from './chart.js';
import { BENCHMARKS } from './harness/trial.js';
import { installPeers } from './install-peers.js';
import { measureRow } from './measure.js';
import { plan } from './plan.js';
import { type Result, type Row, SECTIONS, type Section } from './rows.js';
import { cells, method, table } from './tables.js';

interface Flags {
  only?: string[];
  runs?: number;
  timeout: number;
  node?: string;
  peers: boolean;
  quick?: true;
  profile?: true;
  list?: true;
  report?: true;
}

const RESULTS = join(BENCHMARKS, '.results');
const LAST = join(RESULTS, 'last.json');

function wholeNumber(text: string): number {
  if (!/^[1-9]\d*$/.test(text)) throw new InvalidArgumentError('Give a whole number from 1.');
  return Number(text);
}

function read(path: string): Result[] {
  return existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')) : [];
}

/** Replaces that row's last result, so sections can be measured one at a time. */
function save(path: string, result: Result): void {
  const others = read(path).filter(({ name }) => name !== result.name);
  writeFileSync(path, JSON.stringify([...others, result], undefined, 2));
}

async function measure(sections: readonly Section[], flags: Flags): Promise<void> {
  const isDistorted = flags.quick || flags.profile;
  const path = isDistorted ? join(RESULTS, 'rough.json') : LAST;
  mkdirSync(RESULTS, { recursive: true });
  for (const section of sections) {
    const rows = plan[section].filter(({ name }) => flags.only?.includes(name) ?? true);
    if (rows.length === 0) continue;
    const peersNode = section === 'peers' && flags.peers ? installPeers() : undefined;
    const results: Result[] = [];
    for (const row of rows) {
      const startedAt = Date.now();
      const result = await measureRow(section, row, {
        runs: flags.runs ?? (isDistorted ? 1 : 3),
        isQuick: flags.quick ?? false,
        hasPeers: flags.peers,
        node: flags.node ?? peersNode ?? process.execPath,
        timeoutMs: flags.timeout * 1000,
        profileFolder: flags.profile && RESULTS,
      });
      const seconds = ((Date.now() - startedAt) / 1000).toFixed(1);
      console.error(`${row.name} (${seconds} s): ${result.error ?? cells(result)[0]}`);
      if (result.holds === false) process.exitCode = 1;
      results.push(result);
      save(path, result);
    }
    const caution = flags.quick ? ', at reduced sizes' : '';
    console.log(`\n${section}${caution}. ${method(results)}\n${table(results, 'name')}\n`);
  }
  console.log(`Results${flags.profile ? ' and profiles' : ''} are in ${RESULTS}`);
}

function report(rows: Row[]): void {
  const last = read(LAST);
  const results = rows.flatMap((row) => last.filter(({ name }) => name === row.name));
  if (results.length === 0) throw new Error('There are no results yet. Run the benchmark first.');
  for (const section of SECTIONS) {
    const own = results.filter((result) => result.section === section);
    if (own.length > 0) console.log(`### ${section}\n\n${method(own)}\n\n${table(own, 'title')}\n`);
  }
  const bars = results.filter(({ section, ratio }) => section === 'peers' && ratio !== undefined);
  if (bars.length > 0) writeFileSync(join(BENCHMARKS, '../docs/performance.svg'), chart(bars));
  else console.error('No result has a peer beside it, so the chart is not drawn.');
}

async function run(given: Section[], flags: Flags): Promise<void> {
  const sections = given.length > 0 ? given : SECTIONS;
  const rows = sections.flatMap((section) => plan[section]);
  const unknown = flags.only?.find((name) => !rows.some((row) => row.name === name));
  if (unknown) throw new Error(`No chosen section has a row named ${unknown}. See --list.`);
  if (flags.list) for (const { name, title } of rows) console.log(name.padEnd(24), title);
  else if (flags.report) report(rows);
  else await measure(sections, flags);
}

// Exiting runs the hooks that stop the trial under way.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

const command = new Command('npm run bench --')
  .addArgument(new Argument('[sections...]', 'default: all').choices(SECTIONS))
  .option('--only <names>', 'rows to run, with commas between', (text) => text.split(','))
  .option('--runs <count>', 'runs to take the median of (default: 3)', wholeNumber)
  .option('--quick', 'one short, small run, which shows only that a workload works')
  .option('--no-peers', 'measure Windrow alone')
  .option('--profile', "one run that writes .cpuprofile files of the timed part's silo and client")
  .option('--node <path>', "the Node to measure on (default: the peers' for them, else this one)")
  .option('--timeout <seconds>', 'for one run of one workload', wholeNumber, 120)
  .option('--list', 'name the rows')
  .option('--report', 'print the last results as Markdown, and draw docs/performance.svg')
  .addHelpText(
    'after',
    '\nNeeds redis-server. The peers also need Linux, unshare, ip and PostgreSQL.',
  )
  .action(run);
await command.parseAsync().catch((error: Error) => command.error(error.message));
