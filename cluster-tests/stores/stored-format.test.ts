import { join } from 'node:path';
import { pino } from 'pino';
import { describe, expect, onTestFinished, test } from 'vitest';
import { startSilo } from 'windrow';
import { FORMAT_VERSION } from '#core';
import * as app from '../fixtures/app.js';
import { openers } from '../fixtures/open.js';

const versions = Array.from({ length: FORMAT_VERSION }, (_, at) => at + 1);

describe.each(versions)('stored format %i', (version) => {
  test.each(Object.keys(openers))('opens whole on %s', async (kind) => {
    const file = join(import.meta.dirname, '../fixtures', `format-${version}.${kind}.gz`);
    const silo = await startSilo({
      store: await openers[kind](file),
      grains: [app.Keeper, app.Receiver, app.Archive],
      jobs: [app.approval, app.double],
      logger: pino({ level: 'error' }),
    });
    onTestFinished(() => silo.stop());

    // Nothing has called the sender: its stored wake time must do it.
    const notes = () => silo.grain(app.Receiver, 'r').all();
    await expect.poll(notes, { timeout: 20_000 }).toEqual(['first', 'second']);

    expect(await silo.grain(app.Keeper, 'k', app.LASTING_KEY).add(5)).toBe(5);
    const { count, values, reminders } = await silo.grain(app.Keeper, 'k').read();
    expect(count).toBe(5);
    expect(values).toStrictEqual(app.sampleValues());
    expect(reminders).toMatchObject([
      { name: 'far', nextAt: app.FAR_OFF, schedule: { every: '1d', data: { n: 1n } } },
      { name: 'cron', schedule: { cron: '0 0 29 2 *', timeZone: 'Europe/Oslo' } },
    ]);

    expect(await silo.jobs.get('finished').result()).toBe(8);
    const listed = await silo.jobs.page({ status: 'suspended' });
    expect(listed.runs.map(({ id }) => id)).toEqual(['suspended']);
    const run = silo.jobs.get('suspended');
    await run.send('verdict', 'yes');
    expect(await run.result()).toEqual({ total: 42 + 4950, count: 1, verdict: 'yes' });
    expect(app.effects).toEqual([]);
    if (version === 1) return;

    const { items } = await silo.grains.page(app.Archive, { where: { size: 300 } });
    expect(items).toEqual([{ key: 'a', state: { size: 300 } }]);
    const [log, map, reminderCount] = await silo.grain(app.Archive, 'a').read();
    expect(new Map(log)).toEqual(
      new Map([
        [298, 298n],
        [299, 299n],
      ]),
    );
    expect(map).toStrictEqual([['key-299', new app.Money(299n)]]);
    expect(reminderCount).toBe(300);
  });
});
