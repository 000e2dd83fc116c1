// Installs the locked dependencies with only Node and npm at hand, and does nothing if they are
// installed already. JavaScript, since it runs before anything is installed.

import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fail, root, runNode, succeeds } from './run.mjs';

const PNPM_VERSION = '10.34.9';
const tools = join(root, '.tools');
const pnpm = join(tools, 'node_modules', 'pnpm');
const stamp = join(root, 'node_modules', '.windrow-installed');

/**
 * @param {string} path
 * @returns {string}
 */
function contentsOf(path) {
  return existsSync(path) ? readFileSync(path, 'utf8') : '';
}

/** @returns {void} */
function installPnpm() {
  if (JSON.parse(contentsOf(join(pnpm, 'package.json')) || '{}').version === PNPM_VERSION) return;
  console.log(`Installing pnpm ${PNPM_VERSION} into .tools/`);
  mkdirSync(tools, { recursive: true });
  const manifest = { private: true, dependencies: { pnpm: PNPM_VERSION } };
  writeFileSync(join(tools, 'package.json'), JSON.stringify(manifest));
  const args = ['install', '--prefix', '.', '--no-audit', '--no-fund', '--ignore-scripts'];
  // On Windows npm is a batch file, which only a shell can start.
  if (!succeeds('npm', args, { cwd: tools, shell: process.platform === 'win32' })) {
    fail('Installing pnpm failed. Check that npm can reach its registry.');
  }
}

const [major = 0, minor = 0] = process.versions.node.split('.').map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  fail(`Windrow needs Node 20.19 or newer, and this is ${process.version}.`);
}

const wanted = createHash('sha256')
  .update(`${process.platform} ${process.arch}`)
  .update(contentsOf(join(root, 'package.json')))
  .update(contentsOf(join(root, 'pnpm-lock.yaml')))
  .digest('hex');

if (contentsOf(stamp) !== wanted) {
  installPnpm();
  runNode('Installing the dependencies', [
    join(pnpm, 'bin', 'pnpm.cjs'),
    'install',
    '--frozen-lockfile',
    '--ignore-scripts',
    '--prod=false',
    '--reporter=append-only',
    '--config.confirm-modules-purge=false',
    '--config.update-notifier=false',
  ]);
  writeFileSync(stamp, wanted);
}
