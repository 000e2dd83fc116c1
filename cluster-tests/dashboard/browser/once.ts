// An action does what was meant, once.

import type { Locator, Page } from 'playwright-core';
import { expect, test } from 'vitest';
import { listener, Note } from '../../support/dashboard-app.js';
import {
  button,
  client,
  fill,
  letterTo,
  open,
  reaches,
  refresh,
  sees,
  submit,
  untilWaiting,
} from './rig.js';

/** Clicks, and when the page has changed under the pointer, clicks there again. Gives the POSTs. */
async function clickTwice(
  page: Page,
  target: Locator,
  change: () => Promise<unknown>,
  clickCount: number,
) {
  const posts: string[] = [];
  await page.route(/api/, (route) => {
    if (route.request().method() === 'POST') posts.push(new URL(route.request().url()).pathname);
    return route.continue();
  });
  await target.click();
  await change();
  await page.mouse.down({ clickCount });
  await page.mouse.up({ clickCount });
  // Requests leave in order.
  await page.evaluate(`fetch('api/health')`);
  return posts;
}

async function loseNextReply(page: Page, path: string) {
  let isLost = false;
  await page.route(`**/api/${path}`, async (route) => {
    if (isLost || route.request().method() !== 'POST') return route.continue();
    isLost = true;
    await route.fetch();
    await route.abort();
  });
}

test('a double click on Pause leaves the queue paused', async () => {
  const page = await open('queues');
  const flipped = () => button(page, 'Resume').click({ trial: true });
  expect(await clickTwice(page, button(page, 'Pause'), flipped, 2)).toEqual(['/api/queue/pause']);
  expect((await client.jobs.queue('mail').info()).paused).toBe(true);
  await client.jobs.queue('mail').resume();
});

test('a second click on Redrive, just as the next row takes its place, sends no other letter', async () => {
  const page = await open('dead-letters');
  const before = await client.admin.deadLetters();
  const { id, key } = before.find((letter) => /first|second|third/.test(letter.key)) ?? before[0];
  await letterTo(page, key).waitFor();
  // So that the second click is soon after the first, however slow the machine.
  await page.clock.install();
  await page.clock.pauseAt(Date.now() + 60_000);
  const gone = () => letterTo(page, key).waitFor({ state: 'detached' });
  expect(await clickTwice(page, button(letterTo(page, key), 'Redrive'), gone, 1)).toHaveLength(1);
  expect(await client.admin.deadLetters()).toEqual(before.filter((letter) => letter.id !== id));
});

test('Trigger, Send event and Rerun, pressed again after a lost reply, happen once', async () => {
  const page = await open('runs?job=Listener');
  const pressTwice = async (action: string, path: string, fields = {}) => {
    await loseNextReply(page, path);
    await button(await fill(page, action, fields), action).click();
    await sees(page.getByRole('dialog'), 'It may have been done');
    // The dialog that was refused, or a new one.
    if (action === 'Trigger') await page.reload();
    await submit(page, action, fields);
  };
  const runs = async () => (await client.jobs.page({ job: listener })).runs;

  await pressTwice('Trigger', 'runs', { Input: '["a", "a"]' });
  const [{ id }, ...others] = await runs();
  expect(others).toEqual([]);
  await pressTwice('Send event', 'run/send', { Event: 'a', Payload: '1' });
  await client.jobs.get(id).send('a', 2);
  expect(await client.jobs.get(id).result()).toEqual([1, 2]);
  await refresh(page);
  await pressTwice('Rerun', 'run/rerun');
  expect(await runs()).toHaveLength(2);
});

test('an open dialog keeps its event, and an empty payload is no timeout', async () => {
  const run = await client.jobs.trigger(listener, ['first', 'second', 'first']);
  await untilWaiting(run);
  const page = await open(`run?id=${run.id}`);
  const dialog = await fill(page, 'Send event');
  await run.send('first', 1);
  await untilWaiting(run, 'second');
  await refresh(page);
  await sees(page, 'Waits for the event “second”');
  expect(await dialog.getByLabel('Event').inputValue()).toBe('first');
  await submit(page, 'Send event');
  await run.send('second', 2);
  expect(await run.result()).toStrictEqual([1, 2, null]);
});

test('an inactive grain can be migrated, and the open dialog keeps its silo', async () => {
  await client.grain(Note, 'nomad').write('here');
  await client.admin.deactivate(Note, 'nomad');
  const page = await open('grain?grain=Note&key=nomad');
  await reaches(page, 'inactive');
  const choice = (await fill(page, 'Migrate')).getByLabel('To silo');
  const target = await choice.inputValue();
  await client.admin.migrate(Note, 'nomad', target);
  await refresh(page);
  await reaches(page, 'active');
  expect(await choice.inputValue()).toBe(target);
  await client.admin.deactivate(Note, 'nomad');
  await submit(page, 'Migrate');
  expect(await client.admin.locate(Note, 'nomad')).toBe(target);
});

test('Discard is told that its letter was redriven meanwhile', async () => {
  const page = await open('dead-letters');
  await button(letterTo(page, 'raced'), 'Discard').click();
  const letter = (await client.admin.deadLetters()).find(({ key }) => key === 'raced');
  await client.admin.redrive(letter?.id as string);
  await submit(page, 'Discard');
  await sees(page.getByRole('dialog'), 'It has already been redriven');
});

test('Cancel is told that its run had succeeded meanwhile', async () => {
  const run = await client.jobs.trigger(listener, ['go']);
  const page = await open(`run?id=${run.id}`);
  await fill(page, 'Cancel run');
  await run.send('go', 1);
  await run.result();
  await submit(page, 'Cancel run');
  await sees(page, 'The run had already succeeded');
});
