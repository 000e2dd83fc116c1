// For a long run: LIVE_SEEDS=5000@1 (so many, from that one) npx vitest run cluster-tests/generated-live

import { expect, test } from 'vitest';
import { playSeed } from './play.js';

const [count = 0, from = 1] = (process.env.LIVE_SEEDS ?? '30').split('@').map(Number);

test(
  'subscribers see only what is durable and miss nothing, and background work ends once',
  async () => {
    const tally = { values: 0, entries: 0, gaps: 0, works: 0 };
    for (let seed = from; seed < from + count; seed++) {
      const faults = await playSeed(seed, tally).catch((error) => [error]);
      expect.soft(faults.slice(0, 3), `LIVE_SEEDS=1@${seed}`).toEqual([]);
    }
    if (count < 30) return;
    expect(Math.min(tally.values, tally.entries)).toBeGreaterThan(count * 30);
    expect(Math.min(tally.gaps, tally.works)).toBeGreaterThan(count / 10);
  },
  60_000 + count * 5_000,
);
