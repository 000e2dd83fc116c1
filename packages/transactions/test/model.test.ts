import { expect, test } from 'vitest';
import { type Rules, type Shape, search } from './model.js';

const RULES: Rules = {
  votesWhenDurable: true,
  holdsBack: true,
  announcesWhenDurable: true,
  fencesBeforeReading: true,
  keepsDecision: true,
  votesOnce: true,
  distrustsAborts: true,
};

const SHAPES: Record<string, Shape> = {
  "a grain on the decider's silo and one on another": { silos: [0, 1], isKeyed: false },
  'a key, whose commit is sent again': { silos: [1], isKeyed: true },
  'two grains on another silo': { silos: [1, 1], isKeyed: false },
};

test.each(Object.entries(SHAPES))('all or nothing, and nothing left, with %s', (_, shape) => {
  const { stateCount, failure } = search(shape, RULES);
  expect(failure).toBeUndefined();
  expect(stateCount).toBeGreaterThan(1_000);
});

test.each(Object.keys(RULES))('the protocol breaks without %s', (rule) => {
  const rules = { ...RULES, [rule]: false };
  expect(Object.values(SHAPES).some((shape) => search(shape, rules).failure)).toBe(true);
});
