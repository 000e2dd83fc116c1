// `windrow export`, `import` and `copy`, on real stores and files.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PassThrough } from 'node:stream';
import { pino } from 'pino';
import { expect, onTestFinished, test } from 'vitest';
import {
  connect,
  exportCluster,
  Grain,
  grain,
  importCluster,
  persistent,
  startSilo,
} from 'windrow';
import { openFileStore } from '#store-local';
import { FROM_SOURCE, scratchFolder, windrow } from '../support/cli.js';

const logger = pino({ level: 'silent' });
const GRAIN_COUNT = 600;

function counterNamed(name: string) {
  @grain(name)
  class Counter extends Grain {
    @persistent count = 0;
    add(amount: number) {
      this.count += amount;
      return this.count;
    }
  }
  return Counter;
}

async function addToEach(options, name: string, amount: number): Promise<number> {
  const Counter = counterNamed(name);
  const silo = await startSilo({ ...options, grains: [Counter], logger });
  const calls = Array.from({ length: GRAIN_COUNT }, (_, n) =>
    silo.grain(Counter, `${n}`).add(amount),
  );
  const counts = await Promise.all(calls).finally(() => silo.stop());
  return counts.reduce((sum, count) => sum + count);
}

async function setUp() {
  const folder = scratchFolder();
  const [store, target] = ['source', 'target'].map((name) => `file:${join(folder, name)}`);
  await addToEach({ store }, 'Counter', 2);
  return { folder, store, target, file: join(folder, 'backup') };
}

function spawnCommand(...args: string[]) {
  const child = spawn(FROM_SOURCE[0], [...FROM_SOURCE.slice(1), ...args]);
  const ended = once(child, 'close');
  onTestFinished(async () => {
    child.kill('SIGKILL');
    await ended;
  });
  return { child, ended };
}

test('a cluster goes through a private file, and is copied with a new name', async () => {
  const { folder, store, target, file } = await setUp();
  expect(await windrow('export', file, '--store', store)).toMatchObject({
    code: 0,
    out: expect.stringMatching(/^Exported 600 grains, 0 other records and 0 rows/),
  });
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect((await windrow('export', file, '--store', store)).code).toBe(0);
  expect(readdirSync(folder).sort()).toEqual(['backup', 'source']);
  const imported = await windrow(
    'import',
    file,
    '--store',
    target,
    '--rename',
    'Counter=A',
    '--json',
  );
  expect(JSON.parse(imported.out)).toMatchObject({ grains: GRAIN_COUNT });
  const flags = ['--store', target, '--to', target, '--to-cluster', 'next', '--rename', 'A=B'];
  expect((await windrow('copy', ...flags)).code).toBe(0);
  expect(await addToEach({ store: target, cluster: 'next' }, 'B', 0)).toBe(2 * GRAIN_COUNT);
});

test('each mistake is refused in a line, and changes nothing', async () => {
  const { folder, store, target, file } = await setUp();
  await exportCluster({ store, file });
  const [whole, cut, notes] = [readFileSync(file), join(folder, 'cut'), join(folder, 'notes')];
  writeFileSync(cut, whole.subarray(0, -50));
  writeFileSync(notes, 'Mine.');
  const refuses = async (args: string[], code: number, message: RegExp) =>
    expect(await windrow(...args)).toEqual({ code, out: '', err: expect.stringMatching(message) });
  await refuses(['import', cut, '--store', target], 1, /"\S+cut" is cut off/);
  await refuses(['import', notes, '--store', target], 1, /is not a file that/);
  await refuses(['import', folder, '--store', target], 2, /it is a folder/);
  await refuses(['import', `${file}2`, '--store', target], 2, /Cannot open .*ENOENT/);
  await refuses(['import', file, '--store', target, '--rename', 'A'], 2, /takes Old=New/);
  await refuses(['import', file, '--store', target, '--rename', 'A=B'], 2, /no grain type "A"/);
  await refuses(['import', file, '--store', store], 1, /is not empty/);
  await refuses(['export', notes, '--store', store], 2, /not an earlier export/);
  await refuses(['export', file, '--store', target], 3, /There is no store/);
  await refuses(['export', file, '--store', store, '--cluster', 'x'], 3, /no cluster "x"/);
  await refuses(['copy', '--store', store, '--to', `${store}/../source`], 2, /onto itself/);
  await refuses(['copy', '--store', store], 2, /--to/);
  const silo = await startSilo({ store, logger });
  onTestFinished(() => silo.stop());
  await refuses(['export', file, '--store', store], 1, /is running|started or woke/);
  expect(readFileSync(file)).toEqual(whole);
  expect(readdirSync(folder).sort()).toEqual(['backup', 'cut', 'notes', 'source']);
});

test('an export that fails leaves no file, and ends its stream', async () => {
  const { folder, store, target, file } = await setUp();
  const stopping = new AbortController();
  const onProgress = () => stopping.abort(new Error('Enough.'));
  const stopped = exportCluster({ store, file, onProgress, signal: stopping.signal });
  await expect(stopped).rejects.toThrow('Enough.');
  expect(readdirSync(folder)).toEqual(['source']);
  const pipe = new PassThrough();
  const both = [
    exportCluster({ store: target, file: pipe }),
    importCluster({ store: target, file: pipe }),
  ];
  expect(await Promise.allSettled(both)).toMatchObject(Array(2).fill({ status: 'rejected' }));
});

test('a killed import serves nothing, and is simply run again, through a pipe', async () => {
  const { store, target, file } = await setUp();
  await exportCluster({ store, file });
  const first = spawnCommand('import', '-', '--store', target, '--rename', 'Counter=Stale');
  first.child.stdin.write(readFileSync(file).subarray(0, -50));
  const directory = target.slice('file:'.length);
  await expect.poll(() => existsSync(directory), { timeout: 50_000 }).toBe(true);
  const raw = await openFileStore(directory, 'default');
  onTestFinished(() => raw.close());
  const countOf = async (type: string) =>
    (await raw.scan(undefined, 9_999)).records.filter(({ id }) => id.startsWith(type)).length;
  await expect.poll(() => countOf('Stale/'), { timeout: 50_000 }).toBeGreaterThan(0);
  first.child.kill('SIGKILL');
  await first.ended;
  const unfinished = /import into this store is under way, or was cut short/;
  await expect(startSilo({ store: target, logger })).rejects.toThrow(unfinished);
  await expect(connect({ store: target, logger })).rejects.toThrow(unfinished);

  const { child, ended } = spawnCommand('export', '-', '--store', store);
  await importCluster({ store: target, file: child.stdout });
  expect(await ended).toEqual([0, null]);
  expect(await countOf('Stale/')).toBe(0);
  expect(await addToEach({ store: target }, 'Counter', 0)).toBe(2 * GRAIN_COUNT);
});
