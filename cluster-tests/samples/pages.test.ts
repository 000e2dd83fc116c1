// The samples that are web pages, run as a user would, in a real browser.

import { join } from 'node:path';
import type { Browser, Page } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { launchBrowser } from '../support/browser.js';
import { NODE_ON_SOURCE, scratchFolder, spawnWindrow } from '../support/cli.js';
import { root } from '../support/code-blocks.js';
import { startProxy } from '../support/proxy.js';

const MARKUP = '<img src=x onerror=alert(1)>';
const PATIENT = { timeout: 30_000 };

let browser: Browser;

beforeAll(async () => {
  browser = await launchBrowser();
});
afterAll(() => browser?.close());

async function start(sample: string, cwd: string, port = '0') {
  const command = [...NODE_ON_SOURCE, join(root, 'samples', sample, 'main.ts')];
  const server = spawnWindrow([], { command, cwd, env: { PORT: port } });
  const [, pid] = await server.next(/process (\d+)/);
  const [, url = ''] = await server.next(/Open (\S+)/);
  return { ...server, url, port: new URL(url).port, siloPid: Number(pid) };
}

/** Fails the test if the page throws. */
async function open(url: string, width = 1100): Promise<Page> {
  const page = await browser.newPage({ viewport: { width, height: 720 } });
  const faults: string[] = [];
  page.on('pageerror', (error) => faults.push(error.message));
  onTestFinished(async () => {
    await page.close();
    expect(faults).toEqual([]);
  });
  await page.goto(url);
  return page;
}

async function say(page: Page, text: string) {
  await page.locator('#say input').fill(text);
  await page.keyboard.press('Enter');
}

async function signIn(page: Page, name: string, password = 'open sesame') {
  await page.getByLabel('Name').fill(name);
  await page.getByLabel('Password').fill(password);
  await page.keyboard.press('Enter');
}

/** Set SCREENSHOTS to a folder to have them. */
async function look(page: Page, name: string) {
  const folder = process.env.SCREENSHOTS;
  if (folder) await page.screenshot({ path: join(folder, `${name}.png`) });
  expect(await page.evaluate('document.documentElement.scrollWidth <= innerWidth')).toBe(true);
}

test("two users chat through a silo's kill, a gateway's restart and a cut connection", async () => {
  const folder = scratchFolder();
  let server = await start('chat', folder);
  const proxy = await startProxy(Number(server.port));
  onTestFinished(() => proxy.stop());
  const [ann, bo] = await Promise.all([
    open(server.url),
    open(`http://127.0.0.1:${proxy.port}`, 375),
  ]);
  await look(bo, 'chat-sign-in');
  await Promise.all([signIn(ann, 'ann'), signIn(bo, 'bo')]);
  for (const page of [ann, bo]) await page.getByText('Here: ann, bo').waitFor();
  let loads = 0;
  for (const page of [ann, bo]) page.on('load', () => loads++);

  const textsOf = (page: Page) => page.locator('#messages p').allTextContents();
  const said: string[] = [];
  const talk = async (topic: string) => {
    for (let turn = 0; turn < 4; turn++) {
      said.push(`${turn % 2 ? 'bo' : 'ann'} on ${topic}, ${turn}`);
      await say(turn % 2 ? bo : ann, said.at(-1) as string);
    }
  };
  const agree = async () => {
    for (const page of [ann, bo])
      await expect.poll(async () => (await textsOf(page)).length, PATIENT).toBe(said.length);
  };
  await talk(MARKUP);
  process.kill(server.siloPid, 'SIGKILL');
  await talk('the kill');
  await agree();

  await talk('the restart');
  server.kill('SIGKILL');
  await talk('the outage');
  await server.ended;
  server = await start('chat', folder, server.port);
  await agree();

  proxy.dropReplies();
  await talk('the cut');
  await ann.getByText(said.at(-1) as string).waitFor();
  proxy.heal();
  await talk('the end');
  await agree();

  const texts = await textsOf(ann);
  const by = (name: string, all: string[]) => all.filter((text) => text.startsWith(name));
  expect([await textsOf(bo), by('ann', texts), by('bo', texts), loads]).toEqual([
    texts,
    by('ann', said),
    by('bo', said),
    0,
  ]);
  await look(ann, 'chat');
  await look(bo, 'chat-phone');

  for (const topic of ['history', 'more history']) await talk(topic);
  await agree();
  await bo.getByLabel('New room').fill('Side room');
  await bo.keyboard.press('Enter');
  await ann.getByText('Here: ann', { exact: true }).waitFor();
  await ann.getByRole('link', { name: '# side-room' }).waitFor();
  await bo.getByRole('link', { name: '# general' }).click();
  await expect.poll(async () => (await textsOf(bo)).length, PATIENT).toBe(30);
  await bo.getByText('Earlier messages').click();
  await expect.poll(() => textsOf(bo), PATIENT).toEqual(await textsOf(ann));

  await bo.getByText('Sign out').click();
  await signIn(bo, 'ann', 'a guess');
  await bo.getByText('That name has another password.').waitFor();
}, 120_000);

test('the agent streams its words, goes on after kill -9, and takes an interruption', async () => {
  const server = await start('agent', scratchFolder());
  const page = await open(server.url, 375);
  const answer = (at: number, state: string) =>
    page
      .locator('.answer')
      .nth(at)
      .and(page.locator(`[data-state="${state}"]`));
  await look(page, 'agent-empty');
  await say(page, 'What are you?');
  await page.getByText('I am a stand-in').waitFor();
  process.kill(server.siloPid, 'SIGKILL');
  expect(await answer(0, 'answered').textContent()).toBe(
    'You asked: “What are you?”. I am a stand-in, so I can only tell you about myself. Each word ' +
      'that you see was stored before it was sent. Kill my silo now, and I go on from this very ' +
      'word. Reload the page, and all of it comes back. Or cut in with another question. ',
  );

  // Both at once, so that the second cuts in however slow the machine is.
  await page.evaluate(`for (const text of ['And then?', ${JSON.stringify(MARKUP)}]) {
    document.querySelector('#say input').value = text;
    document.querySelector('#say').requestSubmit();
  }`);
  await answer(1, 'interrupted').waitFor();
  await page.getByText(`You asked: “${MARKUP}”`).waitFor();
  await look(page, 'agent-phone');
  await page.setViewportSize({ width: 1100, height: 720 });
  await page.reload();
  await answer(1, 'interrupted').waitFor();
  expect(await page.locator('.question').allTextContents()).toEqual([
    'What are you?',
    'And then?',
    MARKUP,
  ]);
  await look(page, 'agent');
}, 120_000);
