// Makes sure of the programs that tests start: Redis, PostgreSQL and a browser. No test is
// skipped for want of one, so a program that cannot be had stops the run here, with what to do.

import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { fail, succeeds } from './run.mjs';

type Program = 'redis' | 'postgres' | 'pgbouncer' | 'chromium';

interface PackageManager {
  readonly command: string;
  readonly refresh?: string[];
  readonly install: string[];
  readonly packages: Readonly<Record<Program, string>>;
}

const usual = {
  redis: 'redis',
  postgres: 'postgresql',
  pgbouncer: 'pgbouncer',
  chromium: 'chromium',
};
const split = { ...usual, postgres: 'postgresql-server' };

const managers: readonly PackageManager[] = [
  {
    command: 'apt-get',
    refresh: ['update', '-qq'],
    install: ['install', '-y', '-qq', '--no-install-recommends'],
    packages: { ...usual, redis: 'redis-server' },
  },
  { command: 'dnf', install: ['install', '-y'], packages: split },
  { command: 'apk', install: ['add'], packages: usual },
  { command: 'pacman', install: ['-S', '--noconfirm', '--needed'], packages: usual },
  { command: 'zypper', install: ['--non-interactive', 'install'], packages: split },
  { command: 'brew', install: ['install'], packages: { ...usual, chromium: 'google-chrome' } },
];

const DEBIAN_POSTGRES = '/usr/lib/postgresql';
const MAC_BROWSERS = ['Google Chrome', 'Chromium', 'Microsoft Edge'];
const BROWSERS = ['chromium', 'chromium-browser', 'google-chrome', 'google-chrome-stable'];

function answers(program: string, argument = '--version'): boolean {
  return succeeds(program, [argument], { stdio: 'ignore', timeout: 30_000 });
}

function install(program: Program): void {
  const manager = managers.find(({ command }) => answers(command));
  if (manager === undefined) return;
  const name = manager.packages[program];
  console.log(`The tests need ${name}. Installing it with ${manager.command}.`);

  const needsSudo = manager.command !== 'brew' && process.getuid?.() !== 0;
  const sudo = process.stdin.isTTY ? ['sudo'] : ['sudo', '--non-interactive'];
  for (const args of [manager.refresh, [...manager.install, name]]) {
    if (args === undefined) continue;
    const line = ['env', 'DEBIAN_FRONTEND=noninteractive', manager.command, ...args];
    const [first = '', ...rest] = needsSudo ? [...sudo, ...line] : line;
    succeeds(first, rest);
  }
}

/** Prefers the program to a container, since the Sentinel and Cluster tests need it. */
export function ensureRedis(): void {
  if (answers('redis-server')) return;
  install('redis');
  if (answers('redis-server')) return;
  if (!answers('docker', 'info')) {
    fail('The tests need Redis 7 or newer. Put redis-server on PATH, or start Docker.');
  }
  console.log(
    'There is no redis-server on PATH, so the tests start Redis in Docker. ' +
      'The Sentinel and Cluster tests fail without redis-server.',
  );
}

function pathFolders(): string[] {
  return (process.env.PATH ?? '').split(delimiter);
}

/** The folder of PostgreSQL's programs: PG_BIN, one on PATH, or Debian's newest, which is not. */
export function findPostgres(): string | undefined {
  const versions = existsSync(DEBIAN_POSTGRES) ? readdirSync(DEBIAN_POSTGRES) : [];
  const debian = versions.sort((a, b) => +b - +a).map((it) => join(DEBIAN_POSTGRES, it, 'bin'));
  const folders = [process.env.PG_BIN ?? [], pathFolders(), debian].flat();
  const initdb = folders.map((folder) => join(folder, 'initdb')).find(existsSync);
  return initdb && dirname(realpathSync(initdb));
}

export function findPooler(): string | undefined {
  return [...pathFolders(), '/usr/sbin'].map((it) => join(it, 'pgbouncer')).find(existsSync);
}

export function ensurePostgres(): void {
  if (findPostgres() === undefined) install('postgres');
  if (findPostgres() === undefined) {
    fail(
      "The tests need PostgreSQL 13 or newer. Put its server's programs on PATH, or set PG_BIN.",
    );
  }
  if (findPooler() === undefined) install('pgbouncer');
  if (findPooler() === undefined) fail('The tests need PgBouncer. Put pgbouncer on PATH.');
}

/** The path of a browser that runs: on PATH, or where macOS keeps applications. */
export function findBrowser(): string | undefined {
  const onPath = pathFolders().flatMap((folder) => BROWSERS.map((name) => join(folder, name)));
  const applications = [homedir(), '/'].flatMap((folder) =>
    MAC_BROWSERS.map((name) => join(folder, 'Applications', `${name}.app/Contents/MacOS`, name)),
  );
  return [...onPath, ...applications].find((path) => answers(path));
}

export function ensureBrowser(): void {
  if (findBrowser() !== undefined) return;
  install('chromium');
  if (findBrowser() !== undefined) return;
  fail(`The tests need a browser. Install Chrome, or put one of ${BROWSERS.join(', ')} on PATH.`);
}
