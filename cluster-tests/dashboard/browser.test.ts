// The built dashboard, in a real browser.

import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { pino } from 'pino';
import { type Browser, chromium, type Locator, type Page } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import type { Client } from 'windrow';
import { type Dashboard, startDashboard } from 'windrow/dashboard';
import { ProcessCluster, TestCluster } from 'windrow/testing';
import { findBrowser } from '../../scripts/system-programs.js';
import { root } from '../support/code-blocks.js';
import { approval, echo, flaky, jobs, mailer, Note } from '../support/dashboard-app.js';

const MARKUP = '<img src=x onerror=alert(1)></pre><b id="injected">"&amp;\'</b>';

let browser: Browser;
let cluster: TestCluster;
let client: Client;
let dashboard: Dashboard;

beforeAll(async () => {
  execFileSync(process.execPath, [join(root, 'packages', 'dashboard', 'build.mjs')]);
  const executablePath = findBrowser();
  expect(executablePath, 'a browser').toBeDefined();
  const args = ['--disable-background-networking'];
  if (process.getuid?.() === 0) args.push('--no-sandbox');
  browser = await chromium.launch({ executablePath, args });
  const logger = pino({ level: 'silent' });
  cluster = await TestCluster.start({ grains: [Note], jobs, silos: 2, logger });
  client = cluster.client;
  dashboard = await startDashboard(client);
});

afterAll(async () => {
  await browser?.close();
  await dashboard?.close();
  await cluster?.stop();
});

/** Fails the test if the page throws, breaks its content policy, or asks another origin. */
async function open(route: string, url = dashboard.url): Promise<Page> {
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

const button = (within: Page | Locator, name: string) =>
  within.getByRole('button', { name, exact: true });
const card = (page: Page, name: string) => page.getByRole('region', { name, exact: true });
const sees = (within: Page | Locator, text: string) => within.getByText(text).first().waitFor();
const reaches = (page: Page, status: string) =>
  page.locator(`.facts [data-status="${status}"]`).waitFor();

async function submit(page: Page, action: string, fields: Record<string, string> = {}) {
  await button(page, action).click();
  const dialog = page.getByRole('dialog');
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label).fill(text);
  await button(dialog, action).click();
}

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
  // This cluster replays the handler after every step.
  await sees(card(page, 'Logs'), 'got the verdict');
  expect(await card(page, 'Logs').getByRole('listitem').count()).toBe(2);
});

test('a suspended run is found and canceled with the keyboard alone', async () => {
  const run = await client.jobs.trigger(approval, { amount: 1 }, { id: 'unwanted' });
  await cluster.settle();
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
  expect((await client.jobs.page({ job: flaky })).runs).toHaveLength(2);
});

test('markup in a key, an id, a log, a payload or an error stays text', async () => {
  const note = client.grain(Note, MARKUP);
  await Promise.all([note.write({ [MARKUP]: 1 }), note.remind(MARKUP, '30d')]);
  await client.jobs.run(echo, MARKUP, { id: MARKUP });
  await client.jobs.run(flaky, MARKUP).catch(() => {});
  const page = await open('runs');
  const staysText = async (within: Page | Locator, text = MARKUP) => {
    await sees(within, text);
    expect(await page.locator('main img, #injected').count()).toBe(0);
  };
  await staysText(page.getByRole('row', { name: 'Flaky' }));
  await page.getByRole('link', { name: MARKUP }).click();
  await staysText(card(page, 'Logs'));
  await staysText(card(page, 'Result'), JSON.stringify(MARKUP));
  await page.getByRole('link', { name: 'Reminders' }).click();
  await staysText(page.getByRole('row', { name: 'once' }));
  await page.getByRole('link', { name: 'Grains' }).click();
  await card(page, 'Busiest activations').getByRole('link', { name: MARKUP }).click();
  await staysText(card(page, 'State'), JSON.stringify(MARKUP));
});

test('a grain is opened by its key, migrated and deactivated', async () => {
  await client.grain(Note, '..').write('kept');
  const home = await client.admin.locate(Note, '..');
  const other = cluster.silos.find(({ id }) => id !== home)?.id as string;
  const page = await open('grains');
  await page.getByLabel('Key').fill('..');
  await button(page, 'Open').click();
  await submit(page, 'Migrate');
  await sees(page.locator('.facts'), other);
  expect(await client.admin.locate(Note, '..')).toBe(other);
  await button(page, 'Deactivate').click();
  await reaches(page, 'inactive');
  await sees(card(page, 'State'), 'kept');
});

