// `npm run soak`: many simulated clusters, and then real processes under real faults.

import { Command, InvalidArgumentError, Option } from 'commander';
import { simulateRange } from '../simulation/main.js';
import { soakProcesses } from './processes.js';

function positive(isValid: (value: number) => boolean, expected: string): (text: string) => number {
  return (text) => {
    const value = Number(text);
    if (value > 0 && isValid(value)) return value;
    throw new InvalidArgumentError(`It must be ${expected} above 0.`);
  };
}

const wholeNumber = positive(Number.isSafeInteger, 'a whole number');

const { only, seeds, from, minutes } = new Command('npm run soak --')
  .addOption(new Option('--only <part>', 'run one part').choices(['simulation', 'processes']))
  .option('--seeds <count>', 'how many seeds to simulate', wholeNumber, 10_000)
  .option('--from <seed>', 'the first seed', wholeNumber, 1)
  .option('--minutes <length>', 'of the real faults', positive(Number.isFinite, 'a number'), 10)
  .parse()
  .opts<{ only?: string; seeds: number; from: number; minutes: number }>();

const failures = only === 'processes' ? [] : await simulateRange({ from, count: seeds });
const isSound = only === 'simulation' || (await soakProcesses(minutes * 60_000));
process.exitCode = failures.length === 0 && isSound ? 0 : 1;
