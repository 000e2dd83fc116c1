// The API for queues.

import { Hono } from 'hono';
import type { JobsClient } from '#windrow';
import { answer, Fields } from './exchange.js';

export function queueRoutes(jobs: JobsClient): Hono {
  const routes = new Hono();

  routes.get('/queues', async (context) => answer(context, await jobs.queues()));

  for (const action of ['pause', 'resume'] as const) {
    routes.post(`/queue/${action}`, async (context) => {
      await jobs.queue((await Fields.of(context, ['name'])).text('name'))[action]();
      return answer(context);
    });
  }

  return routes;
}
