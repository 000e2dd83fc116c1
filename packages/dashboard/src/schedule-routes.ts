// The API for jobs' schedules.

import { Hono } from 'hono';
import type { JobsClient } from '#windrow';
import { answer, Fields, pageOf, preview } from './exchange.js';

export function scheduleRoutes({ schedules }: JobsClient): Hono {
  const routes = new Hono();

  routes.get('/schedules', async (context) => {
    const page = await schedules.page(pageOf(await Fields.of(context, ['cursor'])));
    const items = page.schedules.map((each) => ({ ...each, input: preview(each.input) }));
    return answer(context, { items, cursor: page.cursor });
  });

  for (const action of ['pause', 'resume', 'delete'] as const) {
    routes.post(`/schedule/${action}`, async (context) => {
      await schedules[action]((await Fields.of(context, ['id'])).text('id'));
      return answer(context);
    });
  }

  return routes;
}
