// Every page can be read and navigated, also at a phone's width.

import type { Page } from 'playwright-core';
import { expect, test } from 'vitest';
import { echo, Note } from '../../support/dashboard-app.js';
import { button, client, fill, open, sees, visit } from './rig.js';

/** What lies past the edge of the screen or of its card, and is not cut off by an ellipsis. */
const OVERFLOWING = `[...document.querySelectorAll('body *')].filter((node) => {
  const { right, width } = node.getBoundingClientRect();
  const edge = node.parentElement.closest('.card')?.getBoundingClientRect().right ?? innerWidth;
  const isClipped = node.parentElement.closest('.line, .id, .label, .plot, summary');
  return width > 0 && node.checkVisibility() && !isClipped && right > Math.min(edge, innerWidth) + 1;
}).map((node) => node.outerHTML.slice(0, 120))`;

async function loaded(page: Page) {
  await page.locator('main .loaded').first().waitFor({ state: 'attached' });
  await page.locator('.loading').first().waitFor({ state: 'detached' });
}

test('Back and reload keep the filters and the page of a list', async () => {
  await client.jobs.runBatch(echo, Array(160).keys());
  const page = await open('runs?job=Echo&status=succeeded&from=1h');
  const firstRun = page.locator('tbody a').first();
  const turn = async (label: string, number: number) => {
    await button(page, label).click();
    await sees(page, `Page ${number}`);
    return firstRun.innerText();
  };
  const [second, third] = [await turn('Next', 2), await turn('Next', 3)];
  await firstRun.click();
  await sees(page, 'Result');
  await page.goBack();
  await sees(page, 'Page 3');
  await page.reload();
  expect(await firstRun.innerText()).toBe(third);
  expect(await page.getByLabel('Created from').inputValue()).toBe('1h');
  expect(await page.getByLabel('Of job').inputValue()).toBe('Echo');
  expect(await turn('Previous', 2)).toBe(second);
});

test('nothing runs off its card or the screen, wide or narrow', async () => {
  const key = 'long'.repeat(60);
  await client.grain(Note, key).write(key);
  await client.grain(Note, key).remind(key, '1d');
  const page = await open('overview');
  const routes = `overview runs runs?status=failed run?id=sift run?id=fib grains reminders queues
    grain?grain=Note&key=${key} dead-letters schedules
    grains?type=Note grain?grain=Ledger&key=acme-2`;
  for (const route of routes.split(/\s+/)) {
    await visit(page, 'nowhere');
    await sees(page, 'There is no such page');
    await visit(page, route);
    await loaded(page);
    for (const width of [1280, 360]) {
      await page.setViewportSize({ width, height: 800 });
      expect(await page.evaluate(OVERFLOWING), `${route} at ${width}`).toEqual([]);
    }
  }
  await visit(page, 'runs');
  await fill(page, 'Trigger');
  expect(await page.evaluate(OVERFLOWING)).toEqual([]);
});
