// What `windrow silo` and `windrow dev` share: the flags of a silo, and starting one from an app.

import { pino } from 'pino';
import type { Silo, SiloOptions } from '#windrow';
import { type ConnectionFlags, loadApp, overlay } from './connection.js';
import { blameAddress } from './failure.js';
import { flag, withVariable } from './flags.js';
import * as parse from './parse.js';

export interface HostingFlags extends ConnectionFlags, SiloOptionFlags {
  logLevel?: string;
}

type SiloOptionFlags = Omit<SiloOptions, keyof ConnectionFlags>;

const LOG_LEVELS = ['trace', 'debug', 'info', 'warn', 'error', 'fatal', 'silent'];

export function hostingFlags(stopTimeout: string): ReturnType<typeof flag>[] {
  const duration = parse.duration(1);
  return [
    flag('--stop-timeout <duration>', 'how long a drain may take', parse.duration(0), stopTimeout),
    flag(
      '--log-level <level>',
      `${LOG_LEVELS.join(', ')} (default: info)`,
      parse.oneOf(LOG_LEVELS),
    ),
    flag('--job-concurrency <count>', 'attempts run at once (default: 256)', parse.wholeNumber(1)),
    flag('--turn-timeout <duration>', 'the longest turn (default: 10m)', duration),
    flag('--collect-after <duration>', 'idle time before collection (default: 15m)', duration),
    flag(
      '--deactivation-timeout <duration>',
      'the wait for background work (default: 30s)',
      duration,
    ),
    flag('--min-reminder-period <duration>', 'the shortest period (default: 100ms)', duration),
    flag('--allow-volatile-store', 'accept a Redis with no append-only file'),
  ].map((option) => withVariable(option).helpGroup('Silo:'));
}

export async function startApp(
  path: string,
  { logLevel, ...flags }: HostingFlags,
): Promise<{ silo: Silo; options: SiloOptions }> {
  const options = overlay(await loadApp(path), flags);
  if (logLevel !== undefined) {
    options.logger ??= pino({ name: 'windrow' });
    options.logger.level = logLevel;
  }
  const { startSilo } = await import('#windrow');
  const silo = await startSilo(options).catch((error: unknown) => {
    throw blameAddress(error, '--host', '--port');
  });
  return { silo, options };
}
