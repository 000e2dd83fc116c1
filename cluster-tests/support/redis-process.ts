// Runs a server as a child that cannot outlive the test process, even one that is killed.

import { type SpawnOptions, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { type AddressInfo, createServer } from 'node:net';
import { createInterface } from 'node:readline';
import { setTimeout as delay } from 'node:timers/promises';
import { Redis } from 'ioredis';

export const LOOPBACK = '127.0.0.1';

/** A replica gets its first copy at once. */
export const QUICK_SYNC = ['--repl-diskless-sync', 'no'];

export interface ServerProcess {
  /** `undefined` once it is gone. */
  readonly pid: number | undefined;
  signal(name: NodeJS.Signals): void;
  ended(): Promise<void>;
  /** SIGKILL. Resolves once the process is gone. */
  kill(): Promise<void>;
}

interface ServerOptions {
  /** What it prints once it accepts commands. */
  ready: RegExp;
  /** The signal that ends it if this process ends first. */
  ending?: string;
  spawnOptions?: Pick<SpawnOptions, 'cwd' | 'uid' | 'gid'>;
}

/** Prints the server's id, and ends it if this process's end of standard input closes. */
const SUPERVISOR = `
exec 3<&0
ending=$1
shift
"$@" &
server=$!
echo "pid $server"
(read -r _ <&3; kill -$ending $server) >/dev/null 2>&1 &
watcher=$!
wait $server
kill $watcher`;

export function hasRedisServer(): boolean {
  return spawnSync('redis-server', ['--version']).status === 0;
}

export async function freePort(): Promise<number> {
  const probe = createServer().listen(0, LOOPBACK);
  await once(probe, 'listening');
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), 'close');
  return port;
}

export function spawnRedis(args: string[]): Promise<ServerProcess> {
  return spawnServer(['redis-server', ...args], {
    ready: /Ready to accept connections|\+monitor /,
  });
}

/** Resolves once the server accepts commands. Rejects with its log if it exits first. */
export function spawnServer(
  command: string[],
  { ready, ending = 'KILL', spawnOptions }: ServerOptions,
): Promise<ServerProcess> {
  const args = ['-c', SUPERVISOR, 'sh', ending, ...command];
  const shell = spawn('sh', args, { ...spawnOptions, stdio: ['pipe', 'pipe', 'pipe'] });
  const log: string[] = [];
  let pid: number | undefined;
  const exited = once(shell, 'close').then(() => {});
  const server: ServerProcess = {
    get pid() {
      return shell.exitCode === null ? pid : undefined;
    },
    signal(name) {
      if (server.pid !== undefined) process.kill(server.pid, name);
      if (name === 'SIGKILL') pid = undefined;
    },
    ended: () => exited,
    kill() {
      server.signal('SIGKILL');
      return exited;
    },
  };
  return new Promise((resolve, reject) => {
    let isReady = false;
    const onLine = (line: string): void => {
      if (line.startsWith('pid ')) pid = Number(line.slice(4));
      if (!isReady) log.push(line);
      isReady ||= ready.test(line);
      if (isReady && pid !== undefined) resolve(server);
    };
    for (const input of [shell.stdout, shell.stderr]) createInterface({ input }).on('line', onLine);
    exited.then(() => reject(new Error(`${command[0]} exited:\n${log.join('\n')}`)), reject);
  });
}

/** One command, on a connection of its own. */
export async function sendCommand(
  server: { host: string; port: number; password?: string | undefined },
  [name, ...rest]: (string | number | Buffer)[],
): Promise<unknown> {
  const redis = new Redis({
    ...server,
    protocol: 2,
    enableReadyCheck: false,
    disableClientInfo: true,
    disconnectTimeout: 0,
    retryStrategy: () => null,
  });
  redis.on('error', () => {});
  try {
    return await redis.call(String(name), rest);
  } finally {
    redis.disconnect();
  }
}

/** Polls, since Redis announces few of its changes. A check that throws counts as false. */
export async function waitUntil(what: string, check: () => Promise<boolean>): Promise<void> {
  const deadline = Date.now() + 40_000;
  while (!(await check().catch(() => false))) {
    if (Date.now() > deadline) throw new Error(`Gave up waiting until ${what}.`);
    await delay(25);
  }
}
