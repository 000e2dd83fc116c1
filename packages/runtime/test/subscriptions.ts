// Readers for the tests of watches and follows.

import { vi } from 'vitest';

/** Reads promptly. `ended` resolves to the error, if there is one. */
export function read<Item>(source: AsyncIterable<Item>) {
  const seen: Item[] = [];
  const drain = async () => {
    for await (const item of source) seen.push(item);
  };
  return { seen, ended: drain().catch((error: unknown) => error) };
}

export async function nextOf<Item>(source: AsyncIterator<Item>): Promise<Item> {
  const result = await source.next();
  if (result.done) throw new Error('The subscription has ended.');
  return result.value;
}

export function until(condition: () => unknown): Promise<unknown> {
  return vi.waitUntil(condition, { timeout: 20_000, interval: 2 });
}
