// Kills the silo of a running import. No call follows: it starts again by its reminder, or with the
// argument `background`, as a @background method.

import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { ProcessCluster } from 'windrow/testing';
import { BackgroundImporter, Importer } from './importer.js';

const PAGE_COUNT = 100;

const type: new () => Importer | BackgroundImporter =
  process.argv[2] === 'background' ? BackgroundImporter : Importer;
const folder = await mkdtemp(join(tmpdir(), 'windrow-import-'));
const file = join(folder, 'pages');
const module = new URL('./importer.ts', import.meta.url);
const cluster = await ProcessCluster.start({ module, silos: 2 });

/** Reads the store, which does not activate the grain. */
async function checkpointFrom(least: number): Promise<number> {
  for (; ; await setTimeout(20)) {
    const { state } = await cluster.client.admin.inspect(type, 'catalog');
    if (Number(state?.next) >= least) return Number(state?.next);
  }
}

try {
  await cluster.client.grain(type, 'catalog').start(file, PAGE_COUNT);
  await checkpointFrom(10);
  await cluster.kill(await cluster.siloOf(type, 'catalog'));
  console.log(`Killed its silo at page ${await checkpointFrom(0)} of ${PAGE_COUNT}.`);

  await checkpointFrom(PAGE_COUNT);
  const pages = (await readFile(file, 'utf8')).trim().split('\n');
  const { size } = new Set(pages);
  console.log(`The other silo finished: ${size} pages imported, ${pages.length - size} twice.`);
  if (size !== PAGE_COUNT) process.exitCode = 1;
} finally {
  await cluster.stop();
  await rm(folder, { recursive: true });
}
