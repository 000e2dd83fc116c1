// Kills the silo of a running import. No call follows: the reminder alone starts it again.

import { mkdtemp, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { ProcessCluster } from 'windrow/testing';
import { Importer } from './importer.js';

const PAGE_COUNT = 100;

const folder = await mkdtemp(join(tmpdir(), 'windrow-import-'));
const file = join(folder, 'pages');
const module = new URL('./importer.ts', import.meta.url);
const cluster = await ProcessCluster.start({ module, silos: 2 });

/** Reads the store, which does not activate the grain. */
async function checkpointFrom(least: number): Promise<number> {
  for (; ; await setTimeout(20)) {
    const { state } = await cluster.client.admin.inspect(Importer, 'catalog');
    if (Number(state?.next) >= least) return Number(state?.next);
  }
}

try {
  await cluster.client.grain(Importer, 'catalog').start(file, PAGE_COUNT);
  await checkpointFrom(10);
  await cluster.kill(await cluster.siloOf(Importer, 'catalog'));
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
