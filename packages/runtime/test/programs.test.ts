// What needs a compiler or a process of its own.

import { execFile } from 'node:child_process';
import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { afterAll, expect, test } from 'vitest';

const root = fileURLToPath(new URL('../../..', import.meta.url));
const programs = fileURLToPath(new URL('programs', import.meta.url));
// Inside the package, so that compiled programs can import it by name.
await mkdir(join(root, '.scratch'), { recursive: true });
const folder = await mkdtemp(join(root, '.scratch', 'programs-'));
afterAll(() => rm(folder, { recursive: true, force: true }));

async function node(...args: string[]) {
  // A store for each, or it would take up the work that the last one left.
  const store = await mkdtemp(join(folder, 'store-'));
  const env = { ...process.env, WINDROW_STORE: `file:${store}` };
  const run = promisify(execFile)(process.execPath, args, { env, cwd: root });
  return (await run.catch((error) => expect.fail(`${error.message}${error.stdout}`))).stdout;
}

async function resultOf(...args: string[]) {
  return JSON.parse(await node('--conditions=windrow-source', '--import', 'tsx', ...args));
}

test.each([false, true])('with experimentalDecorators: %s', async (experimentalDecorators) => {
  const outDir = join(folder, `${experimentalDecorators}`);
  const config = {
    extends: join(root, 'tsconfig.base.json'),
    compilerOptions: {
      experimentalDecorators,
      outDir,
      rootDir: root,
      typeRoots: [join(root, 'node_modules/@types')],
    },
    files: ['decorated.ts', 'types.ts'].map((name) => join(programs, name)),
  };
  await writeFile(`${outDir}.json`, JSON.stringify(config));
  await node('node_modules/typescript/bin/tsc', '-p', `${outDir}.json`);
  expect(await resultOf(join(outDir, 'packages/runtime/test/programs/decorated.js'))).toEqual({
    derived: ['READ_ONLY', 'ok'],
    base: ['ok', 'READ_ONLY'],
    released: 'ok',
    letters: 'ab',
    added: [[0, 10]],
    states: [{ base: 1 }, { base: 1, derived: 12 }],
  });
});

test('idle grains are collected before a small heap runs out', async () => {
  expect(await resultOf('--max-old-space-size=128', join(programs, 'crowded.ts'))).toEqual({
    visits: 2_000,
    again: 2,
    reasons: ['memory', 'shutdown'],
  });
});

test.each([
  ['sends', 40_000, 128, ['taken']],
  ['steps', 1_100_000, 256, ['LimitError', 'canceled']],
  ['calls', 1_000_000, 256, ['CallTimeoutError', 'OverloadedError']],
])('%s at once, %d of them, do not use up a heap of %d MB', async (kind, count, heap, outcomes) => {
  const program = [join(programs, 'flood.ts'), kind, `${count}`];
  expect(await resultOf(`--max-old-space-size=${heap}`, ...program)).toEqual(outcomes);
});

test('they are collected when what they hold is buffers', async () => {
  const program = join(programs, 'crowded.ts');
  const result = await resultOf('--max-old-space-size=128', program, 'buffers');
  expect(result).toEqual({ visits: 2_000, again: 2, reasons: ['memory', 'shutdown'] });
});

test.each([
  ['arrays', '--max-old-space-size=256'],
  ['buffers', '--max-old-space-size=256'],
  ['arrays', '--max-old-space-size=999 --max-semi-space-size=64 --max_old_space_size=256'],
])('128 MiB of %s is half of %s', async (kind, flags) => {
  const program = join(programs, 'pressure.ts');
  const { before, rise } = await resultOf('--expose-gc', ...flags.split(' '), program, kind);
  expect(before).toBeLessThan(0.25);
  expect(rise).toBeCloseTo(0.5, 1);
});

test('a batch of the largest size fits a heap of 256 MB', async () => {
  const program = ['--expose-gc', join(programs, 'batch.ts')];
  expect(await resultOf(...program)).toBeLessThan(1_700);
});
