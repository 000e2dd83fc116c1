// `windrow silo`: one silo, for production.

import type { Command } from 'commander';
import { connectionFlags } from '../connection.js';
import { define, flag, setting, withVariable } from '../flags.js';
import { openGateway } from '../gateway.js';
import { type Probed, serveHealth } from '../health.js';
import { type HostingFlags, hostApp, hostingFlags, startApp, stopApp } from '../hosting.js';
import { printLine } from '../output.js';
import * as parse from '../parse.js';
import { stopSignal } from '../signals.js';

interface SiloFlags extends HostingFlags {
  stopTimeout: number;
  httpHost: string;
  httpPort?: number;
}

export function addSilo(program: Command): void {
  const command = program
    .command('silo')
    .summary('host the grains and jobs that a module exports')
    .description('Hosts the grains and jobs that a module exports. Drains on SIGTERM or SIGINT.')
    .argument('<app>', 'a TypeScript or JavaScript module');
  const addresses = [
    setting('--host <host>', 'where to listen for peers (default: 127.0.0.1)'),
    setting('--port <port>', 'the port for peers (default: a free one)'),
    setting('--advertise <host[:port]>', 'where peers reach this silo'),
  ];
  const probes = [
    flag('--http-port <port>', 'serve /healthz, /readyz and /metrics here', parse.port),
    flag('--http-host <host>', 'where to serve them', parse.someText, '127.0.0.1'),
  ].map((option) => withVariable(option));
  const flags = [...addresses, ...probes, ...hostingFlags('30s'), ...connectionFlags()];
  define<SiloFlags>(command, flags, (given, [app]) => runSilo(app as string, given));
}

async function runSilo(app: string, given: SiloFlags): Promise<void> {
  const { httpHost, httpPort, stopTimeout, ...flags } = given;
  const stopped = stopSignal();
  const probed: Probed = {};
  const url = httpPort === undefined ? undefined : await serveHealth(httpHost, httpPort, probed);
  const running = await startApp(await hostApp(app, flags));
  const gateway = await openGateway(app, running.silo);
  if (gateway !== undefined) announce(gateway.url, 'The gateway is open.');
  if (url !== undefined) {
    const { silo } = running;
    const { createMetrics } = await import('#windrow');
    Object.assign(probed, { silo, metrics: await createMetrics(silo) });
    announce(url, 'Serving /healthz, /readyz and /metrics.');
  }
  await stopped;
  await gateway?.close();
  await stopApp(running, stopTimeout);
}

/** In the shape of the log's lines, and whatever its level: with port 0 it is the only clue. */
function announce(url: string, msg: string): void {
  printLine(JSON.stringify({ level: 30, time: Date.now(), name: 'windrow', url, msg }));
}
