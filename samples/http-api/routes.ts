// HTTP routes over a silo. A silo is also a client, so a grain that lives here needs no network.

import { type Context, Hono } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { HTTPException } from 'hono/http-exception';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import { type Metrics, type Silo, WindrowError } from 'windrow';
import { transfer, Wallet } from './app.js';

const STATUS_BY_CODE: Record<string, ContentfulStatusCode> = {
  INVALID_KEY: 400,
  NOT_FOUND: 404,
  CONFLICT: 409,
  OVERLOADED: 429,
  CALL_TIMEOUT: 504,
};

export function createRoutes(silo: Silo, metrics: Metrics): Hono {
  const routes = new Hono().use(bodyLimit({ maxSize: 16 * 1024 }));

  routes.get('/wallets/:id', async (c) =>
    c.json({ cents: await silo.grain(Wallet, c.req.param('id')).balance() }),
  );

  // With an Idempotency-Key, a client may repeat a request whose answer it never got.
  routes.post('/wallets/:id/deposits', async (c) => {
    const { cents } = await readPayment(c);
    const idempotencyKey = c.req.header('idempotency-key');
    const wallet = silo.grain(Wallet, c.req.param('id'), { idempotencyKey });
    return c.json({ cents: await wallet.deposit(cents) });
  });

  routes.post('/wallets/:id/transfers', async (c) => {
    const { to, cents } = await readPayment(c);
    if (typeof to !== 'string' || to === '') throw refusal('"to" must name a wallet.');
    const from = c.req.param('id');
    const key = c.req.header('idempotency-key');
    const id = key === undefined ? undefined : JSON.stringify([from, key]);
    const run = await silo.jobs.trigger(transfer, { from, to, cents }, { id });
    return c.json({ url: `/transfers/${encodeURIComponent(run.id)}` }, 202);
  });

  routes.get('/transfers/:id', async (c) => {
    const { status, error } = await silo.jobs.get(c.req.param('id')).info();
    return c.json({ status, error: error?.message });
  });

  routes.get('/readyz', (c) => (silo.isReady ? c.text('ready') : c.text('not ready', 503)));
  routes.get('/metrics', async (c) =>
    c.body(await metrics.render(), 200, { 'content-type': metrics.contentType }),
  );

  return routes.onError((error, c) => {
    if (error instanceof HTTPException) return c.json({ error: error.message }, error.status);
    if (error instanceof RangeError) return c.json({ error: error.message }, 422);
    const status = error instanceof WindrowError ? STATUS_BY_CODE[error.code] : undefined;
    if (status !== undefined) return c.json({ error: error.message }, status);
    console.error(error);
    return c.json({ error: 'The request failed, and may or may not have taken effect.' }, 500);
  });
}

async function readPayment(c: Context): Promise<{ to: unknown; cents: number }> {
  const { to, cents } = (await c.req.json().catch(() => undefined)) ?? {};
  if (Number.isSafeInteger(cents) && cents > 0) return { to, cents };
  throw refusal('The body must be JSON, with a whole number of "cents" above 0.');
}

function refusal(message: string): HTTPException {
  return new HTTPException(400, { message });
}
