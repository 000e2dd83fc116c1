// What is typed is read as the command reads it.

import { expect, test } from 'vitest';
import { echo } from '../../support/dashboard-app.js';
import { client, open, reaches, sees, submit, visit } from './rig.js';

test('Trigger refuses what it would get wrong, and trims what was pasted', async () => {
  await client.jobs.run(echo, 1, { id: 'taken' });
  const before = (await client.jobs.counts()).Echo;
  const page = await open('runs?job=Echo');
  const refuses = async (fields: Record<string, string>, reason: string) => {
    await submit(page, 'Trigger', { Input: '1', 'Run id': '', Delay: '', ...fields });
    await sees(page.getByRole('dialog').getByRole('alert'), reason);
  };
  await refuses({ Input: '{"cents": 9007199254740993}' }, 'a number too large to keep exactly');
  await refuses({ Input: 'bob' }, 'For a string, write "bob"');
  await refuses({ Delay: '30' }, 'needs a unit: write 30s or 30ms');
  await refuses({ 'Run id': 'taken' }, 'in use by the run "taken", so nothing was started');
  expect((await client.jobs.counts()).Echo).toEqual(before);

  await submit(page, 'Trigger', { 'Run id': ' later\t', Delay: ' 88m ' });
  await sees(page, /Starts in 1 h 2[78] min/);
  await submit(page, 'Start now');
  expect(await client.jobs.get('later').result()).toBe(1);

  await visit(page, 'runs');
  await page.getByLabel('Open a run by id').fill('  taken ');
  await page.keyboard.press('Enter');
  await reaches(page, 'succeeded');
});

test('a time that could be misread is refused', async () => {
  const page = await open('runs');
  await page.getByLabel('Created from').fill('2027-01-31T09:00');
  await page.keyboard.press('Enter');
  await sees(page.getByRole('alert'), 'must be a time such as');
});
