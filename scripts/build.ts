// Builds dist/. Files are made elsewhere and moved in one at a time, so a program that is running
// from dist/, or a second build, never finds one missing or half written.

import {
  chmodSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { dirname, join, relative, sep } from 'node:path';
import { sql } from '../packages/store-postgres/src/sql.js';
import { lua } from '../packages/store-redis/src/lua.js';
import { root, runNode } from './run.mjs';

const dist = join(root, 'dist');

function filesIn(folder: string): string[] {
  return readdirSync(folder, { recursive: true, encoding: 'utf8' }).filter((path) =>
    statSync(join(folder, path), { throwIfNoEntry: false })?.isFile(),
  );
}

mkdirSync(join(root, '.scratch'), { recursive: true });
const staging = mkdtempSync(join(root, '.scratch', 'build-'));
process.on('exit', () => rmSync(staging, { recursive: true, force: true }));
const startedAt = statSync(staging).mtimeMs;

const tsc = 'node_modules/typescript/bin/tsc';
runNode('Compiling', [tsc, '-p', 'tsconfig.build.json', '--outDir', staging]);
// Under `module: commonjs`, TypeScript 5 knows nothing of the "imports" in package.json.
const { imports } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
for (const path of filesIn(staging).filter((each) => each.endsWith('.d.ts'))) {
  const toRelative = (_: string, name: string): string => {
    const target = relative(dirname(join(dist, path)), join(root, imports[name].default));
    return `'./${target.replaceAll(sep, '/')}'`;
  };
  const text = readFileSync(join(staging, path), 'utf8');
  writeFileSync(
    join(staging, path),
    text.replace(/(?<=from |import\()['"](#[\w/-]+)['"]/g, toRelative),
  );
}

runNode('Building the dashboard', ['packages/dashboard/build.mjs']);
const web = join(dist, 'dashboard', 'web');
const page = filesIn(web)
  .filter((file) => !file.startsWith('.'))
  .map((file) => [file, readFileSync(join(web, file), 'utf8')]);

// These modules read files, which an application's bundler would leave behind.
const inlined = {
  'store-redis/src/lua.js': `export const lua = ${JSON.stringify(lua, undefined, 2)};`,
  'store-postgres/src/sql.js': `export const sql = ${JSON.stringify(sql)};`,
  'dashboard/src/page.js': `const files = new Map(${JSON.stringify(page)});
export const readPage = async (file) => files.get(file);`,
};
for (const [path, code] of Object.entries(inlined)) writeFileSync(join(staging, path), `${code}\n`);

const command = join(staging, 'cli', 'src', 'main.js');
if (existsSync(command)) chmodSync(command, 0o755);

const built = new Set(filesIn(staging));
for (const path of built) {
  mkdirSync(dirname(join(dist, path)), { recursive: true });
  renameSync(join(staging, path), join(dist, path));
}

for (const path of filesIn(dist)) {
  const writtenAt = statSync(join(dist, path), { throwIfNoEntry: false })?.mtimeMs ?? startedAt;
  if (!built.has(path) && writtenAt < startedAt) rmSync(join(dist, path), { force: true });
}