test('a queue is paused and resumed', async () => {
  const page = await open('queues');
  await button(page, 'Pause').click();
  await button(page, 'Resume').waitFor();
  const run = await client.jobs.trigger(mailer);
  await cluster.settle();
  expect((await run.info()).status).toBe('pending');
  await button(page, 'Resume').click();
  expect(await run.result()).toBe('sent');
});

test('a dead letter is redriven', async () => {
  await client.grain(Note, 'inbox').lock(true);
  await client.grain(Note, 'outbox').mail('inbox', MARKUP);
  await cluster.advance('1h');
  const page = await open('dead-letters');
  await sees(page, `Locked against ${MARKUP}`);
  await client.grain(Note, 'inbox').lock(false);
  await button(page, 'Redrive').click();
  await sees(page, 'No dead letters.');
  await cluster.settle();
  expect((await client.admin.inspect(Note, 'inbox')).state?.text).toBe(MARKUP);
});

test('a dead letter is discarded, and never delivered', async () => {
  await client.grain(Note, 'bin').lock(true);
  await client.grain(Note, 'outbox').mail('bin', 'junk');
  await cluster.advance('1h');
  await client.grain(Note, 'bin').lock(false);
  const page = await open('dead-letters');
  await submit(page, 'Discard');
  await sees(page, 'No dead letters.');
  await cluster.advance('1h');
  expect(await client.admin.deadLetters()).toEqual([]);
  expect((await client.admin.inspect(Note, 'bin')).state?.text).toBe('');
});

test('a browser with no token is asked for it, and the token leaves the address', async () => {
  const { origin, searchParams } = new URL(dashboard.url);
  const page = await open('queues', `${origin}/`);
  await page.getByLabel('Token').fill(searchParams.get('token') as string);
  await page.keyboard.press('Enter');
  await button(page, 'Pause').waitFor();
  await page.goto(dashboard.url);
  expect(page.url()).toBe(`${origin}/`);
});

test('a page on another port cannot act through a browser that is signed in', async () => {
  const page = await open('queues');
  await button(page, 'Pause').waitFor();
  const cookies: unknown[] = [];
  const site = createServer((request, response) => {
    cookies.push(request.headers.cookie);
    response.setHeader('Content-Type', 'text/html').end('<title>Another site</title>');
  });
  await once(site.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void site.close());

  const neighbour = await page.context().newPage();
  await neighbour.goto(`http://127.0.0.1:${(site.address() as AddressInfo).port}/`);
  expect(await neighbour.evaluate('localStorage.length')).toBe(0);
  const url = new URL('/api/queue/pause', dashboard.url).href;
  const answer = neighbour.waitForEvent('requestfailed');
  await neighbour.evaluate(async (target) => {
    const options = { method: 'POST', body: '{"name":"mail"}', credentials: 'include' } as const;
    await fetch(target, { ...options, mode: 'no-cors' }).catch(() => {});
  }, url);
  await answer;
  expect((await client.jobs.queue('mail').info()).paused).toBe(false);
  expect(new Set(cookies)).toEqual(new Set([undefined]));
});

test('a killed silo goes from the overview as dead, and a stopped one as having left', async () => {
  const module = new URL('../support/dashboard-app.ts', import.meta.url);
  const processes = await ProcessCluster.start({ module, silos: 3 });
  onTestFinished(() => processes.stop());
  const server = await startDashboard(processes.client);
  onTestFinished(() => server.close());
  const [killed, stopped, survivor] = processes.silos;
  const page = await open('overview', server.url);
  const rowOf = (id: string) => card(page, 'Silos').getByRole('row', { name: id });
  await rowOf(killed.id).waitFor();

  await processes.stop(stopped);
  await processes.kill(killed);
  const events = card(page, 'Joins and deaths').getByRole('listitem');
  await sees(events.filter({ hasText: killed.id }), 'died');
  await sees(events.filter({ hasText: stopped.id }), 'left');
  const rows = await Promise.all([killed, stopped, survivor].map(({ id }) => rowOf(id).count()));
  expect(rows).toEqual([0, 0, 1]);
});
