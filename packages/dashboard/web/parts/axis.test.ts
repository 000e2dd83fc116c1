import { expect, test } from 'vitest';
import { axisThrough } from './axis.js';

test('an even history is drawn to scale, and a time outside it at the edge', () => {
  const { percentAt, foldPercent } = axisThrough([100, 120, 140, 160, 180, 200]);
  expect([0, 150, 900].map(percentAt)).toEqual([0, 50, 100]);
  expect(foldPercent).toBeUndefined();
});

test('a long wait is folded, and what is on each side keeps one scale', () => {
  const { percentAt, foldPercent } = axisThrough([0, 10, 20, 50, 1e6 + 50, 1e6 + 70]);
  expect([10, 50, 1e6 + 50, 1e6 + 70].map((time) => Math.round(percentAt(time)))).toEqual([
    10, 50, 80, 100,
  ]);
  expect(foldPercent).toBeCloseTo(65);
});

test('a run that took no time has a place', () => {
  expect(axisThrough([5, 5, 5, 5, 5, 5]).percentAt(5)).toBe(0);
});
