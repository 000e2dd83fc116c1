// The routes: the API behind the token, and the built page, which holds no data.

import { Hono } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { etag } from 'hono/etag';
import type { Client } from '#windrow';
import { bulkRoutes } from './bulk-routes.js';
import { answer, answerError, refuse } from './exchange.js';
import { grainRoutes } from './grain-routes.js';
import { requireToken, strictHeaders } from './guard.js';
import type { Monitor } from './monitor.js';
import { answerOnce } from './once.js';
import { giveUpInOutage } from './outage.js';
import { readPage } from './page.js';
import { queueRoutes } from './queue-routes.js';
import { runRoutes } from './run-routes.js';
import { scheduleRoutes } from './schedule-routes.js';

const BODY_MEBIBYTES_MAX = 16;
const FILES = [
  ['/', 'index.html', 'text/html'],
  ['/app.js', 'app.js', 'text/javascript'],
  ['/app.css', 'app.css', 'text/css'],
  ['/icon.svg', 'icon.svg', 'image/svg+xml'],
] as const;

export function createApp(
  client: Client,
  monitor: Monitor,
  token: string,
  closing: AbortSignal,
): Hono {
  const app = new Hono();
  app.use(strictHeaders);
  app.use(
    '/api/*',
    requireToken(token),
    bodyLimit({
      maxSize: BODY_MEBIBYTES_MAX * 2 ** 20,
      onError: (context) =>
        refuse(context, 413, 'LIMIT', `A request may be at most ${BODY_MEBIBYTES_MAX} MiB.`),
    }),
  );
  app.get('/api/overview', (context) => answer(context, monitor.overview));
  app.get('/api/health', (context) => answer(context, monitor.health));
  app.get('/api/*', giveUpInOutage(monitor));
  app.post('/api/*', answerOnce());
  app.route('/api', runRoutes(client));
  app.route('/api', bulkRoutes(client.jobs, closing));
  app.route('/api', queueRoutes(client.jobs));
  app.route('/api', scheduleRoutes(client.jobs));
  app.route('/api', grainRoutes(client));

  for (const [path, file, type] of FILES) {
    app.get(path, etag(), async (context) => {
      const text = await readPage(file);
      if (text === undefined) return context.text('The page is not built: npm run build', 503);
      const headers = { 'Content-Type': `${type}; charset=utf-8`, 'Cache-Control': 'no-cache' };
      return context.body(text, 200, headers);
    });
  }

  app.notFound((context) =>
    refuse(context, 404, 'NOT_FOUND', `There is no ${context.req.method} ${context.req.path}.`),
  );
  app.onError(answerError);
  return app;
}
