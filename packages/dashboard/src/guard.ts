// Who may use the API. The token travels only in a header that a page has to set itself. There is
// no cookie: a browser would send one for any site, and to every other port of the same host.

import type { MiddlewareHandler } from 'hono';
import { secureHeaders } from 'hono/secure-headers';
import { timingSafeEqual } from 'hono/utils/buffer';
import { refuse } from './exchange.js';

export const strictHeaders: MiddlewareHandler = secureHeaders({
  contentSecurityPolicy: {
    defaultSrc: ["'none'"],
    scriptSrc: ["'self'"],
    styleSrc: ["'self'"],
    imgSrc: ["'self'"],
    connectSrc: ["'self'"],
    baseUri: ["'none'"],
    formAction: ["'none'"],
    frameAncestors: ["'none'"],
    requireTrustedTypesFor: ["'script'"],
  },
  xFrameOptions: 'DENY',
  // That choice belongs to whatever serves the host over TLS.
  strictTransportSecurity: false,
});

export function requireToken(token: string): MiddlewareHandler {
  return async (context, next) => {
    context.header('Cache-Control', 'no-store');
    const given = /^Bearer +(.+)$/i.exec(context.req.header('Authorization') ?? '')?.[1] ?? '';
    if (!(await timingSafeEqual(token, given))) {
      context.header('WWW-Authenticate', 'Bearer');
      const message = 'Send the dashboard\'s token as "Authorization: Bearer TOKEN".';
      return refuse(context, 401, 'AUTHENTICATION', message);
    }
    if (isFromAnotherSite(context.req.raw)) {
      return refuse(context, 403, 'AUTHENTICATION', 'Pages of other sites cannot use this API.');
    }
    return next();
  };
}

function isFromAnotherSite({ headers }: Request): boolean {
  const site = headers.get('Sec-Fetch-Site');
  if (site !== null) return site !== 'same-origin';
  const origin = headers.get('Origin');
  return origin !== null && origin.replace(/^https?:\/\//, '') !== headers.get('Host');
}
