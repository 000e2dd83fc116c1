// `windrow dev`: a local cluster and its dashboard, restarted when the code changes.

import type { Command } from 'commander';
import { connectionFlags, withClient } from '../connection.js';
import type { Launch } from '../dev/protocol.js';
import { define, flag, withVariable } from '../flags.js';
import { type HostingFlags, hostingFlags } from '../hosting.js';
import * as parse from '../parse.js';
import { stopSignal } from '../signals.js';
import { type DashboardFlags, dashboardFlags, openDashboard } from './dashboard.js';

interface DevFlags extends HostingFlags {
  silos: number;
  stopTimeout: number;
  watch?: string;
  token?: string;
}

export function addDev(program: Command): void {
  const command = program
    .command('dev')
    .summary('run a local cluster and the dashboard, and restart on changes')
    .description(
      'Runs a local cluster and the dashboard. When the code changes, it replaces the silos one ' +
        'at a time. If the new code does not load, the old silos go on.',
    )
    .argument('<app>', 'a TypeScript or JavaScript module');
  const flags = [
    withVariable(flag('--silos <count>', 'how many silo processes', parse.wholeNumber(1, 64), '1')),
    flag('--watch <folder>', "where the code is (default: the app's project)", parse.folder),
    ...dashboardFlags(),
    ...hostingFlags('5s'),
    ...connectionFlags(),
  ];
  define<DevFlags>(command, flags, (given, [app = '']) => {
    const { silos, stopTimeout, watch, host, port, token, ...siloFlags } = given;
    const launch = { app, flags: siloFlags, stopTimeoutMs: stopTimeout };
    return develop(launch, silos, watch, { host, port, token });
  });
}

async function develop(
  launch: Launch,
  size: number,
  folder: string | undefined,
  dashboardAt: DashboardFlags,
): Promise<void> {
  const stopped = stopSignal();
  const [{ Fleet }, { projectOf, watchCode }, { announce }] = await Promise.all([
    import('../dev/fleet.js'),
    import('../dev/watch.js'),
    import('../dev/logs.js'),
  ]);
  const fleet = new Fleet(launch, size);
  const watched = folder ?? projectOf(launch.app);
  const watcher = await watchCode(watched, (path) => fleet.roll(`${path} changed`));
  try {
    const options = await Promise.race([fleet.start(), stopped]);
    if (typeof options === 'string') return;
    await withClient(options, async (client) => {
      const dashboard = await openDashboard(client, dashboardAt);
      announce(`${size === 1 ? '1 silo is' : `${size} silos are`} up. Watching ${watched}`);
      announce(`Dashboard: ${dashboard.url}`);
      await stopped;
      announce('Stopping.');
      await dashboard.close();
    });
  } finally {
    await Promise.all([watcher.close(), fleet.stop()]);
  }
}
