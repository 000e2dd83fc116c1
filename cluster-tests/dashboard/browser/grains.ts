// What is shown of grains and their reminders.

import { expect, test } from 'vitest';
import { windrow } from '../../support/cli.js';
import { Ledger, Note } from '../../support/dashboard-app.js';
import {
  button,
  card,
  client,
  letterTo,
  open,
  reaches,
  redis,
  refresh,
  sees,
  submit,
  until,
  visit,
} from './rig.js';

test('grains are found as a key is typed, and by an index; browsed, and deleted', async () => {
  const amounts = Array.from({ length: 60 }, (_, index) => 1_000 + index);
  await client.grain(Ledger, 'acme-1').post(...amounts);
  await Promise.all(['acme-2', 'zenith'].map((key) => client.grain(Ledger, key).post(-5)));
  await client.admin.deactivate(Ledger, 'acme-1');
  const page = await open('grains');
  const lists = (title: string, ...texts: string[]) => {
    const cells = card(page, title).locator('td:first-child');
    return until(async () => `${await cells.allInnerTexts()}` === `${texts}`);
  };
  await page.getByLabel('Key starts with').pressSequentially('acm');
  await lists('Stored grains', 'Ledger/acme-1', 'Ledger/acme-2');
  await page.getByLabel('Key starts with').fill('');
  await page.getByLabel('Where').fill('cents < 0');
  await page.keyboard.press('Enter');
  await lists('Stored grains', 'Ledger/acme-2', 'Ledger/zenith');

  await visit(page, 'grain?grain=Ledger&key=acme');
  await page.getByRole('link', { name: 'Find the keys that start with it' }).click();
  await page.getByRole('link', { name: 'acme-1' }).click();
  await sees(card(page, 'Collections'), '1049');
  await button(page, 'Next').click();
  await sees(card(page, 'Collections'), '1059');
  await page.getByRole('link', { name: 'positions' }).click();
  await page.getByLabel('Key starts with').fill('entry 59');
  await page.keyboard.press('Enter');
  await lists('Collections', '"entry 59"');
  expect(await client.admin.locate(Ledger, 'acme-1')).toBeUndefined();

  await submit(page, 'Delete');
  await sees(card(page, 'State'), 'Nothing is stored');
  expect((await client.grains.page(Ledger)).items).toMatchObject([
    { key: 'acme-2' },
    { key: 'zenith' },
  ]);
  await client.grain(Ledger, 'acme-2').post(...amounts);
});

test('a grain in quarantine says so, and is released', async () => {
  const page = await open('grains');
  await card(page, 'In quarantine').getByRole('link', { name: 'sick' }).click();
  await reaches(page, 'quarantined');
  await submit(page, 'Release');
  await reaches(page, 'inactive');
  await client.grain(Note, 'sick').write('well');
});

test('a repeating reminder that throws shows as failing, here and in the command', async () => {
  const note = client.grain(Note, 'nagged');
  await Promise.all([note.lock(true), note.repeat('nag')]);
  const failure = async () => (await client.admin.inspect(Note, 'nagged')).reminders[0].failure;
  await until(async () => ((await failure())?.attempts ?? 0) > 1);
  const row = (await open('reminders')).getByRole('row', { name: 'Note/nagged' });
  for (const text of ['failing', /\d+ attempts failed/, 'Error: Locked against nag'])
    await sees(row, text);
  const { out } = await windrow('reminders', `--store=${redis.url}`);
  expect(out).toMatch(/nagged .* attempt \d+: Error: Locked against nag/);
});

test('reminders are in due order across pages', async () => {
  const hours = Array.from({ length: 70 }, (_, index) => index + 100);
  await Promise.all(
    hours.map((hour) => client.grain(Note, `diary ${hour % 3}`).remind(`h${hour}`, `${hour}h`)),
  );
  const page = await open('reminders');
  const names = async () => {
    await sees(page, /^h\d+$/);
    return page.getByText(/^h\d+$/).allInnerTexts();
  };
  const first = await names();
  await button(page, 'Next').click();
  await sees(page, 'Page 2');
  expect([...first, ...(await names())]).toEqual(hours.map((hour) => `h${hour}`));
});

test("a grain's background work is shown", async () => {
  await client.grain(Note, 'thinker').ponder('tides');
  const page = await open('grain?grain=Note&key=thinker');
  await sees(card(page, 'Background work').getByRole('row', { name: 'ponder' }), '["tides"]');
});

test('a locked grain says who holds its lock', async () => {
  const page = await open('grain?grain=Ledger&key=locked');
  await client.transaction(async (tx) => {
    await tx.grain(Ledger, 'locked').post(7);
    await refresh(page);
    await sees(card(page, 'Lock'), 'which a client began');
  });
  await refresh(page);
  await sees(card(page, 'State'), '7');
  expect(await card(page, 'Lock').count()).toBe(0);
});

test('a dead tick shows its data', async () => {
  await sees(letterTo(await open('dead-letters'), 'clock').first(), '"data":"wind me"');
});
