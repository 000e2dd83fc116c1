// A sliding window of starts. Those close in time share an entry, which expires with the last of
// them, so the window stays small and never lets too many through.

import type { Limits } from '../protocol.js';

export type Starts = [firstAt: number, lastAt: number, count: number][];
type Rate = Limits['rateLimit'];

const ENTRIES_PER_WINDOW = 64;

/** When the next permit is allowed: `now`, or later. Those that are `unstarted` may start at any time. */
export function nextStartAt(starts: Starts, rate: Rate, now: number, unstarted: number): number {
  if (!rate) return now;
  while (starts[0] && starts[0][1] + rate.per <= now) starts.shift();
  const used = starts.reduce((sum, [, , count]) => sum + count, unstarted);
  return used < rate.max ? now : (starts[0]?.[1] ?? Infinity) + rate.per;
}

export function countStart(starts: Starts, rate: Rate, now: number): void {
  if (!rate) return;
  const last = starts.at(-1);
  if (last && now - last[0] <= rate.per / ENTRIES_PER_WINDOW) {
    last[1] = Math.max(last[1], now);
    last[2]++;
  } else starts.push([now, now, 1]);
}
