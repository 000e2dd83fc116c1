// Runs one workload once, in a process group and a temporary folder of its own, with a timeout.

import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { setTimeout as delay } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { buildSync } from 'esbuild';
import type { Figures, Parameters } from './load.js';
import { startWorker } from './worker.js';

export const BENCHMARKS = fileURLToPath(new URL('..', import.meta.url));

export interface Trial {
  /** The worker's source, from benchmarks/. */
  script: string;
  workload: string;
  parameters: Parameters;
  node: string;
  isIsolated: boolean;
  timeoutMs: number;
}

const compiled = new Set<string>();

/** Workers run as plain JavaScript, so that no loader is in what is measured. */
function compile(script: string): string {
  const outfile = join(BENCHMARKS, dirname(script), '.build', `${basename(script, '.ts')}.js`);
  if (compiled.has(script)) return outfile;
  compiled.add(script);
  buildSync({
    entryPoints: [join(BENCHMARKS, script)],
    outfile,
    bundle: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    target: 'node20',
  });
  return outfile;
}

/** A network namespace with loopback alone, where names resolve only from the hosts file. */
function isolation(folder: string): string[] {
  writeFileSync(join(folder, 'resolv.conf'), 'nameserver 127.0.0.1\n');
  writeFileSync(join(folder, 'nsswitch.conf'), 'passwd: files\ngroup: files\nhosts: files\n');
  const setUp = [
    'mount --bind "$0/resolv.conf" /etc/resolv.conf',
    'mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf',
    'ip link set lo up',
    'exec "$@"',
  ];
  const flags = process.getuid?.() === 0 ? '-mn' : '-rmn';
  return ['unshare', flags, 'sh', '-c', setUp.join(' && '), folder];
}

export async function runTrial(trial: Trial): Promise<Figures> {
  const script = compile(trial.script);
  const folder = mkdtempSync(join(tmpdir(), 'windrow-bench-'));
  // PostgreSQL runs as a user of its own.
  chmodSync(folder, 0o755);
  const inherited = Object.entries(process.env).filter(
    ([name]) => !/_proxy$|^WINDROW_|^NODE_OPTIONS$/i.test(name),
  );
  const { child, ask } = startWorker<Record<string, (parameters: Parameters) => Figures>>(
    [...(trial.isIsolated ? isolation(folder) : []), trial.node, script],
    {
      detached: true,
      stdio: ['ignore', 'pipe', 2, 'ipc'],
      env: { ...Object.fromEntries(inherited), TMPDIR: folder, DO_NOT_TRACK: '1' },
    },
  );
  // Silos log as they do by default, and only what is worse than `info` is shown.
  createInterface({ input: child.stdout as Readable }).on('line', (line) => {
    if (!line.startsWith('{"level":30,')) console.error(line);
  });
  const cleanUp = (): void => {
    try {
      if (child.pid !== undefined) process.kill(-child.pid, 'SIGKILL');
    } catch {
      // The whole group has gone already.
    }
    rmSync(folder, { recursive: true, force: true, maxRetries: 10 });
  };
  process.once('exit', cleanUp);
  const timeout = delay(trial.timeoutMs, undefined, { ref: false }).then((): never => {
    throw new Error(`Timed out after ${trial.timeoutMs / 1000} s.`);
  });
  try {
    return await Promise.race([ask(trial.workload, trial.parameters), timeout]);
  } finally {
    if (child.connected) {
      child.disconnect();
      await Promise.race([once(child, 'exit'), delay(1000)]);
    }
    process.off('exit', cleanUp);
    cleanUp();
  }
}
