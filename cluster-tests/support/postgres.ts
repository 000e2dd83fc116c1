// Starts a PostgreSQL for a test, on a free loopback port, as a child that cannot outlive the test.

import { execFile, execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { appendFile, chown, mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { findPooler, findPostgres } from '../../scripts/system-programs.js';
import { freePort, LOOPBACK, spawnServer, waitUntil } from './redis-process.js';

export type SqlRow = Record<string, unknown>;

export interface TestPostgres {
  /** For its superuser, who needs no password. */
  url: string;
  port: number;
  /** Holds its data, and is deleted by `stop`. */
  folder: string;
  pids(): number[];
  /** SIGKILL, for all its processes. The data stays, for `restart`. */
  kill(): Promise<void>;
  /** Kills it if it is running, and starts it on the same port and data. */
  restart(): Promise<void>;
  /** SIGSTOP, for all its processes. */
  freeze(): Promise<void>;
  thaw(): Promise<void>;
  /** Copies its files as they are now. Gives a function that restarts it on that copy. */
  backUp(): Promise<() => Promise<void>>;
  /** Ends it and deletes its data. */
  stop(): Promise<void>;
  /** On a connection of its own. Gives the rows of a single statement. */
  query(text: string, values?: unknown[]): Promise<SqlRow[]>;
  /** Runs one of PostgreSQL's client programs, such as `pg_dump`, and gives what it prints. */
  run(program: string, ...args: string[]): Promise<string>;
}

export interface PostgresOptions {
  /** Lines for postgresql.conf. They override the defaults. */
  settings?: string[];
  /** Written into its data folder before it starts. */
  files?: Record<string, string | Buffer>;
  /** Default: 4, which is quicker to make and to copy than PostgreSQL's 16. */
  walSegmentMb?: number;
}

const run = promisify(execFile);
const INITIAL = '-U postgres -A trust --no-sync --locale=C -E UTF8'.split(' ');
/** A killed server then leaves nothing outside its folder. */
const SETTINGS = [
  `listen_addresses = '${LOOPBACK}'`,
  "unix_socket_directories = ''",
  'dynamic_shared_memory_type = mmap',
];
/** The processes of a killed server take a moment to go, and a free port can be taken. */
const PASSING_FAILURE = /still in use|already in use/;
const START_ATTEMPTS = 100;

/** PostgreSQL and PgBouncer refuse to run as root. */
async function serverFolder(): Promise<{ cwd: string; uid?: number; gid?: number }> {
  const cwd = await mkdtemp(join(tmpdir(), 'windrow-postgres-'));
  if (process.getuid?.() !== 0) return { cwd };
  const [uid = 0, gid = 0] = ['-u', '-g'].map((flag) =>
    Number(execFileSync('id', [flag, 'nobody'])),
  );
  await chown(cwd, uid, gid);
  return { cwd, uid, gid };
}

export function postgresUrl({ port }: { port: number }, user = 'postgres'): string {
  return `postgres://${user}@${LOOPBACK}:${port}/postgres`;
}

export async function startPostgres(options: PostgresOptions = {}): Promise<TestPostgres> {
  const programs = findPostgres();
  if (programs === undefined)
    throw new Error('These tests need PostgreSQL. "npm test" installs it.');
  const owner = await serverFolder();
  const data = join(owner.cwd, 'data');
  const segments = `--wal-segsize=${options.walSegmentMb ?? 4}`;
  await run(join(programs, 'initdb'), ['-D', data, segments, ...INITIAL], owner);
  await appendFile(
    join(data, 'postgresql.conf'),
    [...SETTINGS, ...(options.settings ?? [])].join('\n'),
  );
  for (const [name, contents] of Object.entries(options.files ?? {})) {
    await writeFile(join(data, name), contents, { mode: 0o600 });
    await chown(join(data, name), owner.uid ?? -1, owner.gid ?? -1);
  }

  let port = 0;
  const start = async (
    portOf: () => Promise<number>,
    attempt = 1,
  ): ReturnType<typeof spawnServer> => {
    port = await portOf();
    const command = [join(programs, 'postgres'), '-D', data, '-p', `${port}`];
    const how = { ready: /ready to accept .*connections/, ending: 'QUIT', spawnOptions: owner };
    return spawnServer(command, how).catch((error) => {
      if (attempt === START_ATTEMPTS || !PASSING_FAILURE.test(`${error}`)) throw error;
      return start(portOf, attempt + 1);
    });
  };
  let server = await start(freePort);
  /** The first is stopped first, so that it starts no more. */
  const signalAll = (name: NodeJS.Signals): void => {
    if (server.pid === undefined) return;
    server.signal('SIGSTOP');
    for (const pid of childrenOf(server.pid)) signalIfAlive(pid, name);
    server.signal(name);
  };
  const kill = async (): Promise<void> => {
    signalAll('SIGKILL');
    await server.ended();
  };
  const restart = async (): Promise<void> => {
    await kill();
    server = await start(async () => port);
  };
  const url = postgresUrl({ port });
  return {
    url,
    port,
    folder: owner.cwd,
    pids: () => (server.pid === undefined ? [] : [server.pid, ...childrenOf(server.pid)]),
    kill,
    restart,
    freeze: async () => signalAll('SIGSTOP'),
    thaw: async () => signalAll('SIGCONT'),
    async backUp() {
      const copy = join(owner.cwd, `copy-${performance.now()}`);
      signalAll('SIGSTOP');
      await run('cp', ['-Rp', data, copy], owner).finally(() => signalAll('SIGCONT'));
      return async () => {
        await kill();
        await rm(data, { recursive: true });
        await run('mv', [copy, data]);
        await restart();
      };
    },
    async stop() {
      signalAll('SIGCONT');
      server.signal('SIGQUIT');
      await server.ended();
      await rm(owner.cwd, { recursive: true, force: true, maxRetries: 3 });
    },
    query: (text, values) => queryOnce(url, text, values),
    run: async (program, ...args) =>
      (await run(join(programs, program), ['-d', url, ...args], { maxBuffer: 2 ** 30 })).stdout,
  };
}

/** A transaction pooler with so few connections that its clients must share them. */
export async function startPooler(
  postgres: TestPostgres,
): Promise<{ url: string; stop(): Promise<void> }> {
  const [owner, port] = [await serverFolder(), await freePort()];
  const settings = [
    ...['[databases]', `* = host=${LOOPBACK} port=${postgres.port} user=postgres`, '[pgbouncer]'],
    ...[
      `listen_addr = ${LOOPBACK}`,
      `listen_port = ${port}`,
      'unix_socket_dir =',
      'auth_type = any',
    ],
    ...['pool_mode = transaction', 'default_pool_size = 3', 'server_round_robin = 1'],
  ];
  await writeFile(join(owner.cwd, 'pooler.ini'), settings.join('\n'));
  const how = { ready: /process up/, spawnOptions: owner };
  const pooler = await spawnServer([findPooler() ?? 'pgbouncer', 'pooler.ini'], how);
  return {
    url: postgresUrl({ port }),
    stop: () => pooler.kill().then(() => rm(owner.cwd, { recursive: true })),
  };
}

export async function queryOnce(url: string, text: string, values?: unknown[]): Promise<SqlRow[]> {
  const client = new pg.Client(url).on('error', () => {});
  try {
    await client.connect();
    return (await client.query(text, values)).rows;
  } finally {
    await client.end();
  }
}

/** Loses every cluster, and keeps the schema. */
export async function emptyPostgres(postgres: TestPostgres): Promise<void> {
  const tables = await postgres.query(
    "select tablename from pg_tables where schemaname = 'windrow'",
  );
  await postgres.query(`truncate ${tables.map((it) => `windrow.${it.tablename}`)}`);
}

/** Resolves once this many of the server's processes meet a condition on `pg_stat_activity`. */
export function untilBackends(postgres: TestPostgres, condition: string, count = 1): Promise<void> {
  return waitUntil(`${count} of PostgreSQL's processes have ${condition}`, async () => {
    return (
      (await postgres.query(`select from pg_stat_activity where ${condition}`)).length >= count
    );
  });
}

/** Each is in a process group of its own. */
function childrenOf(pid: number): number[] {
  const list = `/proc/${pid}/task/${pid}/children`;
  const text = existsSync(list) ? readFileSync(list) : execFileSync('pgrep', ['-P', `${pid}`]);
  return `${text}`.match(/\d+/g)?.map(Number) ?? [];
}

function signalIfAlive(pid: number, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
  }
}
