// The everyday use of each page.

import { expect, test } from 'vitest';
import { approval, echo, flaky, mailer, Note } from '../../support/dashboard-app.js';
import { OLD_FAILURES } from './past.js';
import {
  button,
  card,
  client,
  letterTo,
  open,
  reaches,
  sees,
  silos,
  submit,
  until,
  untilWaiting,
  type Within,
} from './rig.js';

const MARKUP = '<img src=x onerror=alert(1)></pre><b id="injected">"&amp;\'</b>';

test('a run is followed from its trigger, through suspended, to its result', async () => {
  const page = await open('runs?job=Approval');
  await sees(page, 'No run matches.');
  await submit(page, 'Trigger', { Input: '{amount: 21}', 'Run id': 'order-1' });
  const dialog = page.getByRole('dialog');
  await sees(dialog, 'The input is not JSON');
  await dialog.getByLabel('Input').fill('{"amount": 21}');
  await button(dialog, 'Trigger').click();

  await sees(page, 'Waits for the event “verdict”');
  await reaches(page, 'suspended');
  await sees(page, '50%');
  await sees(card(page, 'Logs'), 'asking for approval');
  await card(page, 'Timeline').locator('li li li').getByRole('link', { name: 'Echo' }).waitFor();

  await submit(page, 'Send event', { Payload: '"approved"' });
  await reaches(page, 'succeeded');
  const result = await card(page, 'Result').locator('pre').innerText();
  expect(JSON.parse(result)).toEqual({ total: 42, verdict: 'approved' });
  await sees(card(page, 'History'), 'Received “verdict”');
  await sees(card(page, 'Logs'), 'got the verdict');
  expect(await card(page, 'Logs').getByRole('listitem').count()).toBe(2);
});

test('a suspended run is found and canceled with the keyboard alone', async () => {
  const run = await client.jobs.trigger(approval, { amount: 1 }, { id: 'unwanted' });
  await untilWaiting(run);
  const page = await open('overview');
  await sees(page, 'Calls a second');
  await page.keyboard.press('2');
  await page.getByRole('navigation', { name: 'Status' }).getByText('suspended 1').press('Enter');
  await expect.poll(() => page.locator('tbody tr').count(), { timeout: 30_000 }).toBe(1);
  await page.keyboard.press('j');
  await page.keyboard.press('Enter');
  await reaches(page, 'suspended');
  for (const key of ['Tab', 'Tab', 'Enter']) await page.keyboard.press(key);
  await button(page.getByRole('dialog'), 'Cancel run').press('Enter');
  await reaches(page, 'canceled');
  expect((await run.info()).status).toBe('canceled');
});

test('a failed run shows its cause, and is resumed and rerun', async () => {
  await client.jobs.trigger(flaky, 'declined', { id: 'flaky' });
  const page = await open('run?id=flaky');
  await sees(card(page, 'Error'), 'RangeError: the root');
  await submit(page, 'Resume');
  await sees(card(page, 'Result'), 'mended');
  await submit(page, 'Rerun');
  await reaches(page, 'failed');
  await submit(page, 'Rerun');
  const links = page.getByRole('list', { name: 'Reruns and forks' });
  await links.getByText('A rerun of').getByRole('link').filter({ hasNotText: 'flaky' }).click();
  await sees(links, 'Has a rerun');
  await sees(page, 'It has been given up');
  expect(await button(page, 'Resume').count()).toBe(0);
  expect((await client.jobs.page({ job: flaky })).runs).toHaveLength(OLD_FAILURES + 3);
});

