// What `windrow silo` and `windrow dev` share: the flags of a silo, and starting one from an app.

import { setTimeout as sleep } from 'node:timers/promises';
import type { Silo, SiloOptions } from '#windrow';
import { LOG_LEVELS, type Settings } from '#windrow/variables';
import { loadApp, withFlags } from './connection.js';
import { blameAddress } from './failure.js';
import { flag, setting, withVariable } from './flags.js';
import * as parse from './parse.js';
import { logStrayErrors } from './stray-errors.js';

export type HostingFlags = Settings & SiloOptions;

export interface RunningApp {
  silo: Silo;
  options: SiloOptions;
}

const FLUSH_TIMEOUT_MS = 2_000;

export function hostingFlags(stopTimeout: string): ReturnType<typeof flag>[] {
  return [
    withVariable(
      flag(
        '--stop-timeout <duration>',
        'how long a drain may take',
        parse.duration(0),
        stopTimeout,
      ),
    ),
    setting('--log-level <level>', `${LOG_LEVELS.join(', ')} (default: info)`),
    setting('--job-concurrency <count>', 'attempts run at once (default: 256)'),
    setting('--turn-timeout <duration>', 'the longest turn (default: 10m)'),
    setting('--collect-after <duration>', 'idle time before collection (default: 15m)'),
    setting('--deactivation-timeout <duration>', 'the wait for background work (default: 30s)'),
    setting('--min-reminder-period <duration>', 'the shortest period (default: 100ms)'),
    setting('--allow-volatile-store', 'accept a store that can lose acknowledged writes'),
  ].map((option) => option.helpGroup('Silo:'));
}

/** Gives the options of the silo that this process is to run. */
export async function hostApp(path: string, flags: HostingFlags): Promise<SiloOptions> {
  let options: SiloOptions | undefined;
  // First, since an app may start work as it loads.
  logStrayErrors(() => options?.logger);
  options = withFlags(await loadApp(path), flags);
  return options;
}

export async function startApp(options: SiloOptions): Promise<RunningApp> {
  const { openSilo } = await import('#windrow/start');
  const silo = await openSilo(options).catch((error: unknown) => {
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
