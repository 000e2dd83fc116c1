// All the checks: lint, types, then the tests. Each runs even if an earlier one fails, so that one
// run shows everything. Arguments go to vitest, as in `npm test -- codec`.

import { fail, succeeds } from './run.mjs';
import { ensureBrowser, ensurePostgres, ensureRedis } from './system-programs.js';

ensureRedis();
ensurePostgres();
ensureBrowser();

const checks: Record<string, string[]> = {
  lint: ['node_modules/@biomejs/biome/bin/biome', 'check', '.'],
  types: ['node_modules/typescript/bin/tsc', '-p', '.'],
  'browser types': ['node_modules/typescript/bin/tsc', '-p', 'packages/dashboard/web'],
  'types of pages': ['node_modules/typescript/bin/tsc', '-p', 'samples/live/tsconfig.pages.json'],
  tests: ['node_modules/vitest/vitest.mjs', 'run', ...process.argv.slice(2)],
};

const failed: string[] = [];
for (const [name, args] of Object.entries(checks)) {
  console.log(`\nChecking ${name}`);
  if (!succeeds(process.execPath, args)) failed.push(name);
}
if (failed.length > 0) fail(`\nFailed: ${failed.join(', ')}.`);
console.log('\nLint, types and tests pass.');
