import { expect, test } from 'vitest';
import { playSeed } from './play.js';

test('generated loads keep to their limits, debounces and schedules, and leave nothing', async () => {
  for (let seed = 1; seed <= 30; seed++) expect(await playSeed(seed), `seed ${seed}`).toEqual([]);
}, 120_000);
