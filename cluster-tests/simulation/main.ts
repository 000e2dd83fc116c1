// Plays a range of seeds: main.ts --from 1 --count 10000. With --trace, prints each seed's story.

import { pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';
import { toWholeNumber } from '#core';
import { type SeedResult, simulate } from './simulate.js';

export interface RangeOptions {
  from: number;
  count: number;
  trace?: boolean | undefined;
  /** Default `console.log`. */
  print?: ((line: string) => void) | undefined;
}

const PROGRESS_EVERY_SEEDS = 500;
const VIOLATIONS_SHOWN = 5;

export function describeFailure({ seed, faults, violations }: SeedResult): string {
  return [
    `Seed ${seed} failed. To repeat it: npm run simulate -- --from ${seed} --count 1 --trace`,
    ...faults,
    ...violations.slice(0, VIOLATIONS_SHOWN).map((violation) => `  ${violation}`),
  ].join('\n');
}

/** Prints each failure as it is found, and resolves to them all. */
export async function simulateRange(options: RangeOptions): Promise<SeedResult[]> {
  const { from, count, trace = false, print = console.log } = options;
  const failures: SeedResult[] = [];
  const startedAt = performance.now();
  let [operationCount, faultCount] = [0, 0];
  for (let played = 1; played <= count; played++) {
    const result = await simulate(from + played - 1, trace ? print : undefined);
    operationCount += result.operationCount;
    faultCount += result.faults.length;
    if (result.violations.length > 0) {
      failures.push(result);
      print(describeFailure(result));
    }
    if (played % PROGRESS_EVERY_SEEDS !== 0 && played < count) continue;
    const seconds = Math.round((performance.now() - startedAt) / 1_000);
    print(
      `${played} seeds from ${from}: ${failures.length} failed; ` +
        `${operationCount} operations, ${faultCount} faults, ${seconds} s`,
    );
  }
  return failures;
}

if (import.meta.url === pathToFileURL(process.argv[1] ?? '').href) {
  const options = {
    from: { type: 'string', default: '1' },
    count: { type: 'string', default: '1000' },
    trace: { type: 'boolean' },
  } as const;
  const { from, count, trace } = parseArgs({ options }).values;
  const failures = await simulateRange({
    from: toWholeNumber(Number(from), '--from', 0),
    count: toWholeNumber(Number(count), '--count'),
    trace,
  });
  process.exitCode = failures.length === 0 ? 0 : 1;
}
