// DBOS is a library, so its workflows run in the driver, on a PostgreSQL of their own.

import { execFileSync, spawnSync } from 'node:child_process';
import { chownSync } from 'node:fs';
import { join } from 'node:path';
import { DBOS } from '@dbos-inc/dbos-sdk';
import {
  check,
  closedLoop,
  type Figures,
  fibonacci,
  type Parameters,
  timed,
  until,
} from '../harness/load.js';
import { freePort, LOOPBACK, newFolder } from '../harness/redis.js';
import { serve, startProgram } from '../harness/worker.js';

function output(program: string, ...args: string[]): string {
  return execFileSync(program, args, { encoding: 'utf8' }).trim();
}

async function startPostgres(): Promise<string> {
  const programs = process.env.PG_BIN ?? output('pg_config', '--bindir');
  const [folder, port] = [newFolder(), String(await freePort())];
  const owner: { cwd: string; uid?: number; gid?: number } = { cwd: folder };
  // PostgreSQL refuses to run as root.
  if (process.getuid?.() === 0) {
    owner.uid = Number(output('id', '-u', 'postgres'));
    owner.gid = Number(output('id', '-g', 'postgres'));
    chownSync(folder, owner.uid, owner.gid);
  }
  const initial = ['-U', 'postgres', '-A', 'trust', '--no-sync', '--locale=C', '-E', 'UTF8'];
  execFileSync(join(programs, 'initdb'), ['-D', folder, ...initial], owner);
  const settings = [
    ...[`listen_addresses=${LOOPBACK}`, `port=${port}`, 'unix_socket_directories='],
    ...['shared_buffers=512MB', 'max_wal_size=4GB', 'max_connections=200', 'jit=off'],
    ...['fsync=on', 'synchronous_commit=on', 'log_min_messages=panic'],
  ].flatMap((setting) => ['-c', setting]);
  startProgram([join(programs, 'postgres'), '-D', folder, ...settings], owner, 'SIGQUIT');
  const probe = join(programs, 'pg_isready');
  await until(async () => spawnSync(probe, ['-h', LOOPBACK, '-p', port]).status === 0);
  return `postgresql://postgres@${LOOPBACK}:${port}/bench?sslmode=disable`;
}

async function fib(parameters: Parameters): Promise<Figures> {
  const flow: (n: number) => Promise<number> = DBOS.registerWorkflow(
    async (n: number) => (n < 2 ? n : (await flow(n - 1)) + (await flow(n - 2))),
    { name: 'fib' },
  );
  DBOS.setConfig({
    ...{ name: 'bench', systemDatabaseUrl: await startPostgres(), systemDatabasePoolSize: 10 },
    ...{ enableOTLP: false, tracingEnabled: false, logLevel: 'error' },
  });
  await DBOS.launch();
  const of = (n: number) => async () => check((await flow(n)) === fibonacci(n), 'the result');
  const figures = await closedLoop(parameters, of(parameters.size), timed, of(8));
  await DBOS.shutdown();
  return figures;
}

serve({ fib });
