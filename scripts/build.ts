// Builds dist/. Files are made elsewhere and moved in one at a time, so a program that is running
// from dist/, or a second build, never finds one missing or half written.

import {
  chmodSync,
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  rmSync,
  statSync,
} from 'node:fs';
import { dirname, join, sep } from 'node:path';
import { root, runNode } from './run.mjs';

const packages = join(root, 'packages');
const dist = join(root, 'dist');

function filesIn(folder: string): string[] {
  return readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((path) =>
    statSync(join(folder, path), { throwIfNoEntry: false })?.isFile(),
  );
}

/** Whatever is in a package's src/ that tsc does not handle, such as Lua scripts. */
function isAsset(path: string): boolean {
  const parts = path.split(sep);
  const isForTests = parts.includes('fixtures') || parts.includes('test-support');
  return parts[1] === 'src' && !isForTests && !/\.([cm]?ts|tsx|snap)$/.test(path);
}

mkdirSync(join(root, '.scratch'), { recursive: true });
const staging = mkdtempSync(join(root, '.scratch', 'build-'));
process.on('exit', () => rmSync(staging, { recursive: true, force: true }));
const startedAt = statSync(staging).mtimeMs;

const tsc = 'node_modules/typescript/bin/tsc';
runNode('Compiling', [tsc, '-p', 'tsconfig.build.json', '--outDir', staging]);
for (const path of filesIn(packages).filter(isAsset)) {
  cpSync(join(packages, path), join(staging, path));
}
const command = join(staging, 'cli', 'src', 'main.js');
if (existsSync(command)) chmodSync(command, 0o755);

const built = new Set(filesIn(staging));
for (const path of built) {
  mkdirSync(dirname(join(dist, path)), { recursive: true });
  renameSync(join(staging, path), join(dist, path));
}

const dashboardBuild = join(packages, 'dashboard', 'build.mjs');
if (existsSync(dashboardBuild)) runNode('Building the dashboard', [dashboardBuild]);

for (const path of filesIn(dist)) {
  const writtenAt = statSync(join(dist, path), { throwIfNoEntry: false })?.mtimeMs ?? startedAt;
  if (!built.has(path) && writtenAt < startedAt) rmSync(join(dist, path), { force: true });
}
