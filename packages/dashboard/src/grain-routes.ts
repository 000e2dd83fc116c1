// The API for grains, their reminders, and dead letters.

import { Hono } from 'hono';
import type { Admin, PageOptions } from '#windrow';
import { answer, Fields, PAGE_SIZE, payload, preview } from './exchange.js';
import { silentAmong } from './monitor.js';
import type { Grains } from './wire.js';

const BUSIEST_COUNT = 20;

export function grainRoutes(admin: Admin): Hono {
  const routes = new Hono();

  routes.get('/silos', async (context) => answer(context, await admin.silos()));

  routes.get('/grains', async (context) => answer(context, await describeGrains(admin)));

  routes.get('/grain', async (context) => {
    const fields = await Fields.of(context, ['grain', 'key']);
    const info = await admin.inspect(fields.text('grain'), fields.text('key'));
    return answer(context, { ...info, state: info.state && payload(info.state) });
  });

  for (const action of ['deactivate', 'unquarantine'] as const) {
    routes.post(`/grain/${action}`, async (context) => {
      const fields = await Fields.of(context, ['grain', 'key']);
      await admin[action](fields.text('grain'), fields.text('key'));
      return answer(context);
    });
  }

  routes.post('/grain/migrate', async (context) => {
    const fields = await Fields.of(context, ['grain', 'key', 'siloId']);
    await admin.migrate(fields.text('grain'), fields.text('key'), fields.text('siloId'));
    return answer(context);
  });

  routes.get('/reminders', async (context) =>
    answer(context, await admin.reminders(pageOf(await Fields.of(context, ['cursor'])))),
  );

  routes.get('/dead-letters', async (context) => {
    const page = await admin.deadLetterPage(pageOf(await Fields.of(context, ['cursor'])));
    const items = page.items.map((letter) => ({ ...letter, args: preview(letter.args) }));
    return answer(context, { ...page, items });
  });

  for (const action of ['redrive', 'discard'] as const) {
    routes.post(`/dead-letter/${action}`, async (context) => {
      await admin[action]((await Fields.of(context, ['id'])).text('id'));
      return answer(context);
    });
  }

  return routes;
}

function pageOf(fields: Fields): PageOptions {
  return { limit: PAGE_SIZE, cursor: fields.optionalText('cursor') };
}

async function describeGrains(admin: Admin): Promise<Grains> {
  const [types, members, silos, quarantined] = await Promise.all([
    admin.grainTypes(),
    admin.silos(),
    admin.stats({ busiest: true }),
    admin.quarantined(),
  ]);
  return {
    types: types.map((type) => ({
      ...type,
      activations: silos.reduce((sum, silo) => sum + (silo.activations[type.name] ?? 0), 0),
    })),
    busiest: silos
      .flatMap(({ id, busiest }) => busiest.map((activation) => ({ ...activation, siloId: id })))
      .sort((a, b) => b.calls - a.calls)
      .slice(0, BUSIEST_COUNT),
    quarantined,
    silent: silentAmong(members, silos),
  };
}
