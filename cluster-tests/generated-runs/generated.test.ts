import { expect, test } from 'vitest';
import { playSeed } from './play.js';

test('generated programs repeat no effect, lose no cancel or money, and end', async () => {
  const ends = new Set<string>();
  let [cases, forks] = [0, 0];
  for (let seed = 1; seed <= 60; seed++) {
    const report = await playSeed(seed);
    expect(report.faults, `seed ${seed}`).toEqual([]);
    cases += report.cases;
    forks += report.forks;
    for (const status of Object.keys(report.ends)) ends.add(status);
  }
  expect([...ends].sort()).toEqual(['canceled', 'succeeded']);
  expect(cases).toBeGreaterThan(2000);
  expect(forks).toBeGreaterThan(100);
}, 180_000);
