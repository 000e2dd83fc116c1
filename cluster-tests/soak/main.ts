// `npm run soak`: many simulated clusters and generated programs, then real processes under real faults.

import { Command, InvalidArgumentError, Option } from 'commander';
import { playLoads } from '../generated-loads/play.js';
import { playSeeds } from '../generated-runs/play.js';
import { playCases } from '../generated-turns/cases.js';
import { simulateRange } from '../simulation/main.js';
import { RIG_STORES, type RigStoreKind } from '../support/rig-stores.js';
import { soakFailovers } from './failovers.js';
import { soakProcesses } from './processes.js';

function positive(isValid: (value: number) => boolean, expected: string): (text: string) => number {
  return (text) => {
    const value = Number(text);
    if (value > 0 && isValid(value)) return value;
    throw new InvalidArgumentError(`It must be ${expected} above 0.`);
  };
}

const wholeNumber = positive(Number.isSafeInteger, 'a whole number');

const { only, seeds, cases, programs, from, minutes, store, failovers } = new Command(
  'npm run soak --',
)
  .addOption(
    new Option('--only <part>', 'run one part').choices([
      'simulation',
      'turns',
      'runs',
      'loads',
      'processes',
      'failovers',
    ]),
  )
  .option('--seeds <count>', 'how many seeds to simulate', wholeNumber, 10_000)
  .option('--cases <count>', 'how many programs of turns to generate', wholeNumber, 100_000)
  .option('--programs <count>', 'how many orchestrations to generate, and loads', wholeNumber, 3000)
  .option('--from <seed>', 'the first seed, and the first case', wholeNumber, 1)
  .option('--minutes <length>', 'of the real faults', positive(Number.isFinite, 'a number'), 10)
  .addOption(
    new Option('--store <kind>', 'for the real faults')
      .choices(Object.keys(RIG_STORES))
      .default('redis'),
  )
  .option('--failovers <count>', 'how many planned Sentinel failovers', wholeNumber, 10)
  .parse()
  .opts<{
    only?: string;
    seeds: number;
    cases: number;
    programs: number;
    from: number;
    minutes: number;
    store: RigStoreKind;
    failovers: number;
  }>();

const runs = (part: string): boolean => only === undefined || only === part;
const failures = runs('simulation') ? await simulateRange({ from, count: seeds }) : [];
const failedCases = runs('turns') ? (await playCases({ from, count: cases })).failedCount : 0;
const failedPrograms = runs('runs') ? await playSeeds(from, programs) : 0;
const failedLoads = runs('loads') ? await playLoads(from, programs) : 0;
const isSound = !runs('processes') || (await soakProcesses(minutes * 60_000, store));
const isKept = !runs('failovers') || (await soakFailovers(failovers));
const failedCount = failures.length + failedCases + failedPrograms + failedLoads;
process.exitCode = failedCount === 0 && isSound && isKept ? 0 : 1;
