// Finding runs, dealing with many at once, and what a run's page says of it.

import { expect, test } from 'vitest';
import { windrow } from '../../support/cli.js';
import {
  fibonacci,
  flaky,
  guardian,
  impatient,
  listener,
  sift,
  verbose,
} from '../../support/dashboard-app.js';
import { OLD_FAILURES } from './past.js';
import {
  button,
  card,
  client,
  fill,
  open,
  redis,
  sees,
  submit,
  until,
  untilWaiting,
  visit,
} from './rig.js';

test('300 new failures among older ones are found by time, counted, and resumed', async () => {
  const from = new Date().toISOString();
  await client.jobs.runBatch(flaky, Array(300).fill('new')).catch(() => {});
  const before = (await client.jobs.counts()).Flaky;
  expect(before.failed).toBeGreaterThanOrEqual(300 + OLD_FAILURES);
  const page = await open('runs?job=Flaky&status=failed');
  await page.getByLabel('Created from').fill(from);
  await button(page, 'Filter').click();
  await page.waitForURL(/from=/);
  await page.getByLabel('Created from').fill('1h');
  const dialog = await fill(page, 'Resume all');
  await sees(dialog, 'Resume 300 failed runs?');
  await sees(dialog, `Only those created from ${from}.`);
  // It was not counted, so it is not touched.
  await client.jobs.run(flaky, 'newer').catch(() => {});
  expect((await client.jobs.counts()).Flaky.succeeded).toBe(before.succeeded);

  await submit(page, 'Resume all');
  await page.reload();
  await sees(card(page, 'Resume 300 runs'), '300 resumed');
  await sees(card(page, 'Resume 300 runs'), '100%');
  await until(async () => (await client.jobs.counts()).Flaky.succeeded === before.succeeded + 300);
  expect((await client.jobs.counts()).Flaky.failed).toBe(before.failed - 300 + 1);
});

test("all unfinished runs with a tag are canceled, parents first, and no other tenant's", async () => {
  const tags = { tenant: 'a, b=c', plan: 'pro' };
  const parent = await client.jobs.trigger(guardian, 99, { tags });
  await until(async () => (await client.jobs.page({ tags, limit: 100 })).runs.length === 100);
  const other = await client.jobs.trigger(listener, ['go'], { tags: { ...tags, tenant: 'a' } });
  const page = await open('runs');
  await page.getByLabel('With tags').fill('tenant=a, plan=pro');
  await page.keyboard.press('Enter');
  await until(async () => (await page.locator('tbody tr').count()) === 1);
  await visit(page, `run?id=${parent.id}`);
  await page.locator('.facts').getByRole('link', { name: 'tenant=a, b=c' }).click();
  await sees(await fill(page, 'Cancel all'), 'Cancel 100 unfinished runs?');
  await submit(page, 'Cancel all');
  await expect(parent.result()).rejects.toMatchObject({ status: 'canceled' });
  await sees(card(page, 'Cancel 100 runs'), '100%');
  await other.send('go', 1);
  expect(await other.result()).toEqual([1]);
});

test('a finished run is forked at a step, and deleted', async () => {
  const run = await client.jobs.trigger(listener, ['kept', 'again']);
  await run.send('kept', 1);
  await untilWaiting(run, 'again');
  await run.send('again', 2);
  await run.result();
  const page = await open(`run?id=${run.id}`);
  await button(page.getByRole('row', { name: 'waitFor again' }), 'Fork').click();
  await submit(page, 'Fork');
  await sees(page, 'Waits for the event “again”');
  const fork = client.jobs.get((await run.info()).successors[0].runId);
  await fork.send('again', 3);
  expect(await fork.result()).toEqual([1, 3]);

  await page.getByRole('list', { name: 'Reruns and forks' }).getByRole('link').click();
  await sees(page, 'Has a fork at entry');
  await submit(page, 'Delete');
  await expect(run.info()).rejects.toMatchObject({ code: 'NOT_FOUND' });
});

