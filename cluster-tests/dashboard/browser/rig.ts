// The Redis, the silos, the dashboard and the browser that the tests share, and ways to use a page.

import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import { pino } from 'pino';
import type { Browser, Locator, Page } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { type Client, connect, type RunHandle, type Silo, startSilo } from 'windrow';
import { type Dashboard, startDashboard } from 'windrow/dashboard';
import { launchBrowser } from '../../support/browser.js';
import { root } from '../../support/code-blocks.js';
import { grains, jobs } from '../../support/dashboard-app.js';
import { startRedis, type TestRedis } from '../../support/redis.js';
import { livePast } from './past.js';

export type Within = Page | Locator;

const hosting = { grains, jobs, logger: pino({ level: 'silent' }), rebalance: false };

let browser: Browser;
export let redis: TestRedis;
export let client: Client;
export let dashboard: Dashboard;
export const silos: Silo[] = [];

beforeAll(async () => {
  execFileSync(process.execPath, [join(root, 'packages', 'dashboard', 'build.mjs')]);
  [browser] = await Promise.all([launchBrowser(), startCluster()]);
});

afterAll(async () => {
  await browser?.close();
  await dashboard?.close();
  await Promise.all([client, ...silos].map((each) => each?.close()));
  await redis?.stop();
});

async function startCluster() {
  redis = await startRedis();
  await livePast(redis.url, hosting);
  for (let count = 0; count < 2; count++)
    silos.push(await startSilo({ ...hosting, store: redis.url }));
  client = await connect({ store: redis.url, logger: hosting.logger });
  dashboard = await startDashboard(client);
}

/** Fails the test if the page throws, breaks its content policy, or asks another origin. */
export async function open(route: string, url = dashboard.url): Promise<Page> {
  const context = await browser.newContext();
  const page = await context.newPage();
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(error.message));
  page.on(
    'console',
    (line) => /Security Policy|Trusted/.test(line.text()) && faults.push(line.text()),
  );
  page.on('request', (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(request.url());
  });
  onTestFinished(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  await page.goto(`${url}#/${route}`);
  return page;
}

export const button = (within: Within, name: string) =>
  within.getByRole('button', { name, exact: true });
export const card = (page: Page, name: string) => page.getByRole('region', { name, exact: true });
export const sees = (within: Within, text: string | RegExp) =>
  within.getByText(text).first().waitFor();
export const reaches = (page: Page, status: string) =>
  page.locator(`.facts [data-status="${status}"]`).waitFor();
export const letterTo = (page: Page, key: string) =>
  page.getByRole('row', { name: `Note/${key} ` });
export const visit = (page: Page, route: string) => page.evaluate(`location.hash = '#/${route}'`);
/** Has the page ask anew, as it would in a second or two. */
export const refresh = (page: Page) =>
  page.evaluate(`document.dispatchEvent(new Event('visibilitychange'))`);

export const until = (check: () => unknown) =>
  expect.poll(check, { timeout: 40_000, interval: 25 }).toBe(true);
export const untilWaiting = (run: RunHandle, name?: string) =>
  until(async () => {
    const { status, waitingFor } = await run.info();
    const isIt = (step: (typeof waitingFor)[0]) => step.name === (name ?? step.name);
    return status === 'suspended' && waitingFor.some((it) => it.kind === 'waitFor' && isIt(it));
  });

/** Opens an action's dialog, unless it is open, and fills in its fields. */
export async function fill(page: Page, action: string, fields: Record<string, string> = {}) {
  const dialog = page.getByRole('dialog');
  if ((await dialog.count()) === 0) await button(page, action).click();
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  return dialog;
}

export async function submit(page: Page, action: string, fields: Record<string, string> = {}) {
  const answer = page.waitForResponse((response) => response.request().method() === 'POST');
  await button(await fill(page, action, fields), action).click();
  await answer;
  await page.locator('dialog [aria-busy="true"]').waitFor({ state: 'detached' });
}
