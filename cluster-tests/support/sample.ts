// Runs a sample as a user would, on the embedded store.

import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { onTestFinished } from 'vitest';

/** What it printed, but for its logs. */
export async function linesOf(sample: string, ...own: string[]): Promise<string[]> {
  const folder = await mkdtemp(join(tmpdir(), 'windrow-sample-'));
  onTestFinished(() => rm(folder, { recursive: true }));
  const main = fileURLToPath(new URL(`../../samples/${sample}/main.ts`, import.meta.url));
  const args = ['--conditions=windrow-source', '--import', 'tsx', main, ...own];
  const env = { ...process.env, WINDROW_STORE: `file:${folder}` };
  const { stdout } = await promisify(execFile)(process.execPath, args, { env });
  return stdout.split('\n').filter((line) => line !== '' && !line.startsWith('{'));
}
