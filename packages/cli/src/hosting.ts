// What `windrow silo` and `windrow dev` share: the flags of a silo, and starting one from an app.

import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import type { Silo, SiloOptions } from '#windrow';
import { type ConnectionFlags, overlay } from './connection.js';
import { blameAddress } from './failure.js';
import { flag, withVariable } from './flags.js';
import * as parse from './parse.js';

export interface HostingFlags extends ConnectionFlags, SiloOptionFlags {
  logLevel?: string;
}

export interface RunningApp {
  silo: Silo;
  options: SiloOptions;
}

type SiloOptionFlags = Omit<SiloOptions, keyof ConnectionFlags>;

const FLUSH_TIMEOUT_MS = 2_000;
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
  app: SiloOptions,
  { logLevel, ...flags }: HostingFlags,
): Promise<RunningApp> {
  const options = overlay(app, flags);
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

/** The process ends right after this, so what the app's log and tracer still hold is sent now. */
export async function stopApp({ silo, options }: RunningApp, timeout: number): Promise<void> {
  await silo.stop({ timeout });
  const { trace } = await import('@opentelemetry/api');
  const provider = trace.getTracerProvider() as { getDelegate?(): { forceFlush?(): unknown } };
  const flushes = [
    provider.getDelegate?.().forceFlush?.(),
    new Promise((resolve) => (options.logger ? options.logger.flush(resolve) : resolve(undefined))),
  ];
  await Promise.race([Promise.allSettled(flushes), sleep(FLUSH_TIMEOUT_MS)]);
}
