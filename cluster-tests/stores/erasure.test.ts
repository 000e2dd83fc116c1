// What is left in each real store after data is trimmed, cleared or deleted.

import { pino } from 'pino';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import {
  durable,
  Grain,
  grain,
  indexed,
  persistent,
  type Silo,
  StoredLog,
  StoredMap,
  startSilo,
} from 'windrow';
import { type RawStore, rawStores } from '../support/raw-stores.js';

@grain('Person')
class Person extends Grain {
  @persistent @indexed name = '';
  @persistent notes = new StoredLog<string>();
  @persistent cards = new StoredMap<string, string>();

  fill(text: string, count: number) {
    this.name = `${text}-name`;
    for (let n = 0; n < count; n++) {
      this.notes.append(`${text}-note`);
      this.cards.set(`${text}-key${n}`, `${text}-card`);
      if (n < 100)
        this.ctx.reminders.set(`${text}-reminder${n}`, { after: '1d', data: `${text}-data` });
    }
    return `${text}-outcome`;
  }

  refuse(text: string) {
    throw new Error(`${text}-error`);
  }

  empty() {
    this.notes.trim(this.notes.length);
    this.cards.clear();
  }
}

const greet = durable('Greet', async (ctx, text: string) => {
  ctx.log.info(`${text}-log`);
  await ctx.record('step', () => `${text}-step`.repeat(1000));
  return ctx.grain(Person, 'greeted').fill(text, 0);
});

describe.each(Object.entries(rawStores))('%s', (_name, start) => {
  let store: RawStore;
  let silo: Silo;
  const traces = async (text: string) =>
    [
      ...new Set(
        (await store.dump()).match(
          new RegExp(`(?<=${text}-)(name|note|key|card|reminder|data|outcome|error|log|step)`, 'g'),
        ),
      ),
    ].sort();
  beforeAll(async () => {
    store = await start();
    silo = await startSilo({
      store: store.url,
      grains: [Person],
      jobs: [greet],
      logger: pino({ level: 'silent' }),
    });
  });
  afterAll(async () => {
    await silo.stop();
    await store.stop();
  });

  test.each([3, 2500])('collections of %i leave no row once they are emptied', async (count) => {
    const person = silo.grain(Person, `emptied ${count}`);
    await person.fill(`e${count}`, count);
    await person.empty();
    await expect
      .poll(() => traces(`e${count}`), { timeout: 30_000 })
      .toEqual(['data', 'name', 'reminder']);
  });

  test('a deleted grain leaves none of its data, and its neighbour keeps all', async () => {
    const ALL = ['card', 'data', 'error', 'key', 'name', 'note', 'outcome', 'reminder'];
    for (const key of ['a', 'ab']) {
      const person = silo.grain(Person, key, { idempotencyKey: 'once' });
      await person.fill(`of_${key}`, 300);
      await expect(person.refuse(`of_${key}`)).rejects.toThrow();
    }
    expect(await traces('of_a')).toEqual(ALL);
    await silo.grains.delete(Person, 'a');
    expect([await traces('of_a'), await traces('of_ab')]).toEqual([[], ALL]);
  });

  test('nor does a deleted run, with the grain that it called', async () => {
    const run = await silo.jobs.trigger(greet, 'run');
    await run.result();
    expect(await traces('run')).toEqual(['log', 'name', 'outcome', 'step']);
    await Promise.all([run.delete(), silo.grains.delete(Person, 'greeted')]);
    expect(await traces('run')).toEqual([]);
  });
});
