// Installs the peers into benchmarks/peers/, with the Node that Restate's SDK needs.

import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { BENCHMARKS } from './harness/trial.js';

/** Gives the Node that both sides run on. */
export function installPeers(): string {
  if (process.platform !== 'linux') {
    throw new Error('The peers run only on Linux, in a network namespace. Use --no-peers.');
  }
  const folder = join(BENCHMARKS, 'peers');
  const stamp = join(folder, 'node_modules', '.installed');
  const wanted = readFileSync(join(folder, 'package.json'), 'utf8');
  if (!existsSync(stamp) || readFileSync(stamp, 'utf8') !== wanted) {
    console.log('Installing the peers into benchmarks/peers/');
    const args = ['install', '--ignore-scripts', '--no-package-lock', '--no-audit', '--no-fund'];
    const { status } = spawnSync('npm', [...args, '--prefix', '.'], {
      cwd: folder,
      stdio: 'inherit',
    });
    if (status !== 0) throw new Error('Installing the peers failed. Use --no-peers to go without.');
    writeFileSync(stamp, wanted);
  }
  return join(folder, 'node_modules', `node-linux-${process.arch}`, 'bin', 'node');
}
