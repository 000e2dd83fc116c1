// A read waits out an outage for many seconds, and a browser has only six connections. So a page is
// told the cause instead, once the monitor knows of it.

import type { MiddlewareHandler } from 'hono';
import { refuse } from './exchange.js';
import type { Monitor } from './monitor.js';

const CHECK_PERIOD_MS = 1_000;

export function giveUpInOutage(monitor: Monitor): MiddlewareHandler {
  return async (context, next) => {
    let timer: NodeJS.Timeout | undefined;
    const outage = new Promise<Response>((resolve) => {
      timer = setInterval(() => {
        const cause = monitor.health.outage?.cause;
        if (cause !== undefined) resolve(refuse(context, 503, 'STORE_UNAVAILABLE', cause));
      }, CHECK_PERIOD_MS).unref();
    });
    return Promise.race([next(), outage]).finally(() => clearInterval(timer));
  };
}
