// `windrow dashboard`.

import type { Command } from 'commander';
import type { Client } from '#windrow';
import { type ClientFlags, defineClientCommand } from '../connection.js';
import { blameAddress } from '../failure.js';
import { flag, withVariable } from '../flags.js';
import { printLine } from '../output.js';
import * as parse from '../parse.js';
import { stopSignal } from '../signals.js';

export interface DashboardFlags {
  host?: string;
  port?: number;
  token?: string;
}

export function dashboardFlags(): ReturnType<typeof flag>[] {
  return [
    flag('--host <host>', "the dashboard's interface (default: 127.0.0.1)", parse.someText),
    flag('--port <port>', "the dashboard's port (default: a free one)", parse.port),
    flag('--token <token>', "the dashboard's login token (default: random)", parse.someText),
  ].map((option) => withVariable(option, `dashboard-${option.name()}`));
}

export async function openDashboard(
  client: Client,
  { host, port = 0, token }: DashboardFlags,
): Promise<{ url: string; close(): Promise<void> }> {
  const { startDashboard } = await import('#dashboard');
  return startDashboard(client, { host, port, token }).catch((error: unknown) => {
    throw blameAddress(error, '--host', '--port');
  });
}

export function addDashboard(program: Command): void {
  const command = program
    .command('dashboard')
    .description('serve the dashboard, and print its address with the login token');
  defineClientCommand<ClientFlags & DashboardFlags>(
    command,
    dashboardFlags(),
    (flags) => async (client) => {
      const stopped = stopSignal();
      const dashboard = await openDashboard(client, flags);
      printLine(dashboard.url);
      await stopped;
      await dashboard.close();
    },
  );
}