test('markup in a key, an id, a log, a payload or an error stays text', async () => {
  const note = client.grain(Note, MARKUP);
  await Promise.all([note.write({ [MARKUP]: 1 }), note.remind(MARKUP, '30d')]);
  await client.jobs.run(echo, MARKUP, { id: MARKUP });
  await client.jobs.run(flaky, MARKUP).catch(() => {});
  const page = await open('runs');
  const staysText = async (within: Within, text = MARKUP) => {
    await sees(within, text);
    expect(await page.locator('main img, #injected').count()).toBe(0);
  };
  await staysText(page.getByRole('row', { name: 'Flaky' }).first());
  await page.getByRole('link', { name: MARKUP }).click();
  await staysText(card(page, 'Logs'));
  await staysText(card(page, 'Result'), JSON.stringify(MARKUP));
  await page.getByRole('link', { name: 'Reminders' }).click();
  await staysText(page.getByRole('row', { name: 'once' }).filter({ hasText: 'img' }));
  await page.getByRole('link', { name: 'Grains' }).click();
  await card(page, 'Busiest activations').getByRole('link', { name: MARKUP }).click();
  await staysText(card(page, 'State'), JSON.stringify(MARKUP));
});

test('a grain is found by its key, migrated and deactivated', async () => {
  await client.grain(Note, '..').write('kept');
  const home = await client.admin.locate(Note, '..');
  const other = silos.find(({ id }) => id !== home)?.id as string;
  const page = await open('grains');
  await page.getByLabel('Grain type').selectOption('Note');
  await page.getByLabel('Key starts with').fill('..');
  await page.getByRole('link', { name: 'Note/..' }).click();
  await submit(page, 'Migrate');
  await sees(page.locator('.facts'), other);
  expect(await client.admin.locate(Note, '..')).toBe(other);
  await button(page, 'Deactivate').click();
  await reaches(page, 'inactive');
  await sees(card(page, 'State'), 'kept');
});

test('a run in a paused queue says so, and starts when the queue is resumed', async () => {
  await client.jobs.queue('mail').pause();
  const run = await client.jobs.trigger(mailer);
  const page = await open('runs?job=Mailer');
  await sees(page, 'Held, since the queue mail is paused');
  await page.getByRole('link', { name: run.id }).click();
  await card(page, 'Waiting').getByRole('link', { name: 'mail' }).click();
  await page.getByRole('link', { name: 'Mailer' }).click();
  await page.getByRole('link', { name: run.id }).waitFor();
  await page.goBack();
  await button(page, 'Resume').click();
  expect(await run.result()).toBe('sent');
});

test('a dead letter is redriven, and another discarded', async () => {
  const page = await open('dead-letters');
  await sees(letterTo(page, 'inbox'), 'Locked against <b>inbox</b>');
  await button(letterTo(page, 'inbox'), 'Redrive').click();
  await sees(page, 'Sent write() to Note/inbox again');
  await until(
    async () => (await client.admin.inspect(Note, 'inbox')).state?.text === '<b>inbox</b>',
  );
  await button(letterTo(page, 'bin'), 'Discard').click();
  await button(page.getByRole('dialog'), 'Discard').click();
  await letterTo(page, 'bin').waitFor({ state: 'detached' });
  expect((await client.admin.deadLetters()).map(({ key }) => key)).not.toContain('bin');
  expect((await client.admin.inspect(Note, 'bin')).state?.text).toBe('');
});

test('a schedule is paused and deleted', async () => {
  const { schedules } = client.jobs;
  for (const id of ['kept', 'yearly']) {
    await schedules.set(id, echo, { cron: '0 9 29 2 *', input: MARKUP, tags: { tenant: 'a' } });
  }
  const row = (await open('schedules')).getByRole('row', { name: 'yearly' });
  await sees(row, '0 9 29 2 * (UTC)');
  await button(row, 'Pause').click();
  await sees(row, 'paused');
  expect((await schedules.get('yearly'))?.paused).toBe(true);
  await button(row, 'Delete').click();
  await button(row.page().getByRole('dialog'), 'Delete').click();
  await row.waitFor({ state: 'detached' });
  expect((await schedules.page()).schedules).toMatchObject([{ id: 'kept', paused: false }]);
});
