import { expect, test } from 'vitest';
import { Pacer } from './pacer.js';

function setUp() {
  const clock = { time: 0, timers: [], monotonic: () => clock.time };
  clock.after = (_delayMs, callback) => clock.timers.push(callback);
  const pacer = new Pacer(clock);
  const end = (count, eachMs) => {
    for (let ended = 0; ended < count; ended++) {
      clock.time += eachMs;
      pacer.onSlotFreed();
    }
  };
  return { clock, pacer, end };
}

test('triggers are paced only while jobs end quickly', () => {
  const { clock, pacer, end } = setUp();
  end(512, 10);
  expect(pacer.isQuick).toBe(false);
  end(512, 0.05);
  expect(pacer.isQuick).toBe(true);
  clock.time += 60;
  expect(pacer.isQuick).toBe(false);
});

test('held answers share one timer, and all leave when it fires', () => {
  const { clock, pacer } = setUp();
  const answered = [];
  for (const name of ['a', 'b']) pacer.limit(() => answered.push(name));
  expect([clock.timers.length, answered]).toEqual([1, []]);
  clock.timers[0]();
  expect(answered).toEqual(['a', 'b']);
});
