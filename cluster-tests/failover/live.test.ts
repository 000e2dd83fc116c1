// Background work and subscriptions on real silo processes and a real Redis.

import { test } from 'vitest';
import type { ProcessSilo } from 'windrow/testing';
import { Crawler } from '../apps/crawler.js';
import { startOnRedis } from '../support/failover.js';
import { waitUntil } from '../support/redis-process.js';

const module = new URL('../apps/crawler.ts', import.meta.url);

test('after SIGTERM and kill -9, work goes on with no caller, and so do subscribers', async (context) => {
  const { expect } = context;
  const { cluster, client } = await startOnRedis(context, { module, silos: 3 });
  const [watched, followed] = [[], []] as [number[], [number, number][]];
  const ended = Promise.allSettled([
    collect(client.watch(Crawler, 'heard').progress(), watched),
    collect(client.follow(Crawler, 'heard').pages(), followed),
  ]);
  for (const key of ['alone', 'heard']) await client.grain(Crawler, key).crawl();

  for (const end of ['stop', 'kill'] as const) {
    const victim = (await cluster.siloOf(Crawler, 'alone')) as ProcessSilo;
    await client.admin.migrate(Crawler, 'heard', victim.id);
    await cluster[end](victim);
    // Reading the store prompts no grain.
    const nextOf = async (key: string) =>
      Number((await client.admin.inspect(Crawler, key)).state?.next ?? 0);
    const [alone = 0, heard = 0] = await Promise.all(['alone', 'heard'].map(nextOf));
    await waitUntil('the work goes on', async () => (await nextOf('alone')) > alone + 3);
    await waitUntil('the watch goes on', async () => Number(watched.at(-1)) > heard + 3);
    await waitUntil('the follow goes on', async () => followed.length > heard + 3);
  }

  await client.close();
  expect(await ended).toMatchObject(Array(2).fill({ reason: { code: 'CLOSED' } }));
  expect(followed).toEqual(followed.map((_, at) => [at, at]));
  expect(watched).toEqual([...new Set(watched)].sort((a, b) => a - b));
});

async function collect<Item>(source: AsyncIterable<Item>, items: Item[]) {
  for await (const item of source) items.push(item);
}
