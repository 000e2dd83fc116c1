// Who is let in.

import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { button, client, dashboard, open, refresh, sees } from './rig.js';

test('a browser with no token is asked for it, and the token leaves the address', async () => {
  const { origin, searchParams } = new URL(dashboard.url);
  const page = await open('queues', `${origin}/`);
  await page.getByLabel('Token').fill(searchParams.get('token') as string);
  await page.keyboard.press('Enter');
  await button(page, 'Pause').waitFor();
  await page.goto(dashboard.url);
  await sees(page, 'Calls a second');
  expect(page.url()).toBe(`${origin}/`);
});

test('a wrong token is told so, and a pasted link signs in', async () => {
  const page = await open('queues', new URL('/', dashboard.url).href);
  await page.getByLabel('Token').fill('wrong');
  await page.keyboard.press('Enter');
  await sees(page.getByRole('alert'), 'not this dashboard’s');
  await page.getByLabel('Token').fill(` ${dashboard.url}#/runs `);
  await page.keyboard.press('Enter');
  await button(page, 'Pause').waitFor();
});

test('an old link signs no tab out', async () => {
  const page = await open('queues');
  await button(page, 'Pause').waitFor();
  const other = await page.context().newPage();
  await other.goto(new URL('/?token=old#/queues', dashboard.url).href);
  await button(other, 'Pause').waitFor();
  const answer = page.waitForResponse(/api\/queues/);
  await refresh(page);
  expect((await answer).status()).toBe(200);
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