test('a run is queried', async () => {
  const run = await client.jobs.trigger(listener, ['a', 'a', 'b']);
  for (const payload of ['one', 'two']) await run.send('a', payload);
  await untilWaiting(run, 'b');
  const page = await open(`run?id=${run.id}`);
  await button(page, 'List its queries').click();
  await page.getByLabel('Arguments').fill('[1]');
  await button(page, 'Ask').click();
  expect(JSON.parse(await card(page, 'Queries').locator('pre').innerText())).toEqual(['two']);
});

test('resuming all of a failed family tries each child once more', async () => {
  const size = 80;
  await client.jobs
    .run(sift, { size, bad: [...Array(size).keys()] }, { id: 'clan' })
    .catch(() => {});
  const page = await open('runs?parentId=clan');
  await sees(await fill(page, 'Resume all'), 'Resume 80 failed runs?');
  await submit(page, 'Resume all');
  await sees(card(page, 'Resume 80 runs'), '100%');
  await client.jobs
    .get('clan')
    .result()
    .catch(() => {});
  const { runs } = await client.jobs.page({ parentId: 'clan', limit: size });
  expect(new Set(runs.map(({ attempt }) => attempt))).toEqual(new Set([2]));
});

test('one failed child of 2,000 shows on its parent, in the list and in the command', async () => {
  await client.jobs.run(sift, { size: 2_000, bad: [3] }, { id: 'sift' }).catch(() => {});
  const id = (await client.jobs.get('sift').info()).redo[0].runId;
  const page = await open('run?id=sift');
  await card(page, 'Resuming').getByRole('link', { name: id }).waitFor();
  await card(page, 'Error').getByRole('link', { name: id }).first().waitFor();
  await sees(card(page, 'Timeline'), 'Only the newest 50 children are drawn');
  await page.getByRole('link', { name: '1 child failed' }).click();
  await page.waitForURL(/parentId/);
  await sees(page.getByRole('row', { name: id }), 'Refused');
  expect(await page.locator('tbody tr').count()).toBe(1);
  const listed = await windrow('runs', '--parent=sift', '--status=failed', `--store=${redis.url}`);
  expect(listed.out).toContain(id);
});

test('a wait that timed out is not green, and what a cancel stopped is named, and not red', async () => {
  const run = await client.jobs.trigger(impatient);
  await untilWaiting(run, 'never');
  await run.cancel();
  await run.result().catch(() => {});
  const page = await open(`run?id=${run.id}`);
  await sees(card(page, 'Stopped'), 'waitFor never');
  const step = (label: string) => card(page, 'Timeline').locator('.span', { hasText: label });
  await sees(step('waitFor soon'), 'timed out');
  await sees(step('waitFor never'), 'stopped');
  await sees(card(page, 'History'), 'timed out');
  expect(await page.locator('[data-status="failed"], [data-status="completed"]').count()).toBe(0);
});

test('open steps, the timeline and logs say that they are cut short', async () => {
  const run = await client.jobs.trigger(verbose);
  await untilWaiting(run);
  const page = await open(`run?id=${run.id}`);
  await sees(card(page, 'Waiting'), 'Only the first 16 are listed');
  await sees(card(page, 'Timeline'), 'only from the first 400 entries');
  await sees(card(page, 'Logs'), 'Only the latest 1,000 lines');
  await sees(card(page, 'Logs'), 'line 1099');
});

test("Fibonacci's rows are told apart by their inputs", async () => {
  await client.jobs.run(fibonacci, 4, { id: 'fib' });
  const page = await open('run?id=fib');
  const labels = card(page, 'Timeline').locator('li li .label');
  await until(async () => (await labels.count()) === 6);
  const inputs = (await labels.allInnerTexts()).map((text) => text.replace('Fibonacci ', ''));
  expect(inputs.sort()).toEqual(['0', '1', '1', '2', '2', '3']);
});
