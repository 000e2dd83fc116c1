// The API for grains, their reminders, and dead letters.

import { Hono } from 'hono';
import type { Admin, Client, GrainInfo } from '#windrow';
import { where, wholeNumber, yesOrNo } from '#windrow/variables';
import { answer, Fields, pageOf, payload, preview } from './exchange.js';
import { silentAmong } from './monitor.js';
import type { Grains } from './wire.js';

const BUSIEST_COUNT = 20;
const GRAIN_REMINDERS_MAX = 100;

export function grainRoutes({ admin, grains }: Client): Hono {
  const routes = new Hono();

  routes.get('/silos', async (context) => answer(context, await admin.silos()));

  routes.get('/grains', async (context) => answer(context, await describeGrains(admin)));

  routes.get('/grains/stored', async (context) => {
    const fields = await Fields.of(context, ['grain', 'prefix', 'where', 'cursor']);
    const search = { prefix: fields.optionalText('prefix'), where: fields.parsed('where', where) };
    const page = await grains.page(fields.text('grain'), { ...search, ...pageOf(fields) });
    const items = page.items.map((item) => ({ ...item, state: preview(item.state) }));
    return answer(context, { ...page, items });
  });

  routes.get('/grain', async (context) => {
    const fields = await Fields.of(context, ['grain', 'key']);
    const info = await admin.inspect(fields.text('grain'), fields.text('key'));
    const soonest = info.reminders.sort((a, b) => +a.nextAt - +b.nextAt);
    return answer(context, {
      ...info,
      state: info.state && payload(info.state),
      reminders: soonest.slice(0, GRAIN_REMINDERS_MAX).map(previewReminder),
      background: info.background?.map((work) => ({ ...work, args: preview(work.args) })),
      reminderCount: soonest.length,
    });
  });

  routes.get('/grain/entries', async (context) => {
    const names = ['grain', 'key', 'field', 'prefix', 'from', 'reverse', 'cursor'];
    const fields = await Fields.of(context, names);
    // A log refuses a prefix, even one that is undefined.
    const prefix = fields.optionalText('prefix');
    const page = await admin.entries(
      fields.text('grain'),
      fields.text('key'),
      fields.text('field'),
      {
        ...(prefix && { prefix }),
        from: fields.parsed('from', wholeNumber(0, Number.MAX_SAFE_INTEGER)),
        reverse: fields.parsed('reverse', yesOrNo),
        ...pageOf(fields),
      },
    );
    const items = page.items.map(([key, value]) => [key, preview(value)]);
    return answer(context, { ...page, items });
  });

  routes.post('/grain/delete', async (context) => {
    const fields = await Fields.of(context, ['grain', 'key']);
    await grains.delete(fields.text('grain'), fields.text('key'));
    return answer(context);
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

  routes.get('/reminders', async (context) => {
    const page = await admin.reminders(pageOf(await Fields.of(context, ['cursor'])));
    return answer(context, { ...page, items: page.items.map(previewReminder) });
  });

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

function previewReminder(reminder: GrainInfo['reminders'][number]): object {
  const { data } = reminder.schedule;
  return { ...reminder, schedule: { ...reminder.schedule, data: data && preview(data) } };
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
